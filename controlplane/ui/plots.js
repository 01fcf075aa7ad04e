// The last minutes of traffic, as stacked areas. A pointer or the arrow keys read off a moment.

/** @import {History, Traffic} from "./types.js" */

import { html, part, show, svg } from "./dom.js";
import { millis, number, span } from "./format.js";
import { STAGES } from "./summary.js";

const HEIGHT = 132;
const MARGIN = { top: 8, right: 2, bottom: 20, left: 50 };

/**
 * @typedef {object} Plot
 * @property {HTMLElement} box
 * @property {{name: string, tone: string, read: (step: Traffic) => number | null}[]} layers Lowest first.
 * @property {(value: number) => string} format
 */

/** @type {Plot[]} */
const PLOTS = [
  {
    box: part("plot-rate"),
    layers: [{ name: "Finished", tone: "engine", read: (step) => step.requests / step.seconds }],
    format: number,
  },
  {
    box: part("plot-first-token"),
    layers: STAGES.map(({ key, name, tone }) => ({ name, tone, read: (step) => step.first_token?.[key] ?? null })),
    format: millis,
  },
  {
    box: part("plot-errors"),
    layers: [{ name: "Failed or refused", tone: "bad", read: (step) => step.errors / step.seconds }],
    format: number,
  },
];

/** @type {History} */
let history = { seconds: 1, steps: [] };
/**
 * The age, in seconds, of the moment that all plots read off.
 * @type {number | null}
 */
let cursor = null;

/** @param {History} latest */
export function showPlots(latest) {
  history = latest;
  let age = history.steps.reduce((sum, step) => sum + step.seconds, 0);
  const moments = history.steps.map((step) => {
    age -= step.seconds;
    return { step, age: Math.max(age, 0) };
  });
  const shown = moments.filter((moment) => moment.age <= history.seconds);
  const widths = PLOTS.map((plot) => plot.box.clientWidth);
  for (const [index, plot] of PLOTS.entries()) draw(plot, shown, widths[index] ?? 0);
}

/**
 * @param {Plot} plot
 * @param {{step: Traffic, age: number}[]} moments
 * @param {number} width
 */
function draw({ box, layers, format }, moments, width) {
  const columns = moments.map(({ step, age }) => ({ age, values: layers.map((layer) => layer.read(step)) }));
  const ceiling = roundUp(Math.max(0, ...columns.map((column) => stacked(column.values, layers.length))));
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (/** @type {number} */ age) => right - (age / history.seconds) * (right - MARGIN.left);
  const y = (/** @type {number} */ value) => bottom - (value / ceiling) * (bottom - MARGIN.top);

  const grid = [0, ceiling / 2, ceiling].flatMap((value) => [
    svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: MARGIN.left - 6, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
  ]);
  const ages = [
    svg("text", { x: MARGIN.left, y: HEIGHT - 4 }, `${span(history.seconds)} ago`),
    svg("text", { x: right, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
  ];

  const runs = runsOf(columns, (column) => column.values[0] !== null);
  const areas = layers.flatMap(({ tone }, index) => {
    // Each end is widened, so that a lone measurement shows too.
    const edge = (/** @type {typeof columns} */ run, /** @type {number} */ level) =>
      run.flatMap(({ age, values }, at) => {
        const across = [at === 0 ? x(age) - 2 : x(age), ...(at === run.length - 1 ? [x(age) + 1] : [])];
        return across.map((position) => `${position.toFixed(1)},${y(stacked(values, level)).toFixed(1)}`);
      });
    const area = runs.map((run) => `M${edge(run, index + 1).join("L")}L${edge(run, index).reverse().join("L")}Z`);
    const line = runs.map((run) => `M${edge(run, index + 1).join("L")}`);
    const isStack = layers.length > 1;
    return [
      svg("path", { class: `area ${tone} ${isStack ? "solid" : ""}`, d: area.join("") }),
      !isStack && svg("path", { class: `line ${tone}`, d: line.join("") }),
    ];
  });

  const read = columns.findLast((column) => column.age >= (cursor ?? 0)) ?? columns[0];
  const marker = cursor !== null && read && { x1: x(read.age), x2: x(read.age), y1: MARGIN.top, y2: bottom };
  const legend = layers.map(({ name, tone }, index) => {
    const value = read?.values[index] ?? null;
    return html("span", { class: `key ${tone}` }, name, value !== null && html("b", {}, format(value)));
  });
  show(
    box,
    svg(
      "svg",
      { width, height: HEIGHT, "aria-hidden": "true" },
      ...grid,
      ...ages,
      ...areas,
      marker ? svg("line", { class: "cursor", ...marker }) : null,
      marker ? svg("text", { x: (MARGIN.left + right) / 2, y: HEIGHT - 4 }, `${Math.round(read.age)} s ago`) : null,
    ),
    html("p", { class: "legend" }, ...legend),
  );
}

/**
 * The height of the lowest `count` layers.
 * @param {(number | null)[]} values
 * @param {number} count
 */
function stacked(values, count) {
  return values.slice(0, count).reduce((/** @type {number} */ sum, value) => sum + (value ?? 0), 0);
}

/**
 * The next height whose half is a round number too.
 * @param {number} value
 */
function roundUp(value) {
  if (value <= 1) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((multiple) => multiple * unit >= value) ?? 10);
}

/**
 * The unbroken stretches of items that pass the test.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => boolean} test
 */
function runsOf(items, test) {
  /** @type {T[][]} */
  const runs = [[]];
  for (const item of items) {
    if (test(item)) runs.at(-1)?.push(item);
    else runs.push([]);
  }
  return runs.filter((run) => run.length > 0);
}

/** @param {number | null} age */
function moveCursor(age) {
  cursor = age === null ? null : Math.min(Math.max(age, 0), history.seconds);
  showPlots(history);
}

for (const { box } of PLOTS) {
  box.tabIndex = 0;
  box.addEventListener("pointermove", ({ clientX }) => {
    const { right, width } = box.getBoundingClientRect();
    moveCursor(((right - MARGIN.right - clientX) / (width - MARGIN.left - MARGIN.right)) * history.seconds);
  });
  box.addEventListener("keydown", ({ key }) => {
    const direction = { ArrowLeft: 1, ArrowRight: -1 }[key];
    if (direction) moveCursor((cursor ?? 0) + direction * (history.steps.at(-1)?.seconds ?? 1));
  });
  box.addEventListener("pointerleave", () => moveCursor(null));
  box.addEventListener("blur", () => moveCursor(null));
}
