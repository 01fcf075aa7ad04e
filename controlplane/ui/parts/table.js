// Tables. Only one page of rows is in the document, and on a narrow screen each row becomes a card.

/** @import {ComponentChildren} from "preact" */

import { h } from "preact";
import { number } from "../lib/format.js";
import { place, refine } from "../lib/place.js";

export const PAGE = 50;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @template T
 * @typedef {object} Column
 * @property {string} name Empty for a row's buttons.
 * @property {(row: T) => ComponentChildren} cell
 * @property {(row: T) => string | number | null | undefined} [order] Without it, the column does not sort.
 * @property {string} [about]
 * @property {boolean} [isNumber]
 */

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[] | undefined} rows Undefined while they load.
 * @param {{key: (row: T) => string, none: ComponentChildren, sort?: string}} options `sort` is a column's name, after
 *   a minus if the order falls.
 */
export function table(columns, rows, { key, none, sort }) {
  if (!rows?.length) return h("p", { class: "nothing" }, rows ? none : "Loading…");
  const kind = (/** @type {Column<T>} */ it) => (it.isNumber ? "number" : it.name ? undefined : "buttons");
  const titles = columns.map((column) => {
    const { name, order, about, isNumber } = column;
    const direction = sort === name ? "ascending" : sort === `-${name}` ? "descending" : undefined;
    const falls = direction ? direction === "ascending" : isNumber;
    const onClick = () => refine({ sort: falls ? `-${name}` : name });
    const label = name || h("span", { class: "unseen" }, "Actions");
    const content = order && sort ? h("button", { type: "button", onClick }, name) : label;
    return h("th", { scope: "col", class: kind(column), title: about, "aria-sort": direction }, content);
  });
  const cells = (/** @type {T} */ row) =>
    columns.map((it) => h("td", { class: kind(it), "data-name": it.name }, it.cell(row)));
  const body = rows.map((row) => h("tr", { key: key(row) }, cells(row)));
  return h(
    "div",
    { class: "table" },
    h("table", null, h("thead", null, h("tr", null, titles)), h("tbody", null, body)),
  );
}

/**
 * A table of rows that are all at hand. The address has its order and its page.
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {{key: (row: T) => string, none: ComponentChildren, sort: string}} options With the usual order.
 */
export function sortedTable(columns, rows, options) {
  const { sort = options.sort, page: wanted } = place.value.filters;
  const order = columns.find((it) => it.name === sort.replace(/^-/, ""))?.order ?? (() => null);
  const sign = sort.startsWith("-") ? -1 : 1;
  const ranked = rows.map((row) => ({ row, rank: order(row), name: `${columns[0]?.order?.(row)}` }));
  ranked.sort((a, b) => compare(a.rank, b.rank, sign) || collator.compare(a.name, b.name));

  const pages = Math.max(Math.ceil(rows.length / PAGE), 1);
  const page = Math.min(Math.max(Math.trunc(Number(wanted)) || 1, 1), pages);
  const shown = ranked.slice((page - 1) * PAGE, page * PAGE).map((it) => it.row);
  const turn = (/** @type {number} */ to) => to >= 1 && to <= pages && (() => refine({ page: `${to}` }));
  const range = `${number((page - 1) * PAGE + 1)}–${number((page - 1) * PAGE + shown.length)} of ${number(rows.length)}`;
  return [table(columns, shown, { ...options, sort }), pages > 1 && pager(range, turn(page - 1), turn(page + 1))];
}

/**
 * What is unknown comes last in either direction.
 * @param {string | number | null | undefined} a
 * @param {string | number | null | undefined} b
 * @param {number} sign
 */
function compare(a, b, sign) {
  if (a == null || b == null) return Number(a == null) - Number(b == null);
  return sign * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(`${a}`, `${b}`));
}

/**
 * @param {string} range
 * @param {(() => void) | false} back
 * @param {(() => void) | false} on
 * @param {string} backLabel
 */
export function pager(range, back, on, backLabel = "Previous") {
  // A button that is really disabled would drop the keyboard's focus.
  const turn = (/** @type {string} */ label, /** @type {(() => void) | false} */ act) =>
    h("button", { type: "button", class: "small", "aria-disabled": !act, onClick: act || undefined }, label);
  return h("div", { class: "pager" }, h("p", { role: "status" }, range), turn(backLabel, back), turn("Next", on));
}
