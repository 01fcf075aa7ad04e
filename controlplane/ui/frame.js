// What is round every view: who is signed in, the menu, and whether the node answers.

/** @import {ComponentChildren, FunctionComponent} from "preact" */
/** @import {Loaded} from "./lib/load.js" */
/** @import {Overview} from "./lib/types.ts" */

import { h } from "preact";
import { useEffect, useErrorBoundary, useLayoutEffect, useRef, useState } from "preact/hooks";
import { call, reasonOf } from "./lib/api.js";
import { shortId, span } from "./lib/format.js";
import { useLoad } from "./lib/load.js";
import { href, place } from "./lib/place.js";
import { session, signOut } from "./lib/session.js";
import { useShared } from "./lib/shared.js";
import { alert, button, heading, pill } from "./parts/bits.js";
import { Dialogs } from "./parts/dialog.js";
import { Account, TokenAccount } from "./views/account.js";
import { Audit } from "./views/audit.js";
import { Keys } from "./views/keys.js";
import { Models } from "./views/models.js";
import { ThisNode } from "./views/node.js";
import { Summary } from "./views/overview.js";
import { Requests } from "./views/requests.js";
import { Routing } from "./views/routing.js";
import { SignIn } from "./views/sign-in.js";
import { Teams } from "./views/teams.js";
import { Try } from "./views/try.js";
import { Usage } from "./views/usage.js";
import { Workers } from "./views/workers.js";

const POLL_MS = 2000;
const PATIENCE_MS = 10_000;
const PHASES = { ready: "Live", joining: "Joining", draining: "Draining" };

/**
 * @typedef {object} View
 * @property {string} id
 * @property {string} title
 * @property {FunctionComponent<{overview: Overview}>} component
 * @property {("nodes" | "admin" | "store")[]} needs
 * @property {string} [group] The menu's heading above it.
 */

/** @type {[View, ...View[]]} */
const VIEWS = [
  { id: "", title: "Overview", component: Summary, needs: ["nodes"], group: "Mesh" },
  { id: "workers", title: "Workers", component: Workers, needs: ["nodes"] },
  { id: "models", title: "Models", component: Models, needs: [] },
  { id: "requests", title: "Requests", component: Requests, needs: ["nodes", "admin"] },
  { id: "routing", title: "Routing", component: Routing, needs: ["nodes"] },
  { id: "keys", title: "Keys", component: Keys, needs: ["admin", "store"], group: "Clients" },
  { id: "teams", title: "Teams", component: Teams, needs: ["admin", "store"] },
  { id: "usage", title: "Usage", component: Usage, needs: ["admin", "store"] },
  { id: "audit", title: "Audit log", component: Audit, needs: ["admin", "store"] },
  { id: "try", title: "Try a model", component: Try, needs: ["nodes"], group: "Tools" },
  { id: "node", title: "This node", component: ThisNode, needs: ["nodes", "admin"] },
];

export function Frame() {
  const { role, plea } = useShared(session);
  if (plea !== undefined) return shell({}, h(SignIn, { plea, mayGoBack: true }));
  if (role === "token") return shell({}, h(TokenAccount, null));
  // The key throws away all that another role has loaded.
  return role === "key" ? shell({}, h(Account, null)) : h(Operator, { key: role });
}

