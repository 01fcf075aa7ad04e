// Numbers and names as people read them.

export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** @param {number} value */
export function number(value) {
  return (value < 10 ? short : whole).format(value);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} share */
export function percent(share) {
  return `${number(share * 100)}%`;
}

/** @param {number | null} ms */
export function millis(ms) {
  if (ms === null) return UNKNOWN;
  if (ms > 0 && ms < 0.1) return "<0.1 ms";
  return ms < 999.5 ? `${number(ms)} ms` : `${number(ms / 1000)} s`;
}

/** @param {number | null} seconds */
export function span(seconds) {
  if (seconds === null) return UNKNOWN;
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours >= 48) return `${number(Math.floor(hours / 24))} d`;
  if (hours > 0) return `${hours} h ${minutes % 60} min`;
  return minutes > 0 ? `${minutes} min` : `${Math.floor(seconds)} s`;
}

/**
 * Peer IDs all begin alike.
 * @param {string} id
 */
export function shortId(id) {
  return id.slice(-8);
}

/**
 * @param {string} text
 * @param {number} most
 */
export function clip(text, most) {
  const letters = [...text];
  return letters.length > most ? `${letters.slice(0, Math.max(most - 1, 1)).join("")}…` : text;
}
