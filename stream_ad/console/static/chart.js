// Charts of traces and scores, drawn by uPlot.

const AXIS_FONT = `11px ${getComputedStyle(document.body).fontFamily}`;

// Read at each drawing, so that a change of theme needs only a redraw.
const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

const placesOf = (step) => (String(Number(step.toPrecision(3))).split(".")[1] ?? "").length;

function valueTicks(plot, ticks, axis, space, step) {
  const ordinary = step >= 1e-6 && ticks.every((tick) => Math.abs(tick) < 1e9);
  return ticks.map((tick) => (ordinary ? tick.toFixed(placesOf(step)) : tick.toExponential(2)));
}

/** Time counted from an item's onset. */
function onsetClock(item) {
  const unit = isUnix(item.start) ? " s" : "";
  const label = (offset) => `${offset > 0 ? "+" : ""}${decimal(offset, 3)}${unit}`;
  return { origin: item.start, label, tick: (offset) => (offset ? label(offset) : "onset") };
}

/** Time as the input gave it. */
function inputClock(time) {
  const tick = (at, step) => {
    if (!isUnix(time)) return decimal(at, 3);
    return step >= 86400 ? iso(at).slice(0, 10) : iso(at).slice(11, step >= 60 ? 16 : step >= 1 ? 19 : 22);
  };
  return { origin: 0, label: (at) => formatTime(at, true), tick, calendar: isUnix(time) };
}

class Chart {
  static all = new Set();
  spans = []; // items, shaded from start to end
  marked = null; // the one of them that is selected
  zoomed = false;

  /** `lines` are {name, style, dash}; charts of one `group` share their cursor and zoom. */
  constructor(parent, { title, lines, clock, height, group, range, y = {}, ticks = valueTicks }) {
    Object.assign(this, { clock, lines, legend: element("span.legend") });
    this.figure = element("figure", element("figcaption", element("span.clip", title), this.legend));
    parent.append(this.figure);
    const axis = {
      font: AXIS_FONT,
      stroke: colour("muted"),
      grid: { stroke: colour("grid"), width: 1 },
      ticks: { show: false },
    };
    const options = {
      width: this.figure.clientWidth,
      height,
      padding: [8, 22, 0, 0],
      pxAlign: false,
      legend: { show: false },
      tzDate: (time) => uPlot.tzDate(new Date(time * 1000), "Etc/UTC"),
      cursor: { y: false, sync: { key: group } },
      scales: { x: { time: Boolean(clock.calendar) }, y },
      axes: [
        {
          ...axis,
          size: 24,
          space: 80,
          values: (_, times, __, ___, step) => times.map((at) => clock.tick(at, step)),
        },
        {
          ...axis,
          size: 64,
          space: 17,
          values: ticks,
          ...(y.distr && { filter: (_, all) => all }),
          ...y.axis,
        },
      ],
      series: [
        {},
        ...lines.map(({ style, dash }) => ({
          stroke: colour(style),
          dash,
          width: 1.5,
          points: { show: false },
        })),
      ],
      hooks: {
        drawClear: [(plot) => this.shade(plot)],
        setCursor: [(plot) => this.readOut(plot)],
        setSelect: [(plot) => (this.zoomed ||= plot.select.width > 0)],
      },
    };
    if (range) {
      // one extent for all charts of a group, until the analyst zooms
      options.scales.x.range = (plot, from, to) =>
        from === plot.data[0][0] && to === plot.data[0].at(-1) ? range : [from, to];
    }
    this.plot = new uPlot(options, [[], ...lines.map(() => [])], this.figure);
    this.plot.over.addEventListener("dblclick", () => (this.zoomed = false));
    this.observer = new ResizeObserver(() => {
      const width = this.figure.clientWidth;
      if (width && width !== this.plot.width) this.plot.setSize({ width, height });
    });
    this.observer.observe(this.figure);
    Chart.all.add(this);
  }

  /** A line breaks where its values are missing and where records are. */
  show(times, columns, spans) {
    const steps = times
      .slice(1)
      .map((time, at) => time - times[at])
      .sort((a, b) => a - b);
    const longest = 8 * steps[Math.floor(steps.length * 0.9)];
    const data = [[], ...columns.map(() => [])];
    const add = (time, value) =>
      data.forEach((column, at) => column.push(at ? value(columns[at - 1]) : time - this.clock.origin));
    times.forEach((time, row) => {
      if (longest > 0 && time - times[row - 1] > longest) add((time + times[row - 1]) / 2, () => null);
      add(time, (column) => (Array.isArray(column) ? (column[row] ?? null) : column));
    });
    this.spans = spans;
    this.plot.setData(data, !this.zoomed);
    this.readOut(this.plot);
    return this;
  }

