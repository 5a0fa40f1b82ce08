// "Look closer", and the end of a green verdict that has grown old. Users' text only ever becomes a node's text.

const AROUND = 48;
const LISTED = 6;
const short = (value) => (value === null ? "–" : Number(value.toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 }));
const whole = (value) => Math.round(value).toLocaleString("en");
const percent = (value) => (value === null ? "–" : `${(100 * value).toFixed(1)}%`);
const movesText = (row) => row.moves.map(({ column, finding, effect }) => `${column} (${finding}, ${effect})`).join("; ");

class Closer {
  constructor(section, run) {
    this.run = run;
    this.section = section;
    this.window = run.starts.length - 1;
    this.periods = [
      { title: "The whole run", windows: () => [0, run.starts.length - 1] },
      { title: "Around the chosen window", windows: () => this.within(this.window - AROUND, this.window + AROUND) },
    ];
    const figure = run.figure === "mae" ? "mean absolute error" : "accuracy";
    const has = (name) => run.series[0][name].some((value) => value !== null);
    this.figures = [
      { name: "records", title: "records", format: whole },
      ...(run.series[0].unscored.some(Boolean) ? [{ name: "scored", title: "scored", format: whole }] : []),
      { name: "flagged", title: "flagged", format: whole },
      { name: "share", title: "flag rate", format: percent },
      { name: "rejected", title: "rejected", format: whole },
      ...(has("tu") ? [{ name: "tu", title: "median TU", format: short }] : []),
      ...(has("estimate") ? [{ name: "estimate", title: `estimated ${figure}`, format: short }] : []),
      ...(has("real") ? [{ name: "real", title: `real ${figure}`, format: short }] : []),
    ];
    this.measures = [
      ...this.figures.map((figure) => ({ ...figure, of: (row) => row[figure.name] })),
      ...run.columns.map((column) => ({
        column,
        title: `column ${column}: effect`,
        format: short,
        of: (row) => row.moves.find((move) => move.column === column)?.effect ?? 0,
      })),
    ];
    this.connectIncidents();
    this.connectControls();
    section.querySelector(".cut").hidden = !run.isCut;
    section.querySelector(".tools").hidden = false;
    this.show();
  }

  control(name) {
    return this.section.querySelector(`[name=${name}]`);
  }

  get series() {
    return this.run.series[this.control("segment").selectedIndex];
  }

  get period() {
    return this.periods[this.control("period").selectedIndex].windows();
  }

  within(...windows) {
    return windows.map((window) => Math.min(Math.max(window, 0), this.run.starts.length - 1));
  }

  choose(window) {
    [this.window] = this.within(window);
    this.show();
  }

  connectIncidents() {
    const { run } = this;
    for (const button of this.section.parentElement.querySelectorAll("button[data-start]")) {
      const { title, start, end, focus } = button.dataset;
      const { segment, column } = JSON.parse(focus);
      const first = run.windowAt(Number(start));
      const last = Math.max(end ? run.ends.findLastIndex((place) => place <= Number(end)) : run.starts.length - 1, first);
      const period = this.periods.push({ title: `Incident ${title}`, windows: () => [first, last], margin: LISTED }) - 1;
      button.hidden = false;
      button.onclick = () => {
        const measure = this.measures.findIndex((one) => column !== null && one.column === column);
        this.control("segment").selectedIndex = Math.max(run.series.findIndex(({ name }) => name === segment), 0);
        this.control("measure").selectedIndex = Math.max(measure, 0);
        this.control("period").selectedIndex = period;
        this.control("scope").value = "period";
        this.choose(first);
        this.section.scrollIntoView();
      };
    }
  }

  connectControls() {
    const { run } = this;
    const fill = (name, titles) => this.control(name).append(...titles.map((title) => new Option(title)));
    fill("segment", run.series.map(({ name }) => name ?? "The whole stream"));
    fill("measure", this.measures.map(({ title }) => title));
    fill("period", this.periods.map(({ title }) => title));
    this.control("measure").value = "flag rate";
    for (const name of ["segment", "measure", "period", "scope"]) this.control(name).onchange = () => this.show();
    this.control("time").onchange = ({ target }) => {
      if (target.value) this.choose(run.windowAt(target.valueAsNumber / (run.byCount ? 1 : 1000)));
    };
    this.control("earlier").onclick = () => this.choose(this.window - 1);
    this.control("later").onclick = () => this.choose(this.window + 1);
    for (const box of this.section.parentElement.querySelectorAll(".chart[data-low], .chart.own")) {
      box.onclick = (event) => {
        if (event.target.href) return;
        this.choose(run.windowAt(placeUnder(event, box)));
        if (!this.section.contains(box)) this.section.scrollIntoView();
      };
    }
    this.control("copy").onclick = () => {
      this.control("ids").select();
      navigator.clipboard.writeText(this.records.map(({ id }) => id).join("\n"));
    };
    this.control("save-ids").onclick = () => {
      const rows = this.records.map(({ id, time, segment, score }) => [id, time && iso(time / 1000), segment, score]);
      saveCsv("flagged.csv", [["id", "timestamp", "segment", "score"], ...rows]);
    };
    this.control("save-windows").onclick = () => this.saveWindows();
  }

