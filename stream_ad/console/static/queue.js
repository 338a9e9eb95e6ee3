// The queue: filters, the list of items, and the selected one beside it.

const ORDERS = {
  priority: (a, b) =>
    (b.priority === "alert") - (a.priority === "alert") ||
    (live ? isOpenAlert(b) - isOpenAlert(a) || b.raised - a.raised : b.severity - a.severity),
  newest: (a, b) => b.start - a.start,
  oldest: (a, b) => a.start - b.start,
  severity: (a, b) => b.severity - a.severity,
};
const SHOWN = { waiting: isWaiting, judged: (item) => item.verdict, all: () => true };

function searchText(item) {
  item.searchText ??= [
    item.id,
    item.summary,
    item.note,
    item.verdict,
    item.verdict_by,
    ...item.sources,
    ...item.channels,
  ]
    .join("\n")
    .toLowerCase();
  return item.searchText;
}

function itemRow(item) {
  return element(
    `div.item${item.verdict ? ".judged" : ""}`,
    element(
      "div.line",
      priorityBadge(item),
      element("b", formatKind(item.kind)),
      element("span.clip", formatNames(item.sources, 1)),
      element("time.muted.end", formatTime(item.start)),
    ),
    element(
      "div.line",
      element("span.clip.muted", gist(item, item.sources[0])),
      element(
        "span.line.end",
        item.state === "open" && badge("open", "ongoing"),
        item.verdict ? badge(item.verdict) : item.acknowledged_by != null && badge("unsure", "seen"),
        item.kind !== "data-quality" && element("span.number", formatRatio(item.severity)),
      ),
    ),
  );
}

class QueueView {
  name = "queue";
  filters = byId("filters").elements;
  search = this.filters.text;
  list = new List(byId("items"), {
    rowHeight: 54,
    key: (item) => item.id,
    render: itemRow,
    onSelect: () => this.select(),
  });
  overview = live ? null : new Overview((item) => this.list.select(item.id));
  matching = [];

  constructor() {
    if (!live) this.filters.show.value = "all";
    byId("filters").onsubmit = (event) => event.preventDefault();
    byId("filters").oninput = () => {
      this.list.box.scrollTop = 0;
      this.list.selected = null;
      this.refresh();
    };
    byId("export").onclick = () => exportCsv(this.matching);
  }

  select() {
    this.refresh();
    showAddress();
  }

  matches() {
    const [show, priority, kind] = ["show", "priority", "kind"].map((name) => this.filters[name].value);
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    return (item) =>
      SHOWN[show](item) &&
      (!priority || item.priority === priority) &&
      (!kind || item.kind === kind) &&
      words.every((word) => searchText(item).includes(word));
  }

  refresh() {
    const { list } = this;
    const standing = standingItems();
    const matches = this.matches();
    let selected = store.items.get(list.selected);
    while (selected?.merged_into) selected = store.items.get(selected.merged_into);
    // The selected item stays listed until the analyst moves on, so that its verdict can be seen and changed.
    const entries = standing.filter((item) => item === selected || matches(item));
    const order = ORDERS[this.filters.order.value];
    entries.sort((a, b) => order(a, b) || (a.id < b.id ? -1 : 1));
    this.matching = entries.filter(matches);
    // A link to an item that has not arrived must not put another under the analyst's keys.
    if (list.selected === null) selected = entries[0];
    list.selected = selected?.id ?? list.selected;
    const unfiltered = !this.search.value && !this.filters.priority.value && !this.filters.kind.value;
    const quiet = unfiltered && this.filters.show.value !== "judged";
    list.show(
      entries,
      quiet ? (live ? "Nothing is waiting." : "Nothing unusual was found.") : "No item matches.",
    );
    fill(byId("shown"), `${formatCount(this.matching.length)} of ${formatCount(standing.length, "item")}`);
    fill(
      byId("no-item"),
      list.selected === null ? this.whenIdle() : `Item ${list.selected} is not on this queue.`,
    );
    this.overview?.show(selected);
    itemPane.show(selected);
  }

  whenIdle() {
    if (!live || store.items.size) return "";
    const count = store.summary?.sources;
    return count
      ? `Watching ${formatCount(count, "source")}. Items appear here as they are raised.`
      : "Waiting for telemetry.";
  }

  async sync(changed) {
    if (changed || !itemPane.item) this.refresh();
    else itemPane.refresh();
  }
}
