// Polls /metrics and /status, and shows them. The history lives in this page alone.

import { update } from "./dom.js";
import { brief, clock, duration } from "./format.js";
import { notice, verdict } from "./notices.js";
import { PANELS } from "./panels.js";
import { Plot } from "./plot.js";
import { parse } from "./prometheus.js";
import { DISPOSITIONS, Timeline } from "./timeline.js";
import { askForToken, tokenHeaders } from "./token.js";
import { totals } from "./totals.js";

const POLL_INTERVAL_MS = 1000;
const POLL_TIMEOUT_MS = 5000;

const byId = (id) => document.getElementById(id);

const timeline = new Timeline();
let paused = false;
let shownTime = null; // Of the figures on the page.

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

function showState(tone, text) {
  byId("state").className = `badge ${tone}`;
  update(byId("state"), [text]);
  document.title = `${text} · neap on ${location.host}`;
}

function showReadings(status, page) {
  shownTime = timeline.points.at(-1).time;
  showState(...verdict(status));
  byId("readings").classList.remove("stale");
  for (const [id, render] of Object.entries(PANELS)) {
    update(byId(id), render({ status, page, timeline }));
  }
  plots.forEach((plot) => plot.draw(timeline.points));
}

function showPaused() {
  showState("", shownTime ? `Page paused at ${clock(shownTime)}` : "Page paused");
}

function showUnreachable(error) {
  const age = shownTime ? ` The figures below are from ${clock(shownTime)}.` : "";
  const title = `neap is unreachable. Trying again.${age}`;
  showState("bad", "Unreachable");
  update(byId("unreachable"), [notice({ tone: "bad", title, detail: error.message })]);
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
  timeline.add(Date.now(), page, totals(status).lag.value);
  update(byId("unreachable"), []);
  if (paused) {
    showPaused();
  } else {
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
  if (paused) {
    showPaused();
  } else {
    showState("", "Connecting");
  }
});

pollForever();
