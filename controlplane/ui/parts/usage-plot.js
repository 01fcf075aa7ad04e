// Usage over a range of days or hours in UTC, for the admin and for a key's holder.

/** @import {Schemas} from "../lib/types.ts" */

import { h } from "preact";
import { compact, number, percent } from "../lib/format.js";
import { tile } from "./bits.js";
import { Plot } from "./plot.js";

/** @typedef {Schemas["UsageRow"]} Row */
/** @typedef {{from: number, to: number, grain: "hour" | "day"}} Range In Unix seconds, without `to` itself. */

export const HOUR = 3600;
export const DAY = 24 * HOUR;

/** @param {number} seconds */
export function iso(seconds) {
  return new Date(seconds * 1000).toISOString().replace(".000", "");
}

/**
 * The last so many, with this one.
 * @param {number} count
 * @param {Range["grain"]} grain
 * @returns {Range}
 */
export function last(count, grain) {
  const step = grain === "hour" ? HOUR : DAY;
  const to = (Math.floor(Date.now() / 1000 / step) + 1) * step;
  return { from: to - count * step, to, grain };
}

/** @param {Row} row */
export function tokensOf(row) {
  return row.prompt_tokens + row.completion_tokens;
}

/** @param {Row[]} rows */
export function usageTiles(rows) {
  const sum = (/** @type {(row: Row) => number} */ figure) => rows.reduce((total, row) => total + figure(row), 0);
  const [prompt, completion] = [sum((it) => it.prompt_tokens), sum((it) => it.completion_tokens)];
  const estimated = sum((it) => it.estimated_requests);
  return h(
    "dl",
    { class: "tiles" },
    tile("Requests", number(sum((it) => it.requests)), `${number(estimated)} with estimated tokens`),
    tile("Tokens", compact(prompt + completion), `${number(prompt + completion)} in all`),
    tile("Prompt tokens", compact(prompt), `${percent(sum((it) => it.cached_tokens) / Math.max(prompt, 1))} cached`),
    tile("Completion tokens", compact(completion), `${number(completion)} in all`),
  );
}

/**
 * @param {Row[]} rows One for each day or hour that had any.
 * @param {Range} range
 * @param {boolean} showsRequests
 */
export function usagePlot(rows, { from, to, grain }, showsRequests = false) {
  const step = grain === "hour" ? HOUR : DAY;
  const times = Array.from({ length: (to - from) / step }, (_, at) => from + at * step);
  const byTime = new Map(rows.map((row) => [Date.parse(row[grain] ?? "") / 1000, row]));
  const of = (/** @type {string} */ name, /** @type {string} */ tone, /** @type {(row: Row) => number} */ figure) => {
    const values = times.map((time) => byTime.get(time)).map((row) => (row ? figure(row) : 0));
    return { name, tone, values };
  };
  const tokens = [
    of("Prompt, cached", "network", (it) => it.cached_tokens),
    of("Prompt, not cached", "engine", (it) => it.prompt_tokens - it.cached_tokens),
    of("Completion", "queue", (it) => it.completion_tokens),
  ];
  const parts = /** @type {const} */ ({ month: "short", day: "numeric", timeZone: "UTC" });
  const day = (/** @type {number} */ time) => new Date(time * 1000).toLocaleDateString("en-GB", parts);
  return h(Plot, {
    label: `${showsRequests ? "Requests" : "Tokens"} in each ${grain}`,
    times,
    series: showsRequests ? [of("Requests", "engine", (it) => it.requests)] : tokens,
    format: compact,
    formatTime: (time) => (grain === "hour" && time % DAY !== 0 ? iso(time).slice(11, 16) : day(time)),
    ticks: [1, 2, 3, 6, 12, 24, 48, 168, 336, 720, 2160, 8760, 35040].map((it) => it * HOUR).filter((it) => it >= step),
    range: [from - step / 2, to - step / 2],
    hasBars: true,
  });
}
