// Keeps something from the node up to date for a component.

import { useEffect, useState } from "preact/hooks";
import { changes, Failure } from "./api.js";
import { useShared } from "./shared.js";

/**
 * @template T
 * @typedef {object} Loaded
 * @property {T} [data] The last that came. It stays while the next is on its way, and through a failure.
 * @property {number} [at] When it came.
 * @property {Failure} [failure] Of the last call.
 */

/**
 * Loads again when the inputs change, after each action, and with `pause` also by itself while the page is seen.
 * @template T
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {unknown[]} inputs
 * @param {(data: T | undefined) => number} [pause] In milliseconds.
 * @returns {Loaded<T>}
 */
export function useLoad(load, inputs, pause) {
  const [loaded, setLoaded] = useState(/** @type {Loaded<T>} */ ({}));
  const revision = useShared(changes);
  useEffect(() => {
    const ending = new AbortController();
    const { signal } = ending;
    let timer = 0;
    const run = async () => {
      if (document.hidden) return document.addEventListener("visibilitychange", run, { once: true, signal });
      const outcome = await load(signal).then(
        (data) => ({ data, at: Date.now(), failure: undefined }),
        (error) => ({ failure: error instanceof Failure ? error : new Failure(`${error}`) }),
      );
      if (signal.aborted) return;
      setLoaded((before) => ({ ...before, ...outcome }));
      // A secret that was refused is not tried again and again.
      if (pause && outcome.failure?.status !== 401) {
        timer = setTimeout(run, pause("data" in outcome ? outcome.data : undefined));
      }
    };
    run();
    return () => {
      ending.abort();
      clearTimeout(timer);
    };
  }, [...inputs, revision]);
  return loaded;
}
