// The first view: what needs attention, where the time goes, and the mesh.

/** @import {Filters} from "../lib/place.js" */
/** @import {Overview, Schemas} from "../lib/types.ts" */

import { h } from "preact";
import { counted, millis, number, percent, span, words } from "../lib/format.js";
import { isGone, isWorker } from "../lib/members.js";
import { card, heading, link, tile } from "../parts/bits.js";
import { mesh } from "../parts/mesh.js";
import { Plot } from "../parts/plot.js";
import { table } from "../parts/table.js";
import { Join } from "./join.js";
import { MODEL_COLUMNS, urgencyOfModel } from "./models.js";

const MOST_MODELS = 8;

/** In the order in which a request meets them. */
const STAGES = /** @type {const} */ ([
  { key: "queue_ms", name: "Queue", tone: "queue" },
  { key: "network_ms", name: "Network", tone: "network" },
  { key: "engine_ms", name: "Engine", tone: "engine" },
]);

/**
 * Where each kind of notice leads.
 * @type {Record<string, [label: string, view: string, filters: Filters]>}
 */
const LEADS = {
  unserved: ["See the models", "models", {}],
  queue: ["See the models", "models", { sort: "-Queue" }],
  lost: ["See the workers", "workers", { show: "troubled" }],
  no_engine: ["See the workers", "workers", { show: "troubled" }],
  ejected: ["See the workers", "workers", { show: "troubled" }],
  errors: ["See the requests", "requests", { only: "failed" }],
  lossy: ["See the workers", "workers", { show: "troubled" }],
  unknown_model: ["See the aliases", "models", {}],
  refused: ["See the requests", "requests", { only: "failed" }],
  ending: ["See the workers", "workers", { sort: "Time left" }],
};

/** @param {{overview: Overview}} props */
export function Summary({ overview }) {
  const { node, nodes, models, attention, recent, history } = overview;
  const isEmpty = !nodes.some((member) => member.models.length > 0 && !isGone(member));
  const title = nodes.some((it) => isWorker(it) && !isGone(it)) ? "No worker offers a model yet" : "Add a worker";
  const shown = models.toSorted((a, b) => urgencyOfModel(a) - urgencyOfModel(b) || b.rate - a.rate);
  const columns = MODEL_COLUMNS.filter((column) => column.name !== "Refused");
  return [
    heading("Overview", `The mesh as this ${node.role} sees it, and the requests that it routed with ${node.policy}.`),
    attention.length > 0
      ? card({ id: "attention", title: "Needs attention" }, h("ul", null, attention.map(notice)))
      : !isEmpty && h("p", { id: "attention", class: "calm" }, "Nothing needs attention."),
    isEmpty && card({ id: "empty", title }, h(Join, { node })),
    h("div", { class: "pair" }, verdict(recent), tiles(overview)),
    h("div", { class: "thirds" }, plots(history)),
    h(
      "div",
      { class: "pair" },
      card(
        {
          id: "models",
          title: "Models",
          action: models.length > MOST_MODELS && link(`All ${models.length}`, "models"),
        },
        table(columns, shown.slice(0, MOST_MODELS), { key: (it) => it.name, none: "No model is served." }),
      ),
      card({ id: "mesh", title: "Mesh" }, mesh(overview)),
    ),
  ];
}

/** @param {Schemas["Notice"]} notice */
function notice({ kind, urgent, text, advice }) {
  const lead = LEADS[kind];
  const said = h(
    "p",
    null,
    h("b", null, urgent && h("span", { class: "unseen" }, "Urgent: "), text),
    h("span", null, advice),
  );
  return h("li", { key: kind, class: urgent ? "bad" : "warn" }, said, lead && link(...lead));
}

/** @param {Schemas["Recent"]} recent */
function verdict({ first_token: times, verdict, queued, running }) {
  const idle = `${queued + running > 0 ? "Requests are open, but none had" : "No request had"} its first token.`;
  const stages = STAGES.map(({ key, name, tone }) =>
    h("div", null, h("dt", { class: `key ${tone}` }, name), h("dd", null, millis(times?.[key]))),
  );
  const share = (/** @type {number} */ part) => `${(100 * part) / (times?.mean_ms || 1)}%`;
  const pieces = STAGES.map(({ key, tone }) => h("span", { class: tone, style: { width: share(times?.[key] ?? 0) } }));
  return card(
    { id: "verdict", title: "Time to first token", note: "mean of the last minute" },
    h("div", { class: "headline" }, times && h("strong", null, millis(times.mean_ms)), h("p", null, verdict ?? idle)),
    h("div", { class: "meter split", "aria-hidden": true }, pieces),
    h("dl", { class: "stages" }, stages),
  );
}

/** @param {Overview} overview */
function tiles({ nodes, recent }) {
  const workers = nodes.filter(isWorker);
  const troubled = workers.filter((worker) => worker.troubled).length;
  const attention = troubled
    ? `${number(troubled)} ${troubled === 1 ? "needs" : "need"} attention`
    : "none needs attention";
  const perSecond = (/** @type {number} */ count) => number(count / Math.max(recent.seconds, 1));
  const errors = `${number(recent.errors)} of ${counted(recent.requests, "request")}`;
  return h(
    "dl",
    { id: "tiles", class: "tiles" },
    tile("Workers", number(workers.filter((it) => !isGone(it)).length), attention, troubled > 0 && "warn"),
    tile("Requests a second", perSecond(recent.requests), `${perSecond(recent.tokens)} tokens a second`),
    tile("Running", number(recent.running), `${number(recent.queued)} in the queue`, recent.queued > 0 && "warn"),
    tile("Errors", percent(recent.errors / Math.max(recent.requests, 1)), errors, recent.errors > 0 && "bad"),
    recent.resuming && resumingTiles(recent.resuming),
  );
}

/** @param {Schemas["Resuming"]} resuming */
function resumingTiles({ resumed, pause_ms: pause, not_resumed: reasons }) {
  const byCount = Object.entries(reasons).sort(([, a], [, b]) => b - a);
  const cut = byCount.reduce((sum, [, count]) => sum + count, 0);
  const why = byCount.map(([reason, count]) => `${words(reason)} ${number(count)}`).join(", ");
  return [
    tile("Streams resumed", number(resumed), resumed ? `mean pause ${millis(pause)}` : "in the last minute"),
    tile("Not resumed", number(cut), why || "in the last minute", cut > 0 && "warn"),
  ];
}

/** @param {Schemas["History"]} history */
function plots({ seconds, steps }) {
  const times = steps.map((_, at) => -steps.slice(at + 1).reduce((sum, step) => sum + step.seconds, 0));
  const formatTime = (/** @type {number} */ time) =>
    time > -1 ? "now" : `${time % 60 === 0 ? span(-time) : `${number(-time)} s`} ago`;
  const rate = (/** @type {string} */ name, /** @type {string} */ tone, /** @type {"requests" | "errors"} */ key) => [
    { name, tone, values: steps.map((step) => step[key] / Math.max(step.seconds, 1)) },
  ];
  const stages = STAGES.map(({ key, name, tone }) => ({
    name,
    tone,
    values: steps.map((it) => it.first_token?.[key] ?? null),
  }));
  const all = [
    { label: "Requests a second", series: rate("Finished", "engine", "requests"), format: number },
    { label: "Time to first token", series: stages, format: millis },
    { label: "Errors a second", series: rate("Failed or refused", "bad", "errors"), format: number },
  ];
  return all.map((it) =>
    card({ title: it.label }, h(Plot, { ...it, times, formatTime, ticks: [60, 180], range: [-seconds, 0] })),
  );
}
