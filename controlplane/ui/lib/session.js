// Who is signed in. The secret is only in this variable: engines' pages are served from this origin too, and
// storage or a cookie would be one missing header away from them.

import { Shared } from "./shared.js";

/**
 * @typedef {object} Session
 * @property {"guest" | "admin" | "key" | "token"} role A guest reads what the node shows to anyone, which may be
 *   nothing. A token is one that `security.auth_url` vouches for.
 * @property {string} secret
 * @property {string} [actor] The name that the audit log is given.
 * @property {string} [plea] Set while a guest is asked to sign in, to the reason if there is one.
 */

export const KEY_PREFIX = "sk-otela-";

export const session = new Shared(/** @type {Session} */ ({ role: "guest", secret: "" }));

/** @param {string} [plea] */
export function signOut(plea) {
  session.set({ role: "guest", secret: "", plea });
}

/**
 * Whether it must stay out of every address.
 * @param {string} text
 */
export function holdsSecret(text) {
  const { secret } = session.value;
  return text.includes(KEY_PREFIX) || (secret !== "" && text.includes(secret));
}
