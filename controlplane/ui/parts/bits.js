// Small pieces that every view is made of.

/** @import {ComponentChildren} from "preact" */
/** @import {Failure} from "../lib/api.js" */

import { h } from "preact";
import { useRef, useState } from "preact/hooks";
import { reasonOf } from "../lib/api.js";
import { number, UNKNOWN } from "../lib/format.js";
import { href } from "../lib/place.js";

/**
 * A view's title, with what it is for and its main buttons.
 * @param {ComponentChildren} title
 * @param {ComponentChildren} about
 * @param {ComponentChildren[]} actions
 */
export function heading(title, about, ...actions) {
  const words = h("div", null, h("h1", { tabIndex: -1 }, title), about && h("p", { class: "muted" }, about));
  return h("header", { class: "heading" }, words, h("div", { class: "row" }, ...actions));
}

/**
 * @param {{id?: string, title?: ComponentChildren, note?: ComponentChildren, action?: ComponentChildren}} about
 * @param {ComponentChildren[]} children
 */
export function card({ id, title, note, action }, ...children) {
  const top = title && h("header", null, h("h2", null, title, note && h("small", null, note)), action);
  return h("section", { id, class: "card" }, top, ...children);
}

/**
 * @param {string} label
 * @param {() => unknown} onClick
 * @param {{look?: string, of?: string}} options `of` tells a screen reader which of many rows it is for.
 */
export function button(label, onClick, { look, of } = {}) {
  return h("button", { type: "button", class: look, onClick, "aria-label": of && `${label} ${of}` }, label);
}

/**
 * @param {ComponentChildren} label
 * @param {Parameters<typeof href>} target
 */
export function link(label, ...target) {
  return h("a", { href: href(...target) }, label);
}

/**
 * A name that somebody else chose. It cannot turn the text round it from left to right.
 * @param {string | null | undefined} text
 */
export function named(text) {
  return text ? h("bdi", null, text) : muted(UNKNOWN);
}

/** @param {ComponentChildren} text */
export function muted(text) {
  return h("span", { class: "muted" }, text);
}

/**
 * @param {ComponentChildren} main
 * @param {ComponentChildren} below
 */
export function twoLines(main, below) {
  return h("div", null, main, below && h("small", { class: "below" }, below));
}

/**
 * @param {string} text
 * @param {string} tone
 */
export function pill(text, tone) {
  return h("span", { class: `pill ${tone}` }, text);
}

/**
 * A count that has a tone unless it is zero.
 * @param {number} count
 * @param {string} tone
 */
export function alarming(count, tone) {
  return h("span", { class: count > 0 ? `strong ${tone}` : "muted" }, number(count));
}

/**
 * @param {number} share From 0 to 1.
 * @param {string} tone
 */
export function meter(share, tone = share >= 1 ? "queue" : "engine") {
  const style = { width: `${Math.min(share, 1) * 100}%` };
  return h("span", { class: "meter", "aria-hidden": true }, h("span", { class: tone, style }));
}

/** @param {{running: number, slots?: number | null}} load */
export function load({ running, slots }) {
  if (!slots) return number(running);
  return h("span", { class: "load" }, `${number(running)} / ${number(slots)}`, meter(running / slots));
}

/**
 * Names with their values. One without a value is left out.
 * @param {[string, ComponentChildren][]} pairs
 */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h("dl", { class: "facts" }, ...known.flatMap(([name, value]) => [h("dt", null, name), h("dd", null, value)]));
}

/**
 * @param {string} name
 * @param {string} value
 * @param {string} detail
 * @param {string | false} tone
 */
export function tile(name, value, detail, tone = false) {
  const below = h("dd", { class: `detail ${tone || "muted"}` }, detail);
  return h("div", { class: "card" }, h("dt", null, name), h("dd", { class: "value" }, value), below);
}

/** @param {Failure | string | undefined} failure */
export function alert(failure) {
  return failure ? h("p", { class: "alert", role: "alert" }, reasonOf(failure)) : null;
}

/** @param {{text: string, what: string}} props */
export function Copyable({ text, what }) {
  const [copied, setCopied] = useState("");
  const code = useRef(/** @type {HTMLElement | null} */ (null));
  const copy = async () => {
    if (code.current) getSelection()?.selectAllChildren(code.current);
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // A page that came over plain HTTP has no clipboard API.
      if (!document.execCommand("copy")) return;
    }
    setCopied(text);
  };
  // A line breaks between words, and not at a flag's hyphens.
  const words = text.split(" ").map((word, at) => [at > 0 && " ", h("span", null, word)]);
  const label = copied === text ? "Copied" : "Copy";
  return h(
    "div",
    { class: "copyable" },
    h("code", { ref: code }, words),
    button(label, copy, { look: "small", of: what }),
  );
}
