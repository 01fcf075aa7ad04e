// The top of the page: where the time to a first token goes, the main figures, and what needs attention.

/** @import {Overview, Recent, Resuming} from "./types.js" */

import { html, part, show, svg } from "./dom.js";
import { counted, millis, number, percent } from "./format.js";

/** In the order in which a request meets them. */
export const STAGES = /** @type {const} */ ([
  { key: "queue_ms", name: "Queue", tone: "queue" },
  { key: "network_ms", name: "Network", tone: "network" },
  { key: "engine_ms", name: "Engine", tone: "engine" },
]);

/** @param {Overview} overview */
export function showSummary({ recent, nodes, notices }) {
  show(part("verdict"), ...verdict(recent));

  const workers = nodes.filter((node) => node.role === "worker" && node.state !== "up");
  const troubled = workers.filter((worker) => worker.troubled).length;
  const attention = `${number(troubled)} ${troubled === 1 ? "needs" : "need"} attention`;
  const perSecond = (/** @type {number} */ count) => number(count / Math.max(recent.seconds, 1));
  const tokens = recent.tokens > 0 ? `${perSecond(recent.tokens)} tokens a second` : "in the last minute";
  const errorShare = percent(recent.errors / Math.max(recent.requests, 1));
  show(
    part("tiles"),
    tile("Workers", number(workers.length), troubled ? attention : "none needs attention", troubled > 0 && "warn"),
    tile("Requests a second", perSecond(recent.requests), tokens, false),
    tile("Running", number(recent.running), `${number(recent.queued)} in the queue`, recent.queued > 0 && "warn"),
    tile(
      "Errors",
      errorShare,
      `${number(recent.errors)} of ${counted(recent.requests, "request")}`,
      recent.errors > 0 && "bad",
    ),
    ...(recent.resuming ? resumingTiles(recent.resuming) : []),
  );
  show(part("notices"), ...notices.map((notice) => html("li", {}, notice)));
}

/** @param {Resuming} resuming */
function resumingTiles({ resumed, pause_ms: pause, not_resumed: reasons }) {
  const byCount = Object.entries(reasons).sort(([, a], [, b]) => b - a);
  const cut = byCount.reduce((sum, [, count]) => sum + count, 0);
  const why = byCount.map(([reason, count]) => `${reason.replaceAll("_", " ")} ${number(count)}`).join(", ");
  return [
    tile("Streams resumed", number(resumed), resumed ? `mean pause ${millis(pause)}` : "in the last minute", false),
    tile("Not resumed", number(cut), why || "in the last minute", cut > 0 && "warn"),
  ];
}

/** @param {Recent} recent */
function verdict({ first_token: times, verdict, queued, running }) {
  const total = STAGES.reduce((sum, { key }) => sum + (times?.[key] ?? 0), 0);
  let start = 0;
  const pieces = STAGES.map(({ key, tone }) => {
    const width = times && total > 0 ? (100 * times[key]) / total : 0;
    start += width;
    return svg("rect", { class: tone, x: `${start - width}%`, width: `${width}%`, height: "100%" });
  });
  const stages = STAGES.map(({ key, name, tone }) =>
    html("div", {}, html("dt", { class: `key ${tone}` }, name), html("dd", {}, millis(times?.[key] ?? null))),
  );
  const idle = queued + running > 0 ? "Requests are open, but none had" : "No request had";
  return [
    html("h2", {}, "Time to first token", html("small", {}, "mean of the last minute")),
    html(
      "div",
      { class: "headline" },
      times && html("strong", {}, millis(times.mean_ms)),
      html("p", { class: !verdict && "muted" }, verdict ?? `${idle} its first token in the last minute.`),
    ),
    svg("svg", { class: "split", "aria-hidden": "true" }, ...pieces),
    html("dl", { class: "stages" }, ...stages),
  ];
}

/**
 * @param {string} name
 * @param {string} value
 * @param {string} detail
 * @param {string | false} tone
 */
function tile(name, value, detail, tone) {
  return html(
    "div",
    { class: "card" },
    html("dt", {}, name),
    html("dd", { class: "value" }, value),
    html("dd", { class: `detail ${tone || ""}` }, detail),
  );
}
