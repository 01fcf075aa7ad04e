// Asks the node for its overview every two seconds, and hands it to the panels.

/** @import {Overview} from "./types.js" */

import { authorization, isSendable, refusalOf, route } from "./api.js";
import { find, html, part, show } from "./dom.js";
import { shortId, span } from "./format.js";
import { showMesh } from "./mesh.js";
import { showModels } from "./models.js";
import { showPlots } from "./plots.js";
import { offerModels } from "./prompt.js";
import { showSummary } from "./summary.js";
import { showWorkers } from "./workers.js";

const POLL_MS = 2000;
const PATIENCE_MS = 8000;
const STATES = { ready: "Live", joining: "Joining", draining: "Draining" };

const tokenField = find("token", HTMLInputElement);

// Workers' replies are served from this origin too, and a page among them could read any storage.
let token = "";
/** @type {{overview: Overview, at: number} | null} */
let latest = null;
let timer = 0;
let isPolling = false;

async function poll() {
  clearTimeout(timer);
  if (isPolling || document.hidden) return;
  isPolling = true;
  const answer = await fetchOverview();
  isPolling = false;
  if (answer === null) return askForToken(token ? "The node did not accept that token." : "");
  timer = setTimeout(poll, POLL_MS);
  if (typeof answer === "string") return showTrouble(answer);
  latest = { overview: answer, at: performance.now() };
  showOverview(answer);
}

/** @returns {Promise<Overview | string | null>} The overview, why there is none, or null for a 401. */
async function fetchOverview() {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  try {
    const response = await fetch(route("overview"), { headers: authorization(token), cache: "no-store", signal });
    if (response.status === 401) return null;
    if (!response.ok) return await refusalOf(response);
    const overview = await response.json().catch(() => null);
    return overview?.node ? overview : "its reply is not an overview";
  } catch {
    return signal.aborted ? `no reply in ${PATIENCE_MS / 1000} s` : "the connection failed";
  }
}

/** @param {Overview} overview */
function showOverview(overview) {
  const { node } = overview;
  showPage("dashboard");
  showPulse(STATES[node.state], node.state === "ready" ? "good" : "warn");
  document.title = `otela · ${node.role} ${shortId(node.id)}`;
  show(
    part("identity"),
    html("span", { title: node.id }, `${node.role} `, html("code", {}, shortId(node.id))),
    html("span", { title: "Load-balancing policy" }, node.policy),
    html("span", {}, `v${node.version}`),
  );
  const hasWorker = overview.nodes.some((member) => member.role === "worker" && member.state !== "up");
  show(part("lack"), hasWorker ? "No worker offers a model yet" : "No worker has joined yet");
  part("empty").hidden = overview.nodes.some((member) => member.models.length > 0);
  part("alone").hidden = !node.alone;
  part("joining").hidden = node.alone;
  part("needs-secret").hidden = !node.needs_secret;
  part("needs-signature").hidden = !node.needs_signature;
  show(part("join"), node.join);
  showSummary(overview);
  showPlots(overview.history);
  showModels(overview.models);
  showMesh(overview);
  showWorkers(overview.nodes);
  offerModels(overview.models, token);
}

/** @param {string} cause */
function showTrouble(cause) {
  const age = latest && span((performance.now() - latest.at) / 1000);
  const shown = age ? ` What you see is ${age} old.` : "";
  show(part("trouble"), `The node is not answering: ${cause}.${shown} Trying again…`);
  part("trouble").hidden = false;
  part("dashboard").classList.add("stale");
  showPulse("Offline", "bad");
}

/** @param {string} error */
function askForToken(error) {
  token = "";
  showPage("login");
  showPulse("Locked", "");
  show(part("login-error"), error);
  tokenField.focus();
  tokenField.select();
}

/** @param {"login" | "dashboard"} page */
function showPage(page) {
  part("login").hidden = page !== "login";
  part("dashboard").hidden = part("sections").hidden = page !== "dashboard";
  part("dashboard").classList.remove("stale");
  part("trouble").hidden = true;
  if (page === "dashboard") tokenField.value = "";
}

/**
 * @param {string} text
 * @param {string} tone
 */
function showPulse(text, tone) {
  show(part("pulse"), text);
  part("pulse").className = `pill ${tone}`;
}

part("login").addEventListener("submit", (event) => {
  event.preventDefault();
  token = tokenField.value.trim();
  if (isSendable(token)) poll();
  else askForToken("A token has only ASCII letters, digits and punctuation.");
});

part("copy").addEventListener("click", async () => {
  getSelection()?.selectAllChildren(part("join"));
  try {
    await navigator.clipboard.writeText(part("join").textContent ?? "");
  } catch {
    // A page that came over plain HTTP has no clipboard API.
    if (!document.execCommand("copy")) return;
  }
  show(part("copy"), "Copied");
  setTimeout(() => show(part("copy"), "Copy"), POLL_MS);
});

addEventListener("resize", () => {
  if (!latest) return;
  showPlots(latest.overview.history);
  showMesh(latest.overview);
});

document.addEventListener("visibilitychange", () => part("login").hidden && poll());
poll();
