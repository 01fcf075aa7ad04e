// What the console says of a node, and which nodes a filter finds.

/** @import {Member} from "./types.ts" */

import { shortId, UNKNOWN } from "./format.js";

export const TRUST = ["none", "signed", "trusted"];

/** @type {Record<string, string>} */
const PATHS = { tcp: "TCP", quic: "QUIC", websocket: "WebSocket", relay: "Relay", self: "This node" };

/**
 * The most urgent comes first.
 * @type {Record<Member["state"], {tone: string, about: string}>}
 */
export const STATES = {
  lost: { tone: "bad", about: "It stopped answering without a goodbye." },
  ejected: { tone: "bad", about: "Its requests kept failing, so it gets none for a while." },
  lossy: { tone: "warn", about: "It serves, but its connection loses packets." },
  "no engine": { tone: "warn", about: "It offers nothing: its engine is loading or down, or it only sends requests." },
  drained: { tone: "idle", about: "An operator has stopped new requests to it." },
  full: { tone: "engine", about: "Every slot is taken." },
  serving: { tone: "good", about: "It takes requests." },
  up: { tone: "good", about: "It answers this node." },
  listed: { tone: "idle", about: "It is in the table, but this node has no connection to it." },
  left: { tone: "idle", about: "It said goodbye, or its job reached its end." },
  unknown: { tone: "idle", about: "" },
};
const BY_URGENCY = Object.keys(STATES);

/**
 * Full and serving rank alike, or a busy worker's row would move away from under the pointer.
 * @param {Member} member
 */
export function urgencyOf({ state, troubled }) {
  return BY_URGENCY.indexOf(state === "full" ? "serving" : state) + (troubled ? 0 : BY_URGENCY.length);
}

/** @param {Member} member */
export function isGone({ state }) {
  return state === "lost" || state === "left";
}

/** @param {Member} member */
export function isWorker({ role, state, models }) {
  return models.length > 0 || (role === "worker" && state !== "up");
}

/** @param {Member} member */
export function pathName({ path }) {
  return path ? (PATHS[path] ?? path) : UNKNOWN;
}

/**
 * Gives the name for a peer ID.
 * @param {Member[]} members
 * @returns {(id: string) => string}
 */
export function namer(members) {
  const names = new Map(members.map((member) => [member.id, member.name]));
  return (id) => names.get(id) ?? shortId(id);
}

/**
 * Whether each word of the search occurs in what is known of it.
 * @param {string} search
 * @returns {(member: Member) => boolean}
 */
export function mentions(search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return () => true;
  return ({ id, name, state, gpu, cluster, job, path, relay, trust, models, engines, labels, continues }) => {
    const pairs = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
    const facts = [name, state, gpu, cluster, job, path, TRUST[trust], ...models, ...engines, ...pairs];
    const text = [...facts, continues.length > 0 ? "continues" : ""].join("\n").toLowerCase();
    const [whole, ids] = [id.toLowerCase(), `${id} ${relay ?? ""}`.toLowerCase()];
    // A short word would turn up in the middle of some of a thousand IDs by chance.
    const isOfId = (/** @type {string} */ word) =>
      shortId(whole).startsWith(word) ||
      (word.length >= 4 && whole.startsWith(word)) ||
      (word.length >= 6 && ids.includes(word));
    return words.every((word) => text.includes(word) || isOfId(word));
  };
}
