// The panels other than plots. Each is named for its element's id, takes { status, page, timeline }
// and returns that element's children.

import { html, svg } from "./dom.js";
import { brief, clock, count, duration, mebibytes } from "./format.js";
import { problems } from "./notices.js";
import { quantile, select, sum } from "./prometheus.js";
import { DISPOSITIONS } from "./timeline.js";
import { partitionsOf, totals } from "./totals.js";

const ROWS_MAX = 200;

// ---- Parts ----

const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

// `columns` maps each heading to the class of its cells.
function table(columns, rows, whenEmpty) {
  if (rows.length === 0) {
    return [html("p", { class: "quiet" }, whenEmpty)];
  }
  // A narrow screen has no room for a row of headings, and shows each cell's own.
  const attributes = Object.entries(columns).map(([name, kind]) => ({ class: kind, "data-label": name }));
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell, index) => html(tag, attributes[index], cell)));
  const head = html("thead", {}, row("th", Object.keys(columns)));
  const body = html("tbody", {}, ...rows.slice(0, ROWS_MAX).map((cells) => row("td", cells)));
  const rest = rows.length > ROWS_MAX ? `And ${count(rows.length - ROWS_MAX)} more.` : "";
  return [html("table", {}, head, body), html("p", { class: "quiet" }, rest)];
}

// A bar that is divided as `counts` is among the dispositions.
function mix(counts, all) {
  let x = 0;
  const parts = DISPOSITIONS.map((disposition) => {
    const width = (100 * counts[disposition]) / all;
    x += width;
    return svg("rect", { class: disposition, x: `${x - width}%`, width: `${width}%`, height: "100%" });
  });
  return svg("svg", { class: "mix", "aria-hidden": true }, ...parts);
}

const routeKey = ({ group, type }) => JSON.stringify([group, type]);

// ---- Panels ----

function versions({ status }) {
  const { version, reloads } = status.scripts;
  const reloaded = `${count(reloads)} ${reloads === 1 ? "reload" : "reloads"}`;
  return [`${status.version} · scripts `, html("code", {}, version), ` · ${reloaded}`];
}

function figures({ status, page, timeline }) {
  const total = (name, labels) => sum(select(page, name, labels));
  const events = (disposition) => total("neap_events_total", { disposition });
  const figure = (id, title, value, note, tone = "") =>
    html(
      "div",
      { id: `figure-${id}` },
      html("dt", {}, title),
      html("dd", { class: `value ${tone}` }, value),
      html("dd", { class: "quiet" }, note),
    );
  const { rate, p50, p99 } = timeline.points.at(-1);
  const { lag, waiting, inFlight } = totals(status);
  const partial = ({ value, least }, note) => {
    if (!Number.isNaN(value)) return note;
    return least > 0 ? `not known; ${count(least)} or more` : "not known";
  };
  const stalled = status.stalled.length;
  const handled = total("neap_events_total");
  const dead = total("neap_dead_letters_total");
  const pending = select(page, "neap_schedules_pending")[0]?.value;
  const delivered = `${count(total("neap_schedules_delivered_total"))} delivered`;
  const assigned = `on ${count(partitionsOf(status).length)} partitions`;
  return [
    figure("rate", "Events a second", brief(rate), `${count(handled)} in all`),
    figure("lag", "Lag", count(lag.value), partial(lag, `${count(stalled)} stalled`), stalled > 0 ? "bad" : ""),
    figure("waiting", "Waiting to retry", count(waiting.value), partial(waiting, `${count(events("retry"))} retries in all`)),
    figure("latency", "Latency, p99", duration(p99), `p50 ${duration(p50)}`),
    figure("in-flight", "In flight", count(inFlight.value), partial(inFlight, assigned)),
    figure("schedules", "Pending schedules", count(pending), pending === undefined ? "not known" : delivered),
    figure("dead", "Dead letters", count(dead), `${count(events("reject"))} rejected`),
  ];
}

// The series of a metric, by their group and type.
function byRoute(page, name) {
  const routes = new Map();
  for (const series of select(page, name)) {
    const key = routeKey(series.labels);
    routes.set(key, [...(routes.get(key) ?? []), series]);
  }
  return (labels) => routes.get(routeKey(labels)) ?? [];
}

