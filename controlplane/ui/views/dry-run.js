// How a request would be routed now. Nothing is sent to a worker.

/** @import {Overview, Schemas} from "../lib/types.ts" */
/** @import {Column} from "../parts/table.js" */
/** @import {WorkerLink} from "./requests.js" */

import { h } from "preact";
import { useState } from "preact/hooks";
import { call, Failure, reasonOf } from "../lib/api.js";
import { counted, millis, number, percent, words } from "../lib/format.js";
import { refine, useFilters } from "../lib/place.js";
import { alert, card, load, muted, named, pill } from "../parts/bits.js";
import { beside, Entries, input, textarea } from "../parts/fields.js";
import { PAGE, table } from "../parts/table.js";

/** @typedef {Schemas["Explanation"]} Explanation */

const MOST_NAMED = 5;
/** @type {Record<Schemas["Outcome"], [tone: string, ofModel: string, ofRequest: string]>} */
const OUTCOMES = {
  sent: ["good", "has room", "It would be sent at once."],
  queued: ["warn", "full", "It would wait in the queue, since no worker has a free slot for it."],
  waiting: ["warn", "connecting", "It would wait for a worker that is still being dialled."],
  refused: ["bad", "no worker", "It would be refused."],
};

/** @param {Entries} entries */
async function explain(entries) {
  const headers = entries.lines("headers").map((line) => {
    const [, name, value] = /^(x-[\w-]+):\s*([ -~]*)$/i.exec(line) ?? [];
    if (!name) throw new Failure(`Write each header as X-Name: value, and not as “${line}”.`);
    return [name, value];
  });
  const body = { model: entries.text("model"), messages: [{ role: "user", content: entries.text("prompt") }] };
  const query = { service: entries.text("service") };
  return await call("post", "/v1/admin/explain", { query, body, headers: Object.fromEntries(headers) });
}

/** @param {{overview: Overview, worker: WorkerLink}} props */
export function DryRun({ overview, worker }) {
  const [{ explained, failure }, setOutcome] = useState(
    /** @type {{explained?: Explanation, failure?: string}} */ ({}),
  );
  const served = overview.models.filter((model) => model.chat).map((model) => model.name);
  const onSubmit = (/** @type {Event} */ event) => {
    const entries = new Entries(event);
    refine({ model: entries.text("model") });
    explain(entries).then(
      (explained) => setOutcome({ explained }),
      (error) => setOutcome({ failure: reasonOf(error) }),
    );
  };
  const form = h(
    "form",
    { onSubmit },
    beside(
      input("Model or alias", "model", useFilters().model, { required: true, suggest: served }),
      input("Service", "service", "llm", { required: true }),
    ),
    beside(
      textarea("Prompt", "prompt", "", { placeholder: "Optional", help: "Its length rules out short contexts." }),
      textarea("Headers", "headers", "", { placeholder: "X-Otela-Trust: 2", help: "One on each line." }),
    ),
    h("div", null, h("button", { type: "submit", class: "primary" }, "Explain")),
    alert(failure),
  );
  return [
    card({}, form),
    h("div", { id: "explanation", class: "view", "aria-live": "polite" }, explained && result(explained, worker)),
  ];
}

/**
 * @param {Explanation} explained
 * @param {WorkerLink} worker
 */
function result({ alias, outcome, refusal, steps, candidates, policy, shed_probability: shed }, worker) {
  const [tone, , sentence] = OUTCOMES[outcome];
  const models = alias?.models.map(({ model, weight, outcome }) =>
    h(
      "li",
      null,
      named(model),
      muted(weight ? ` with weight ${weight} ` : " as a fallback "),
      pill(OUTCOMES[outcome][1], OUTCOMES[outcome][0]),
    ),
  );
  /** @type {Column<Schemas["Step"]>[]} */
  const stepColumns = [
    { name: "Test", cell: (it) => words(it.step) },
    {
      name: "Ruled out",
      cell: (it) => (it.dropped.length > 0 ? h("div", null, ruledOut(it.dropped, worker)) : muted("None")),
    },
    { name: "Workers left", isNumber: true, cell: (it) => number(it.candidates.length) },
  ];
  /** @type {Column<Schemas["Choice"]>[]} */
  const choiceColumns = [
    { name: "Worker", cell: (it) => worker(it.id) },
    { name: "Group", cell: (it) => named(it.group) },
    { name: "Weight", isNumber: true, cell: (it) => it.weight },
    { name: "Backlog", isNumber: true, cell: (it) => millis(it.backlog_ms) },
    { name: "Load", isNumber: true, cell: load },
  ];
  const telling = steps.filter((step, at) => at === 0 || step.dropped.length > 0);
  return [
    card(
      { title: [pill(outcome, tone), ` ${sentence}`] },
      refusal && h("p", null, `Its client would get ${refusal.status}: ${refusal.error}. `, muted(refusal.hint)),
      shed > 0 && h("p", null, `Admission control refuses ${percent(shed)} of such requests.`),
      alias && [
        h("p", null, named(alias.name), " is an alias, and would lead to ", h("b", null, named(alias.model)), "."),
        h("ol", null, models),
      ],
      table(stepColumns, telling, { key: (it) => it.step, none: "" }),
    ),
    candidates.length > 0 &&
      card(
        { title: `The policy ${policy} would choose among ${counted(candidates.length, "worker")}` },
        table(choiceColumns, candidates.slice(0, PAGE), { key: (it) => it.id, none: "" }),
      ),
  ];
}

/**
 * One line for each reason.
 * @param {Schemas["Dropped"][]} dropped
 * @param {WorkerLink} worker
 */
function ruledOut(dropped, worker) {
  return [...Map.groupBy(dropped, (it) => it.reason)].map(([reason, all]) => {
    const names = all.slice(0, MOST_NAMED).map((it, at) => [at > 0 && ", ", worker(it.id)]);
    return h(
      "div",
      null,
      names,
      all.length > MOST_NAMED && ` and ${number(all.length - MOST_NAMED)} more`,
      `: ${reason}`,
    );
  });
}
