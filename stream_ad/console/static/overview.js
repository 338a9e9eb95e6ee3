// Above a report's queue: where the selected item lies in the whole recording of its source.

class Overview {
  source = null;
  chart = null;

  constructor(onPick) {
    this.onPick = onPick;
  }

  show(item) {
    const source = item?.sources[0] ?? this.source ?? store.sources[0]?.source;
    if (source !== this.source) this.draw(source);
    if (!this.chart) return;
    this.chart.marked = item;
    this.chart.plot.redraw(false);
  }

  draw(source) {
    this.chart?.remove();
    Object.assign(this, { source, chart: null });
    const trace = store.scores.get(source);
    if (!(trace?.times.length > 1)) return;
    const items = itemsOf(source);
    const title = [
      element("b", source),
      element("span.muted", ` scored from ${formatTime(trace.times[0], true)}`),
    ];
    this.chart = showScores(
      scoreChart(byId("overview"), { title, clock: inputClock(trace.times[0]), height: 104 }),
      trace,
      items,
    );
    const { plot } = this.chart;
    plot.over.onclick = () => {
      const time = plot.posToVal(plot.cursor.left, "x");
      const distance = (item) => Math.max(item.start - time, time - item.end, 0);
      const [nearest] = items.sort((a, b) => distance(a) - distance(b));
      if (nearest) this.onPick(nearest);
    };
  }
}
