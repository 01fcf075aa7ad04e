// A plot of figures over time, stacked on each other. uPlot draws it; the legend is ours, so that keys can read it.

import { h } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { UNKNOWN } from "../lib/format.js";

const dark = matchMedia("(prefers-color-scheme: dark)");

/** @param {string} tone */
function colour(tone) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${tone}`);
}

/**
 * @typedef {object} Props
 * @property {string} label
 * @property {number[]} times Rising, in seconds.
 * @property {{name: string, tone: string, values: (number | null)[]}[]} series From the bottom up.
 * @property {(value: number) => string} format
 * @property {(time: number) => string} formatTime
 * @property {number[]} ticks The steps that the axis of time may take.
 * @property {[number, number]} range Of time.
 * @property {boolean} [hasBars]
 */

/** @param {Props} props */
export function Plot(props) {
  const { label, times, series, format, formatTime, hasBars } = props;
  const box = useRef(/** @type {HTMLDivElement | null} */ (null));
  const plot = useRef(/** @type {uPlot | null} */ (null));
  const latest = useRef(props);
  latest.current = props;
  const [pointed, setPointed] = useState(/** @type {number | null} */ (null));

  useLayoutEffect(() => {
    const element = box.current;
    if (!element) return;
    const size = () => ({ width: element.clientWidth, height: element.clientHeight });
    const made = new uPlot({ ...size(), ...optionsFor(latest, setPointed) }, stack(latest.current), element);
    const [observer, repaint] = [new ResizeObserver(() => made.setSize(size())), () => made.redraw(true, true)];
    observer.observe(element);
    dark.addEventListener("change", repaint);
    plot.current = made;
    return () => {
      observer.disconnect();
      dark.removeEventListener("change", repaint);
      made.destroy();
    };
  }, [series.length, hasBars]);
  useLayoutEffect(() => plot.current?.setData(stack(props)), [JSON.stringify([times, series])]);

  const at = Math.min(pointed ?? Infinity, times.length - 1);
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    const time = times[at + ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? NaN)];
    if (time !== undefined) plot.current?.setCursor({ left: plot.current.valToPos(time, "x"), top: 0 });
  };
  const onBlur = () => plot.current?.setCursor({ left: -10, top: -10 });
  const keys = series.map(({ name, tone, values }) => {
    const value = values[at];
    return h("span", { class: `key ${tone}` }, name, h("b", null, value == null ? UNKNOWN : format(value)));
  });
  const time = times[at];
  const about = `${label}. The left and right arrow keys go through its values.`;
  return h(
    "figure",
    { tabIndex: 0, "aria-label": about, onKeyDown, onBlur },
    h("div", { class: hasBars ? "plot tall" : "plot", ref: box }),
    h(
      "figcaption",
      { class: "legend", "aria-live": pointed === null ? "off" : "polite" },
      time !== undefined && (hasBars || pointed !== null) && h("span", { class: "muted" }, formatTime(time)),
      keys,
    ),
  );
}

/**
 * The sums, with the highest first so that the others are drawn over it.
 * @param {Props} props
 * @returns {uPlot.AlignedData}
 */
function stack({ times, series }) {
  const sums = series.map(({ values }, level) =>
    values.map((value, at) =>
      value === null ? null : series.slice(0, level + 1).reduce((sum, it) => sum + (it.values[at] ?? 0), 0),
    ),
  );
  return [times, ...sums.reverse()];
}

/**
 * @param {{current: Props}} latest
 * @param {(index: number | null) => void} onPoint
 * @returns {Omit<uPlot.Options, "width" | "height">}
 */
function optionsFor(latest, onPoint) {
  const { series, hasBars } = latest.current;
  const font = `11px ${getComputedStyle(document.body).fontFamily}`;
  const axis = { font, stroke: () => colour("muted"), ticks: { show: false }, gap: 4 };
  // A stack is drawn as bars too, since an area would not show a value that has no neighbour.
  const isSolid = hasBars || series.length > 1;
  const drawn = series.toReversed().map(({ tone }) => ({
    stroke: () => colour(tone),
    fill: () => (isSolid ? colour(tone) : `${colour(tone)}24`),
    width: isSolid ? 0 : 1.5,
    points: { show: false },
    ...(isSolid && { paths: uPlot.paths.bars?.({ size: hasBars ? [0.72, 48] : [1, 6] }) }),
  }));
  return {
    legend: { show: false },
    padding: [8, 20, 0, 0],
    cursor: { y: false, points: { show: false }, drag: { x: false, setScale: false } },
    hooks: { setCursor: [(plot) => onPoint(plot.cursor.idx ?? null)] },
    scales: {
      x: { time: false, range: () => latest.current.range },
      y: { range: (_plot, _least, most) => [0, most > 0 ? most * 1.1 : 1] },
    },
    axes: [
      {
        ...axis,
        size: 22,
        space: 84,
        grid: { show: false },
        incrs: () => latest.current.ticks,
        values: (_, all) => all.map(latest.current.formatTime),
      },
      {
        ...axis,
        size: 52,
        space: 32,
        grid: { stroke: () => colour("line"), width: 1 },
        values: (_, all) => all.map(latest.current.format),
      },
    ],
    series: [{}, ...drawn],
  };
}
