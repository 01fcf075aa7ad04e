// Asks for the admin token, an API key or a client's token, and finds out which it is.

import { h } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Failure, failureOf, reasonOf, send } from "../lib/api.js";
import { KEY_PREFIX, session, signOut } from "../lib/session.js";
import { alert, button } from "../parts/bits.js";
import { Entries, input } from "../parts/fields.js";

/**
 * @param {string} secret
 * @returns {Promise<"admin" | "key" | "token">}
 */
async function roleOf(secret) {
  if (!/^[ -~]+$/.test(secret)) throw new Failure("A token or a key has only ASCII letters, digits and punctuation.");
  const get = (/** @type {string} */ path) => send("GET", path, { headers: { Authorization: `Bearer ${secret}` } });
  if (!secret.startsWith(KEY_PREFIX)) {
    // Even a node that shows its mesh to anyone keeps this route for its admin.
    const asAdmin = await get("/v1/admin/requests?limit=1");
    if (asAdmin.ok) return "admin";
    if (asAdmin.status !== 401) throw await failureOf(asAdmin);
  }
  const usage = await get("/v1/usage");
  if (usage.ok) return "key";
  if (![401, 503].includes(usage.status)) throw await failureOf(usage);
  // A token has no usage to show, and neither has a key while there is no store.
  const models = await get("/v1/models");
  if (!models.ok && models.status !== 401) throw await failureOf(models);
  // A node that serves strangers takes any text. A client's route would tell too, but its refusal is a notice.
  const isVouchedFor = models.ok && (await send("GET", "/v1/overview?nodes=none", {})).status === 401;
  if (!isVouchedFor) throw new Failure("The node did not accept that.");
  return secret.startsWith(KEY_PREFIX) ? "key" : "token";
}

/** @param {{plea?: string, mayGoBack?: boolean}} props */
export function SignIn({ plea, mayGoBack }) {
  const [failure, setFailure] = useState("");
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  useLayoutEffect(() => {
    form.current?.querySelector("input")?.focus();
    form.current?.querySelector("input")?.select();
  }, [failure]);
  const onSubmit = async (/** @type {Event} */ event) => {
    const entries = new Entries(event);
    const [secret, name] = [entries.text("secret"), entries.text("name")];
    setFailure("");
    try {
      session.set({ role: await roleOf(secret), secret, actor: name ? `${name} (console)` : "console" });
    } catch (error) {
      setFailure(reasonOf(error));
    }
  };
  const where = [
    "An operator finds the token on the node's machine, with ",
    h("code", null, "cat ~/.config/opentela/admin-token"),
    " or in its ",
    h("code", null, "security.admin_token"),
    ".",
  ];
  const asSecret = /** @type {const} */ ({
    type: "password",
    autocomplete: "current-password",
    required: true,
    help: where,
  });
  return h(
    "form",
    { id: "sign-in", class: "card", onSubmit, ref: form },
    h("h1", { tabIndex: -1 }, "Sign in"),
    h("p", null, plea || "The admin token opens the whole console. An API key shows its own usage, limits and models."),
    input("Admin token or API key", "secret", "", asSecret),
    input("Your name, for the audit log", "name", "", {
      placeholder: "Optional",
      autocomplete: "username",
      maxLength: 64,
    }),
    alert(failure),
    h("button", { type: "submit", class: "primary" }, "Sign in"),
    mayGoBack && button("Go back", () => signOut()),
    h("small", { class: "muted" }, "The page keeps it in memory, and forgets it when you reload or leave."),
  );
}
