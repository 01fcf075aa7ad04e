// Sends a prompt through the node, as any client would, and reads the answer as it streams.

import { Failure, failureOf, messageOf, send } from "./api.js";
import { events } from "./events.js";

const LONGEST_ANSWER = 500_000;
const CUT = "The stream was cut before the answer ended";

/**
 * @typedef {object} Answer
 * @property {string} thinking
 * @property {string} text
 * @property {string | null} [worker]
 * @property {string | null} [requestId]
 * @property {number} [firstTokenMs]
 */

/**
 * @param {{model: string, prompt: string, maxTokens: number, key: string}} question An empty key means the session's.
 * @param {AbortSignal} signal
 * @param {(answer: Answer) => void} onProgress
 * @returns {Promise<string>} How a whole answer ended. Any other end is thrown as a `Failure`.
 */
export async function chat({ model, prompt, maxTokens, key }, signal, onProgress) {
  const messages = [{ role: "user", content: prompt }];
  const body = JSON.stringify({ model, messages, max_tokens: maxTokens, stream: true });
  const headers = key ? { Authorization: `Bearer ${key}` } : undefined;
  const sentAt = performance.now();
  const response = await send("POST", "/v1/chat/completions", { body, headers, signal, retries: 0 });
  const [worker, requestId] = ["X-Computing-Node", "X-Otela-Request-Id"].map((name) => response.headers.get(name));
  /** @type {Answer} */
  const answer = { thinking: "", text: "", worker, requestId };
  onProgress({ ...answer });
  if (!response.ok || !response.body) throw await failureOf(response);

  const isStream = response.headers.get("Content-Type")?.includes("text/event-stream");
  let ending = "";
  try {
    for await (const data of isStream ? events(response.body) : [await response.text()]) {
      if (data === "[DONE]") {
        ending ||= "stop";
        continue;
      }
      const piece = pieceOf(data);
      if (piece.thinking || piece.text) answer.firstTokenMs ??= performance.now() - sentAt;
      answer.thinking += piece.thinking;
      answer.text += piece.text;
      if (answer.thinking.length + answer.text.length > LONGEST_ANSWER) throw new Failure("The answer is too long");
      onProgress({ ...answer });
      ending = piece.ending || ending;
    }
  } catch (error) {
    if (error instanceof Failure) throw error;
    const isUnreadable = error instanceof SyntaxError || error instanceof RangeError;
    throw new Failure(isUnreadable ? "The engine's reply cannot be read" : CUT);
  }
  if (ending === "length") return "Ended at the token limit";
  if (["stop", "eos_token", "stop_sequence", "tool_calls"].includes(ending)) return "Done";
  throw new Failure(ending ? `The engine ended the answer early, with the reason “${ending.slice(0, 100)}”` : CUT);
}

/** @param {string} data One event, or a whole reply. */
function pieceOf(data) {
  const event = JSON.parse(data);
  if (event?.error || event?.object === "error") throw new Failure(`The engine failed: ${messageOf(event)}`);
  const choice = event?.choices?.[0];
  const said = choice?.delta ?? choice?.message;
  const text = (/** @type {unknown} */ value) => (typeof value === "string" ? value : "");
  return {
    thinking: text(said?.reasoning_content ?? said?.reasoning),
    text: text(said?.content),
    ending: text(choice?.finish_reason),
  };
}
