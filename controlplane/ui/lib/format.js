// Numbers and names as people read them.

export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** @param {number} value */
export function number(value) {
  return (value < 10 ? short : whole).format(value);
}

/**
 * Such as 1.25M.
 * @param {number} value
 */
export function compact(value) {
  return brief.format(value);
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

/** @param {number | null | undefined} ms */
export function millis(ms) {
  if (ms == null) return UNKNOWN;
  if (ms > 0 && ms < 0.1) return "<0.1 ms";
  return ms < 999.5 ? `${number(ms)} ms` : `${number(ms / 1000)} s`;
}

/** @param {number | null | undefined} seconds */
export function span(seconds) {
  if (seconds == null) return UNKNOWN;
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
 * In UTC, as budgets and usage are.
 * @param {string} time In RFC 3339.
 */
export function moment(time) {
  return `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
}

/** @param {string} code Such as `queue_timeout`. */
export function words(code) {
  return code.replaceAll("_", " ");
}
