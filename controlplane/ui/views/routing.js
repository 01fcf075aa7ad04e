// The routing parameters, the drains and weights that are in force, and the plan of max-flow.

/** @import {Overview, Schemas} from "../lib/types.ts" */
/** @import {Column} from "../parts/table.js" */

import { h } from "preact";
import { call, Failure } from "../lib/api.js";
import { number } from "../lib/format.js";
import { useLoad } from "../lib/load.js";
import { namer } from "../lib/members.js";
import { alert, button, card, facts, heading, link, named } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { input, select, textarea } from "../parts/fields.js";
import { sortedTable } from "../parts/table.js";
import { askToDrain, scopeField, scopeOf } from "./drain.js";
import { askForWeight } from "./worker.js";

/** @typedef {Schemas["Routing"]} Values */
/** @typedef {Exclude<keyof Values, "weights" | "drained">} Name */

const REFRESH_MS = 5000;
const BY_GROUP = "scalability.expected_workers_by_group";

/**
 * Each parameter's card, label and meaning. The type check fails if the API has one that is missing here.
 * @type {Record<Name, [string, string, string]>}
 */
const PARAMETERS = {
  "lb-policy": ["Choosing a worker", "Policy", "How a worker is chosen among those that have the model."],
  "scalability.weighted_routing": [
    "Choosing a worker",
    "Weighted routing",
    "Choose by weight, in place of the policy.",
  ],
  "routing.queue_limit": ["The queue", "Length", "How many requests may wait for a free worker."],
  "routing.queue_timeout": ["The queue", "Longest wait", "A time such as 30s."],
  "routing.stream_keep_alive": ["The queue", "Keep-alive", "How often a waiting stream gets a comment, or off."],
  "routing.retry_enabled": ["Failures", "Retries", "Send a failed request to another worker."],
  "routing.max_retries": ["Failures", "Most retries", "For one request."],
  "routing.retry_after_send": ["Failures", "Retry after sending", "Also if an engine may have begun it."],
  "routing.stall_timeout": ["Failures", "Stall timeout", "A worker that sends no token for so long is ejected."],
  "routing.resume": ["Failures", "Resume streams", "Continue a cut answer on another worker."],
  "routing.hedge_after": ["Copies of slow requests", "Hedge after", "A time, auto or off."],
  "routing.hedge_budget": ["Copies of slow requests", "Hedge budget", "The share of requests that may get a copy."],
  "routing.max_race": ["Copies of slow requests", "Largest race", "How many copies a client may ask for."],
  "scalability.admission_control": [
    "Admission control",
    "Shed load",
    "Refuse a share of requests while workers are missing.",
  ],
  "scalability.expected_workers": ["Admission control", "Expected workers", "For a model that has no number below."],
  [BY_GROUP]: ["Admission control", "Expected by group", "One on each line, such as: model=Qwen/Qwen3-8B 4"],
};
const CARDS = Map.groupBy(/** @type {Name[]} */ (Object.keys(PARAMETERS)), (name) => PARAMETERS[name][0]);

/** @param {Values[Name]} value */
function asText(value) {
  if (typeof value === "boolean") return value ? "on" : "off";
  if (typeof value !== "object") return `${value}`;
  return Object.entries(value)
    .map((pair) => pair.join(" "))
    .join("\n");
}

/** @param {{overview: Overview}} props */
export function Routing({ overview }) {
  const { data: values, failure } = useLoad(
    (signal) => call("get", "/v1/admin/routing", { signal }),
    [],
    () => REFRESH_MS,
  );
  const cards = [...CARDS].map(([title, names]) => {
    if (!values) return null;
    const change = button("Change", () => askToChange(title, names, values, overview.node), {
      look: "small",
      of: title,
    });
    const shown = (/** @type {Name} */ name) => h("span", { class: "lines" }, asText(values[name]) || "none");
    return card({ title, action: change }, facts(names.map((name) => [PARAMETERS[name][1], shown(name)])));
  });
  return [
    heading(
      "Routing",
      "The parameters in force on this node. A change needs no restart, and leaves open requests alone.",
    ),
    alert(failure),
    h("div", { id: "parameters", class: "thirds" }, cards),
    values && exceptions(values, overview),
    values?.["lb-policy"] === "max-flow" && h(Flow, { overview }),
  ];
}

/**
 * @param {string} title
 * @param {Name[]} names
 * @param {Values} values
 * @param {Schemas["Identity"]} node
 */
