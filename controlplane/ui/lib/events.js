// Reads server-sent events.

const LONGEST_EVENT = 1 << 20;

/**
 * The data of each event. It throws if the connection breaks.
 * @param {ReadableStream<Uint8Array>} body
 * @returns {AsyncGenerator<string>}
 */
export async function* events(body) {
  const [reader, decoder] = [body.getReader(), new TextDecoder()];
  let [unfinished, data] = ["", ""];
  for (;;) {
    const { done, value } = await reader.read();
    const lines = (unfinished + (done ? "\n\n" : decoder.decode(value, { stream: true }))).split(/\r?\n/);
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data:")) data += `${line.slice("data:".length)}\n`;
      if (line !== "") continue;
      if (data.trim()) yield data.trim();
      data = "";
    }
    if (done) return;
    if (unfinished.length + data.length > LONGEST_EVENT) throw new RangeError("an event is too long");
  }
}
