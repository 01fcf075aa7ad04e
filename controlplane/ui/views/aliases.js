// Aliases and private models.

/** @import {Schemas} from "../lib/types.ts" */
/** @import {Column} from "../parts/table.js" */

import { h } from "preact";
import { useState } from "preact/hooks";
import { call, Failure } from "../lib/api.js";
import { percent } from "../lib/format.js";
import { button, card, muted, named } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { input, textarea } from "../parts/fields.js";
import { namesCell } from "../parts/limits.js";
import { useStoredList } from "../parts/stored-list.js";

/** @typedef {Schemas["ModelRule"]} Rule */

const ONE = "/v1/admin/models/{alias}";
const MOST_TARGETS = 16;

/** @param {{served: string[]}} props */
export function Aliases({ served }) {
  /** @type {Column<Rule>[]} */
  const columns = [
    { name: "Name", cell: (rule) => h("b", null, named(rule.name)) },
    { name: "Goes to", cell: targetsCell },
    { name: "Falls back to", cell: (rule) => namesCell(rule.fallbacks, "None") },
    { name: "Teams", cell: (rule) => namesCell(rule.teams, "Everyone") },
    {
      name: "",
      cell: (rule) => [
        button("Edit", () => askForAlias(served, rule), { look: "small", of: rule.name }),
        button("Delete", () => askToDelete(rule), { look: "small", of: rule.name }),
      ],
    },
  ];
  const none = "There is none yet. An alias gives clients a name that stays while you change the model behind it.";
  const list = useStoredList(
    columns,
    (query, signal) => call("get", "/v1/admin/models", { query, signal }).then((it) => [it.models, it.next]),
    { key: (rule) => rule.name, none, cursor: "after" },
  );
  return card({ id: "aliases", title: "Aliases and private models" }, list);
}

/** @param {Rule} rule */
function targetsCell({ targets }) {
  const total = targets.reduce((sum, { weight = 1 }) => sum + weight, 0);
  const line = (/** @type {Schemas["Target"]} */ { model, weight = 1 }) =>
    h("div", null, named(model), targets.length > 1 && muted(` ${percent(weight / total)}`));
  return targets.length > 0 ? h("div", null, targets.map(line)) : muted("Itself");
}

/** @param {{targets: Schemas["Target"][], served: string[]}} props */
function TargetFields({ targets, served }) {
  const [count, setCount] = useState(Math.max(targets.length, 1));
  const rows = Array.from({ length: count }, (_, at) =>
    h(
      "div",
      { class: "beside weighted" },
      input(`Target ${at + 1}`, `target-${at}`, targets[at]?.model, { suggest: served, placeholder: "None" }),
      input("Weight", `weight-${at}`, targets[at]?.weight ?? 1, { inputMode: "numeric" }),
    ),
  );
  const more = count < MOST_TARGETS && button("Add a target", () => setCount(count + 1), { look: "small" });
  return [rows, h("div", null, more)];
}

/**
 * @param {string[]} served
 * @param {Rule} [rule] Without one, a new one is made.
 */
export function askForAlias(served, rule) {
  const lines = (/** @type {string[] | undefined} */ names) => names?.join("\n") ?? "";
  const whenFull = "One on each line, tried in order when no target has a worker or room.";
  const ofTeams = "One on each line. A deleted team stands here by its ID, and lets nobody in.";
  ask({
    title: rule ? `Edit ${rule.name}` : "New alias or private model",
    text: "Requests for the name go to its targets by weight. With teams, the name does not exist for anyone else.",
    fields: [
      !rule && input("Name", "name", "", { required: true, suggest: served }),
      h(TargetFields, { targets: rule?.targets ?? [], served }),
      textarea("Fallbacks", "fallbacks", lines(rule?.fallbacks), { placeholder: "None", help: whenFull }),
      textarea("Teams", "teams", lines(rule?.teams), { placeholder: "Everyone", help: ofTeams }),
    ],
    action: "Save",
    run: async (entries) => {
      const which = rule?.name ?? entries.text("name");
      // Saving replaces all that is said of a name, and must not undo what somebody else has just said.
      const now = await call("get", ONE, { which }).catch((error) => {
        if (error.status !== 404) throw error;
      });
      if (JSON.stringify(now) !== JSON.stringify(rule)) {
        throw new Failure(
          `${which} ${rule ? "has been changed meanwhile" : "has rules already"}. Close this, and edit it from the list.`,
        );
      }
      const targets = Array.from({ length: MOST_TARGETS }, (_, at) => ({
        model: entries.text(`target-${at}`),
        weight: entries.number(`weight-${at}`) ?? 1,
      }));
      const lists = { fallbacks: entries.lines("fallbacks"), teams: entries.lines("teams") };
      await call("put", ONE, { which, body: { targets: targets.filter((it) => it.model), ...lists } });
      return `Saved ${which}.`;
    },
  });
}

/** @param {Rule} rule */
function askToDelete({ name, targets, teams }) {
  const effects = [
    "It becomes a plain name again.",
    targets.length > 0 && "Requests for it fail unless a worker serves that name.",
    teams.length > 0 && "It is no longer private: every client may use it.",
  ];
  ask({
    title: `Delete the rules of ${name}?`,
    text: effects.filter(Boolean).join(" "),
    action: "Delete",
    isDestructive: true,
    run: () => call("delete", ONE, { which: name }).then(() => `Deleted the rules of ${name}.`),
  });
}
