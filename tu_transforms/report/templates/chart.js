// A chart of one value over time, in the form of those that charts.py draws.

const SIDE = 1000;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Each of `lines` has a style, and points of a start, an end and a value. An upright line marks the `chosen` place.
function drawChart(box, { title, low, high, labels, format, lines, chosen }) {
  const values = lines.flatMap(({ points }) => points.map(([, , value]) => value));
  const bottom = values.reduce((least, value) => Math.min(least, value), 0);
  const top = values.reduce((most, value) => Math.max(most, value), 0) || 1;
  const across = (place) => (SIDE * (place - low)) / (high - low);
  const down = (value) => (SIDE * (top - value)) / (top - bottom);

  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const settings = { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", role: "img", "aria-label": title };
  for (const [name, value] of Object.entries(settings)) svg.setAttribute(name, value);
  const addPath = (style, path) => {
    const shape = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
    shape.setAttribute("class", style);
    shape.setAttribute("d", path);
  };
  for (const { style, points } of lines) {
    const steps = points.map(([start, end, value], at) => {
      if (style === "real") return `M${across((start + end) / 2)},${down(value)}h0`;
      return `${at && points[at - 1][1] === start ? "L" : "M"}${across(start)},${down(value)}H${across(end)}`;
    });
    addPath(style, steps.join(""));
  }
  if (chosen >= low && chosen <= high) addPath("change", `M${across(chosen)},0V${SIDE}`);

  const ticks = [0, 0.5, 1].map((share) => {
    const tick = element("span", "", "y");
    tick.style.bottom = `${100 * share}%`;
    tick.append(element("b", format(bottom + share * (top - bottom))));
    return tick;
  });
  const [first, last] = labels.map((label) => element("span", label, "x"));
  last.style.right = "0";
  box.replaceChildren(...ticks, first, last, svg);
  Object.assign(box.dataset, { low, high });
}

function placeUnder(event, box) {
  const { left, width } = box.getBoundingClientRect();
  const [low, high] = [Number(box.dataset.low), Number(box.dataset.high)];
  return low + ((event.clientX - left) / width) * (high - low);
}
