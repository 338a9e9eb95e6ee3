// What an analyst can do. An act is sent, never applied here: the page shows what the desk made of it.

const undoable = []; // of functions, the newest last
const sentVerdicts = new Map(); // by item id, until the desk's revision shows them
let sending = Promise.resolve();

/** Acts go one at a time, since the last verdict counts. Resolves to whether it was recorded. */
function send(path, body, message, reverse) {
  sending = sending.then(async () => {
    toast("Sending…");
    try {
      await request(path, { by: byId("author").value.trim(), ...body });
    } catch (error) {
      toast(`Not recorded: ${error.message.replace(/^not recorded, /, "")}`, { failed: true });
      return false;
    }
    if (reverse) undoable.push(reverse);
    toast(message, { undoable: Boolean(reverse) });
    return true;
  });
  return sending;
}

async function undo() {
  await sending;
  const step = undoable.pop();
  if (!step) toast("Nothing to undo");
  else if (!(await step())) undoable.push(step);
}

/** An item's verdict as this analyst last left it. */
function verdictOf(item) {
  const sent = sentVerdicts.get(item.id);
  const shown = { verdict: item.verdict, note: item.note, by: item.verdict_by };
  const same = (a, b) => a.verdict === b.verdict && (!a.verdict || (a.note === b.note && a.by === b.by));
  const answered =
    sent && item.revision > sent.revision && (same(sent, shown) || Date.now() > sent.at + 5000);
  if (answered) sentVerdicts.delete(item.id);
  return !sent || answered || same(sent, shown) ? shown : sent;
}

async function sendVerdict(item, { verdict, note, by }, message, reverse) {
  const earlier = sentVerdicts.get(item.id);
  sentVerdicts.set(item.id, {
    verdict,
    note,
    by,
    revision: store.items.get(item.id)?.revision,
    at: Date.now(),
  });
  const recorded = await send(`${itemPath(item.id)}/verdict`, { verdict, note, by }, message, reverse);
  if (!recorded && earlier) sentVerdicts.set(item.id, earlier);
  else if (!recorded) sentVerdicts.delete(item.id);
  itemPane.refresh();
  return recorded;
}

function judge(item, verdict, note) {
  const before = verdictOf(item);
  const restore = () =>
    sendVerdict(
      item,
      before,
      `Verdict on ${item.id} ${before.verdict ? `is ${before.verdict} again` : "taken back"}`,
    );
  return sendVerdict(
    item,
    { verdict, note, by: byId("author").value.trim() },
    `Marked ${item.id} ${verdict}`,
    restore,
  );
}

function acknowledge(item) {
  return send(`${itemPath(item.id)}/acknowledge`, {}, `Acknowledged ${item.id}`);
}

async function toggleAccepted(item) {
  const set = (accepted, reverse) =>
    send(
      `${itemPath(item.id)}/accept`,
      { undo: !accepted },
      accepted ? "Level accepted as normal" : "Earlier baseline restored",
      reverse,
    );
  byId("accept-sources").textContent = formatNames(item.sources, 6);
  if (item.accepted || (await ask(byId("accept-dialog"))))
    await set(!item.accepted, () => set(item.accepted));
}

const unshelve = (source) => send("api/shelve", { source, for: null }, `${source} is back in service`);

async function shelve(sources) {
  const { source: choice, span } = byId("shelve-dialog").firstElementChild.elements;
  choice.replaceChildren(...sources.map((name) => new Option(name, name)));
  if (!(await ask(byId("shelve-dialog")))) return;
  const source = choice.value;
  await send("api/shelve", { source, for: span.value }, `Shelved ${source} for ${span.value}`, () =>
    unshelve(source),
  );
}
