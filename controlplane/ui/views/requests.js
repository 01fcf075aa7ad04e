// The latest requests, and why one went where it did.

/** @import {Overview, Schemas} from "../lib/types.ts" */
/** @import {Column} from "../parts/table.js" */

import { h } from "preact";
import { useState } from "preact/hooks";
import { call } from "../lib/api.js";
import { counted, millis, moment, number, words } from "../lib/format.js";
import { useLoad } from "../lib/load.js";
import { namer } from "../lib/members.js";
import { href, useFilters } from "../lib/place.js";
import { alert, button, Copyable, card, facts, heading, link, muted, named, pill, twoLines } from "../parts/bits.js";
import { Picker, Search } from "../parts/fields.js";
import { PAGE, table } from "../parts/table.js";
import { DryRun } from "./dry-run.js";

/** @typedef {Schemas["PastRequest"]} Past */
/** @typedef {(id: string) => import("preact").ComponentChildren} WorkerLink */

const ELSEWHERE =
  "A head remembers its own latest 10,000 requests, and 2,000 that failed, until it restarts. Another head may have it.";

/** @type {Record<string, string>} */
const POLICIES = {
  random: "draws a worker at random",
  "round-robin": "takes the workers in turn",
  "shortest-queue": "takes the worker with the fewest open requests",
  "least-recent": "takes the worker that has waited longest for a request",
  p2c: "takes the less busy of two workers drawn at random",
  "peak-ewma": "prefers workers that have been quick and are not busy",
  session: "keeps a session on one worker",
  "cache-aware": "takes the worker that should start soonest, given its cache and its backlog",
  "max-flow": "follows the plan of the workers' capacities",
  weighted: "draws a worker by weight",
  wasm: "is your own module",
};

/** @param {Past} request */
function statusPill({ status }) {
  return pill(status === 499 ? "client left" : `${status}`, status < 400 ? "good" : status < 500 ? "warn" : "bad");
}

/** @param {Past} request */
function modelOf({ group }) {
  return group?.replace(/^model=/, "");
}

/** @param {{overview: Overview}} props */
export function Requests({ overview }) {
  const { id, tab } = useFilters();
  const nameOf = namer(overview.nodes);
  /** @type {WorkerLink} */
  const worker = (node) => link(named(nameOf(node)), "workers", { node });
  if (id) return h(One, { key: id, id, worker });
  const entry = (/** @type {string} */ label, /** @type {string | undefined} */ name) =>
    h("a", { href: href("requests", { tab: name }), "aria-current": tab === name ? "page" : undefined }, label);
  return [
    heading("Requests", "Where this node sent its latest requests, and where it would send the next."),
    h(
      "nav",
      { class: "tabs", "aria-label": "Kinds of requests" },
      entry("Latest", undefined),
      entry("Dry run", "dry-run"),
    ),
    tab === "dry-run" ? h(DryRun, { overview, worker }) : h(Latest, { worker }),
  ];
}

/** @param {{worker: WorkerLink}} props */
function Latest({ worker }) {
  const { q: search, only } = useFilters();
  // The list stands still until it is asked for, so that a row can be read and pressed.
  const [round, setRound] = useState(0);
  const query = { search, only: only ? /** @type {const} */ ("failed") : undefined, limit: PAGE };
  const { data, failure } = useLoad(
    (signal) => call("get", "/v1/admin/requests", { query, signal }),
    [search, only, round],
  );
  /** @type {Column<Past>[]} */
  const columns = [
    {
      name: "Request",
      cell: ({ id, time }) => twoLines(link(moment(time).slice(11), "requests", { id }), h("code", null, id)),
    },
    { name: "Status", cell: (it) => twoLines(statusPill(it), it.refusal && words(it.refusal.code)) },
    { name: "Key", cell: (it) => twoLines(named(it.key), it.team && named(it.team)) },
    { name: "Model", cell: (it) => twoLines(named(modelOf(it)), it.alias && ["as ", named(it.alias)]) },
    {
      name: "Worker",
      cell: ({ worker: id, setbacks }) =>
        twoLines(id ? worker(id) : muted("None"), setbacks.length > 0 && counted(setbacks.length, "failed attempt")),
    },
    { name: "Queue", isNumber: true, cell: (it) => millis(it.queue_ms) },
    { name: "First token", about: "With the queue", isNumber: true, cell: (it) => millis(it.first_token_ms) },
    { name: "In all", isNumber: true, cell: (it) => millis(it.duration_ms) },
  ];
  /** @type {[string, string][]} */
  const kinds = [
    ["", "All requests"],
    ["failed", "Failed or retried"],
  ];
  return card(
    { id: "requests" },
    h(
      "div",
      { class: "row" },
      h(Search, { label: "Request ID, key, model or status" }),
      h(Picker, { name: "only", label: "Which requests to list", choices: kinds }),
      button("Refresh", () => setRound(round + 1)),
    ),
    alert(failure),
    table(columns, data?.requests, {
      key: (it) => it.id,
      none: search ? `Nothing matches. ${ELSEWHERE}` : "There are none.",
    }),
  );
}

