// The listed items as a file for a spreadsheet.

const CSV_COLUMNS = [
  "id",
  "priority",
  "kind",
  "state",
  "start",
  "raised",
  "end",
  "severity",
  "frequency_hz",
  "sources",
  "channels",
  "summary",
  "verdict",
  "verdict_by",
  "note",
  "acknowledged_by",
  "accepted",
  "model",
];

function csvCell(item, column) {
  const value = item[column] ?? "";
  if (["start", "raised", "end"].includes(column) && isUnix(value)) return iso(value);
  if (typeof value === "number") return value;
  const text = Array.isArray(value) ? value.join(" | ") : String(value);
  // A leading apostrophe keeps a spreadsheet from running text as a formula. Where the list separator is
  // a semicolon, a cell also starts after each semicolon and line break.
  const inert = text.replace(/(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'");
  return `"${inert.replaceAll('"', '""')}"`;
}

function exportCsv(items) {
  const rows = [CSV_COLUMNS, ...items.map((item) => CSV_COLUMNS.map((column) => csvCell(item, column)))];
  // Excel takes a file for UTF-8 only if it starts with a byte-order mark.
  const file = new Blob(["\ufeff", ...rows.map((row) => `${row.join(",")}\r\n`)], { type: "text/csv" });
  const href = URL.createObjectURL(file);
  withProperties(element("a"), { href, download: "stream-ad-queue.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
