// What is wrong with the host, or unusual, for as long as it lasts. Each finder takes the status and
// returns a list of { tone, state, title, detail }, where `state` is a word for the whole host.

import { html } from "./dom.js";
import { clock, count, duration } from "./format.js";
import { subscriptionsOf } from "./totals.js";

const ALIKE_MAX = 3;
const TONES = ["bad", "warn", "plain"];

const found = (tone, state, title, detail = "") => ({ tone, state, title, detail });

// These call `describe` for each worker or subscription, and keep what it finds.
const inWorkers = (describe) => (status) => status.workers.flatMap(describe).filter(Boolean);
const inSubscriptions = (describe) => (status) => subscriptionsOf(status).flatMap(describe).filter(Boolean);

function scripts({ scripts: { error, rolled_back, probation, version } }) {
  const [state, what] = rolled_back ? ["Rolled back", "rolled back"] : ["Reload refused", "refused"];
  if (error) return [found("warn", state, `The last reload was ${what}, so ${version} serves`, error)];
  const detail = "If they fail in their first minute of traffic, the host returns to those before them.";
  return probation ? [found("plain", "", `The scripts ${version} are on probation`, detail)] : [];
}

function stalls(status) {
  return status.stalled.map(({ group, topic, partition, lag, seconds, reason }) => {
    const behind = lag === undefined ? "" : `: ${count(lag)} behind,`;
    const title = `${group} is stalled on ${topic} [${partition}]${behind} for ${duration(seconds)}`;
    return found("bad", "Stalled", title, reason);
  });
}

function breaker({ group, breaker: { state, seconds, reason } }) {
  const detail = `For ${duration(seconds)}, events have been tried one at a time, and spent no attempts.`;
  return state === "open" && found("bad", "Breaker open", `The breaker of ${group} is open`, `${detail}\n${reason ?? ""}`);
}

function restores({ group, state_log = [] }) {
  return state_log
    .filter((log) => log.restoring)
    .map(({ partition, offset, end, error }) => {
      const progress = end === undefined ? "It has yet to begin." : `At offset ${count(offset)} of ${count(end)}.`;
      return found("warn", "Restoring", `${group} is restoring its state for partition ${partition}`, error ?? progress);
    });
}

function timers({ group, state_log = [] }) {
  const isUnhandled = state_log.some((log) => log.unhandled_timers > 0);
  return isUnhandled && found("warn", "", `${group} has timers that are due and have no handler`, "They wait until sub:on_timer adds one.");
}

function unrouted(status) {
  const byRoute = new Map();
  for (const { group, type, events, first_due } of status.workers.flatMap((worker) => worker.unrouted ?? [])) {
    const title = `${group} has no route for delayed events of the type ${type}`;
    const known = byRoute.get(title) ?? { events: 0, due: Infinity };
    byRoute.set(title, { events: known.events + events, due: Math.min(known.due, Date.parse(first_due)) });
  }
  return [...byRoute].map(([title, { events, due }]) =>
    found("warn", "", title, `${count(events)} pending on this host, to be dead-lettered from ${clock(due)} on.`),
  );
}

function writes({ index, blocked_topics, sinks }) {
  const stuck = (target, waiting, reason) =>
    found("warn", "", `Worker ${index} cannot write to ${target}: ${count(waiting)} waiting`, reason);
  return [
    ...blocked_topics.map(({ topic, writes: waiting, reason }) => stuck(topic, waiting, reason)),
    ...sinks.map(({ name, pending, held_by }) => held_by && stuck(`the sink ${name}`, pending, held_by)),
  ];
}

// The worst first.
const FINDERS = [
  inWorkers(({ index, wedged }) => wedged && found("bad", "Unhealthy", `Worker ${index} does not answer`)),
  inWorkers(({ index, outage }) => outage && found("bad", "No broker", `Worker ${index} can reach no broker`, outage)),
  inSubscriptions(({ group, outage }) => outage && found("bad", "No broker", `${group} cannot reach its own cluster`, outage)),
  inSubscriptions(breaker),
  stalls,
  inSubscriptions(({ group, error }) => error && found("bad", "Faulty", `${group} cannot run as it should`, error)),
  inWorkers(({ topic_faults }) =>
    topic_faults.map(({ topic, fault, reason }) => found("bad", "Faulty", `The topic ${topic} has a fault: ${fault}`, reason)),
  ),
  inWorkers(({ index, scheduler }) => scheduler?.held_by && found("bad", "Faulty", `Worker ${index} delivers no delayed events`, scheduler.held_by)),
  inWorkers(({ index, pid }) => !pid && found("warn", "Not ready", `Worker ${index} is down, and is being replaced`)),
  inSubscriptions(restores),
  inSubscriptions(({ group, paused }) => paused && found("warn", "Group paused", `${group} is paused by an operator`, `To go on: neap resume ${group}`)),
  scripts,
  unrouted,
  inSubscriptions(timers),
  inWorkers(writes),
];

// Several workers may tell of one thing, and many of one kind must not push another kind out.
function findAll(status) {
  const all = FINDERS.flatMap((find) => {
    const alike = [...new Map(find(status).map((each) => [each.title, each])).values()];
    const rest = alike.splice(ALIKE_MAX);
    const more = rest.length > 0 && found(rest[0].tone, "", `And ${count(rest.length)} more like that`, "The status page lists them all.");
    return more ? [...alike, more] : alike;
  });
  return TONES.flatMap((tone) => all.filter((each) => each.tone === tone));
}

export function notice({ tone, title, detail }) {
  return html("div", { class: `notice ${tone}` }, html("strong", {}, title), html("pre", {}, detail));
}

export function problems({ status }) {
  return findAll(status).map(notice);
}

// The worst that is true of the host, as a tone and a word.
export function verdict(status) {
  const worst = findAll(status).find((each) => each.state);
  if (!status.ready && worst?.tone !== "bad" && worst?.state !== "Restoring") return ["warn", "Not ready"];
  return worst ? [worst.tone, worst.state] : ["good", "Ready"];
}
