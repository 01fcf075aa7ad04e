// A table that sorts by any column.

/** @import {Child} from "./dom.js" */

import { html, onPress, show, svg } from "./dom.js";
import { number } from "./format.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} name
 * @property {string} [about]
 * @property {boolean} [isNumber] It aligns right, and sorts the largest first.
 * @property {(row: Row) => string | number | null} order What is unknown sorts last, either way.
 * @property {(row: Row) => Child} cell
 */

const collator = new Intl.Collator("en", { numeric: true });

/**
 * @param {string | number | null} a
 * @param {string | number | null} b
 * @param {number} direction
 */
function compare(a, b, direction) {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  return direction * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(`${a}`, `${b}`));
}

/** @template Row */
export class Table {
  /**
   * @param {HTMLElement} box
   * @param {Column<Row>[]} columns
   * @param {string} sortedBy
   * @param {() => void} onSort
   */
  constructor(box, columns, sortedBy, onSort) {
    this.box = box;
    this.columns = columns;
    this.sortedBy = sortedBy;
    this.direction = 1;
    onPress(box, "data-sort", (name) => {
      const first = columns.find((column) => column.name === name)?.isNumber ? -1 : 1;
      this.direction = name === this.sortedBy ? -this.direction : first;
      this.sortedBy = name;
      onSort();
    });
  }

  /**
   * The first column decides among equals.
   * @param {Row[]} rows
   */
  sorted(rows) {
    const order = this.columns.find((column) => column.name === this.sortedBy)?.order;
    const keyed = rows.map((row) => ({ row, key: order?.(row) ?? null, name: this.columns[0]?.order(row) ?? null }));
    keyed.sort((a, b) => compare(a.key, b.key, this.direction) || compare(a.name, b.name, 1));
    return keyed.map(({ row }) => row);
  }

  /**
   * @param {Row[]} rows
   * @param {string} otherwise What to say if there are none.
   */
  show(rows, otherwise) {
    const direction = this.direction > 0 ? "ascending" : "descending";
    const heads = this.columns.map(({ name, about, isNumber }) =>
      html(
        "th",
        { scope: "col", class: isNumber ? "number" : null, "aria-sort": name === this.sortedBy && direction },
        html("button", { type: "button", "data-sort": name, title: about ?? null }, name),
      ),
    );
    const cells = (/** @type {Row} */ row) =>
      this.columns.map(({ cell, isNumber }) => html("td", { class: isNumber ? "number" : null }, cell(row)));
    const body = html("tbody", {}, ...rows.map((row) => html("tr", {}, ...cells(row))));
    show(
      this.box,
      html("table", {}, html("thead", {}, html("tr", {}, ...heads)), body),
      rows.length === 0 && html("p", { class: "nothing" }, otherwise),
    );
  }
}

/**
 * Running requests, against the slots if there is a limit.
 * @param {{running: number, slots: number | null}} load
 */
export function loadCell({ running, slots }) {
  if (slots === null) return number(running);
  const share = Math.min(running / slots, 1);
  const bar = svg("rect", { class: share === 1 ? "queue" : "engine", width: `${share * 100}%`, height: "100%" });
  const meter = svg("svg", { class: "meter", "aria-hidden": "true" }, bar);
  return html("span", { class: "load" }, `${number(running)} / ${number(slots)}`, meter);
}

/**
 * Text of any length, cut to fit.
 * @param {string} text
 * @param {string} [whole]
 */
export function textCell(text, whole = text) {
  return html("bdi", { class: "clipped", title: whole }, text);
}
