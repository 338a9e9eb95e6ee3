// One item: what happened, the evidence, and the analyst's answer.

const VERDICTS = ["anomaly", "normal", "unsure"];

const hasLevel = ({ kind, causes, state }) =>
  kind === "data-quality" ? causes.includes("layout") : state === "open";

class ItemPane {
  item = null; // as the list knows it
  drawn = null; // the item whose traces were last asked for
  traces = "";
  charts = [];

  constructor() {
    const note = byId("note");
    for (const verdict of VERDICTS) byId(verdict).onclick = () => judge(this.item, verdict);
    byId("acknowledge").onclick = () => answer(this.item, "acknowledge", { undo: false });
    byId("accept").onclick = () => toggleAccepted(this.item);
    byId("raw").onclick = () => exportRaw(this.item);
    byId("shelve").onclick = () => toggleShelved(this.item.sources);
    byId("item-context").onclick = ({ target }) => {
      if (target.dataset.takesBack) takeBack(this.item, target.dataset.takesBack);
    };
    note.oninput = () => drafts.set(this.item.id, note.value);
    note.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing || !note.value) return;
      const { verdict, accepted, acknowledged_by } = asAnswered(this.item);
      if (verdict || accepted || acknowledged_by != null) judge(this.item, verdict);
      else toast("The note will go with your answer: press a, n, u or x");
    };
  }

  show(item) {
    if (item?.id !== this.item?.id) {
      const draft = this.item && item && currentItem(this.item.id) === item && drafts.get(this.item.id);
      if (draft) {
        // its item was absorbed
        drafts.set(item.id, `${drafts.get(item.id)} ${draft}`.trim());
        drafts.set(this.item.id, "");
      }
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
    const lasted = item.occurrences > 1 ? `${formatCount(item.occurrences, "time")} within` : "Lasted";
    return [
      element(
        "div.line",
        priorityBadge(item),
        element("b", formatType(item)),
        item.state === "open" && badge("open", item.occurrences > 1 ? "recurring" : "ongoing"),
        item.accepted && badge("normal", "level accepted"),
        element("code.muted.end", item.id),
      ),
      element("h1", item.summary),
      item.note && element("p.last-note.clip", element("span.muted", "Last note "), element("q", item.note)),
      element(
        "dl.facts",
        fact("Onset", formatTime(item.start, true)),
        item.state === "open" && item.occurrences === 1
          ? fact("Last reported", `${formatSpan(item.start, item.end)} after`)
          : fact(lasted, formatSpan(item.start, item.end)),
        item.priority === "alert" && fact("Raised after", formatSpan(item.start, item.raised)),
        item.kind !== "data-quality" && fact("Severity", `${formatRatio(item.severity)} limit`),
        item.frequency_hz != null && fact("Frequency", `${formatNumber(item.frequency_hz)} Hz`),
        diagnosis(item),
        fact("Model", item.model),
      ),
    ];
  }

  context(item) {
    const similar = item.similar.map((id) => store.items.get(id)).filter(Boolean);
    return [
      item.reason && section("Why it is here", element("p", item.reason)),
      diagnosisSections(item),
      !item.diagnosis &&
        item.location.length > 1 &&
        section(
          "Places, the most likely origin first",
          chips(item.location, (name, rank) => element("span", `${rank + 1}. ${name}`)),
        ),
      section(
        "Sources and channels, most responsible first",
        chips(item.sources, (name) => link("fleet", name, "a", name)),
        chips(item.channels),
      ),
      similar.length > 0 &&
        section(
          "Similar items",
          similar.map((other) => itemLink(other, item.sources[0])),
        ),
      historySection(item),
    ];
  }

  refreshActs(item) {
    const { verdict, verdict_by, acknowledged_by, accepted } = asAnswered(item);
    for (const name of VERDICTS) byId(name).ariaPressed = name === verdict;
    const text = drafts.get(item.id);
    if (byId("note").value !== text) byId("note").value = text;
    const signed = (act, name) => (name ? `${act} by ${name}` : act);
    const shelve = item.sources.map(shelveOf).find(Boolean);
    const outcome = [
      verdict ? signed(`Marked ${verdict}`, verdict_by) : !accepted && "No verdict yet",
      accepted && "level accepted",
      acknowledged_by != null && signed("acknowledged", acknowledged_by),
      ...new Set(pendingOn(item).map(({ confirmed }) => (confirmed ? "waiting for the desk" : "not confirmed"))),
      item.repeats && `${formatCount(item.repeats, "repeat")} demoted`,
      shelve && `${shelve.source} is ${shelvedUntil(shelve)}`,
    ];
    fill(byId("outcome"), outcome.filter(Boolean).join(" · "));
    byId("acknowledge").disabled = item.priority !== "alert" || acknowledged_by != null;
    byId("accept").disabled = !accepted && !hasLevel(item);
    byId("accept").title = byId("accept").disabled ? "There is no standing level to accept." : "";
    fill(byId("accept").firstElementChild, accepted ? "Restore baseline" : "Accept level");
    fill(byId("shelve").firstElementChild, shelveLabel(item.sources));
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
