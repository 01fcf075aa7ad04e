// What was used: over time, by whom, and as a file.

/** @import {Filters} from "../lib/place.js" */
/** @import {Column} from "../parts/table.js" */
/** @import {Range, Row} from "../parts/usage-plot.js" */

import { h } from "preact";
import { call, open } from "../lib/api.js";
import { number, shortId } from "../lib/format.js";
import { useLoad } from "../lib/load.js";
import { refine, useFilters } from "../lib/place.js";
import { alert, button, card, heading, link, meter, muted, named } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { Chip, Picker, select, typed } from "../parts/fields.js";
import { table } from "../parts/table.js";
import { DAY, iso, last, tokensOf, usagePlot, usageTiles } from "../parts/usage-plot.js";

const TOP = 50;
const MOST_DAYS = 3660;
const REFRESH_MS = 60_000;
const DOWNLOAD_MS = 300_000;
const DIMENSIONS = /** @type {const} */ (["team", "key", "model", "site", "worker"]);

/** @type {[string, string][]} */
const RANGES = [
  ["", "Last 30 days"],
  ["day", "Last 24 hours"],
  ["week", "Last 7 days"],
  ["month", "This month"],
  ["previous", "Last month"],
  ["dates", "Between two dates"],
];

/**
 * @param {Filters} filters
 * @returns {Range}
 */
function rangeOf({ range, from = "", to = "" }) {
  const [now, usual] = [new Date(), last(30, "day")];
  const month = (/** @type {number} */ ahead) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + ahead) / 1000;
  if (range === "day") return last(24, "hour");
  if (range === "week") return last(7, "day");
  if (range === "month") return { ...usual, from: month(0), to: month(1) };
  if (range === "previous") return { ...usual, from: month(-1), to: month(0) };
  if (range !== "dates") return usual;
  const day = (/** @type {string} */ date) => (/^2\d{3}-\d\d-\d\d$/.test(date) ? Date.parse(date) / 1000 : NaN);
  const end = day(to) + DAY || usual.to;
  const start = Math.min(Math.max(day(from) || usual.from, end - MOST_DAYS * DAY), end - DAY);
  return { from: start, to: end, grain: end - start > 2 * DAY ? "day" : "hour" };
}

export function Usage() {
  const filters = useFilters();
  const { key, team, show } = filters;
  const [range, by] = [rangeOf(filters), DIMENSIONS.find((it) => it === filters.by) ?? "team"];
  const query = { from: iso(range.from), to: iso(range.to), key, team };
  const load = async (/** @type {AbortSignal} */ signal) => {
    const rows = (/** @type {string} */ group_by, /** @type {number | undefined} */ top) =>
      call("get", "/v1/admin/usage", { query: { ...query, group_by, top }, signal }).then((it) => it.rows);
    const [overTime, largest] = await Promise.all([rows(range.grain, undefined), rows(by, TOP)]);
    const keyName = key && (await rows("key", 1))[0]?.key;
    const teamName = team && (await rows("team", 1))[0]?.team;
    return { overTime, largest, range, by, keyName, teamName };
  };
  const { data, failure } = useLoad(load, [JSON.stringify(query), by], () => REFRESH_MS);

  const date = (/** @type {string} */ name, /** @type {string} */ label, /** @type {number} */ time) => {
    const onChange = (/** @type {Event} */ event) => refine({ [name]: typed(event) });
    return h("input", {
      type: "date",
      name,
      "aria-label": label,
      value: filters[name] ?? iso(time).slice(0, 10),
      onChange,
    });
  };
  /** @type {[string, string][]} */
  const figures = [
    ["", "Tokens"],
    ["requests", "Requests"],
  ];
  const groups = DIMENSIONS.map((it, at) => /** @type {[string, string]} */ ([at ? it : "", `By ${it}`]));
  const total = data?.overTime.reduce((sum, row) => sum + tokensOf(row), 0) ?? 0;
  return [
    heading(
      "Usage",
      "What clients with a key have used, on all heads. Days are in UTC.",
      button("Download CSV", () => askToDownload(query, by), { look: "primary" }),
    ),
    h(
      "div",
      { class: "row" },
      h(Picker, { name: "range", label: "Range of time", choices: RANGES }),
      filters.range === "dates" && [date("from", "First day", range.from), date("to", "Last day", range.to - DAY)],
      h(Chip, { name: "team", label: "Team", shown: (id) => data?.teamName || id }),
      h(Chip, { name: "key", label: "Key", shown: (id) => data?.keyName || id }),
    ),
    alert(failure),
    !data && !failure && h("p", { class: "nothing" }, "Loading…"),
    data && [
      usageTiles(data.overTime),
      card(
        {
          title: `In each ${data.range.grain}`,
          action: h(Picker, { name: "show", label: "What to plot", choices: figures }),
        },
        usagePlot(data.overTime, data.range, show === "requests"),
      ),
      card(
        {
          id: "usage",
          title: "Who used it",
          note: data.largest.length === TOP && `the ${TOP} with the most tokens; the CSV has all`,
          action: h(Picker, { name: "by", label: "What to group by", choices: groups }),
        },
        table(columns(data.by, total, filters), data.largest, {
          key: (row) => row.key_id ?? row.team_id ?? row[data.by] ?? "",
          none: "Nothing was used in this range.",
        }),
      ),
    ],
  ];
}

