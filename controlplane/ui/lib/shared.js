// A value that several components follow.

import { useLayoutEffect, useState } from "preact/hooks";

/** @template T */
export class Shared {
  /** @type {Set<(value: T) => void>} */
  #followers = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    for (const follower of this.#followers) follower(value);
  }

  /**
   * @param {(value: T) => void} follower
   * @returns {() => void} Ends the following.
   */
  follow(follower) {
    this.#followers.add(follower);
    return () => this.#followers.delete(follower);
  }
}

/**
 * @template T
 * @param {Shared<T>} shared
 */
export function useShared(shared) {
  const [, setSeen] = useState({ value: shared.value });
  useLayoutEffect(() => shared.follow((value) => setSeen({ value })), [shared]);
  return shared.value;
}