  shade(plot) {
    const { ctx, bbox } = plot;
    const place = (time) => plot.valToPos(time - this.clock.origin, "x", true);
    ctx.save();
    for (const item of this.spans) {
      const left = Math.max(bbox.left, place(item.start));
      const end = item.state === "open" ? Infinity : Math.max(place(item.end), place(item.start) + 2);
      const right = Math.min(bbox.left + bbox.width, end);
      ctx.fillStyle = colour(
        item.priority === "alert" && item.kind !== "data-quality" ? "alert-span" : "span",
      )();
      if (right <= left) continue;
      ctx.fillRect(left, bbox.top, right - left, bbox.height);
      if (item === this.marked) {
        ctx.fillStyle = colour("accent")();
        ctx.fillRect(left - 2, bbox.top - 5, right - left + 4, 4);
      }
    }
    ctx.restore();
  }

  readOut({ cursor: { idx }, data }) {
    const pointed = idx != null && idx < data[0].length;
    fill(
      this.legend,
      pointed && element("span", this.clock.label(data[0][idx])),
      this.lines.map(({ name, style, digits }, at) =>
        element(`span.key.${style}`, pointed ? formatNumber(data[at + 1][idx], digits) : name),
      ),
    );
  }

  remove() {
    Chart.all.delete(this);
    this.observer.disconnect();
    this.plot.destroy();
    this.figure.remove();
  }
}

function traceChart(parent, trace, options) {
  const unit = trace.channel.endsWith(`[${trace.unit}]`) ? "" : `${trace.unit || "unit as in the input"} · `;
  return new Chart(parent, {
    title: [element("b", trace.channel), element("span.muted", ` ${unit}${trace.source}`)],
    lines: [
      { name: "expected", style: "expected", dash: [5, 4], digits: 6 },
      { name: "observed", style: "observed", digits: 6 },
    ],
    // uPlot's own range treats 59.998 to 60.002 as flat.
    y: {
      range: (_, low, high) =>
        high > low
          ? [low - (high - low) / 12, high + (high - low) / 12]
          : uPlot.rangeNum(low ?? 0, high ?? 1, 0.1, true),
    },
    ...options,
  });
}

/** Linear up to about 1 and logarithmic above, since an event can score a thousand times the limit. */
function scoreChart(parent, options) {
  const splits = (plot, _, low, high) => {
    const ticks = [0];
    const far = (tick) => plot.valToPos(ticks.at(-1), "y") - plot.valToPos(tick, "y") > 20;
    for (let decade = 0.1; decade <= high; decade *= 10) {
      for (const factor of high > 100 ? [1] : [1, 2, 5])
        if (decade * factor <= high && far(decade * factor)) ticks.push(decade * factor);
    }
    return ticks;
  };
  return new Chart(parent, {
    title: element("b", "Score"),
    lines: [
      { name: "candidate cut", style: "expected", dash: [2, 3] },
      { name: "alert limit", style: "limit", dash: [6, 4] },
      { name: "score", style: "observed" },
    ],
    y: { distr: 4, range: (_, low, high) => [Math.min(0, low), 1.3 * (high || 1)], axis: { splits } },
    ticks: (_, ticks) => ticks.map((tick) => formatNumber(tick)),
    ...options,
  });
}

const showScores = (chart, trace, spans) =>
  chart.show(trace.times, [trace.threshold, trace.limit, trace.score], spans);

/** Scores between `from` and `to`, with the alert limit at half height. SVG, as a fleet has many. */
function sparkline(trace, [from, to]) {
  const svg = byId("spark").content.firstElementChild.cloneNode(true);
  const peaks = new Map();
  trace.times.forEach((time, at) => {
    const x = Math.round((240 * (time - from)) / (to - from || 1));
    peaks.set(x, Math.max(peaks.get(x) ?? 0, trace.score[at]));
  });
  const y = (score) => (23 - (22 * score) / (score + trace.limit || 1)).toFixed(1);
  svg.lastElementChild.setAttribute("points", [...peaks].map(([x, score]) => `${x},${y(score)}`).join(" "));
  return svg;
}
