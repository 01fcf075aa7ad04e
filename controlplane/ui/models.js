// The models, with their replicas, load and queues.

/** @import {Model} from "./types.js" */
/** @import {Column} from "./table.js" */

import { html, onPress, part } from "./dom.js";
import { millis, number } from "./format.js";
import { loadCell, Table, textCell } from "./table.js";
import { narrowWorkers } from "./workers.js";

const MOST_ROWS = 200;

/** @type {Column<Model>[]} */
const COLUMNS = [
  {
    name: "Model",
    order: (model) => model.name,
    cell: ({ name }) => html("button", { type: "button", class: "link", "data-model": name }, textCell(name)),
  },
  {
    name: "Replicas",
    isNumber: true,
    order: (model) => model.replicas,
    cell: ({ replicas }) => html("span", { class: replicas === 0 && "bad" }, number(replicas)),
  },
  {
    name: "Load",
    about: "Running requests, and the slots of its workers",
    isNumber: true,
    order: (model) => model.running,
    cell: loadCell,
  },
  {
    name: "Queue",
    about: "Requests that wait at this node for a free worker",
    isNumber: true,
    order: (model) => model.queued,
    cell: ({ queued }) => html("span", { class: queued > 0 && "warn" }, number(queued)),
  },
  {
    name: "Req/s",
    about: "Requests a second, in the last minute",
    isNumber: true,
    order: (model) => model.rate,
    cell: (model) => number(model.rate),
  },
  {
    name: "Refused",
    about: "Requests refused for lack of workers, in the last minute",
    isNumber: true,
    order: (model) => model.refused,
    cell: ({ refused }) => html("span", { class: refused > 0 && "bad" }, number(refused)),
  },
  {
    name: "First token",
    about: "The mean of its workers' latest replies, without the queue",
    isNumber: true,
    order: (model) => model.first_token_ms,
    cell: (model) => millis(model.first_token_ms),
  },
];

/** @type {Model[]} */
let models = [];
const table = new Table(part("model-table"), COLUMNS, "Model", () => showModels(models));

/** @param {Model[]} latest */
export function showModels(latest) {
  models = latest;
  table.show(table.sorted(models).slice(0, MOST_ROWS), "No model is served.");
  const count = number(models.length);
  part("model-count").textContent = models.length > MOST_ROWS ? `the first ${MOST_ROWS} of ${count}` : count;
}

onPress(part("model-table"), "data-model", (name) => narrowWorkers(name, (worker) => worker.models.includes(name)));
