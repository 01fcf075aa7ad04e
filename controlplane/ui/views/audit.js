// Who changed what in the store.

/** @import {Schemas} from "../lib/types.ts" */
/** @import {Column} from "../parts/table.js" */

import { h } from "preact";
import { call } from "../lib/api.js";
import { moment } from "../lib/format.js";
import { card, heading, named, twoLines } from "../parts/bits.js";
import { Search } from "../parts/fields.js";
import { useStoredList } from "../parts/stored-list.js";

const LONGEST_CHANGE = 2000;

/** @param {Schemas["AuditEntry"]} entry */
function changeCell({ change }) {
  const lines = Object.entries(change).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  const text = lines.join(", ");
  return h("code", null, text.length > LONGEST_CHANGE ? `${text.slice(0, LONGEST_CHANGE)}…` : text);
}

/** @type {Column<Schemas["AuditEntry"]>[]} */
const COLUMNS = [
  { name: "Time", cell: (entry) => h("time", null, moment(entry.time)) },
  { name: "Who", cell: (entry) => twoLines(named(entry.actor), entry.address) },
  { name: "Action", cell: (entry) => twoLines(h("b", null, entry.action), entry.subject && named(entry.subject)) },
  { name: "Change", cell: changeCell },
];

export function Audit() {
  const list = useStoredList(
    COLUMNS,
    (query, signal) => call("get", "/v1/admin/audit", { query, signal }).then((it) => [it.entries, it.next]),
    { key: (entry) => `${entry.id}`, none: "Nothing has been changed yet." },
  );
  return [
    heading("Audit log", "Every change that holds on all heads, the newest first. A name is the caller's own word."),
    card({ id: "audit" }, h("div", { class: "row" }, h(Search, { label: "Search by who, action or subject" })), list),
  ];
}
