// All that a client sees: its models and a prompt box, and with a key also its limits and usage.

/** @import {Failure} from "../lib/api.js" */
/** @import {Schemas} from "../lib/types.ts" */
/** @import {Column} from "../parts/table.js" */
/** @import {Row} from "../parts/usage-plot.js" */

import { h } from "preact";
import { useEffect, useState } from "preact/hooks";
import { call, ROOT, reasonOf } from "../lib/api.js";
import { moment, number } from "../lib/format.js";
import { useLoad } from "../lib/load.js";
import { signOut } from "../lib/session.js";
import { alert, Copyable, card, facts, heading, meter, muted, named } from "../parts/bits.js";
import { Prompt } from "../parts/prompt.js";
import { table } from "../parts/table.js";
import { iso, last, usagePlot, usageTiles } from "../parts/usage-plot.js";
import { usableModels } from "./try.js";

const REFRESH_MS = 10_000;

/** @type {Column<Row>[]} */
const COLUMNS = [
  { name: "Model", cell: (row) => named(row.model) },
  { name: "Requests", isNumber: true, cell: (row) => number(row.requests) },
  { name: "Prompt tokens", isNumber: true, cell: (row) => number(row.prompt_tokens) },
  { name: "Completion tokens", isNumber: true, cell: (row) => number(row.completion_tokens) },
];

/** @param {AbortSignal} signal */
async function loadUsage(signal) {
  const range = last(30, "day");
  const by = (/** @type {string} */ group_by) =>
    call("get", "/v1/usage", { query: { from: iso(range.from), group_by }, signal });
  const days = (await by("day")).rows;
  return { range, days, own: await by("model") };
}

export function Account() {
  const { data, failure } = useLoad(loadUsage, [], () => REFRESH_MS);
  const [{ models, refusal }, setModels] = useState(/** @type {{models?: string[], refusal?: string}} */ ({}));
  // Asking for them counts against the key's rate, so they are asked for again only while that has failed.
  useEffect(() => {
    if (models) return;
    usableModels(undefined).then(
      (models) => setModels({ models }),
      (error) => setModels({ refusal: reasonOf(error) }),
    );
  }, [refusal && data]);
  useEffect(() => {
    document.title = "Your key · otela";
    if (failure?.status === 401) signOut("That key is no longer valid.");
  }, [failure]);

  const own = data?.own;
  const about = own && [
    own.team && ["In the team ", named(own.team), ". "],
    own.expires_at && `It expires on ${moment(own.expires_at)}.`,
  ];
  return h(
    "div",
    { class: "view" },
    heading(own ? ["The key ", named(own.key)] : "Your key", about),
    alert(failure),
    h(
      "div",
      { class: "thirds" },
      own && card({ id: "limits", title: "Its limits" }, limits(own.limits)),
      own?.team_limits &&
        card({ id: "team-limits", title: "Its team's limits", note: "for all its keys" }, limits(own.team_limits)),
      modelsCard(models, refusal),
    ),
    h(Prompt, { models: models ?? [] }),
    data && [
      usageTiles(data.days),
      card(
        { id: "usage", title: "Tokens in the last 30 days", note: "in UTC" },
        usagePlot(data.days, data.range),
        table(COLUMNS, data.own.rows, { key: (row) => row.model ?? "", none: "Nothing was used." }),
      ),
    ],
  );
}

export function TokenAccount() {
  const { data: models, failure } = useLoad(usableModels, [], () => REFRESH_MS);
  useEffect(() => {
    document.title = "Your token · otela";
    if (failure?.status === 401) signOut("That token is no longer valid.");
  }, [failure]);
  return h(
    "div",
    { class: "view" },
    heading("Your token", "It has no limits of its own here. An operator can tell you what it has used."),
    modelsCard(models, failure),
    h(Prompt, { models: models ?? [] }),
  );
}

/**
 * @param {string[] | undefined} models
 * @param {Failure | string | undefined} refusal
 */
function modelsCard(models, refusal) {
  const names = models?.map((model) => h("li", { key: model }, named(model)));
  return card(
    { id: "models", title: "Its models" },
    alert(refusal),
    names && (names.length > 0 ? h("ul", { class: "names" }, names) : muted("None is served now.")),
    h(Copyable, { text: `${ROOT}v1`, what: "the base URL" }),
  );
}

/** @param {Schemas["Remaining"]} remaining */
function limits({
  token_budget: budget,
  remaining_tokens: left,
  resets_at: reset,
  rate,
  burst,
  concurrency,
  open_requests,
}) {
  const tokens = budget && [
    `${number(left ?? 0)} of ${number(budget.tokens)} left ${budget.per === "day" ? "today" : `this ${budget.per}`}`,
    meter(1 - (left ?? 0) / budget.tokens),
  ];
  return facts([
    ["Tokens", tokens ?? "No budget"],
    ["Starts again", reset && moment(reset)],
    ["Rate", rate ? `${rate} requests a second, ${number(burst ?? 0)} at once` : "No limit"],
    ["Open requests", concurrency ? `${number(open_requests)} of ${number(concurrency)}` : "No limit"],
  ]);
}
