// The list of workers. Only one page of it is in the document, so its length costs little.

/** @import {Member} from "./types.js" */
/** @import {Column} from "./table.js" */

import { find, html, part, show } from "./dom.js";
import { millis, number, percent, shortId, span, UNKNOWN } from "./format.js";
import { loadCell, Table, textCell } from "./table.js";

const PAGE = 25;
const ENDS_SOON_SECONDS = 600;
const TRUST = ["none", "signed", "trusted"];

/** @type {Record<string, string>} */
const PATHS = { tcp: "TCP", quic: "QUIC", websocket: "WebSocket", relay: "Relay", self: "This node" };

/** @type {Record<string, {tone: string, about: string}>} */
const STATES = {
  ejected: { tone: "bad", about: "Its requests kept failing, so it gets none for a while" },
  lossy: { tone: "warn", about: "It serves, but its connection loses packets" },
  "no engine": { tone: "warn", about: "It offers nothing: its engine is loading or down, or it only sends requests" },
  drained: { tone: "idle", about: "An operator has stopped new requests to it" },
  full: { tone: "engine", about: "Every slot is taken" },
  serving: { tone: "good", about: "It takes requests" },
  up: { tone: "good", about: "It answers this node" },
  listed: { tone: "idle", about: "It is in the table, but this node has no connection to it" },
};
const BY_URGENCY = Object.keys(STATES);

/** @param {Member} member */
export function toneOf(member) {
  return STATES[member.state]?.tone ?? "idle";
}

/** @param {Member} member */
export function urgencyOf(member) {
  return BY_URGENCY.indexOf(member.state);
}

/** @param {string | null} path */
export function pathName(path) {
  return path === null ? UNKNOWN : (PATHS[path] ?? path);
}

/** @type {Column<Member>[]} */
const COLUMNS = [
  { name: "Node", order: (node) => node.name, cell: nameCell },
  {
    name: "State",
    order: urgencyOf,
    cell: (node) =>
      html("span", { class: `pill ${toneOf(node)}`, title: STATES[node.state]?.about ?? null }, node.state),
  },
  { name: "Models", order: (node) => node.models[0] ?? null, cell: modelsCell },
  {
    name: "Engine",
    order: (node) => node.engines[0] ?? null,
    cell: engineCell,
  },
  {
    name: "Teams",
    about: "Whether its engines keep one team's cached prompts from another",
    order: (node) => (node.keeps_teams_apart === null ? null : Number(node.keeps_teams_apart)),
    cell: ({ keeps_teams_apart: isApart }) => (isApart === null ? UNKNOWN : isApart ? "apart" : "shared"),
  },
  { name: "GPU", order: (node) => node.gpu, cell: (node) => textCell(node.gpu ?? UNKNOWN) },
  { name: "Cluster", order: (node) => node.cluster, cell: (node) => textCell(node.cluster ?? UNKNOWN) },
  {
    name: "Trust",
    about: "Whether a wallet vouches for it, and one that this node trusts",
    order: (node) => node.trust,
    cell: ({ trust }) =>
      html("span", { class: trust === 0 && "muted", title: `Level ${trust}` }, TRUST[trust] ?? `${trust}`),
  },
  {
    name: "Path",
    about: "How this node is connected to it",
    order: (node) => node.path,
    cell: ({ path, relay }) => html("span", { title: relay && `Through ${relay}` }, pathName(path)),
  },
  {
    name: "Round trip",
    about: "From this node. For a relayed worker it is that to the relay.",
    isNumber: true,
    order: (node) => node.rtt_ms,
    cell: (node) => millis(node.rtt_ms),
  },
  {
    name: "Loss",
    about: "The share of recent TCP segments to it that had to be sent again",
    isNumber: true,
    order: (node) => node.loss,
    cell: ({ loss, state }) =>
      html("span", { class: state === "lossy" ? "warn" : "muted" }, loss === null ? UNKNOWN : percent(loss)),
  },
  {
    name: "First token",
    about: "The mean of its latest replies to this node, without the queue",
    isNumber: true,
    order: (node) => node.first_token_ms,
    cell: (node) => millis(node.first_token_ms),
  },
  {
    name: "Load",
    about: "Running requests, and its slots",
    isNumber: true,
    order: (node) => node.running,
    cell: loadCell,
  },
  {
    name: "Time left",
    about: "Until its job ends",
    isNumber: true,
    order: (node) => node.seconds_left,
    cell: ({ seconds_left: left }) =>
      html("span", { class: left !== null && left < ENDS_SOON_SECONDS && "warn" }, span(left)),
  },
];

