// The prompt box, as an operator sees it.

/** @import {Overview} from "../lib/types.ts" */

import { h } from "preact";
import { call } from "../lib/api.js";
import { useLoad } from "../lib/load.js";
import { namer } from "../lib/members.js";
import { heading } from "../parts/bits.js";
import { Prompt } from "../parts/prompt.js";

/**
 * The names that this session may ask for, aliases among them.
 * @param {AbortSignal | undefined} signal
 */
export async function usableModels(signal) {
  const { data } = await call("get", "/v1/models", { signal });
  return data.map((model) => model.id).sort((a, b) => a.localeCompare(b));
}

/** @param {{overview: Overview}} props */
export function Try({ overview: { models, nodes } }) {
  const served = models.filter((model) => model.chat && model.replicas > 0).map((model) => model.name);
  const { data = [] } = useLoad(usableModels, []);
  return [
    heading("Try a model", "The prompt goes through this node, as a client's would."),
    h(Prompt, { models: [...new Set([...served, ...data])], nameOf: namer(nodes) }),
  ];
}
