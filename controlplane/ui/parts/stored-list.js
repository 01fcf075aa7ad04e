// A list that stays in the store. The node searches it, and gives one page at a time.

/** @import {ComponentChildren} from "preact" */
/** @import {Column} from "./table.js" */

import { useRef } from "preact/hooks";
import { counted } from "../lib/format.js";
import { useLoad } from "../lib/load.js";
import { refine, useFilters } from "../lib/place.js";
import { alert } from "./bits.js";
import { PAGE, pager, table } from "./table.js";

const REFRESH_MS = 10_000;

/** @typedef {{search: string, after: string | undefined, limit: number}} Paging */

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {(paging: Paging, signal: AbortSignal) => Promise<[T[], string | null | undefined]>} load Gives a page, and
 *   the next one's cursor.
 * @param {{key: (row: T) => string, none: ComponentChildren, cursor?: string}} options `cursor` names the filter
 *   that has the page.
 */
export function useStoredList(columns, load, { key, none, cursor = "page" }) {
  const filters = useFilters();
  const [search, after] = [filters.q ?? "", filters[cursor]];
  const loadPage = (/** @type {AbortSignal} */ signal) => load({ search, after, limit: PAGE }, signal);
  const { data, failure } = useLoad(loadPage, [JSON.stringify(filters)], () => REFRESH_MS);
  const [rows, next] = data ?? [];
  // A cursor leads only forward, so the way back is remembered. After a reload it leads to the first page.
  const before = useRef(/** @type {Map<string, string | undefined>} */ (new Map())).current;
  const back = !!after && (() => refine({ [cursor]: before.get(after) }));
  const on =
    !!next &&
    (() => {
      if (next !== after) before.set(next, after);
      refine({ [cursor]: next });
    });
  const range = `${counted(rows?.length ?? 0, "row")} on this page`;
  return [
    alert(failure),
    (rows || !failure) && table(columns, rows, { key, none: search ? "Nothing matches the search." : none }),
    (back || on) && pager(range, back, on, after && !before.has(after) ? "First page" : "Previous"),
  ];
}
