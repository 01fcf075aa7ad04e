// The models that workers serve, with their load.

/** @import {Overview, Schemas} from "../lib/types.ts" */
/** @import {Column} from "../parts/table.js" */

import { h } from "preact";
import { call } from "../lib/api.js";
import { millis, number, span } from "../lib/format.js";
import { useFilters } from "../lib/place.js";
import { session } from "../lib/session.js";
import { alarming, button, card, heading, link, load, named, pill, twoLines } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { beside, input, Search, textarea } from "../parts/fields.js";
import { sortedTable } from "../parts/table.js";
import { Aliases, askForAlias } from "./aliases.js";

/** @typedef {Schemas["ModelLoad"]} Model */

/** @param {Model} model */
export function urgencyOfModel({ replicas, declared, errors, refused, queued }) {
  return [replicas === 0 && !declared, errors + refused > 0, queued > 0, true].indexOf(true);
}

/** @param {Model} model */
function replicasCell({ replicas, declared, gone_seconds: gone }) {
  if (gone == null) return number(replicas);
  return twoLines(declared ? pill("on demand", "idle") : pill("no worker", "bad"), `for ${span(gone)}`);
}

/**
 * @param {string} name
 * @param {string} about
 * @param {"queued" | "refused" | "errors"} key
 * @returns {Column<Model>}
 */
function count(name, about, key) {
  const tone = key === "queued" ? "warn" : "bad";
  return { name, about, isNumber: true, order: (it) => it[key], cell: (it) => alarming(it[key], tone) };
}

/** @type {Column<Model>[]} */
export const MODEL_COLUMNS = [
  { name: "Model", order: (it) => it.name, cell: ({ name }) => link(named(name), "workers", { model: name }) },
  { name: "Workers", isNumber: true, order: (it) => it.replicas, cell: replicasCell },
  {
    name: "Load",
    about: "Running requests, and its workers' slots",
    isNumber: true,
    order: (it) => it.running,
    cell: load,
  },
  count("Queue", "Requests that wait at this node for a free worker", "queued"),
  { name: "Req/s", about: "In the last minute", isNumber: true, order: (it) => it.rate, cell: (it) => number(it.rate) },
  count("Refused", "Requests refused for lack of a free worker, in the last minute", "refused"),
  count("Errors", "Requests that ended with a 5xx status or were cut, in the last minute", "errors"),
  {
    name: "First token",
    about: "The mean of the last minute, without the queue",
    isNumber: true,
    order: (it) => it.first_token_ms,
    cell: (it) => millis(it.first_token_ms),
  },
];

/** @param {{overview: Overview}} props */
export function Models({ overview: { node, models } }) {
  const search = (useFilters().q ?? "").trim().toLowerCase();
  const found = models.filter((model) => model.name.toLowerCase().includes(search));
  const served = models.filter((model) => model.chat).map((model) => model.name);
  const none = search ? "Nothing matches the search." : "No model is served.";
  return [
    heading(
      "Models",
      "What the workers serve, and the names that clients may use for it.",
      node.role === "head" && button("Declare models", askToDeclare),
      node.has_store && button("New alias or private model", () => askForAlias(served), { look: "primary" }),
    ),
    card(
      { id: "models" },
      h("div", { class: "row" }, h(Search, { label: "Search models and aliases" })),
      sortedTable(MODEL_COLUMNS, found, { key: (it) => it.name, none, sort: "Model" }),
    ),
    node.has_store && session.value.role === "admin" && h(Aliases, { served }),
  ];
}

function askToDeclare() {
  ask({
    title: "Declare models",
    text: "Clients see these models even while they have no worker. otela-fleet does this for those that it starts on demand.",
    fields: [
      beside(
        input("Fleet", "fleet", "console", { required: true, help: "This replaces that fleet's last list." }),
        input("For so many minutes", "minutes", 60, { required: true, inputMode: "numeric" }),
      ),
      textarea("Models", "models", "", { help: "One on each line. An empty list takes them back." }),
    ],
    action: "Declare",
    run: async (entries) => {
      const seconds = Math.round(60 * (entries.number("minutes") ?? 0));
      const body = { fleet: entries.text("fleet"), models: entries.lines("models"), seconds };
      await call("post", "/v1/admin/declare", { body });
      return `Declared the models of ${body.fleet}.`;
    },
  });
}
