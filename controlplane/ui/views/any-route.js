// Calls any of the operator's routes that the node's OpenAPI document lists, for the rare ones that have no view.

import { h } from "preact";
import { useState } from "preact/hooks";
import { call, noteChange, reasonOf, send } from "../lib/api.js";
import { useLoad } from "../lib/load.js";
import { alert, card } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { Entries, input, select, textarea } from "../parts/fields.js";

const PATIENCE_MS = 70_000;
const LONGEST_REPLY = 200_000;
/** Their replies are no text, never end, or are another node's. */
const LEFT_OUT = /^\/(ui|v1\/(dnt\/watch|probe\/echo|p2p))/;

/** @typedef {{tags: string[], summary: string, requestBody?: object}} Described */

/** @param {AbortSignal} signal */
async function loadRoutes(signal) {
  const { paths } = /** @type {{paths: Record<string, Record<string, Described>>}} */ (
    await call("get", "/openapi.json", { signal })
  );
  const all = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, it]) => ({ ...it, path, method: method.toUpperCase() })),
  );
  const listed = all.filter(({ tags, path }) => tags.includes("operators") && !LEFT_OUT.test(path));
  return new Map(listed.map((it) => [`${it.method} ${it.path}`, it]));
}

/**
 * @param {string} method
 * @param {Entries} entries
 */
async function replyTo(method, entries) {
  const options = { body: entries.text("body") || undefined, signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await send(method, entries.text("path"), options);
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const text = isJson ? JSON.stringify(await response.json(), null, 2) : await response.text();
  return `${response.status} ${response.statusText}\n\n${text.slice(0, LONGEST_REPLY)}${text.length > LONGEST_REPLY ? "…" : ""}`;
}

export function AnyRoute() {
  const { data: routes, failure } = useLoad(loadRoutes, []);
  const [chosen, setChosen] = useState("GET /v1/self");
  const [reply, setReply] = useState("");
  const route = routes?.get(chosen);
  const onSubmit = (/** @type {Event} */ event) => {
    const [entries, method] = [new Entries(event), route?.method ?? "GET"];
    if (method === "GET") return replyTo(method, entries).catch(reasonOf).then(setReply);
    const run = async () => {
      setReply(await replyTo(method, entries));
      noteChange();
      return "The reply is below.";
    };
    ask({
      title: `${method} ${entries.text("path")}?`,
      text: route?.summary,
      action: "Send",
      isDestructive: true,
      run,
    });
  };
  const form =
    route &&
    h(
      "form",
      { onSubmit },
      select("Route", "route", chosen, [...(routes?.keys() ?? [])], { help: route.summary, onChoice: setChosen }),
      h(
        "div",
        { key: chosen, class: "stack" },
        input("Path and query", "path", route.path, { required: true, pattern: "/.*" }),
        route.requestBody && textarea("JSON body", "body", "{}", { rows: 4, class: "code" }),
      ),
      h("div", null, h("button", { type: "submit" }, "Call")),
    );
  const shown = reply && h("pre", { tabIndex: 0, role: "region", "aria-label": "Reply" }, reply);
  return card({ id: "any-route", title: "Any route", note: "with your admin token" }, alert(failure), form, shown);
}
