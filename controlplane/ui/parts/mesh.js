// The picture of the mesh: one branch for each way from this node, and on it the workers by cluster.

/** @import {Member, Overview} from "../lib/types.ts" */

import { h } from "preact";
import { counted, millis, number } from "../lib/format.js";
import { isGone, isWorker, namer, STATES, urgencyOf } from "../lib/members.js";
import { href } from "../lib/place.js";
import { link, muted, named } from "./bits.js";

const MOST_RELAYS = 5;
const MOST_CLUSTERS = 6;
const MOST_DOTS = 36;

/**
 * How this node reaches it: `direct`, `none`, or a relay's ID.
 * @param {Member} member
 */
export function wayOf({ path, relay }) {
  return relay ?? (path ? "direct" : "none");
}

/** @param {Overview} overview */
export function mesh({ node, nodes }) {
  const nameOf = namer(nodes);
  const workers = nodes.filter((it) => isWorker(it) && it.state !== "left");
  const byWay = Map.groupBy(workers, wayOf);
  const hubs = nodes.filter((it) => it.id !== node.id && !isGone(it));
  const relays = new Set([
    ...workers.flatMap((it) => it.relay ?? []),
    ...hubs.filter((it) => it.role === "relay").map((it) => it.id),
  ]);
  const count = (/** @type {string} */ way) => byWay.get(way)?.length ?? 0;
  const busiest = [...relays].sort((a, b) => count(b) - count(a) || (a < b ? -1 : 1));
  const heads = hubs.filter((it) => it.role === "head").length;

  /** @type {(way: string, kind: string, label: import("preact").ComponentChildren) => import("preact").VNode<any>} */
  const branch = (way, kind, label) =>
    h("li", { key: way, class: kind }, h("p", null, label), clusters(way, byWay.get(way) ?? []));
  const throughRelay = (/** @type {string} */ id) =>
    branch(id, "relayed", ["Relay", h("br", null), link(named(nameOf(id)), "workers", { node: id })]);
  const states = [...new Set(workers.map((worker) => worker.state))].sort();
  return h(
    "div",
    { class: "mesh" },
    h(
      "p",
      { class: "row" },
      h("b", { class: "root" }, `This ${node.role}`),
      heads > 0 && link(`and ${counted(heads, "other head")}`, "workers", { show: "hubs" }),
    ),
    h(
      "ul",
      null,
      count("direct") > 0 && branch("direct", "direct", "Direct"),
      busiest.slice(0, MOST_RELAYS).map(throughRelay),
      relays.size > MOST_RELAYS &&
        h(
          "li",
          { class: "relayed" },
          link(counted(relays.size - MOST_RELAYS, "more relay"), "workers", { show: "hubs" }),
        ),
      count("none") > 0 && branch("none", "absent", "No connection"),
    ),
    h(
      "p",
      { class: "legend" },
      ...states.map((state) => h("span", { class: `key round ${STATES[state].tone}` }, state)),
    ),
  );
}

/**
 * @param {string} via
 * @param {Member[]} workers
 */
function clusters(via, workers) {
  const all = [...Map.groupBy(workers, (worker) => worker.cluster ?? "")];
  all.sort(([a, ofA], [b, ofB]) => ofB.length - ofA.length || (a < b ? -1 : 1));
  const boxes = all.slice(0, MOST_CLUSTERS).map(([cluster, members]) => {
    const drawn = members.toSorted((a, b) => urgencyOf(a) - urgencyOf(b)).slice(0, MOST_DOTS);
    const trips = members.flatMap((worker) => worker.rtt_ms ?? []).sort((a, b) => a - b);
    const median = trips[Math.floor(trips.length / 2)];
    return h(
      "a",
      { key: cluster, class: "cluster", href: href("workers", { via, cluster }) },
      h("b", null, cluster ? named(cluster) : "Workers"),
      h("small", { class: "muted" }, number(members.length), median !== undefined && ` · ${millis(median)}`),
      h("span", { class: "dots" }, ...drawn.map((it) => h("i", { class: STATES[it.state].tone }))),
    );
  });
  const more = all.length - boxes.length;
  return h(
    "div",
    { class: "clusters" },
    all.length > 0 ? boxes : muted("No worker uses it."),
    more > 0 && link(counted(more, "more cluster"), "workers", { via }),
  );
}
