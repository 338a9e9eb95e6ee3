// One item: what happened, the evidence, and the analyst's answer.

const VERDICTS = ["anomaly", "normal", "unsure"];

class ItemPane {
  item = null; // as the list knows it
  drawn = null; // the item whose traces were last asked for
  traces = "";
  charts = [];
  drafts = new Map(); // notes typed but not sent, by item id

  constructor() {
    const note = byId("note");
    for (const verdict of VERDICTS) byId(verdict).onclick = () => this.judge(verdict);
    byId("acknowledge").onclick = () => acknowledge(this.item);
    byId("accept").onclick = () => toggleAccepted(this.item);
    byId("shelve").onclick = () => shelve(this.item.sources);
    note.oninput = () => this.drafts.set(this.item.id, note.value);
    note.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      const { verdict } = verdictOf(this.item);
      if (verdict) this.judge(verdict);
      else toast("The note will go with your verdict: press a, n or u");
    };
  }

  async judge(verdict) {
    const [item, note] = [this.item, byId("note").value];
    if ((await judge(item, verdict, note)) && this.drafts.get(item.id) === note) this.drafts.delete(item.id);
  }

  show(item) {
    if (item?.id !== this.item?.id) {
      this.clearCharts();
      byId("item").firstElementChild.scrollTop = 0;
    }
    this.item = item;
    byId("item").hidden = !item;
    byId("no-item").hidden = Boolean(item);
    this.refresh();
  }

  refresh() {
    if (!this.item) return;
    fill(byId("item-head"), this.head(this.item));
    fill(byId("item-context"), this.context(this.item));
    if (live) this.refreshActs(this.item);
    if (this.drawn !== this.item) this.loadCharts(this.item);
  }

  head(item) {
    return [
      element(
        "div.line",
        priorityBadge(item),
        element("b", formatKind(item.kind)),
        item.state === "open" && badge("open", "ongoing"),
        item.accepted && badge("normal", "level accepted"),
        element("code.muted.end", item.id),
      ),
      element("h1", item.summary),
      element(
        "dl.facts",
        fact("Onset", formatTime(item.start, true)),
        fact(item.state === "open" ? "So far" : "Lasted", formatSpan(item.start, item.end)),
        item.priority === "alert" && fact("Raised after", formatSpan(item.start, item.raised)),
        item.kind !== "data-quality" && fact("Severity", `${formatRatio(item.severity)} limit`),
        item.frequency_hz != null && fact("Frequency", `${formatNumber(item.frequency_hz)} Hz`),
        fact("Model", item.model),
      ),
    ];
  }

  context(item) {
    const similar = item.similar.map((id) => store.items.get(id)).filter(Boolean);
    const chips = (names, chip) =>
      element("p.chips", names.slice(0, 40).map(chip), names.length > 40 && `+${names.length - 40}`);
    return [
      item.reason && section("Why it is here", element("p", item.reason)),
      section(
        "Sources and channels, most responsible first",
        chips(item.sources, (name) => link("fleet", name, "a", name)),
        chips(item.channels, (name) => element("span", name)),
      ),
      (live || similar.length > 0) &&
        section(
          "Similar items",
          similar.length
            ? similar.map((other) => itemLink(other, item.sources[0]))
            : element("p.muted", "None with a verdict yet."),
        ),
    ];
  }

  refreshActs(item) {
    const { verdict, note, by, at: unanswered } = verdictOf(item);
    for (const name of VERDICTS) byId(name).ariaPressed = name === verdict;
    const text = this.drafts.get(item.id) ?? note;
    if (byId("note").value !== text) byId("note").value = text;
    const signed = (act, name) => (name ? `${act} by ${name}` : act);
    const outcome = [
      verdict ? signed(`Marked ${verdict}`, by) : "No verdict yet",
      unanswered && "waiting for the desk",
      item.repeats && `${formatCount(item.repeats, "repeat")} demoted`,
      item.acknowledged_by != null && signed("acknowledged", item.acknowledged_by),
    ];
    fill(byId("outcome"), outcome.filter(Boolean).join(" · "));
    byId("acknowledge").disabled = item.priority !== "alert" || item.acknowledged_by != null;
    byId("accept").disabled = item.kind === "data-quality";
    fill(byId("accept").firstElementChild, item.accepted ? "Restore baseline" : "Accept level");
  }

  async loadCharts(item) {
    this.drawn = item;
    const whole = await wholeItem(item.id).catch(() => null);
    if (this.drawn !== item) return;
    if (!whole)
      this.drawn = null; // the next refresh tries again
    else this.drawCharts(whole);
  }

  drawCharts(item) {
    const traces = JSON.stringify([item.evidence, item.scores, item.start, item.end]);
    if (traces === this.traces || this.charts.some((chart) => chart.zoomed)) return;
    const [box, scroller] = [byId("item-charts"), byId("item").firstElementChild];
    const { scrollTop } = scroller;
    this.clearCharts(this.drawn);
    this.traces = traces;
    const evidence = item.evidence.filter((trace) => trace.times.length > 1);
    const scores = item.scores?.times.length > 1 ? item.scores : null;
    const lead = scores ?? evidence[0];
    // A trace from a much later episode gets an axis of its own, or it would squeeze the others.
    const together = ({ times }) => times[0] < lead.times.at(-1) && times.at(-1) > lead.times[0];
    const ends = [...evidence, ...(scores ? [scores] : [])]
      .filter(together)
      .flatMap(({ times }) => [times[0], times.at(-1)]);
    const range = [Math.min(...ends) - item.start, Math.max(...ends) - item.start];
    const room =
      scroller.clientHeight - byId("item-head").offsetHeight - byId("item-context").offsetHeight - 64;
    const height = Math.max(104, Math.min(200, Math.floor(room / (evidence.length + Boolean(scores))) - 25));
    const options = (trace) => ({
      clock: onsetClock(item),
      height,
      ...(together(trace) && { group: "item", range }),
    });
    const draw = (trace) =>
      traceChart(box, trace, options(trace)).show(trace.times, [trace.expected, trace.observed], [item]);
    const leading = (trace) => trace.source === evidence[0].source && together(trace); // go above the score
    this.charts = [
      ...evidence.filter(leading).map(draw),
      ...(scores ? [showScores(scoreChart(box, options(scores)), scores, [item])] : []),
      ...evidence.filter((trace) => !leading(trace)).map(draw),
    ];
    box.prepend(...this.readings(item.evidence.filter((trace) => trace.times.length === 1)));
    scroller.scrollTop = scrollTop;
  }

  /** A lone row has values to compare and no course to draw. */
  readings(traces) {
    const row = (tag, name, ...values) =>
      element(
        "tr",
        element(tag, name),
        values.map((value) => element(`${tag}.number`, value)),
      );
    const rows = traces.map(({ channel, observed, expected }) =>
      row("td", channel, formatNumber(observed[0], 6), formatNumber(expected[0], 6)),
    );
    return rows.length ? [element("table", row("th", "Channel", "Observed", "Expected"), rows)] : [];
  }

  clearCharts(drawn = null) {
    for (const chart of this.charts) chart.remove();
    byId("item-charts").replaceChildren();
    Object.assign(this, { charts: [], traces: "", drawn });
  }
}

const itemPane = new ItemPane();
