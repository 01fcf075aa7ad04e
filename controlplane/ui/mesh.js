// The picture of the mesh: heads, then relays, then the workers in groups that share a cluster and a way here.

/** @import {Member, Overview} from "./types.js" */

import { html, onPress, part, show, svg } from "./dom.js";
import { clip, millis, number, shortId } from "./format.js";
import { narrowWorkers, pathName, toneOf, urgencyOf } from "./workers.js";

const MOST_GROUPS = 6;
const MOST_HUBS = 5;
const MOST_DOT_ROWS = 3;
const HUB_HEIGHT = 42;
const GAP = 10;
const LETTER = 7;

/**
 * @typedef {object} Group
 * @property {string} key
 * @property {string} name
 * @property {string | null} relay
 * @property {Member[]} workers
 */

/** @typedef {{x: number, y: number, width: number, height: number}} Box */

const box = part("mesh");
/** @type {Member[]} */
let members = [];

/** @param {Overview} overview */
export function showMesh({ node, nodes }) {
  members = nodes;
  const width = box.clientWidth;
  const groups = groupsOf(nodes);
  const used = new Set(groups.map((group) => group.relay));
  const others = nodes.filter((member) => member.id !== node.id);
  const isRelay = (/** @type {Member} */ member) => member.role === "relay" || used.has(member.id);
  const heads = [
    ...nodes.filter((member) => member.id === node.id),
    ...others.filter((member) => member.role === "head" && !isRelay(member)),
  ];
  const relays = others.filter(isRelay).sort((a, b) => Number(used.has(b.id)) - Number(used.has(a.id)));

  const hubWidth = Math.min(Math.max(width * 0.19, 72), 104);
  const groupWidth = Math.min(width * (relays.length > 0 ? 0.44 : 0.58), 340);
  const pitch = groups.some((group) => group.workers.length > 40) ? 8 : 14;
  const perRow = Math.max(Math.floor((groupWidth - 2 * GAP) / pitch), 1);
  const heights = groups.map(({ workers }) => 34 + pitch * Math.min(Math.ceil(workers.length / perRow), MOST_DOT_ROWS));
  const hubHeights = (/** @type {Member[]} */ hubs) => hubs.slice(0, MOST_HUBS).map(() => HUB_HEIGHT);
  const height = Math.max(total(heights), total(hubHeights(heads)) + 36, total(hubHeights(relays)) + 36, 120);

  const groupBoxes = stack(heights, width - groupWidth - 1, groupWidth, height);
  const headBoxes = stack(hubHeights(heads), 1, hubWidth, height);
  // Relayed groups come first, so relays stand at the top, clear of the direct lines.
  const relayBoxes = stack(hubHeights(relays), (width - groupWidth) / 2, hubWidth, 0);
  const own = headBoxes[0];
  if (!own) return;

  const lines = [
    ...relayBoxes.map((relay, index) => line(own, relay, relays[index]?.path ? "" : "faint")),
    ...groups.flatMap((group, index) => {
      const [from, to] = [relayBoxes[relays.findIndex((relay) => relay.id === group.relay)], groupBoxes[index]];
      const isConnected = group.workers.some((worker) => worker.path);
      return to ? [line(from ?? own, to, group.relay ? "relayed" : isConnected ? "" : "faint")] : [];
    }),
  ];
  const picture = svg(
    "svg",
    { width, height: height + 2, role: "group", "aria-label": "Heads, relays and groups of workers" },
    svg("g", {}, ...groups.map((group, index) => groupShape(group, groupBoxes[index] ?? own, pitch, perRow))),
    svg("g", {}, ...lines),
    svg("g", {}, ...hubShapes(heads, headBoxes), ...hubShapes(relays, relayBoxes)),
  );
  const states = new Map(groups.flatMap((group) => group.workers).map((worker) => [worker.state, toneOf(worker)]));
  const legend = [...states].sort().map(([state, tone]) => html("span", { class: `key round ${tone}` }, state));
  show(box, picture, html("p", { class: "legend" }, ...legend));
}

/**
 * The largest groups, relayed ones first, and one for the rest.
 * @param {Member[]} nodes
 */
function groupsOf(nodes) {
  /** @type {Map<string, Group>} */
  const byKey = new Map();
  for (const worker of nodes.filter((node) => node.role === "worker")) {
    const key = JSON.stringify([worker.relay, worker.cluster]);
    const group = byKey.get(key) ?? { key, name: worker.cluster ?? "Workers", relay: worker.relay, workers: [] };
    group.workers.push(worker);
    byKey.set(key, group);
  }
  const groups = [...byKey.values()].sort((a, b) => b.workers.length - a.workers.length || (a.key < b.key ? -1 : 1));
  const rest = groups.length > MOST_GROUPS ? groups.splice(MOST_GROUPS - 1) : [];
  groups.sort((a, b) => Number(!a.relay) - Number(!b.relay) || (a.key < b.key ? -1 : 1));
  const workers = rest.flatMap((group) => group.workers);
  return rest.length > 0 ? [...groups, { key: "", name: `${rest.length} more groups`, relay: null, workers }] : groups;
}