function types({ page, timeline }) {
  const byType = new Map();
  for (const [id, { name, labels, value }] of page) {
    if (name === "neap_events_total" && value > 0) {
      const { group, type, disposition } = labels;
      const key = routeKey(labels);
      const counts = Object.fromEntries(DISPOSITIONS.map((each) => [each, 0]));
      const entry = byType.get(key) ?? { group, type, counts, all: 0, rate: 0 };
      entry.counts[disposition] += value;
      entry.all += value;
      entry.rate += timeline.rates.get(id)?.value ?? NaN;
      byType.set(key, entry);
    }
  }
  const buckets = byRoute(page, "neap_event_seconds_bucket");
  const causes = byRoute(page, "neap_dead_letter_causes_total");
  const describe = ({ labels, value }) => `${count(value)} ${labels.cause.replace("_", " ")}`;
  const rows = [...byType.values()]
    .sort((a, b) => b.all - a.all)
    .map(({ group, type, counts, all, rate }) => [
      type,
      group,
      mix(counts, all),
      brief(rate),
      ...DISPOSITIONS.map((each) => html("span", { class: counts[each] ? each : "" }, count(counts[each]))),
      duration(quantile(0.5, buckets({ group, type }))),
      duration(quantile(0.99, buckets({ group, type }))),
      causes({ group, type }).map(describe).join(", "),
    ]);
  const columns = {
    Type: "text",
    Group: "text",
    Share: "share",
    "Per second": "number",
    Ack: "number",
    Retry: "number",
    Reject: "number",
    "Dead letter": "number",
    p50: "number",
    p99: "number",
    "Given up for": "text",
  };
  return table(columns, rows, "No event has been handled yet.");
}

function partitionState({ subscription, partition, stalled, held_by, hot_key, paused, lag }) {
  const isRestoring = (log) => log.restoring && log.partition === partition;
  if (stalled) return badge("bad", "stalled");
  if (subscription.paused) return badge("warn", "paused");
  if (subscription.breaker.state === "open") return badge("bad", "breaker open");
  if (subscription.state_log?.some(isRestoring)) return badge("warn", "restoring");
  if (held_by) return badge("warn", "held");
  if (hot_key) return badge("warn", "hot key");
  if (lag === undefined) return badge("", "not known");
  return paused ? badge("warn", "full") : badge("good", "ok");
}

function partitions({ status }) {
  const rows = partitionsOf(status)
    .sort((a, b) => Boolean(b.stalled) - Boolean(a.stalled) || (b.lag ?? 0) - (a.lag ?? 0))
    .map((entry) => [
      `${entry.topic} [${entry.partition}]`,
      entry.subscription.group,
      count(entry.lag),
      count(entry.waiting),
      count(entry.open),
      partitionState(entry),
    ]);
  const columns = { Partition: "text", Group: "text", Lag: "number", Waiting: "number", Open: "number", State: "" };
  return table(columns, rows, "No partition is assigned to this host.");
}

function workerState({ pid, wedged, outage, ready }) {
  if (!pid) return badge("bad", "down");
  if (wedged) return badge("bad", "wedged");
  if (outage) return badge("bad", "no broker");
  return ready ? badge("good", "ready") : badge("warn", "not ready");
}

function workers({ status, page }) {
  const rows = status.workers.map((worker) => [
    String(worker.index),
    String(worker.pid ?? "–"),
    count(worker.restarts),
    mebibytes(select(page, "neap_lua_memory_bytes", { worker: String(worker.index) })[0]?.value),
    workerState(worker),
  ]);
  const columns = { Worker: "", PID: "", Restarts: "number", Lua: "number", State: "" };
  return table(columns, rows, "No worker has started yet.");
}

function errors({ status }) {
  const rows = status.errors.map((entry) => [
    html("time", { datetime: entry.time, title: entry.time }, clock(entry.time)),
    badge(entry.level === "error" ? "bad" : "warn", entry.level),
    html("div", {}, entry.message, html("pre", { class: "quiet" }, entry.detail ?? "")),
    entry.type ?? "–",
    entry.group ?? "–",
    String(entry.worker ?? "–"),
    count(entry.count),
  ]);
  const columns = {
    Time: "",
    Level: "",
    Message: "text",
    Type: "text",
    Group: "text",
    Worker: "number",
    Times: "number",
  };
  return table(columns, rows, "None.");
}

export const PANELS = { versions, problems, figures, types, partitions, workers, errors };