/** @param {Member} node */
function nameCell({ id, role, name, job, version, labels }) {
  const facts = [id, `${role}, version ${version}`, ...(job ? [`job ${job}`] : [])];
  const about = [...facts, ...Object.entries(labels).map(([key, value]) => `${key}=${value}`)].join("\n");
  const isNamed = name !== shortId(id);
  return html(
    "span",
    { class: "name" },
    isNamed && textCell(name, about),
    html("code", { class: isNamed && "muted", title: about }, shortId(id)),
    role !== "worker" && html("small", { class: "muted" }, role),
  );
}

/** @param {Member} node */
function engineCell({ engines, continues }) {
  const about = `It can continue a cut answer: ${continues.join(", ")}`;
  const mark = continues.length > 0 && html("small", { class: "muted", title: about }, "continues");
  return html("span", { class: "name" }, textCell(engines.join(", ") || UNKNOWN), mark);
}

/** @param {Member} node */
function modelsCell({ models }) {
  const more = models.length > 1 && html("small", { class: "muted" }, `+${models.length - 1}`);
  return html("span", { class: "name" }, textCell(models[0] ?? UNKNOWN, models.join("\n")), more);
}

const filter = find("filter", HTMLInputElement);
const kind = find("show", HTMLSelectElement);
const table = new Table(part("worker-table"), COLUMNS, "State", () => turnTo(0));

/** @type {Member[]} */
let members = [];
let page = 0;
/** @type {((member: Member) => boolean) | null} */
let narrowed = null;

/** @param {Member[]} latest */
export function showWorkers(latest) {
  members = latest;
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const isOfKind = (/** @type {Member} */ member) =>
    kind.value === "troubled" ? member.troubled : (member.role === "worker") === (kind.value === "workers");
  const ofKind = members.filter(isOfKind);
  const found = ofKind.filter((member) => (narrowed?.(member) ?? true) && mentions(member, words));

  const pages = Math.max(Math.ceil(found.length / PAGE), 1);
  page = Math.min(Math.max(page, 0), pages - 1);
  const rows = table.sorted(found).slice(page * PAGE, (page + 1) * PAGE);
  table.show(rows, ofKind.length > 0 ? "Nothing matches the filter." : "There are none.");
  const range = `${number(page * PAGE + 1)}–${number(page * PAGE + rows.length)} of ${number(found.length)}`;
  show(part("range"), rows.length > 0 && range);
  // A button that is really disabled would drop the keyboard's focus.
  part("previous").setAttribute("aria-disabled", `${page === 0}`);
  part("next").setAttribute("aria-disabled", `${page === pages - 1}`);
  part("previous").hidden = part("next").hidden = pages === 1;
  part("narrowed").hidden = !narrowed;
}

/**
 * @param {Member} member
 * @param {string[]} words
 */
function mentions(member, words) {
  if (words.length === 0) return true;
  const { id, name, state, gpu, cluster, job, path, relay, trust, models, engines, labels } = member;
  const pairs = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
  const facts = [name, state, gpu, cluster, job, path, TRUST[trust], ...models, ...engines, ...pairs];
  const text = [...facts, member.continues.length > 0 ? "continues" : ""].join("\n").toLowerCase();
  // A short word would turn up in some of a thousand IDs by chance.
  const ids = `${id} ${relay ?? ""}`.toLowerCase();
  return words.every((word) => text.includes(word) || (word.length >= 6 && ids.includes(word)));
}

/**
 * Lists only the workers that pass the test, and goes there.
 * @param {string} label
 * @param {(member: Member) => boolean} test
 */
export function narrowWorkers(label, test) {
  narrowed = test;
  filter.value = "";
  kind.value = "workers";
  show(part("narrowed"), textCell(label), html("span", { "aria-hidden": "true" }, "×"));
  turnTo(0);
  part("workers").scrollIntoView();
  part("narrowed").focus({ preventScroll: true });
}

/** @param {number} wanted */
function turnTo(wanted) {
  page = wanted;
  showWorkers(members);
}

filter.addEventListener("input", () => turnTo(0));
kind.addEventListener("change", () => turnTo(0));
part("previous").addEventListener("click", () => turnTo(page - 1));
part("next").addEventListener("click", () => turnTo(page + 1));
part("narrowed").addEventListener("click", () => {
  narrowed = null;
  filter.focus();
  turnTo(0);
});
addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  filter.focus();
});