/**
 * @param {(typeof DIMENSIONS)[number]} by
 * @param {number} total
 * @param {Filters} filters
 * @returns {Column<Row>[]}
 */
function columns(by, total, filters) {
  const nameCell = (/** @type {Row} */ row) => {
    const name = row[by];
    if (!name) return muted(`No ${by}`);
    if (by === "team") return link(named(name), "usage", { ...filters, team: row.team_id ?? name, by: "key" });
    if (by === "key") return link(named(name), "usage", { ...filters, key: row.key_id ?? name, by: "model" });
    return by === "worker" ? link(h("code", null, shortId(name)), "workers", { node: name }) : named(name);
  };
  /** @type {(name: string, figure: (row: Row) => number) => Column<Row>} */
  const count = (name, figure) => ({ name, isNumber: true, cell: (row) => number(figure(row)) });
  return [
    { name: by.charAt(0).toUpperCase() + by.slice(1), cell: nameCell },
    count("Requests", (it) => it.requests),
    count("Prompt", (it) => it.prompt_tokens),
    count("Of that cached", (it) => it.cached_tokens),
    count("Completion", (it) => it.completion_tokens),
    {
      name: "Tokens",
      isNumber: true,
      cell: (it) => h("span", { class: "load" }, number(tokensOf(it)), meter(tokensOf(it) / (total || 1), "engine")),
    },
  ];
}

/**
 * @param {{from: string, to: string, key: string | undefined, team: string | undefined}} query
 * @param {string} by
 */
function askToDownload(query, by) {
  /** @type {[string, string][]} */
  const periods = [
    ["", "The whole range"],
    ["day", "Each day"],
    ["hour", "Each hour"],
  ];
  ask({
    title: "Download usage",
    text: "The file has the range of time and the filters that the page shows.",
    fields: [
      select("One row for each", "by", by, [...DIMENSIONS, ["team,key,model", "team, key and model"]]),
      select("Summed over", "period", "", periods),
    ],
    action: "Download",
    run: async (entries, signal) => {
      const asked = { ...query, group_by: [entries.text("period"), entries.text("by")].join(), format: "csv" };
      const response = await open("get", "/v1/admin/usage", { query: asked, signal, patience: DOWNLOAD_MS });
      const name = `usage-from-${query.from.slice(0, 10)}.csv`;
      // A plain link could not carry the token.
      const address = URL.createObjectURL(await response.blob());
      Object.assign(document.createElement("a"), { href: address, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(address), DOWNLOAD_MS);
      return `Downloaded ${name}.`;
    },
  });
}
