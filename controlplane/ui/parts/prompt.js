// The prompt box.

/** @import {Answer} from "../lib/chat.js" */

import { h } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { noteChange, reasonOf } from "../lib/api.js";
import { chat } from "../lib/chat.js";
import { millis, shortId } from "../lib/format.js";
import { refine, useFilters } from "../lib/place.js";
import { session } from "../lib/session.js";
import { card, link, muted } from "./bits.js";
import { beside, Entries, input, select, textarea } from "./fields.js";

/** @param {{models: string[], nameOf?: (id: string) => string}} props */
export function Prompt({ models, nameOf = shortId }) {
  const { role } = session.value;
  const isClient = role === "key" || role === "token";
  const [answer, setAnswer] = useState(/** @type {Answer} */ ({ thinking: "", text: "" }));
  const [outcome, setOutcome] = useState({ text: "", tone: "" });
  const [running, setRunning] = useState(/** @type {AbortController | null} */ (null));
  const view = useRef(/** @type {HTMLDivElement | null} */ (null));
  const isAtEnd = view.current && view.current.scrollHeight - view.current.scrollTop - view.current.clientHeight < 24;
  useLayoutEffect(() => {
    if (isAtEnd) view.current?.scrollTo(0, view.current.scrollHeight);
  });
  useEffect(() => () => running?.abort(), [running]);
  // A choice outlasts its workers, so that a prompt never goes to another model unnoticed.
  const first = useRef(models[0]);
  first.current ??= models[0];
  const model = useFilters().model ?? first.current ?? "";

  const onSubmit = async (/** @type {Event} */ event) => {
    const entries = new Entries(event);
    if (running) return;
    const [request, sentAt] = [new AbortController(), performance.now()];
    const [prompt, key, maxTokens] = [entries.text("prompt"), entries.text("key"), Number(entries.text("limit"))];
    setRunning(request);
    setAnswer({ thinking: "", text: "" });
    setOutcome({ text: "Waiting for the answer…", tone: "" });
    try {
      const ending = await chat({ model, prompt, maxTokens, key }, request.signal, setAnswer);
      setOutcome({ text: `${ending} after ${millis(performance.now() - sentAt)}`, tone: "good" });
    } catch (error) {
      setOutcome(request.signal.aborted ? { text: "Stopped", tone: "" } : { text: reasonOf(error), tone: "bad" });
    }
    setRunning(null);
    noteChange();
  };
  const onKeyDown = (/** @type {KeyboardEvent} */ { key, ctrlKey, metaKey, currentTarget }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) /** @type {HTMLFormElement} */ (currentTarget).requestSubmit();
    if (key === "Escape") running?.abort();
  };

  const choices = model ? [...new Set([...models, model])] : [/** @type {[string, string]} */ (["", "None is served"])];
  const asKey = {
    type: /** @type {const} */ ("password"),
    pattern: "[ -~]*",
    placeholder: role === "admin" ? "Else the admin token" : "",
  };
  const form = h(
    "form",
    { onSubmit, onKeyDown },
    select("Model", "model", model, choices, { onChoice: (model) => refine({ model }) }),
    beside(
      input("Token limit", "limit", 256, { type: "number", min: 1, max: 32768, required: true }),
      !isClient && input("API key", "key", "", asKey),
    ),
    textarea("Prompt", "prompt", "Why is the sky blue?", { rows: 4, required: true }),
    h(
      "div",
      { class: "row" },
      h("button", { type: "submit", class: "primary", "aria-disabled": !!running }, "Send"),
      h("button", { type: "button", "aria-disabled": !running, onClick: () => running?.abort() }, "Stop"),
      h("small", { class: "muted wide-only" }, "Ctrl+Enter sends, and Esc stops."),
    ),
  );
  const { thinking, text, worker, requestId, firstTokenMs } = answer;
  const known = [
    firstTokenMs !== undefined && `first token in ${millis(firstTokenMs)}`,
    worker && !isClient && `worker ${nameOf(worker)}`,
    requestId && !running && role === "admin" && link("why it went there", "requests", { id: requestId }),
    requestId && isClient && `request ${requestId}`,
  ];
  const reply = h(
    "div",
    { class: "reply" },
    h(
      "div",
      { ref: view, tabIndex: 0, role: "region", "aria-label": "Answer" },
      !outcome.text && muted("The answer streams here."),
      thinking && h("i", { class: "muted" }, thinking),
      h("span", { id: "answer" }, text),
    ),
    h(
      "p",
      { id: "outcome", role: "status" },
      h("b", { class: outcome.tone }, running && firstTokenMs !== undefined ? "Streaming…" : outcome.text),
      known.filter(Boolean).map((fact) => [" · ", fact]),
    ),
  );
  return card({ id: "try", title: isClient && "Try a model" }, h("div", { class: "halves" }, form, reply));
}
