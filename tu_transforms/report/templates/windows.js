"use strict";
// The windows and the flagged records of one monitor, as closer.py has packed them.

const VERDICTS = ["not judged", "calm", "warning", "critical"];

class Run {
  static async unpack(text) {
    const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return Object.assign(new Run(), await new Response(stream).json());
  }

  // The last window that starts at a place or before it, or else the first.
  windowAt(place) {
    return Math.max(this.starts.findLastIndex((start) => start <= place), 0);
  }

  label(place) {
    if (this.byCount) return `record ${place.toLocaleString("en")}`;
    return iso(place).replace("T", " ").replace(/(:00)?Z$/, "");
  }

  // The values of one segment in one window, or null if it has no row there.
  row(series, window) {
    series.index ??= indexOf(series);
    const [at, firstMove] = series.index.get(window) ?? [];
    if (at === undefined) return null;
    const scored = series.count[at] - series.unscored[at];
    return {
      verdict: VERDICTS[series.verdict[at]],
      records: series.count[at],
      scored,
      flagged: series.flagged[at],
      share: scored ? series.flagged[at] / scored : null,
      rejected: series.invalid[at],
      tu: series.tu[at],
      estimate: series.estimate[at],
      real: series.real[at],
      moves: Array.from({ length: series.moves[at] }, (_, move) => ({
        column: this.columns[series.columns[firstMove + move]],
        finding: this.findings[series.findings[firstMove + move]],
        effect: series.effects[firstMove + move],
      })),
    };
  }

  // The flagged records of a segment in some windows, the strangest first. Windows that count have no times to go by.
  flaggedIn(series, first, last) {
    const { ids, milliseconds, segments, scores } = this.flagged;
    const isInside = (time) => time !== null && time >= this.starts[first] * 1000 && time < this.ends[last] * 1000;
    return ids
      .map((id, at) => ({ id, time: milliseconds[at], segment: segments[at], score: scores[at] }))
      .filter((record) => series.name === null || record.segment === series.name)
      .filter((record) => this.byCount || isInside(record.time))
      .sort((one, other) => other.score - one.score);
  }
}

function indexOf(series) {
  const index = new Map();
  let window = 0;
  let move = 0;
  series.steps.forEach((step, at) => {
    window += step;
    index.set(window, [at, move]);
    move += series.moves[at];
  });
  return index;
}

function iso(seconds) {
  return new Date(seconds * 1000).toISOString().replace(".000Z", "Z");
}

function range(first, last) {
  return Array.from({ length: Math.max(last - first + 1, 0) }, (_, step) => first + step);
}

// A spreadsheet runs a cell that starts as a formula does, even in quotes. An apostrophe keeps it text.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^[\t\r\n]|^\s*[=+\-@\uff1d\uff0b\uff0d\uff20]/.test(value) ? `'${value}` : value;
  return `"${text.replaceAll('"', '""')}"`;
}

function saveCsv(name, rows) {
  const link = document.createElement("a");
  const lines = rows.map((row) => `${row.map(csvCell).join(",")}\r\n`);
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  link.download = name;
  link.click();
}