/** @param {number[]} heights */
function total(heights) {
  return heights.reduce((sum, height) => sum + height + GAP, -GAP);
}

/**
 * Boxes under each other, centred in `room` if they fit.
 * @param {number[]} heights
 * @param {number} x
 * @param {number} width
 * @param {number} room
 * @returns {Box[]}
 */
function stack(heights, x, width, room) {
  let y = 1 + Math.max(room - total(heights), 0) / 2;
  return heights.map((height) => {
    y += height + GAP;
    return { x, y: y - height - GAP, width, height };
  });
}

/**
 * @param {Box} from
 * @param {Box} to
 * @param {string} style
 */
function line(from, to, style) {
  const [x1, y1, x2, y2] = [from.x + from.width, from.y + from.height / 2, to.x, to.y + to.height / 2];
  const middle = (x1 + x2) / 2;
  return svg("path", { class: `wire ${style}`, d: `M${x1},${y1}C${middle},${y1} ${middle},${y2} ${x2},${y2}` });
}

/**
 * @param {Member[]} hubs
 * @param {Box[]} boxes
 */
function hubShapes(hubs, boxes) {
  const shapes = boxes.map((place, index) => {
    const hub = hubs[index];
    const text = { x: place.x + place.width / 2, "text-anchor": "middle" };
    if (!hub) return null;
    return svg(
      "g",
      { class: hub.path === "self" ? "hub own" : "hub" },
      svg("title", {}, `${hub.name}\n${hub.id}\n${pathName(hub.path)}, ${millis(hub.rtt_ms)}`),
      svg("rect", { ...place, rx: 8 }),
      svg("text", { ...text, y: place.y + 18, class: "strong" }, hub.path === "self" ? `this ${hub.role}` : hub.role),
      svg("text", { ...text, y: place.y + 33 }, shortId(hub.id)),
    );
  });
  const [last, hidden] = [boxes.at(-1), hubs.length - boxes.length];
  const more = last && hidden > 0 && { x: last.x + last.width / 2, y: last.y + last.height + 15 };
  return [...shapes, more ? svg("text", { ...more, "text-anchor": "middle" }, `+${number(hidden)} more`) : null];
}

/**
 * A dot for each worker that fits, those in trouble first.
 * @param {Group} group
 * @param {Box} place
 * @param {number} pitch
 * @param {number} perRow
 */
function groupShape({ key, name, workers }, place, pitch, perRow) {
  const drawn = workers.toSorted((a, b) => urgencyOf(a) - urgencyOf(b)).slice(0, perRow * MOST_DOT_ROWS);
  const dots = drawn.map((worker, index) =>
    svg("circle", {
      class: toneOf(worker),
      cx: place.x + GAP + pitch * ((index % perRow) + 0.4),
      cy: place.y + 28 + pitch * (Math.floor(index / perRow) + 0.4),
      r: pitch * 0.36,
    }),
  );
  const trips = workers.flatMap((worker) => worker.rtt_ms ?? []).sort((a, b) => a - b);
  const median = trips[Math.floor(trips.length / 2)];
  const facts = number(workers.length) + (median === undefined || place.width < 180 ? "" : ` · ${millis(median)}`);
  const room = Math.floor((place.width - 2 * GAP) / LETTER) - facts.length;
  return svg(
    "g",
    { class: "group", role: "button", tabindex: 0, "data-group": key },
    svg("title", {}, `${name}: list its ${number(workers.length)} workers`),
    svg("rect", { ...place, rx: 8 }),
    svg("text", { x: place.x + GAP, y: place.y + 19, class: "strong" }, clip(name, room)),
    svg("text", { x: place.x + place.width - GAP, y: place.y + 19, "text-anchor": "end" }, facts),
    ...dots,
  );
}

onPress(box, "data-group", (key) => {
  const group = groupsOf(members).find((it) => it.key === key);
  const ids = new Set(group?.workers.map((worker) => worker.id));
  const isIn = (/** @type {Member} */ it) => ids.has(it.id) || JSON.stringify([it.relay, it.cluster]) === key;
  if (group) narrowWorkers(group.name, isIn);
});

box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  event.target?.dispatchEvent(new MouseEvent("click", { bubbles: true }));
});
