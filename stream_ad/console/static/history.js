// Who answered an item and when, with every note, and a way to take back each answer that still stands.

function deed({ type, verdict, undo, note }, earlier) {
  if (type === "acknowledge") return undo ? "took back the acknowledgement" : "acknowledged it";
  if (type === "accept") return undo ? "restored the earlier baseline" : "accepted the level";
  if (note && verdict === (earlier?.verdict ?? null)) return "added a note";
  return verdict ? `marked it ${verdict}` : "took back the verdict";
}

/** An item that the desk has not revised since an upgrade has answers, and no history yet. */
function entriesOf(item) {
  if (item.history.length) return item.history;
  const { verdict, verdict_by, note, acknowledged_by, accepted } = item;
  return [
    acknowledged_by != null && { type: "acknowledge", by: acknowledged_by },
    accepted && { type: "accept" },
    (verdict || note) && { type: "verdict", verdict, by: verdict_by, note },
  ].filter(Boolean);
}

function historySection(item) {
  const entries = entriesOf(item);
  const lastOf = (type, list) => list.findLast((entry) => entry.type === type && !entry.refused);
  const rows = entries.map((entry, at) => {
    if (entry.refused && entry.time == null) return element("p.muted", entry.refused);
    const stands = entry === lastOf(entry.type, entries) && (entry.type === "verdict" ? entry.verdict : !entry.undo);
    const button = element("button.plain.live", "Take back");
    button.dataset.takesBack = entry.type;
    return element(
      "div.entry",
      element("time.muted", formatTime(entry.time)),
      element(
        "span",
        element("b", entry.by || "Someone"),
        ` ${deed(entry, lastOf(entry.type, entries.slice(0, at)))}`,
        entry.refused && element("span.poor", `, which did not count: ${entry.refused}`),
      ),
      stands && button,
      entry.note && element("q", entry.note),
    );
  });
  return rows.length > 0 && element("section.history", element("h3", "History"), rows.reverse());
}