function askToChange(title, names, values, node) {
  const fields = names.map((name) => {
    const [[, label, meaning], text] = [PARAMETERS[name], asText(values[name])];
    const help = [`${meaning} `, h("code", null, name)];
    if (name === BY_GROUP) return textarea(label, name, text, { help });
    if (name === "lb-policy") return policyField(label, text, node.policies, help);
    if (typeof values[name] !== "boolean") return input(label, name, text, { help, placeholder: "As at start-up" });
    return select(label, name, text, ["on", "off", ["", "As at start-up"]], { help });
  });
  ask({
    title,
    text: "Only what you change is sent. With no change, all of these are sent as they stand. An empty field gives each head back its own setting.",
    fields: [...fields, scopeField(node)],
    action: "Apply",
    run: async (entries) => {
      const textOf = (/** @type {Name} */ name) =>
        name === "lb-policy" && entries.text("module") ? `wasm:${entries.text("module")}` : entries.text(name);
      const edited = names.filter((name) => textOf(name) !== asText(values[name]));
      const changed = edited.length > 0 ? edited : names.filter((name) => name !== BY_GROUP);
      const newValue = (/** @type {Name} */ name) =>
        name === BY_GROUP ? groupsOf(entries.lines(name), values[name]) : textOf(name) || null;
      const body = Object.fromEntries(changed.map((name) => [name, newValue(name)]));
      await call("patch", "/v1/admin/routing", { query: { scope: scopeOf(entries) }, body });
      return `Changed ${changed.join(", ")} on ${scopeOf(entries) === "all" ? "every head" : "this node"}.`;
    },
  });
}

/**
 * @param {string} label
 * @param {string} policy
 * @param {string[]} policies
 * @param {import("preact").ComponentChildren} help
 */
function policyField(label, policy, policies, help) {
  const module = { placeholder: "None", help: "A file on each head's machine, which takes the policy's place." };
  return [
    select(label, "lb-policy", policy, [...new Set([...policies, policy]), ["", "As at start-up"]], { help }),
    input("Or a WebAssembly module", "module", "", module),
  ];
}

/**
 * The node merges a map, so it gets only the groups that differ, and null for those that are no longer listed.
 * @param {string[]} lines
 * @param {Record<string, number>} before
 */
function groupsOf(lines, before) {
  if (lines.length === 0) return null;
  const pairs = lines.map((line) => {
    const [, group, count] = /^(.*\S)\s+(\d+)$/.exec(line) ?? [];
    if (!group) throw new Failure(`Write a group and a number on each line, and not “${line}”.`);
    return [group, Number(count)];
  });
  const all = Object.fromEntries([...Object.keys(before).map((group) => [group, null]), ...pairs]);
  return Object.fromEntries(Object.entries(all).filter(([group, count]) => count !== before[group]));
}

/**
 * The workers that are drained or have a weight, also those that have long gone.
 * @param {Values} values
 * @param {Overview} overview
 */
function exceptions({ drained, weights }, { node, nodes }) {
  const [nameOf, isDrained] = [namer(nodes), new Set(drained)];
  const rows = [...new Set([...drained, ...Object.keys(weights)])].map((id) => ({ id, name: nameOf(id) }));
  /** @type {Column<{id: string, name: string}>[]} */
  const columns = [
    { name: "Worker", order: (it) => it.name, cell: (it) => link(named(it.name), "workers", { node: it.id }) },
    { name: "Drained", cell: (it) => (isDrained.has(it.id) ? "yes" : "no") },
    { name: "Weight", cell: (it) => weights[it.id] ?? "its own" },
    {
      name: "",
      cell: (it) => [
        isDrained.has(it.id) && button("Undrain", () => askToDrain([it], false, node), { look: "small", of: it.name }),
        button("Set weight", () => askForWeight(it, weights[it.id], node), { look: "small", of: it.name }),
      ],
    },
  ];
  const none = "No worker is drained or has been given a weight. A worker's own page does both.";
  return card(
    { id: "exceptions", title: "Drains and weights" },
    sortedTable(columns, rows, { key: (it) => it.id, none, sort: "Worker" }),
  );
}

/** @param {{overview: Overview}} props */
function Flow({ overview }) {
  const { data, failure } = useLoad(
    (signal) => call("get", "/v1/admin/flow", { signal }),
    [],
    () => REFRESH_MS,
  );
  const nameOf = namer(overview.nodes);
  const engines = Object.entries(data?.workers ?? {}).flatMap(([id, edges]) =>
    edges.map((edge) => ({ name: nameOf(id), ...edge })),
  );
  const links = Object.entries(data?.links ?? {}).map(([name, edge]) => ({ name: `Link ${name}`, ...edge }));
  const largest = [...links, ...engines].sort((a, b) => b.flow - a.flow).slice(0, 50);
  return card(
    {
      id: "flow",
      title: "The plan of max-flow",
      note: data && `${number(data.total)} requests a second; the largest flows`,
    },
    alert(failure),
    facts(largest.map(({ name, flow, capacity }) => [name, `${number(flow)} of ${number(capacity)}`])),
  );
}
