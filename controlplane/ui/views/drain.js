// Draining workers, and taking that back.

/** @import {Member, Schemas} from "../lib/types.ts" */

import { h } from "preact";
import { call, Failure, reasonOf } from "../lib/api.js";
import { counted } from "../lib/format.js";
import { isGone } from "../lib/members.js";
import { button } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { select } from "../parts/fields.js";

const MOST_NAMED = 20;

/**
 * Asks which heads a change is for, where there is a choice.
 * @param {Schemas["Identity"]} node
 */
export function scopeField(node) {
  /** @type {[string, string][]} */
  const choices = [
    ["all", "Every head, also after a restart"],
    ["node", "Only this head, until it restarts"],
  ];
  return node.has_store && select("On", "scope", "all", choices);
}

/** @param {import("../parts/fields.js").Entries} entries */
export function scopeOf(entries) {
  return /** @type {"all" | "node"} */ (entries.text("scope") || "node");
}

/**
 * @param {{id: string, name: string}[]} workers
 * @param {boolean} drains
 * @param {Schemas["Identity"]} node
 */
export function askToDrain(workers, drains, node) {
  const whom = workers.length === 1 ? workers[0]?.name : counted(workers.length, "worker");
  const names = workers.slice(0, MOST_NAMED).map((worker) => worker.name);
  const [verb, path] = drains
    ? /** @type {const} */ (["Drain", "/v1/admin/peers/{id}/drain"])
    : /** @type {const} */ (["Undrain", "/v1/admin/peers/{id}/undrain"]);
  ask({
    title: `${verb} ${whom}?`,
    text: drains
      ? "New requests will go elsewhere, or fail if no other worker has the model. Open ones finish."
      : "New requests will go there again.",
    fields: [
      workers.length > 1 && h("p", { class: "muted" }, names.join(", "), workers.length > MOST_NAMED && "…"),
      scopeField(node),
    ],
    action: verb,
    isDestructive: drains,
    run: async (entries, cancelled) => {
      let open = 0;
      for (const [done, { id, name }] of workers.entries()) {
        if (cancelled.aborted) return `Stopped after ${done} of ${whom}.`;
        const reply = await call("post", path, { which: id, query: { scope: scopeOf(entries) } }).catch((error) => {
          // One of many that has left meanwhile needs no drain.
          if (error.status === 404 && workers.length > 1) return null;
          throw done === 0 ? error : new Failure(`${done} were done, but not ${name} and the rest. ${reasonOf(error)}`);
        });
        open += reply?.in_flight ?? 0;
      }
      return `${verb}ed ${whom}.${drains && open > 0 ? ` This node still has ${counted(open, "request")} open there.` : ""}`;
    },
  });
}

/**
 * @param {Member} worker
 * @param {Schemas["Identity"]} node
 * @param {string} [look]
 */
export function drainButton(worker, node, look) {
  const { drained, name, models } = worker;
  const act = () => askToDrain([worker], !drained, node);
  const isOffered = drained || (!isGone(worker) && (worker.role === "worker" || models.length > 0));
  return isOffered && button(drained ? "Undrain" : "Drain", act, { look, of: name });
}
