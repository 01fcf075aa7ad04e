// The fields of forms and of filters. A form's fields keep their own text, so a refresh never disturbs typing.

/** @import {ComponentChildren, InputHTMLAttributes} from "preact" */

import { h } from "preact";
import { useEffect, useId, useRef, useState } from "preact/hooks";
import { refine, useFilters } from "../lib/place.js";
import { holdsSecret } from "../lib/session.js";

const TYPING_PAUSE_MS = 150;

/** @typedef {(string | [value: string, label: string])[]} Choices */

/**
 * @param {{label: string, help?: ComponentChildren, control: (ids: object) => ComponentChildren}} props
 */
function Field({ label, help, control }) {
  const id = useId();
  return h(
    "div",
    { class: "field" },
    h("label", { for: id }, label),
    control({ id, "aria-describedby": help ? `${id}-help` : undefined }),
    help && h("small", { id: `${id}-help`, class: "muted" }, help),
  );
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string | number | null | undefined} value At first.
 * @param {{help?: ComponentChildren, suggest?: string[]} & InputHTMLAttributes} more
 */
export function input(label, name, value, { help, suggest, ...more } = {}) {
  const list = suggest && `${name}-suggestions`;
  const own = { name, list, defaultValue: `${value ?? ""}`, autocomplete: "off", spellcheck: false, ...more };
  const options = suggest?.slice(0, 500).map((it) => h("option", { value: it }));
  const control = (/** @type {object} */ ids) => [
    h("input", { ...ids, ...own }),
    list && h("datalist", { id: list }, options),
  ];
  return h(Field, { label, help, control });
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string} value At first.
 * @param {{help?: ComponentChildren, rows?: number, required?: boolean, placeholder?: string, class?: string}} more
 */
export function textarea(label, name, value, { help, ...more } = {}) {
  const own = { name, defaultValue: value, rows: 2, spellcheck: false, ...more };
  return h(Field, { label, help, control: (ids) => h("textarea", { ...ids, ...own }) });
}

/**
 * @param {Choices} choices
 * @param {string} chosen
 */
function options(choices, chosen) {
  const pairs = choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice));
  return pairs.map(([value, label]) => h("option", { key: value, value, selected: value === chosen }, label));
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string} value
 * @param {Choices} choices
 * @param {{help?: ComponentChildren, onChoice?: (value: string) => void}} more
 */
export function select(label, name, value, choices, { help, onChoice } = {}) {
  const onChange = (/** @type {Event} */ event) => onChoice?.(typed(event));
  return h(Field, { label, help, control: (ids) => h("select", { ...ids, name, onChange }, options(choices, value)) });
}

/**
 * Fields side by side, as far as they fit.
 * @param {ComponentChildren[]} fields
 */
export function beside(...fields) {
  return h("div", { class: "beside" }, ...fields);
}

/**
 * What the field of this event holds now.
 * @param {Event} event
 */
export function typed(event) {
  return /** @type {HTMLInputElement} */ (event.currentTarget).value;
}

/** What a form held when it was sent. */
export class Entries {
  /** @param {Event} event */
  constructor(event) {
    event.preventDefault();
    this.data = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
  }

  /** @param {string} name */
  text(name) {
    return `${this.data.get(name) ?? ""}`.trim();
  }

  /**
   * Null if it is empty. Digits may be grouped with spaces or underscores, or in threes with commas.
   * @param {string} name
   */
  number(name) {
    const text = this.text(name).replace(/[\s_]/g, "");
    const value = Number(/^[1-9]\d{0,2}(,\d{3})+$/.test(text) ? text.replaceAll(",", "") : text);
    if (!Number.isFinite(value)) throw new Error(`invalid ${name}: write a number, such as 20 or 0.5`);
    return text ? value : null;
  }

  /** @param {string} name */
  lines(name) {
    const lines = this.text(name).split("\n");
    return lines.map((line) => line.trim()).filter(Boolean);
  }
}

/**
 * A choice that is kept in the address. The first is the usual one.
 * @param {{name: string, label: string, choices: [string, string][]}} props
 */
export function Picker({ name, label, choices }) {
  const onChange = (/** @type {Event} */ event) => refine({ [name]: typed(event) });
  const chosen = useFilters()[name] ?? "";
  return h("select", { name, "aria-label": label, onChange }, options(choices, chosen));
}

/**
 * A search whose text is kept in the address, as `q`.
 * @param {{label: string}} props
 */
export function Search({ label }) {
  const { q = "" } = useFilters();
  const [text, setText] = useState(q);
  const [timer, sent] = [useRef(0), useRef(q)];
  useEffect(() => () => clearTimeout(timer.current), []);
  useEffect(() => {
    if (q !== sent.current) setText(q);
    sent.current = q;
  }, [q]);
  const onInput = (/** @type {Event} */ event) => {
    const value = typed(event);
    setText(value);
    clearTimeout(timer.current);
    timer.current = setTimeout(() => {
      sent.current = holdsSecret(value) ? "" : value;
      refine({ q: sent.current });
    }, TYPING_PAUSE_MS);
  };
  const own = { type: "search", value: text, onInput, placeholder: label, autocomplete: "off", spellcheck: false };
  return h(
    "div",
    { class: "search" },
    h("input", { ...own, "aria-label": label, "aria-keyshortcuts": "/" }),
    holdsSecret(text) && h("small", { class: "warn", role: "status" }, "That is a secret. Search by name or ID."),
  );
}

/**
 * Shows a filter that a link has set, and takes it away when it is pressed.
 * @param {{name: string, label: string, shown?: (value: string) => string}} props
 */
export function Chip({ name, label, shown }) {
  const value = useFilters()[name];
  const onClick = () => {
    refine({ [name]: undefined });
    document.querySelector("h1")?.focus();
  };
  if (!value) return null;
  const text = `${label}: ${shown?.(value) ?? value}`;
  const own = { type: "button", class: "chip", onClick, "aria-label": `Remove the filter ${text}` };
  return h("button", own, h("bdi", null, text), " ×");
}
