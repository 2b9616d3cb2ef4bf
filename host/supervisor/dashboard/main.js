// Polls /metrics and /status, and shows them. The history lives in this page alone.

import { update } from "./dom.js";
import { brief, clock, duration } from "./format.js";
import { notice, PANELS, totalLag } from "./panels.js";
import { Plot } from "./plot.js";
import { parse } from "./prometheus.js";
import { DISPOSITIONS, Timeline } from "./timeline.js";
import { askForToken, tokenHeaders } from "./token.js";

const POLL_INTERVAL_MS = 1000;
const POLL_TIMEOUT_MS = 5000;

const byId = (id) => document.getElementById(id);

const timeline = new Timeline();
let paused = false;

const plots = [
  new Plot(byId("throughput"), {
    title: "Events a second",
    lines: DISPOSITIONS.map((key) => ({ key, label: key.replace("_", " "), tone: key })),
    format: brief,
    leastTop: 2,
  }),
  new Plot(byId("lag"), {
    title: "Lag",
    lines: [{ key: "lag", label: "this host's partitions", tone: "plain" }],
    format: brief,
    leastTop: 10,
  }),
  new Plot(byId("latency"), {
    title: "Handler latency",
    lines: [
      { key: "p50", label: "p50", tone: "plain" },
      { key: "p99", label: "p99", tone: "tail" },
    ],
    format: duration,
    leastTop: 0.001,
  }),
];

// The worst that is true of the host, as a tone and a word.
function verdict(status) {
  if (!status.healthy) return ["bad", "Unhealthy"];
  if (status.workers.some((worker) => worker.outage)) return ["bad", "No broker"];
  if (status.stalled.length > 0) return ["bad", "Stalled"];
  if (!status.ready) return ["warn", "Not ready"];
  return status.scripts.error ? ["warn", "Reload refused"] : ["good", "Ready"];
}

function showState(tone, text) {
  byId("state").className = `badge ${tone}`;
  update(byId("state"), [text]);
  document.title = `${text} · neap on ${location.host}`;
}

function showReadings(status, page) {
  showState(...verdict(status));
  update(byId("unreachable"), []);
  byId("readings").classList.remove("stale");
  for (const [id, render] of Object.entries(PANELS)) {
    update(byId(id), render({ status, page, timeline }));
  }
  plots.forEach((plot) => plot.draw(timeline.points));
}

function showUnreachable(error) {
  const last = timeline.points.at(-1);
  const age = last ? ` The figures below are from ${clock(last.time)}.` : "";
  showState("bad", "Unreachable");
  update(byId("unreachable"), [notice("bad", `neap is unreachable. Trying again.${age}`, error.message)]);
  byId("readings").classList.add("stale");
}

async function get(path, headers = {}) {
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });
  if (!response.ok) {
    throw new Error(`${path} answered ${response.status}`);
  }
  return response.text();
}

async function poll() {
  const headers = tokenHeaders();
  let status, page;
  try {
    [status, page] = await Promise.all([get("status", headers).then(JSON.parse), get("metrics").then(parse)]);
  } catch (error) {
    timeline.interrupt();
    showUnreachable(error);
    return;
  }
  askForToken(status, headers);
  timeline.add(Date.now(), page, totalLag(status));
  if (!paused) {
    showReadings(status, page);
  }
}

function pollForever() {
  poll().finally(() => setTimeout(pollForever, POLL_INTERVAL_MS));
}

// A pause holds the picture still for reading. The history goes on.
byId("pause").addEventListener("click", (event) => {
  paused = !paused;
  event.target.setAttribute("aria-pressed", paused);
  showState("", paused ? "Paused" : "Connecting");
});

pollForever();
