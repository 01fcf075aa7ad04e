// One node: all that is known of it, and what can be done with it.

/** @import {Member, Overview, Schemas} from "../lib/types.ts" */

import { h } from "preact";
import { call, Failure } from "../lib/api.js";
import { millis, number, percent, span } from "../lib/format.js";
import { useLoad } from "../lib/load.js";
import { isGone, isWorker, namer, pathName, STATES, TRUST } from "../lib/members.js";
import { alarming, button, Copyable, card, facts, heading, link, load, named, pill } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { input, select } from "../parts/fields.js";
import { drainButton, scopeField, scopeOf } from "./drain.js";

const PROBE_MS = 20_000;

/** @param {{id: string, overview: Overview}} props */
export function Worker({ id, overview: { node, nodes } }) {
  const routing = useLoad((signal) => call("get", "/v1/admin/routing", { signal }), []).data;
  const member = nodes.find((it) => it.id === id);
  const back = h("p", null, link("← All workers", "workers"));
  if (!member) return [back, heading("No such node", "It is not in the mesh, and has not been for 15 minutes.")];

  const { name, state, relay, models, labels, continues, keeps_teams_apart: isApart, gone_seconds: gone } = member;
  const [weight, isThere] = [routing?.weights[id], !isGone(member)];
  const lines = (/** @type {import("preact").ComponentChildren[]} */ all) =>
    all.length > 0 && all.map((it) => h("div", null, it));
  return [
    back,
    heading(
      named(name),
      [pill(state, STATES[state].tone), ` ${STATES[state].about}`, gone != null && ` That was ${span(gone)} ago.`],
      isThere && id !== node.id && button("Probe", () => askToProbe(member)),
      isThere && isWorker(member) && button("Set weight", () => askForWeight(member, weight, node)),
      drainButton(member, node),
    ),
    card({ id: "peer-id", title: "Peer ID" }, h(Copyable, { text: id, what: "the peer ID" })),
    h(
      "div",
      { id: "worker", class: "halves" },
      card(
        { title: "What it is" },
        facts([
          ["Role", `${member.role}, version ${member.version}`],
          ["Models", lines(models.map((model) => link(named(model), "workers", { model })))],
          ["Engine", member.engines.join(", ")],
          ["GPU", member.gpu],
          ["Cluster", member.cluster],
          ["Job", member.job],
          ["Time left", member.seconds_left != null && span(member.seconds_left)],
          ["Trust", isThere && `${TRUST[member.trust]} (level ${member.trust})`],
          ["Teams' caches", isApart != null && (isApart ? "kept apart" : "shared")],
          ["Continues cut answers", continues.join(", ")],
          ["Labels", lines(Object.entries(labels).map(([key, value]) => named(`${key}=${value}`)))],
        ]),
      ),
      card(
        { title: "How it is doing", action: link("Its requests", "requests", { q: id }) },
        facts([
          ["Path", [pathName(member), relay && [" ", link(named(namer(nodes)(relay)), "workers", { node: relay })]]],
          ["Round trip", millis(member.rtt_ms)],
          ["Packet loss", member.loss != null && percent(member.loss)],
          ["Load", load(member)],
          ["First token", [millis(member.first_token_ms), " without the queue"]],
          ["Errors", [alarming(member.errors, "bad"), " in the last minute"]],
          ["Weight", weight],
        ]),
      ),
    ),
  ];
}

/**
 * @param {{id: string, name: string}} member
 * @param {number | undefined} weight
 * @param {Schemas["Identity"]} node
 */
export function askForWeight({ id, name }, weight, node) {
  ask({
    title: `Set the weight of ${name}`,
    text: "Weights count under weighted routing and under the policy max-flow.",
    fields: [input("Weight", "weight", weight, { placeholder: "Its own service.weight" }), scopeField(node)],
    action: "Save",
    run: async (entries) => {
      const body = { weights: { [id]: entries.number("weight") } };
      await call("patch", "/v1/admin/routing", { query: { scope: scopeOf(entries) }, body });
      return `Set the weight of ${name}.`;
    },
  });
}

/** @param {Member} member */
function askToProbe({ id: target, name }) {
  /** @type {[string, string][]} */
  const kinds = [
    ["latency", "Time 20 round trips"],
    ["throughput", "Download 10 MiB"],
    ["holepunch", "Try for a direct connection"],
  ];
  ask({
    title: `Probe ${name}`,
    text: "A probe measures this node's mesh connection to it.",
    fields: [select("Probe", "kind", "latency", kinds)],
    action: "Run",
    run: async (entries) => ({
      title: `The way to ${name}`,
      fields: [facts(await probe(target, entries.text("kind")))],
    }),
  });
}

/**
 * @param {string} target
 * @param {string} kind
 * @returns {Promise<[string, string][]>}
 */
async function probe(target, kind) {
  if (kind === "holepunch") {
    const punched = await call("post", "/v1/probe/holepunch", { body: { target, timeout_ms: PROBE_MS } });
    if (!punched.ok) throw new Failure(`The connection is still not direct: ${punched.last_error}`);
    return [["Connection", "direct"]];
  }
  const wish = kind === "latency" ? { count: 20 } : { count: 1, kind: /** @type {const} */ ("throughput") };
  const { ok, error, path, metrics } = await call("post", "/v1/probe/run", {
    body: { target, timeout_ms: PROBE_MS, ...wish },
  });
  if (!ok) throw new Failure(`The probe failed: ${error}`);
  const times = "samples_ns" in metrics && [metrics.min_ms, metrics.p50_ms, metrics.max_ms].map(millis);
  return [
    ["Path", path ?? ""],
    ["Round trip", times ? `${times[1]} in the median, from ${times[0]} to ${times[2]}` : ""],
    ["Throughput", "mbps" in metrics ? `${number(metrics.mbps)} Mbit/s` : ""],
    ["Failed samples", `${metrics.failed_samples}`],
  ];
}
