// The panels other than plots. Each is named for its element's id, takes { status, page, timeline }
// and returns that element's children.

import { html, svg } from "./dom.js";
import { brief, clock, count, duration, mebibytes } from "./format.js";
import { select, sum } from "./prometheus.js";
import { DISPOSITIONS } from "./timeline.js";

const ROWS_MAX = 200;
const NOTICES_MAX = 5;

// ---- Parts ----

const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

export function notice(tone, title, detail) {
  const parts = [html("strong", {}, title), html("pre", {}, detail)];
  return html("div", { class: `notice ${tone}` }, ...parts);
}

// `columns` maps each heading to the class of its cells.
function table(columns, rows, whenEmpty) {
  if (rows.length === 0) {
    return [html("p", { class: "quiet" }, whenEmpty)];
  }
  const classes = Object.values(columns);
  const row = (tag, cells) =>
    html("tr", {}, ...cells.map((cell, index) => html(tag, { class: classes[index] }, cell)));
  const head = html("thead", {}, row("th", Object.keys(columns)));
  const body = html("tbody", {}, ...rows.slice(0, ROWS_MAX).map((cells) => row("td", cells)));
  const rest = rows.length > ROWS_MAX ? `And ${count(rows.length - ROWS_MAX)} more.` : "";
  return [html("table", {}, head, body), html("p", { class: "quiet" }, rest)];
}

// A bar that is divided as `totals` is among the dispositions.
function mix(totals, all) {
  let x = 0;
  const parts = DISPOSITIONS.map((disposition) => {
    const width = (100 * totals[disposition]) / all;
    x += width;
    return svg("rect", { class: disposition, x: `${x - width}%`, width: `${width}%`, height: "100%" });
  });
  return svg("svg", { class: "mix", "aria-hidden": true }, ...parts);
}

function partitionsOf(status) {
  return status.workers
    .flatMap((worker) => worker.subscriptions)
    .flatMap(({ group, partitions }) => partitions.map((entry) => ({ group, ...entry })));
}

// From the status rather than the metrics, so that it agrees with the table of partitions.
export function totalLag(status) {
  return partitionsOf(status).reduce((total, entry) => total + (entry.lag ?? 0), 0);
}

// ---- Panels ----

function versions({ status }) {
  const { version, reloads } = status.scripts;
  const reloaded = `${count(reloads)} ${reloads === 1 ? "reload" : "reloads"}`;
  return [`${status.version} · scripts `, html("code", {}, version), ` · ${reloaded}`];
}

function problems({ status }) {
  const notices = [];
  if (status.scripts.error) {
    const title = `The last reload was refused, so ${status.scripts.version} still serves`;
    notices.push(notice("warn", title, status.scripts.error));
  }
  for (const { index, outage } of status.workers.filter((worker) => worker.outage)) {
    notices.push(notice("bad", `Worker ${index} can reach no broker`, outage));
  }
  for (const { group, topic, partition, lag, seconds, reason } of status.stalled) {
    const title = `${group} is stalled on ${topic} [${partition}]`;
    const behind = lag === undefined ? "" : `: ${count(lag)} behind,`;
    notices.push(notice("bad", `${title}${behind} for ${duration(seconds)}`, reason));
  }
  for (const { index, blocked_topics, sinks } of status.workers) {
    for (const { topic, writes, reason } of blocked_topics) {
      const title = `Worker ${index} cannot write to ${topic}: ${count(writes)} waiting`;
      notices.push(notice("warn", title, reason));
    }
    for (const { name, pending, held_by } of sinks.filter((sink) => sink.held_by)) {
      const title = `Worker ${index} cannot write to the sink ${name}: ${count(pending)} waiting`;
      notices.push(notice("warn", title, held_by));
    }
  }
  const rest = notices.splice(NOTICES_MAX);
  if (rest.length > 0) {
    notices.push(notice("warn", `And ${count(rest.length)} more`, "The status page lists them all."));
  }
  return notices;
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
  const { rate, lag, p50, p99 } = timeline.points.at(-1);
  const stalled = status.stalled.length;
  const handled = total("neap_events_total");
  const dead = total("neap_dead_letters_total");
  const pending = total("neap_schedules_pending");
  const delivered = total("neap_schedules_delivered_total");
  const assigned = partitionsOf(status).length;
  return [
    figure("rate", "Events a second", brief(rate), `${count(handled)} in all`),
    figure("lag", "Lag", count(lag), `${count(stalled)} stalled`, stalled > 0 ? "bad" : ""),
    figure("latency", "Latency, p99", duration(p99), `p50 ${duration(p50)}`),
    figure("in-flight", "In flight", count(total("neap_in_flight")), `on ${count(assigned)} partitions`),
    figure("schedules", "Pending schedules", count(pending), `${count(delivered)} delivered`),
    figure("dead", "Dead letters", count(dead), `${count(events("retry"))} retries`),
  ];
}

function types({ page, timeline }) {
  const byType = new Map();
  for (const [id, { name, labels, value }] of page) {
    if (name === "neap_events_total" && value > 0) {
      const { group, type, disposition } = labels;
      const key = JSON.stringify([group, type]);
      const totals = Object.fromEntries(DISPOSITIONS.map((each) => [each, 0]));
      const entry = byType.get(key) ?? { group, type, totals, all: 0, rate: 0 };
      entry.totals[disposition] += value;
      entry.all += value;
      entry.rate += timeline.rates.get(id)?.value ?? NaN;
      byType.set(key, entry);
    }
  }
  const rows = [...byType.values()]
    .sort((a, b) => b.all - a.all)
    .map(({ group, type, totals, all, rate }) => [
      type,
      group,
      mix(totals, all),
      brief(rate),
      ...DISPOSITIONS.map((each) => html("span", { class: totals[each] ? each : "" }, count(totals[each]))),
    ]);
  const columns = {
    Type: "text",
    Group: "text",
    Share: "",
    "Per second": "number",
    Ack: "number",
    Retry: "number",
    Reject: "number",
    "Dead letter": "number",
  };
  return table(columns, rows, "No event has been handled yet.");
}

function partitionState({ stalled, held_by, hot_key, paused }) {
  if (stalled) return badge("bad", "stalled");
  if (held_by) return badge("warn", "held");
  if (hot_key) return badge("warn", "hot key");
  return paused ? badge("warn", "paused") : badge("good", "ok");
}

function partitions({ status }) {
  const rows = partitionsOf(status)
    .sort((a, b) => Boolean(b.stalled) - Boolean(a.stalled) || (b.lag ?? 0) - (a.lag ?? 0))
    .map((entry) => [
      `${entry.topic} [${entry.partition}]`,
      entry.group,
      count(entry.lag),
      count(entry.open),
      partitionState(entry),
    ]);
  const columns = { Partition: "text", Group: "text", Lag: "number", Open: "number", State: "" };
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
