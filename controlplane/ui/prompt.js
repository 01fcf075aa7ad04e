// Sends a prompt through the node, as any client would, and shows the answer as it streams.

/** @import {Model} from "./types.js" */

import { authorization, isSendable, messageOf, refusalOf, route } from "./api.js";
import { find, html, part, show } from "./dom.js";
import { events } from "./events.js";
import { millis, shortId } from "./format.js";

const LONGEST_ANSWER = 500_000;

const form = find("ask", HTMLFormElement);
const model = find("model", HTMLSelectElement);
const keyField = find("key", HTMLInputElement);
const prompt = find("prompt", HTMLTextAreaElement);
const send = find("send", HTMLButtonElement);
const stop = find("stop", HTMLButtonElement);

let adminToken = "";
let offered = "";
/** @type {AbortController | null} */
let running = null;

/** A failure whose message is for the user. */
class Failure extends Error {}

/**
 * @param {Model[]} models
 * @param {string} token Is sent if no API key is given.
 */
export function offerModels(models, token) {
  adminToken = token;
  keyField.placeholder = token ? "Else the admin token" : "Optional";
  const names = models.filter((it) => it.chat && it.replicas > 0).map((it) => it.name);
  // A choice outlasts its workers, so that a prompt never goes to another model unnoticed.
  const chosen = model.value;
  if (chosen && !names.includes(chosen)) names.push(chosen);
  if (JSON.stringify(names) === offered) return;
  offered = JSON.stringify(names);
  const options = names.map((name) => new Option(name, name, false, name === chosen));
  model.replaceChildren(...(options.length > 0 ? options : [new Option("No model is served", "")]));
}

/**
 * @param {AbortSignal} signal
 * @param {string[]} facts Gains what is learnt on the way.
 * @returns {Promise<string>} How it ended.
 */
async function ask(signal, facts) {
  const key = keyField.value.trim() || adminToken;
  if (!isSendable(key)) throw new Failure("An API key has only ASCII letters, digits and punctuation");
  const body = JSON.stringify({
    model: model.value,
    messages: [{ role: "user", content: prompt.value }],
    max_tokens: find("max-tokens", HTMLInputElement).valueAsNumber,
    stream: true,
  });
  const headers = { "Content-Type": "application/json", ...authorization(key) };
  const sentAt = performance.now();
  const response = await fetch(route("chat/completions"), { method: "POST", headers, body, signal }).catch(() => {
    throw new Failure("The node did not answer");
  });
  const worker = response.headers.get("X-Computing-Node");
  if (worker) facts.push(`worker ${shortId(worker)}`);
  if (!response.ok || !response.body) throw new Failure(await refusalOf(response));

  const isStream = response.headers.get("Content-Type")?.includes("text/event-stream");
  let [ending, length] = ["", 0];
  for await (const data of isStream ? events(response.body) : [await response.text()]) {
    if (data === "[DONE]") {
      ending ||= "stop";
      continue;
    }
    const piece = pieceOf(data);
    const added = piece.thinking.length + piece.answer.length;
    if (length === 0 && added > 0) {
      facts.push(`first token in ${millis(performance.now() - sentAt)}`);
      report("Streaming…", "", facts);
    }
    length += added;
    if (length > LONGEST_ANSWER) throw new Failure("The answer is too long to show");
    append(piece);
    ending = piece.ending || ending;
  }
  if (!ending) throw new Failure("The stream was cut before the answer ended");
  facts.push(`${millis(performance.now() - sentAt)} in all`);
  return ending === "length" ? "Ended at the token limit" : "Done";
}

/** @param {string} data One event, or a whole reply. */
function pieceOf(data) {
  const event = JSON.parse(data);
  if (event?.error || event?.object === "error") throw new Failure(`The engine failed: ${messageOf(event)}`);
  const choice = event?.choices?.[0];
  const said = choice?.delta ?? choice?.message;
  const text = (/** @type {unknown} */ value) => (typeof value === "string" ? value : "");
  return {
    thinking: text(said?.reasoning_content ?? said?.reasoning),
    answer: text(said?.content),
    ending: text(choice?.finish_reason),
  };
}

/** @param {{thinking: string, answer: string}} piece */
function append({ thinking, answer }) {
  const view = part("reply-text");
  const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 24;
  if (thinking) part("thinking").append(thinking);
  if (answer) part("answer").append(answer);
  if (isAtEnd) view.scrollTop = view.scrollHeight;
}

/**
 * @param {string} state
 * @param {string} tone
 * @param {string[]} facts
 */
function report(state, tone, facts) {
  show(part("outcome"), html("b", { class: tone }, state), ...facts.map((fact) => ` · ${fact}`));
}

/** @param {unknown} error */
function describe(error) {
  if (error instanceof Failure) return error.message;
  if (error instanceof SyntaxError || error instanceof RangeError) return "The engine's reply cannot be read";
  return "The stream was cut before the answer ended";
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return;
  const request = new AbortController();
  /** @type {string[]} */
  const facts = [];
  setRunning(request);
  show(part("thinking"));
  show(part("answer"));
  report("Waiting for the first token…", "", facts);
  try {
    report(await ask(request.signal, facts), "good", facts);
  } catch (error) {
    if (request.signal.aborted) report("Stopped", "", facts);
    else report(describe(error), "bad", facts);
  }
  request.abort();
  setRunning(null);
});

/** @param {AbortController | null} request */
function setRunning(request) {
  running = request;
  const [on, off] = request ? [stop, send] : [send, stop];
  on.disabled = false;
  if (document.activeElement === off) on.focus();
  off.disabled = true;
}

stop.addEventListener("click", () => running?.abort());
form.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
  if (key === "Escape") running?.abort();
});