/** @param {{id: string, worker: WorkerLink}} props */
function One({ id, worker }) {
  const { data, failure } = useLoad(
    (signal) => call("get", "/v1/admin/requests", { query: { search: id }, signal }),
    [],
  );
  const request = data?.requests.find((it) => it.id === id);
  const [back, about] = [
    link("← Latest requests", "requests"),
    request && [statusPill(request), ` ${moment(request.time)}`],
  ];
  const top = [
    h("p", null, back),
    heading("Request", about),
    h(Copyable, { text: id, what: "the request ID" }),
    alert(failure),
  ];
  if (!request)
    return [top, data && h("p", { class: "nothing" }, `This node does not have that request. ${ELSEWHERE}`)];

  const { key, team, prompt_tokens: prompt, cached_tokens: cached, completion_tokens: completion } = request;
  const steps = story(request, worker).map((step) => step && h("li", null, step));
  return [
    top,
    h(
      "div",
      { class: "pair" },
      card({ id: "story", title: "Why it went where it did" }, h("ol", null, steps)),
      card(
        { title: "Figures" },
        facts([
          ["Key", key && link(named(key), "keys", { q: key, state: "all" })],
          ["Team", team],
          ["In the queue", millis(request.queue_ms ?? 0)],
          ["First token", request.first_token_ms != null && millis(request.first_token_ms)],
          ["In all", millis(request.duration_ms)],
          ["Prompt tokens", prompt != null && `${number(prompt)}, of which ${number(cached ?? 0)} were cached`],
          ["Completion tokens", completion],
        ]),
      ),
    ),
  ];
}

/**
 * What happened to it, in sentences.
 * @param {Past} request
 * @param {WorkerLink} worker
 */
function story(request, worker) {
  const { alias, decision, setbacks, refusal, resumed, status, queue_ms: waited, worker: served } = request;
  const model = modelOf(request) && h("b", null, named(modelOf(request)));
  const lacked = decision?.uncached_bytes;
  const ending =
    status === 499 ? " had it when its client left." : status < 400 ? " answered it." : ` ended it with ${status}.`;
  return [
    model &&
      (alias
        ? ["It asked for the alias ", named(alias), ", which led to ", model, "."]
        : ["It asked for ", model, "."]),
    !model && served && "Its client named the worker.",
    waited != null && `It waited ${millis(waited)} in the queue, since no worker had a free slot.`,
    ...setbacks.map((it) => ["An attempt on ", worker(it.worker), ` came to nothing: ${it.reason}.`]),
    decision && [
      `The model had ${counted(decision.workers, "worker")}. The policy ${decision.policy} ${POLICIES[decision.policy] ?? "chose"}. `,
      `The worker that it chose${setbacks.length > 0 ? " last" : ""} had ${counted(decision.running, "other request")} running`,
      lacked != null ? `, and was thought to lack ${counted(lacked, "byte")} of the prompt in its cache.` : ".",
    ],
    resumed > 0 && `Its stream was cut, and was resumed on another worker ${counted(resumed, "time")}.`,
    refusal
      ? `This node refused it with ${status} (${refusal.code}): ${refusal.error}`
      : served && [worker(served), ending],
    !refusal && !served && status === 499 && "Its client left before any worker had answered.",
  ];
}
