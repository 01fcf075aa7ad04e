// API keys.

/** @import {Key} from "../lib/types.ts" */
/** @import {Question} from "../parts/dialog.js" */
/** @import {Column} from "../parts/table.js" */

import { h } from "preact";
import { call, ROOT } from "../lib/api.js";
import { moment } from "../lib/format.js";
import { useFilters } from "../lib/place.js";
import { button, Copyable, card, heading, link, muted, named, pill, twoLines } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { beside, Chip, input, Picker, Search, select } from "../parts/fields.js";
import { budgetCell, edited, limitFields, limitsCell, namesCell, readLimits } from "../parts/limits.js";
import { useStoredList } from "../parts/stored-list.js";
import { useTeamNames } from "./teams.js";

const ONE = "/v1/admin/keys/{id}";

/** @param {Key} key */
function stateCell({ revoked_at: revoked, expires_at: expires, overlap_ends_at: overlap }) {
  if (revoked) return twoLines(pill("revoked", "idle"), revoked.slice(0, 10));
  if (expires && Date.parse(expires) <= Date.now()) return twoLines(pill("expired", "warn"), expires.slice(0, 10));
  const end = overlap ? `old secret until ${moment(overlap)}` : expires && `until ${expires.slice(0, 10)}`;
  return twoLines(pill("active", "good"), end);
}

export function Keys() {
  const { team, state } = useFilters();
  const teams = useTeamNames();
  /** @type {Column<Key>[]} */
  const columns = [
    {
      name: "Name",
      cell: ({ id, name }) => twoLines(link(named(name), "usage", { key: id, by: "model" }), h("code", null, id)),
    },
    { name: "State", cell: stateCell },
    { name: "Team", cell: ({ team }) => (team ? link(named(team), "keys", { team }) : muted("None")) },
    { name: "Budget", cell: budgetCell },
    { name: "Limits", cell: limitsCell },
    { name: "Models", cell: (key) => namesCell(key.models) },
    {
      name: "",
      cell: (key) =>
        !key.revoked_at && [
          button("Edit", () => askForTerms(teams, key), { look: "small", of: key.name }),
          button("Rotate", () => askToRotate(key), { look: "small", of: key.name }),
          button("Revoke", () => askToRevoke(key), { look: "small", of: key.name }),
        ],
    },
  ];
  const wanted = state === "all" ? undefined : state === "revoked" ? "revoked" : "live";
  const list = useStoredList(
    columns,
    async (paging, signal) => {
      const { keys, next } = await call("get", "/v1/admin/keys", { query: { ...paging, team, state: wanted }, signal });
      return [keys, next];
    },
    { key: (key) => key.id, none: "There are none." },
  );
  /** @type {[string, string][]} */
  const states = [
    ["", "Not revoked"],
    ["revoked", "Revoked"],
    ["all", "All keys"],
  ];
  const create = button("New key", () => askForTerms(teams, { team }), { look: "primary" });
  return [
    heading("Keys", "Each client has a key, with limits of its own. A key's name leads to its usage.", create),
    card(
      { id: "keys" },
      h(
        "div",
        { class: "row" },
        h(Search, { label: "Search by name or ID" }),
        h(Picker, { name: "state", label: "Which keys to list", choices: states }),
        h(Chip, { name: "team", label: "Team" }),
      ),
      list,
    ),
  ];
}

/**
 * @param {string[]} teams
 * @param {Partial<Key>} key Without an ID, a new one is made.
 */
function askForTerms(teams, key) {
  const expiry = { placeholder: "Never", help: "A date in UTC such as 2027-12-31, or a time with its zone." };
  ask({
    title: key.id ? `Edit ${key.name}` : "New key",
    text: "Its team's limits hold as well as these.",
    fields: [
      beside(
        input("Name", "name", key.name, { required: true }),
        input("Team", "team", key.team, { placeholder: "None", suggest: teams }),
      ),
      ...limitFields(key),
      beside(
        input("Expires", "expires_at", key.expires_at, expiry),
        input("Wallet", "wallet", key.wallet, { placeholder: "None", help: "What workers' access control sees." }),
      ),
    ],
    action: key.id ? "Save" : "Create",
    run: async (entries) => {
      const [team, expires_at, wallet] = ["team", "expires_at", "wallet"].map((name) => entries.text(name) || null);
      const terms = { name: entries.text("name"), team, expires_at, wallet, ...readLimits(entries) };
      if (!key.id) return secretOf(await call("post", "/v1/admin/keys", { body: terms }));
      await call("patch", ONE, { which: key.id, body: edited(terms, key) });
      return `Saved ${terms.name}.`;
    },
  });
}

/**
 * @param {Key} key As it was just made or rotated.
 * @returns {Question}
 */
function secretOf({ name, key }) {
  const use = [
    "Clients send it as their API key, to the base URL ",
    h("code", null, `${ROOT}v1`),
    ". It also signs in to this page.",
  ];
  return {
    title: `The secret of ${name}`,
    text: "Copy it now. The node keeps only its digest, so it is never shown again.",
    fields: [h(Copyable, { text: key ?? "", what: "the secret" }), h("p", { class: "muted" }, use)],
  };
}

/** @param {Key} key */
function askToRotate({ id, name }) {
  /** @type {[string, string][]} */
  const overlaps = [
    ["0s", "Stops working now"],
    ["1h", "Works for another hour"],
    ["24h", "Works for another day"],
    ["7d", "Works for another week"],
  ];
  ask({
    title: `Rotate ${name}?`,
    text: "The key gets a new secret. Its limits and usage stay, and its open requests go on.",
    fields: [select("The old secret", "overlap", "24h", overlaps)],
    action: "Rotate",
    isDestructive: true,
    run: (entries) =>
      call("post", `${ONE}/rotate`, { which: id, body: { overlap: entries.text("overlap") } }).then(secretOf),
  });
}

/** @param {Key} key */
function askToRevoke({ id, name }) {
  ask({
    title: `Revoke ${name}?`,
    text: "The key stops working on every head, and its open requests end. This cannot be undone.",
    action: "Revoke",
    isDestructive: true,
    run: () => call("delete", ONE, { which: id }).then(() => `Revoked ${name}.`),
  });
}
