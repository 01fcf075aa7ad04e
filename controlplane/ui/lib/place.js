// The view and its filters, which live in the address as `#/VIEW?NAME=VALUE`. An address never makes anything happen.

import { holdsSecret } from "./session.js";
import { Shared, useShared } from "./shared.js";

/** @typedef {Record<string, string | undefined>} Filters */

function read() {
  const [view = "", ...query] = location.hash.replace(/^#\/?/, "").split("?");
  /** @type {Filters} */
  const filters = Object.fromEntries(new URLSearchParams(query.join("?")));
  return { view, filters };
}

export const place = new Shared(read());
addEventListener("hashchange", () => place.set(read()));

export function useFilters() {
  return useShared(place).filters;
}

/**
 * @param {string} view
 * @param {Filters} filters
 */
export function href(view, filters = {}) {
  const pairs = Object.entries(filters).flatMap(([name, value]) =>
    value && !holdsSecret(value) ? [[name, value]] : [],
  );
  return `#/${view}${pairs.length > 0 ? `?${new URLSearchParams(pairs)}` : ""}`;
}

/**
 * Changes filters without a step in the browser's history. A list starts again at its first page.
 * @param {Filters} changed
 */
export function refine(changed) {
  const { view, filters } = place.value;
  history.replaceState(null, "", href(view, { ...filters, page: undefined, after: undefined, ...changed }));
  place.set(read());
}
