// Calls to the node. Addresses are relative, so a proxy may put the node under any prefix.

/** @import {Method, Options, Path, Reply} from "./types.ts" */

import { session } from "./session.js";
import { Shared } from "./shared.js";

export const ROOT = new URL("../..", import.meta.url);
const PATIENCE_MS = 30_000;
const SETTLING_MS = 150;
const RETRIES = 3;

/** Rises after calls that may have changed something. */
export const changes = new Shared(0);
let changing = 0;

/** Many changes in a row count as one, so that the views load once. */
export function noteChange() {
  clearTimeout(changing);
  changing = setTimeout(() => changes.set(changes.value + 1), SETTLING_MS);
}

/** A call that failed. Its message is for the user. */
export class Failure extends Error {
  /**
   * @param {string} message
   * @param {number} status Zero if there was no reply.
   */
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

/**
 * The message of an error in otela's, OpenAI's, vLLM's or FastAPI's shape.
 * @param {any} body
 */
export function messageOf(body) {
  const detail = Array.isArray(body?.detail) ? JSON.stringify(body.detail) : body?.detail;
  const parts = [body?.error?.message ?? body?.error ?? body?.message ?? detail, body?.hint ?? body?.error?.hint];
  const said = parts.filter((part) => typeof part === "string" && part);
  return said.join(": ").slice(0, 1000);
}

/**
 * The reply, whatever its status. A call that a rate limit refuses has done nothing, so it is tried again.
 * @param {string} method
 * @param {string} target A path from the node's root, which may have a query.
 * @param {{body?: string, headers?: Record<string, string>, signal?: AbortSignal, retries?: number}} options
 * @returns {Promise<Response>}
 */
export async function send(method, target, { body, headers, signal, retries = RETRIES }) {
  const url = new URL(`.${target}`, ROOT);
  if (!url.href.startsWith(ROOT.href)) throw new Failure("That path is not on this node");
  const { secret, actor } = session.value;
  const all = {
    ...(secret && { Authorization: `Bearer ${secret}` }),
    // A header is a string of bytes.
    ...(actor && { "X-Otela-Actor": String.fromCharCode(...new TextEncoder().encode(actor)) }),
    ...(body && { "Content-Type": "application/json" }),
    ...headers,
  };
  const sent = fetch(url, { method, body, headers: all, signal, cache: "no-store", redirect: "error" });
  const response = await sent.catch(() => {
    if (signal?.reason?.name === "AbortError") throw new Failure("Stopped");
    const isLate = signal?.reason?.name === "TimeoutError";
    throw new Failure(isLate ? "The node did not answer in time" : "The connection to the node failed");
  });
  if (response.status !== 429 || retries === 0) return response;
  // Calls that were refused together must not come back together.
  await new Promise((resolve) => setTimeout(resolve, 1000 + 500 * Math.random()));
  return await send(method, target, { body, headers, signal, retries: retries - 1 });
}

/** @param {Response} response */
export async function failureOf(response) {
  const message = messageOf(await response.json().catch(() => null)) || response.statusText || "no reason was given";
  return new Failure(`${message} (${response.status})`, response.status);
}

/**
 * A successful reply whose body has not been read.
 * @template {Method} M
 * @template {Path<M>} P
 * @param {M} method
 * @param {P} path
 * @param {Options<M, P>} options
 */
export async function open(method, path, { which = "", query, body, headers, signal, patience = PATIENCE_MS }) {
  // A browser would take these for steps in the path.
  if (which === "." || which === "..") throw new Failure("A browser cannot send that name; use the command line");
  const given = Object.entries(query ?? {}).filter(([, value]) => value !== undefined);
  const search = given.length > 0 ? `?${new URLSearchParams(given.map(([name, value]) => [name, `${value}`]))}` : "";
  const target = path.replace(/\{.*\}/, () => encodeURIComponent(which)) + search;
  const ends = AbortSignal.any([AbortSignal.timeout(patience), ...(signal ? [signal] : [])]);
  try {
    const response = await send(method.toUpperCase(), target, { body: JSON.stringify(body), headers, signal: ends });
    if (!response.ok) throw await failureOf(response);
    return response;
  } finally {
    if (method !== "get") noteChange();
  }
}

/**
 * @template {Method} M
 * @template {Path<M>} P
 * @param {M} method
 * @param {P} path
 * @param {Options<M, P>} options
 * @returns {Promise<Reply<M, P>>}
 */
export async function call(method, path, options = {}) {
  const response = await open(method, path, options);
  return await response.json().catch(() => {
    throw new Failure("The node's reply was cut, or is not JSON");
  });
}

/** @param {unknown} error */
export function reasonOf(error) {
  const text = error instanceof Error ? error.message : `${error}`;
  return text.charAt(0).toUpperCase() + text.slice(1);
}
