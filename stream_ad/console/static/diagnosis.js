// The grounds for an item's diagnosis: the ranked places, the mode shape, and the PMUs on a map.

const SHOWN_PLACES = 8;
const NAMED_PLACES = 5; // in a drawing; more names would cover each other
const RANKED_BY = {
  energy: "by the oscillation's energy that each gives out",
  amplitude: "by amplitude alone, for want of currents with a far end",
  shock: "by the size of the first shock",
};

function diagnosisSections({ diagnosis }) {
  if (!diagnosis) return [];
  const { places, ranked_by, islands = [] } = diagnosis;
  const drawings = [modeShape(places), placeMap(places, islands)].filter(Boolean);
  return [
    islands.length > 0 &&
      section(
        "Groups that parted",
        islands.map((names, group) => element("div.line", element("b", `${group + 1}.`), chips(names))),
      ),
    places.length > 1 &&
      section(`Places, the most likely origin first, ${RANKED_BY[ranked_by]}`, placeTable(places)),
    drawings.length > 0 && element("section.drawings", drawings),
  ].filter(Boolean);
}

function placeTable(places) {
  const shown = places.filter(({ score }) => score > 0).slice(0, SHOWN_PLACES);
  const columns = Object.entries({ mw: "MW", mvar: "Mvar", amplitude_mhz: "mHz", phase_deg: "Phase, deg" }).filter(
    ([key]) => shown.some((place) => place[key] != null),
  );
  const row = ({ name, score, through = [], ...sizes }, rank) =>
    element(
      "tr",
      element(
        "td",
        `${rank + 1}. ${name}`,
        through.length > 0 && element("span.muted", ` has no PMU; seen from ${through.join(", ")}`),
      ),
      element("td", withProperties(element("meter"), { value: score, title: `${decimal(100 * score, 0)}%` })),
      columns.map(([key]) => element("td.number", sizes[key] == null ? "–" : formatNumber(sizes[key]))),
    );
  const head = element(
    "tr",
    element("th", "Place"),
    element("th", "Evidence"),
    columns.map(([, title]) => element("th.number", title)),
  );
  return element("table.places", head, shown.map(row));
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter(Boolean));
  return node;
}

function drawing(title, width, height, ...shapes) {
  const viewBox = `${-width / 2} ${-height / 2} ${width} ${height}`;
  return element("figure", element("h3", title), shape("svg", { viewBox, width, role: "img", "aria-label": title }, shapes));
}

/** Names the first marks, but none that would cover an earlier name. */
function nameMarks(marks) {
  const named = [];
  for (const mark of marks) {
    const covers = ({ x, y }) => Math.abs(x - mark.x) < 70 && Math.abs(y - mark.y) < 12;
    if (named.length < NAMED_PLACES && !named.some(covers)) named.push(mark);
  }
  return named.map(({ x, y, name }) => shape("text", { x, y: y - 9 }, name));
}

/** Each PMU's swing of frequency as an arrow. Those that point apart swing against each other. */
function modeShape(places) {
  const swinging = places.filter(({ phase_deg, amplitude_mhz }) => phase_deg != null && amplitude_mhz > 0);
  if (swinging.length < 2) return null;
  const [radius, most] = [80, Math.max(...swinging.map((place) => place.amplitude_mhz))];
  const marks = swinging.map((place) => {
    const [length, turn] = [(radius * place.amplitude_mhz) / most, (place.phase_deg * Math.PI) / 180];
    return { ...place, x: length * Math.cos(turn), y: -length * Math.sin(turn), first: place === places[0] };
  });
  const arrow = ({ x, y, name, first, amplitude_mhz, phase_deg }) =>
    shape(
      "g",
      { class: first ? "first" : "" },
      shape("title", {}, `${name}: ${amplitude_mhz} mHz at ${phase_deg} deg`),
      shape("line", { x2: x, y2: y }),
      shape("circle", { cx: x, cy: y, r: 3 }),
    );
  return drawing(
    `Mode shape; the circle is ${formatNumber(most)} mHz`,
    280,
    200,
    shape("circle", { class: "frame", r: radius }),
    shape("path", { class: "frame", d: `M${-radius} 0H${radius}M0 ${-radius}V${radius}` }),
    marks.toReversed().map(arrow),
    nameMarks(marks.toSorted((a, b) => b.first - a.first || b.amplitude_mhz - a.amplitude_mhz)),
  );
}

/** North is up, and a dot's area follows the evidence. It needs no tiles, so a report works offline. */
function placeMap(places, islands) {
  const located = places.filter(({ position }) => position);
  if (located.length < 2) return null;
  const [latitude, longitude] = located[0].position;
  const narrowing = Math.cos((latitude * Math.PI) / 180);
  const xs = located.map(({ position }) => (((position[1] - longitude + 540) % 360) - 180) * narrowing);
  const ys = located.map(({ position }) => -position[0]);
  const span = (values) => Math.max(...values) - Math.min(...values);
  const middle = (values) => Math.min(...values) + span(values) / 2;
  const [width, height, kmADegree] = [340, 200, 111.2];
  const scale = 1 / Math.max(span(xs) / (width - 80), span(ys) / (height - 50), 1e-5);
  const marks = located.map((place, at) => ({
    ...place,
    x: scale * (xs[at] - middle(xs)),
    y: scale * (ys[at] - middle(ys)),
    first: islands.length ? !islands[0].includes(place.name) : place === places[0],
  }));
  const dot = ({ x, y, name, score, first }) =>
    shape(
      "g",
      { class: first ? "first" : "" },
      shape("title", {}, name),
      shape("circle", { cx: x, cy: y, r: 2.5 + 5 * Math.sqrt(score) }),
    );
  return drawing(
    `Map, ${formatNumber((width / scale) * kmADegree, 2)} km wide`,
    width,
    height,
    shape("rect", { class: "frame", x: 1 - width / 2, y: 1 - height / 2, width: width - 2, height: height - 2 }),
    marks.toReversed().map(dot),
    nameMarks(marks),
  );
}
