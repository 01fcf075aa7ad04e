// The limits that a key and a team both have: as fields, and in a few words.

/** @import {Key, Schemas, Team} from "../lib/types.ts" */
/** @import {Entries} from "./fields.js" */

import { h } from "preact";
import { compact, number } from "../lib/format.js";
import { muted, named, twoLines } from "./bits.js";
import { beside, input, select, textarea } from "./fields.js";

/** @param {Partial<Key | Team>} terms */
export function limitFields({ models, rate, burst, concurrency, token_budget: budget, priority }) {
  const none = /** @type {const} */ ({ placeholder: "No limit", inputMode: "decimal" });
  return [
    beside(
      input("Token budget", "tokens", budget && number(budget.tokens), none),
      select("In each", "per", budget?.per ?? "month", ["minute", "hour", "day", "month"]),
    ),
    beside(
      input("Requests a second", "rate", rate, none),
      input("Burst", "burst", burst, { ...none, placeholder: "A second's worth" }),
    ),
    beside(
      input("Open requests", "concurrency", concurrency, none),
      input("Priority", "priority", priority, { placeholder: "0", help: "A higher one goes first in the queue." }),
    ),
    textarea("Models", "models", models?.join("\n") ?? "", { placeholder: "All", help: "One on each line." }),
  ];
}

/**
 * Null clears a limit.
 * @param {Entries} entries
 */
export function readLimits(entries) {
  const [tokens, models] = [entries.number("tokens"), entries.lines("models")];
  const per = /** @type {Schemas["Period"]} */ (entries.text("per"));
  return {
    models: models.length > 0 ? models : null,
    rate: entries.number("rate"),
    burst: entries.number("burst"),
    concurrency: entries.number("concurrency"),
    token_budget: tokens === null ? null : { tokens, per },
    priority: entries.number("priority"),
  };
}

/**
 * Only what was edited, so that another operator's change of the rest stays.
 * @template {object} T
 * @param {T} terms
 * @param {Partial<Record<keyof T, unknown>>} before
 */
export function edited(terms, before) {
  const text = (/** @type {unknown} */ value) => JSON.stringify(value ?? null);
  const pairs = Object.entries(terms).filter(([name, value]) => text(value) !== text(Reflect.get(before, name)));
  return /** @type {Partial<T>} */ (Object.fromEntries(pairs));
}

/** @param {Key | Team} terms */
export function budgetCell({ token_budget: budget }) {
  return budget ? `${compact(budget.tokens)} tokens / ${budget.per}` : muted("No budget");
}

/** @param {Key | Team} terms */
export function limitsCell({ rate, burst, concurrency, priority }) {
  const parts = [
    rate && `${rate}/s${burst ? ` (burst ${number(burst)})` : ""}`,
    concurrency && `${number(concurrency)} open`,
    priority && `priority ${priority}`,
  ];
  return parts.filter(Boolean).join(", ") || muted("None");
}

/** @param {string[] | null | undefined} names */
export function namesCell(names, none = "All") {
  if (!names?.length) return muted(none);
  const first = names.slice(0, 2).map((name) => h("div", null, named(name)));
  return twoLines(first, names.length > 2 && `and ${number(names.length - 2)} more`);
}