  show() {
    const { run, window, series } = this;
    const time = this.control("time");
    if (document.activeElement !== time) time.valueAsNumber = run.starts[window] * (run.byCount ? 1 : 1000);
    const borders = `${run.label(run.starts[window])} to ${run.label(run.ends[window])}`;
    this.section.querySelector(".chosen").textContent = `The window from ${borders}${run.byCount ? "" : " UTC"}`;
    this.showChart();
    const segments = run.series.map((one, at) => ({
      title: one.name ?? "The whole stream",
      row: run.row(one, window),
      isSelected: one === series,
      choose: () => {
        this.control("segment").selectedIndex = at;
        this.show();
      },
    }));
    this.showTable(".values", "segment", segments.filter(({ row, isSelected }) => row || isSelected));
    const windows = range(...this.within(window - LISTED, window + LISTED)).map((one) => ({
      title: run.label(run.starts[one]),
      row: run.row(series, one),
      isSelected: one === window,
      choose: () => this.choose(one),
    }));
    this.showTable(".windows", "from", windows);
    this.showFlagged();
  }

  showChart() {
    const { run, series } = this;
    const measure = this.measures[this.control("measure").selectedIndex];
    const margin = this.periods[this.control("period").selectedIndex].margin ?? 0;
    const [first, last] = this.within(this.period[0] - margin, this.period[1] + margin);
    const rows = range(first, last).map((window) => [window, run.row(series, window)]);
    const points = (of) =>
      rows
        .map(([window, row]) => [run.starts[window], run.ends[window], row && of(row)])
        .filter(([, , value]) => value !== null);
    const lines = [{ style: "line", points: points(measure.of) }];
    if (measure.name === "estimate") lines.push({ style: "real", points: points((row) => row.real) });
    const [low, high] = [run.starts[first], run.ends[last]];
    const chosen = (run.starts[this.window] + run.ends[this.window]) / 2;
    const labels = [run.label(low), run.label(high)];
    drawChart(this.section.querySelector(".chart"), { ...measure, low, high, labels, lines, chosen });
  }

  showTable(selector, firstTitle, entries) {
    const head = element("tr");
    const titles = [firstTitle, "verdict", ...this.figures.map(({ title }) => title), "columns that moved"];
    head.append(...titles.map((title) => element("th", title)));
    const lines = entries.map(({ title, row, isSelected, choose }) => {
      const line = Object.assign(element("tr", "", isSelected ? "selected" : ""), { tabIndex: 0, onclick: choose });
      line.onkeydown = ({ key }) => key === "Enter" && choose();
      line.append(element("td", title, "text"), element("td", row?.verdict ?? "no records", row?.verdict));
      line.append(...this.figures.map(({ name, format }) => element("td", row ? format(row[name]) : "")));
      line.append(element("td", row ? movesText(row) : "", "text"));
      return line;
    });
    this.section.querySelector(selector).replaceChildren(head, ...lines);
  }

  showFlagged() {
    const { run, series } = this;
    let [first, last] = this.control("scope").value === "window" ? [this.window, this.window] : this.period;
    if (run.byCount) [first, last] = [0, run.starts.length - 1];
    this.records = run.flaggedIn(series, first, last);
    const total = range(first, last).reduce((sum, window) => sum + (run.row(series, window)?.flagged ?? 0), 0);
    const count = this.records.length;
    this.section.querySelector(".found").textContent =
      count < total
        ? `These are ${whole(count)} of ${whole(total)}, the strangest of each window. The monitor's scores has all.`
        : `These are all ${whole(count)}, the strangest first.`;
    this.control("ids").value = this.records.slice(0, 1000).map(({ id }) => id).join("\n") + (count > 1000 ? "\n…" : "");
  }

  saveWindows() {
    const { run, series } = this;
    const place = run.byCount ? (value) => value : iso;
    const rows = range(...this.period).flatMap((window) => {
      const row = run.row(series, window);
      if (!row) return [];
      const values = this.figures.map(({ name }) => row[name]);
      return [[place(run.starts[window]), place(run.ends[window]), series.name, row.verdict, ...values, movesText(row)]];
    });
    const titles = ["start", "end", "segment", "verdict", ...this.figures.map(({ title }) => title), "columns that moved"];
    saveCsv("windows.csv", [titles, ...rows]);
  }
}

function expire() {
  for (const part of document.querySelectorAll("[data-until]")) {
    part.classList.toggle("expired", Date.now() > 1000 * Number(part.dataset.until));
  }
}

expire();
setInterval(expire, 10_000);
for (const section of document.querySelectorAll(".closer")) {
  const open = async () => new Closer(section, await Run.unpack(document.getElementById(`${section.dataset.key}-data`).text));
  const monitor = section.closest("details");
  if (monitor) monitor.addEventListener("toggle", open, { once: true });
  else open();
}
