// The list of workers.

/** @import {Member, Overview, Schemas} from "../lib/types.ts" */
/** @import {Column} from "../parts/table.js" */

import { h } from "preact";
import { counted, millis, number, percent, shortId, span } from "../lib/format.js";
import { isGone, isWorker, mentions, namer, pathName, STATES, urgencyOf } from "../lib/members.js";
import { useFilters } from "../lib/place.js";
import { alarming, button, card, heading, link, load, named, pill, twoLines } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { Chip, Picker, Search } from "../parts/fields.js";
import { wayOf } from "../parts/mesh.js";
import { sortedTable } from "../parts/table.js";
import { askToDrain, drainButton } from "./drain.js";
import { Join } from "./join.js";
import { Worker } from "./worker.js";

const ENDS_SOON_SECONDS = 600;

/**
 * @param {Schemas["Identity"]} own
 * @returns {Column<Member>[]}
 */
function columns(own) {
  return [
    {
      name: "Name",
      order: (it) => it.name,
      cell: ({ id, name, role }) => {
        const below = [name !== shortId(id) && h("code", null, shortId(id)), role !== "worker" && ` ${role}`];
        return twoLines(link(named(name), "workers", { node: id }), below);
      },
    },
    {
      name: "State",
      order: urgencyOf,
      cell: ({ state, gone_seconds: gone }) =>
        twoLines(pill(state, STATES[state].tone), gone != null && `${span(gone)} ago`),
    },
    {
      name: "Models",
      order: (it) => it.models[0],
      cell: ({ models, engines }) =>
        twoLines([named(models[0]), models.length > 1 && ` +${models.length - 1}`], engines.join(", ")),
    },
    { name: "Cluster", order: (it) => it.cluster, cell: (it) => twoLines(named(it.cluster), it.gpu && named(it.gpu)) },
    {
      name: "Round trip",
      about: "From this node. For a relayed worker it is that to the relay.",
      isNumber: true,
      order: (it) => it.rtt_ms,
      cell: (it) => twoLines(millis(it.rtt_ms), it.path && [pathName(it), !!it.loss && `, ${percent(it.loss)} loss`]),
    },
    {
      name: "First token",
      about: "The mean of the last minute, without the queue",
      isNumber: true,
      order: (it) => it.first_token_ms,
      cell: (it) => millis(it.first_token_ms),
    },
    {
      name: "Errors",
      about: "Attempts that it failed in the last minute",
      isNumber: true,
      order: (it) => it.errors,
      cell: (it) => alarming(it.errors, "bad"),
    },
    { name: "Load", about: "Running requests, and its slots", isNumber: true, order: (it) => it.running, cell: load },
    {
      name: "Time left",
      about: "Until its job ends",
      isNumber: true,
      order: (it) => it.seconds_left,
      cell: ({ seconds_left: left }) =>
        h("span", { class: left != null && left < ENDS_SOON_SECONDS ? "warn" : "" }, span(left)),
    },
    { name: "", cell: (it) => drainButton(it, own, "small") },
  ];
}

/** @param {{overview: Overview}} props */
export function Workers({ overview }) {
  const { node, nodes } = overview;
  const { node: opened, q = "", show, model, cluster, via } = useFilters();
  if (opened) return h(Worker, { key: opened, id: opened, overview });

  const ofKind = nodes.filter((it) =>
    show === "troubled" ? it.troubled : show === "hubs" ? it.role !== "worker" : isWorker(it),
  );
  const isLinked = (/** @type {Member} */ it) =>
    (!model || it.models.includes(model)) && (!cluster || it.cluster === cluster) && (!via || wayOf(it) === via);
  const found = ofKind.filter(isLinked).filter(mentions(q));
  const all = (/** @type {boolean} */ drains) => {
    const some = found.filter((it) => it.drained !== drains && isWorker(it) && !(drains && isGone(it)));
    const label = `${drains ? "Drain" : "Undrain"} these ${number(some.length)}`;
    return (q || model || cluster || via) && some.length > 1 && button(label, () => askToDrain(some, drains, node));
  };
  const add = () => ask({ title: "Add a worker", fields: [h(Join, { node })] });
  const present = nodes.filter((it) => isWorker(it) && !isGone(it)).length;
  /** @type {[string, string][]} */
  const kinds = [
    ["", "All workers"],
    ["troubled", "Need attention"],
    ["hubs", "Heads and relays"],
  ];
  const wayName = (/** @type {string} */ way) => (way === "direct" || way === "none" ? way : namer(nodes)(way));
  const none = ofKind.length > 0 ? "Nothing matches the filter." : "There are none.";
  return [
    heading("Workers", `${counted(present, "worker")} in the mesh.`, button("Add a worker", add, { look: "primary" })),
    card(
      { id: "workers" },
      h(
        "div",
        { class: "row" },
        h(Search, { label: "Filter by name, ID, model, GPU or label" }),
        h(Picker, { name: "show", label: "Which nodes to list", choices: kinds }),
        h(Chip, { name: "model", label: "Model" }),
        h(Chip, { name: "cluster", label: "Cluster" }),
        h(Chip, { name: "via", label: "Path", shown: wayName }),
        all(true),
        all(false),
      ),
      sortedTable(columns(node), found, { key: (it) => it.id, none, sort: "State" }),
    ),
  ];
}
