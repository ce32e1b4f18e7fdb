import { empty, h } from "./dom.js";
import { number } from "./format.js";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim().replace(/^#(.)(.)(.)$/, "#$1$1$2$2$3$3");
export const seriesTone = (position) => `series-${position % 6}`;

const TIME_STEPS = [1, 2, 5, 10, 30, 60, 120, 300, 900, 1800, 3600, 10800, 21600, 86400, 604800, 2592000];

// One uPlot in a box that it follows in width. It is built anew only when its series change.
export class Chart {
  element = h("div.chart");
  #plot = null;
  #shape = null;
  #marks = [];

  constructor(label, time = false) {
    this.label = label;
    this.time = time;
    new ResizeObserver(() => requestAnimationFrame(() => this.#plot?.setSize(this.#size()))).observe(this.element);
  }

  #size() {
    return { width: this.element.clientWidth, height: 300 };
  }

  destroy() {
    this.#plot?.destroy();
    this.#plot = this.#shape = null;
  }

  say(text) {
    this.destroy();
    this.element.replaceChildren(empty(text));
  }

  // Each series has a label, a tone and values, and may be `filled`, `dashed` or the `edge` of a band.
  draw(xLabel, x, series, marks = []) {
    const data = [x, ...series.map((each) => each.values)];
    const shape = JSON.stringify([xLabel, series.map((each) => each.label), document.documentElement.dataset.theme]);
    this.#marks = marks.filter((mark) => mark.x !== null && mark.x !== undefined);
    if (shape === this.#shape) return this.#plot.setData(data);
    this.destroy();
    this.element.replaceChildren();
    this.#shape = shape;
    this.#plot = new uPlot(this.#options(xLabel, series), data, this.element);
    Object.assign(this.#plot.ctx.canvas, { role: "img", ariaLabel: this.label });
  }

  #options(xLabel, series) {
    const line = { stroke: colour("line"), width: 1 };
    const axis = { stroke: colour("muted"), font: `12px ${getComputedStyle(document.body).fontFamily}`, grid: line, ticks: { show: false } };
    const values = (_, ticks) => ticks.map((tick) => number(tick, ticks[1] - ticks[0]));
    const size = (_, labels) => 18 + 7 * Math.max(3, ...(labels ?? []).map((label) => label.length));
    const value = (_, figure) => number(figure);
    const edges = series.flatMap((each, position) => (each.edge ? [position + 1] : []));
    return {
      ...this.#size(),
      pxAlign: 0,
      padding: [10, 24, 0, this.time ? 0 : 24],
      cursor: { y: false, drag: { x: false, y: false } },
      scales: { x: { time: this.time }, y: edges.length ? {} : { range: (_, low, high) => [0, 1.16 * high || 1] } },
      axes: [
        { ...axis, size: 30, space: 90, ...(this.time && { incrs: TIME_STEPS }), values: this.time ? (_, ticks) => ticks.map(clock) : values },
        { ...axis, values, size, show: this.time },
      ],
      bands: edges.length ? [{ series: edges.reverse(), fill: `${colour(series[0].tone)}30` }] : [],
      series: [
        { label: xLabel, value: this.time ? (_, time) => (time === null ? "–" : clock(time)) : value },
        ...series.map((each) => ({
          label: each.label,
          stroke: colour(each.tone) + (each.edge ? "55" : ""),
          width: each.edge ? 1 : each.dashed ? 1.5 : 2,
          dash: each.dashed ? [5, 4] : undefined,
          fill: each.filled ? `${colour(each.tone)}28` : undefined,
          points: { show: (plot) => plot.data[0].length === 1 },
          value,
        })),
      ],
      hooks: { draw: [(plot) => this.#drawMarks(plot)] },
    };
  }

  #drawMarks({ ctx, bbox, scales, valToPos }) {
    const scale = devicePixelRatio;
    const leftmost = Math.min(...this.#marks.map((mark) => mark.x));
    ctx.save();
    ctx.font = `${12 * scale}px ${getComputedStyle(document.body).fontFamily}`;
    ctx.textBaseline = "top";
    ctx.lineWidth = 1.5 * scale;
    for (const [position, mark] of this.#marks.entries()) {
      if (this.time && (mark.x < scales.x.min || mark.x > scales.x.max)) continue;
      const x = valToPos(Math.min(Math.max(mark.x, scales.x.min), scales.x.max), "x", true);
      const beyond = mark.x < scales.x.min - 0.01 * (scales.x.max - scales.x.min) ? "← " : mark.x > scales.x.max + 0.01 * (scales.x.max - scales.x.min) ? "→ " : "";
      const first = this.#marks.findIndex((other) => other.x === leftmost) === position;
      const toLeft = x > bbox.left + bbox.width - 50 * scale || (!this.time && first && x > bbox.left + 50 * scale);
      ctx.strokeStyle = ctx.fillStyle = colour(mark.tone);
      ctx.setLineDash(mark.dashed ? [4 * scale, 3 * scale] : []);
      ctx.beginPath();
      ctx.moveTo(x, bbox.top);
      ctx.lineTo(x, bbox.top + (beyond ? 0 : bbox.height));
      ctx.stroke();
      ctx.textAlign = toLeft ? "right" : "left";
      const crowded = this.time ? position % 3 : toLeft === first ? 0 : position;
      ctx.fillText(beyond + mark.label, x + (toLeft ? -5 : 5) * scale, bbox.top + 14 * scale * crowded);
    }
    ctx.restore();
  }
}

function clock(seconds) {
  const old = Date.now() / 1000 - seconds > 86400;
  return new Date(1000 * seconds).toLocaleString(undefined, old ? { dateStyle: "short", timeStyle: "short" } : { timeStyle: "medium", hour12: false });
}
