// Reads Prometheus's text format, and does the arithmetic of counters and histograms.
// A series is { name, labels, value }, and a page is a Map of them.

const LINE = /^([a-z_:][\w:]*)(?:\{(.*)\})? (\S+)$/is;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/gs;

const toNumber = (text) => Number(text.replace("Inf", "Infinity"));
const toText = (quoted) => quoted.replace(/\\(.)/gs, (_, next) => (next === "n" ? "\n" : next));

export function parse(text) {
  const page = new Map();
  for (const line of text.split("\n")) {
    const [, name, labelText = "", value] = LINE.exec(line) ?? [];
    if (name) {
      const pairs = [...labelText.matchAll(LABEL)].map(([, key, quoted]) => [key, toText(quoted)]);
      const labels = Object.fromEntries(pairs);
      page.set(`${name}{${labelText}}`, { name, labels, value: toNumber(value) });
    }
  }
  return page;
}

export function select(page, name, labels = {}) {
  const wanted = Object.entries(labels);
  return [...page.values()].filter(
    (series) => series.name === name && wanted.every(([key, text]) => series.labels[key] === text),
  );
}

export function sum(list) {
  return list.reduce((total, series) => total + series.value, 0);
}

// What each series of a counter gained between two pages. If any has fallen or gone, the host has
// restarted, and all of them count from zero.
export function increase(before, after, name) {
  const restarted = [...before].some(
    ([id, series]) => series.name === name && series.value > (after.get(id)?.value ?? 0),
  );
  const gains = new Map();
  for (const [id, series] of after) {
    if (series.name === name) {
      const base = restarted ? 0 : (before.get(id)?.value ?? 0);
      gains.set(id, { ...series, value: series.value - base });
    }
  }
  return gains;
}

// Estimates a quantile from a list of `_bucket` series, as the geometric middle of its bucket. A
// handler that always takes as long lies at one place in its bucket, so to interpolate would be no
// better. NaN if empty.
export function quantile(fraction, buckets) {
  const counts = new Map();
  for (const { labels, value } of buckets) {
    const bound = toNumber(labels.le);
    counts.set(bound, (counts.get(bound) ?? 0) + value);
  }
  const rank = fraction * counts.get(Infinity);
  let [floor, below] = [0, 0];
  for (const [bound, count] of [...counts].sort(([a], [b]) => a - b)) {
    if (count >= rank && count > below) {
      return bound === Infinity ? floor : Math.sqrt((floor || bound / 4) * bound);
    }
    [floor, below] = [bound, count];
  }
  return NaN;
}
