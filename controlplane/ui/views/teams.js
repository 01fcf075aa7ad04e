// Teams.

/** @import {Team} from "../lib/types.ts" */
/** @import {Column} from "../parts/table.js" */

import { h } from "preact";
import { call } from "../lib/api.js";
import { useLoad } from "../lib/load.js";
import { button, card, heading, link, muted, named, twoLines } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { input, Search } from "../parts/fields.js";
import { budgetCell, edited, limitFields, limitsCell, namesCell, readLimits } from "../parts/limits.js";
import { useStoredList } from "../parts/stored-list.js";

const ONE = "/v1/admin/teams/{id}";

/** @type {Column<Team>[]} */
const COLUMNS = [
  {
    name: "Name",
    cell: ({ name: team }) =>
      twoLines(h("b", null, named(team)), [
        link("Keys", "keys", { team }),
        " · ",
        link("Usage", "usage", { team, by: "key" }),
      ]),
  },
  { name: "Budget", cell: budgetCell },
  { name: "Limits", cell: limitsCell },
  { name: "Models", cell: (team) => namesCell(team.models) },
  { name: "Cache group", cell: ({ cache_group: group }) => (group ? named(group) : muted("Its own")) },
  {
    name: "",
    cell: (team) => [
      button("Edit", () => askForTerms(team), { look: "small", of: team.name }),
      button("Delete", () => askToDelete(team), { look: "small", of: team.name }),
    ],
  },
];

/** The first of them, as suggestions for a field. */
export function useTeamNames() {
  const { data } = useLoad(
    (signal) => call("get", "/v1/admin/teams", { query: { search: "", limit: 500 }, signal }),
    [],
  );
  return data?.teams.flatMap((team) => team.name ?? []) ?? [];
}

export function Teams() {
  const list = useStoredList(
    COLUMNS,
    (query, signal) => call("get", "/v1/admin/teams", { query, signal }).then((it) => [it.teams, it.next]),
    { key: (team) => team.id, none: "There is no team yet." },
  );
  const create = button("New team", () => askForTerms({}), { look: "primary" });
  return [
    heading("Teams", "A team's limits hold for its keys together, on all heads.", create),
    card({ id: "teams" }, h("div", { class: "row" }, h(Search, { label: "Search by name or ID" })), list),
  ];
}

/** @param {Partial<Team>} team Without an ID, a new one is made. */
function askForTerms(team) {
  const sharing = { placeholder: "Its own", help: "Teams in the same group share the engines' prefix caches." };
  ask({
    title: team.id ? `Edit ${team.name}` : "New team",
    fields: [
      input("Name", "name", team.name, { required: true }),
      ...limitFields(team),
      input("Cache group", "cache_group", team.cache_group, sharing),
    ],
    action: team.id ? "Save" : "Create",
    run: async (entries) => {
      const terms = {
        name: entries.text("name"),
        cache_group: entries.text("cache_group") || null,
        ...readLimits(entries),
      };
      if (team.id) await call("patch", ONE, { which: team.id, body: edited(terms, team) });
      else await call("post", "/v1/admin/teams", { body: terms });
      return `Saved ${terms.name}.`;
    },
  });
}

/** @param {Team} team */
function askToDelete({ id, name }) {
  ask({
    title: `Delete ${name}?`,
    text: "Its limits are lost, and its usage stays. This cannot be undone.",
    action: "Delete",
    isDestructive: true,
    run: () => call("delete", ONE, { which: id }).then(() => `Deleted ${name}.`),
  });
}
