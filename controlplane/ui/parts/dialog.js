// The one dialog that asks before an action, and the line that says what was done.

/** @import {ComponentChildren} from "preact" */

import { h } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { reasonOf } from "../lib/api.js";
import { session, signOut } from "../lib/session.js";
import { Shared, useShared } from "../lib/shared.js";
import { alert } from "./bits.js";
import { Entries } from "./fields.js";

const TOAST_MS = 6000;

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {ComponentChildren} [text] What will happen.
 * @property {ComponentChildren[]} [fields]
 * @property {string} [action] The button's label. Without one, the dialog only shows something.
 * @property {boolean} [isDestructive]
 * @property {(entries: Entries, cancelled: AbortSignal) => Promise<string | Question>} [run] Gives what was done, or
 *   the next dialog. One that takes long stops when it is cancelled.
 */

const question = new Shared(/** @type {Question | null} */ (null));
const toast = new Shared({ text: "" });
session.follow(() => question.set(null));

/** @param {Question} asked */
export function ask(asked) {
  if (asked.run && session.value.role === "guest") signOut("Changes need the admin token.");
  else question.set(asked);
}

/** @param {string} text */
export function say(text) {
  toast.set({ text });
}

export function Dialogs() {
  const [asked, said] = [useShared(question), useShared(toast)];
  useEffect(() => {
    const timer = said.text ? setTimeout(() => say(""), TOAST_MS) : 0;
    return () => clearTimeout(timer);
  }, [said]);
  return [asked && h(Dialog, { key: asked.title, ...asked }), h("p", { id: "toast", role: "status" }, said.text)];
}

/** @param {Question} props */
function Dialog({ title, text, fields = [], action, isDestructive, run }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const [{ isBusy, failure }, setProgress] = useState({ isBusy: false, failure: "" });
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    // Closing is what gives the focus back.
    return () => element?.close();
  }, []);

  const running = useRef(new AbortController());
  const onSubmit = async (/** @type {Event} */ event) => {
    const entries = new Entries(event);
    if (isBusy || !run) return;
    setProgress({ isBusy: true, failure: "" });
    try {
      running.current = new AbortController();
      const outcome = await run(entries, running.current.signal);
      if (typeof outcome === "string") say(outcome);
      question.set(typeof outcome === "string" ? null : outcome);
    } catch (error) {
      setProgress({ isBusy: false, failure: reasonOf(error) });
    }
  };
  // While it runs it stays, so that its outcome is seen.
  const close = () => (isBusy ? running.current.abort() : question.set(null));
  const onCancel = (/** @type {Event} */ event) => {
    event.preventDefault();
    close();
  };
  // A second Escape closes it whatever we say. One that has been taken away gets this event too.
  const onClose = () => dialog.current && (isBusy ? dialog.current.showModal() : close());
  const submit = { type: "submit", class: isDestructive ? "danger" : "primary", "aria-disabled": isBusy };
  const names = { "aria-labelledby": "dialog-title", "aria-describedby": "dialog-text" };
  return h(
    "dialog",
    { ref: dialog, role: isDestructive ? "alertdialog" : undefined, onCancel, onClose, ...names },
    h(
      "form",
      { onSubmit },
      h("h2", { id: "dialog-title" }, title),
      h("p", { id: "dialog-text" }, text),
      ...fields,
      h(
        "footer",
        null,
        alert(failure),
        // With the focus here, Enter alone destroys nothing.
        h("button", { type: "button", onClick: close, autofocus: isDestructive }, action ? "Cancel" : "Close"),
        action && h("button", submit, isBusy ? "Working…" : action),
      ),
    ),
  );
}
