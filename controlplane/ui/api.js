// Calls to the node. Addresses are relative, so a proxy may put the node under any prefix.

/** @param {string} path */
export function route(path) {
  return new URL(`../v1/${path}`, import.meta.url);
}

/**
 * Whether a header can carry it.
 * @param {string} secret
 */
export function isSendable(secret) {
  return /^[\x20-\x7e]*$/.test(secret);
}

/**
 * @param {string} secret
 * @returns {Record<string, string>}
 */
export function authorization(secret) {
  return secret ? { Authorization: `Bearer ${secret}` } : {};
}

/**
 * The message of an error in otela's, OpenAI's or vLLM's shape.
 * @param {any} body
 */
export function messageOf(body) {
  const parts = [body?.error?.message ?? body?.error ?? body?.message, body?.hint ?? body?.error?.hint];
  return parts.filter((part) => typeof part === "string" && part).join(": ");
}

/**
 * Says why a request failed.
 * @param {Response} response
 */
export async function refusalOf(response) {
  const body = await response.json().catch(() => null);
  return `${response.status} ${messageOf(body).slice(0, 1000) || response.statusText}`.trim();
}