function Operator() {
  const [{ role }, { view: id, filters }] = [session.value, useShared(place)];
  const view = VIEWS.find((it) => it.id === id) ?? VIEWS[0];
  const nodes = view.needs.includes("nodes") ? undefined : "none";
  const load = (/** @type {AbortSignal} */ signal) =>
    call("get", "/v1/overview", { query: { nodes }, signal, patience: PATIENCE_MS });
  // A large mesh is asked less often, so that the page takes no more of the network than a thousand nodes do.
  const loaded = useLoad(load, [nodes], (last) => POLL_MS * Math.max((last?.nodes.length ?? 0) / 1000, 1));
  const { data: overview, failure } = loaded;

  const isFirst = useRef(true);
  // Before the view is painted, or it would take the focus from whatever the keyboard had reached by then.
  useLayoutEffect(() => {
    document.title = `${view.title} · otela`;
    if (!isFirst.current) {
      document.querySelector("h1")?.focus();
      scrollTo(0, 0);
    }
    isFirst.current = false;
  }, [view, filters.node, filters.id]);
  useEffect(() => {
    if (failure?.status === 401 && role === "admin") signOut("The node no longer takes that token.");
  }, [failure]);

  if (failure?.status === 401) return shell({}, h(SignIn, null));
  const content = () => {
    if (!overview || (!nodes && overview.nodes.length === 0))
      return !failure && h("p", { class: "nothing" }, "Loading…");
    if (view.needs.includes("store") && !overview.node.has_store) {
      return heading(view.title, "This node has no store. Open the console of a head.");
    }
    if (view.needs.includes("admin") && role !== "admin")
      return h(SignIn, { plea: "This view needs the admin token." });
    return h(Guard, { key: view.id }, h(view.component, { overview }));
  };
  return shell(
    { menu: h(Menu, { current: view, overview }), status: status(loaded) },
    failure && h("p", { id: "trouble", class: "alert", role: "alert" }, trouble(loaded)),
    h("div", { class: failure ? "view stale" : "view" }, content()),
  );
}

/**
 * A view that fails leaves the menu and the other views working.
 * @param {{children?: ComponentChildren}} props
 */
function Guard({ children }) {
  const [error] = useErrorBoundary((cause) => reportError(cause));
  return error
    ? alert(`This view has failed: ${reasonOf(error)}. If the node was upgraded, reload the page.`)
    : children;
}

/** @param {Loaded<Overview>} loaded */
function trouble({ failure, at }) {
  const cause = failure?.status ? `The node refuses the console's calls: ${failure.message}` : failure?.message;
  return `${cause}.${at ? ` What you see is ${span((Date.now() - at) / 1000)} old.` : ""} Trying again…`;
}

/** @param {Loaded<Overview>} loaded */
function status({ data, failure }) {
  const phase = data && pill(PHASES[data.node.state], data.node.state === "ready" ? "good" : "warn");
  const failed =
    failure &&
    (failure.status === 429 ? pill("Rate limited", "warn") : pill(failure.status ? "Refused" : "Offline", "bad"));
  const identity = data && [`${data.node.role} `, h("code", null, shortId(data.node.id)), ` · v${data.node.version}`];
  return [h("span", { class: "muted wide-only" }, identity), h("span", { id: "pulse" }, failed ?? phase)];
}

/** @param {{current: View, overview: Overview | undefined}} props */
function Menu({ current, overview }) {
  const [isOpen, setOpen] = useState(false);
  const urgent = overview?.attention.filter((notice) => notice.urgent).length ?? 0;
  const entries = VIEWS.map((view) => [
    view.group && h("p", null, view.group),
    h(
      "a",
      { href: href(view.id), "aria-current": view === current ? "page" : undefined, onClick: () => setOpen(false) },
      view.title,
      view.id === "" && urgent > 0 && h("span", { class: "badge" }, urgent, h("span", { class: "unseen" }, " urgent")),
    ),
  ]);
  const toggle = { type: "button", "aria-expanded": isOpen, onClick: () => setOpen(!isOpen) };
  return h("nav", { "aria-label": "Views" }, h("button", toggle, "Menu"), h("div", null, entries));
}

/**
 * @param {{menu?: ComponentChildren, status?: ComponentChildren}} parts
 * @param {ComponentChildren[]} content
 */
function shell({ menu, status }, ...content) {
  const isGuest = session.value.role === "guest";
  const leave = button(isGuest ? "Sign in" : "Sign out", () => signOut(isGuest ? "" : undefined), { look: "small" });
  return h(
    "div",
    { class: menu ? "frame with-menu" : "frame" },
    menu && button("Skip to the content", () => document.querySelector("h1")?.focus(), { look: "skip" }),
    h(
      "header",
      { class: "bar" },
      h("b", { class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "otela"),
      status,
      (menu || !isGuest) && leave,
    ),
    menu,
    h("main", null, ...content),
    h(Dialogs, null),
  );
}
