// Turns successive pages of metrics into the points that are plotted.

import { increase, quantile, select, sum } from "./prometheus.js";

export const DISPOSITIONS = ["ack", "retry", "reject", "dead_letter"];

const KEEP_MS = 10 * 60_000;
const LATENCY_WINDOW_MS = 10_000;
const EVENTS = "neap_events_total";
const LATENCY = "neap_handler_seconds_bucket";

export class Timeline {
  points = []; // Each has `time`, and those values that were known then.
  rates = new Map(); // The latest events a second, for each series of EVENTS.
  #last = null;
  #latencies = [];

  add(time, page, lag) {
    const point = { time, lag };
    if (this.#last && time > this.#last.time) {
      Object.assign(point, this.#throughput(time, page), this.#latency(time, page));
    }
    this.#last = { time, page };
    this.points = [...this.points.filter((old) => old.time > time - KEEP_MS), point];
  }

  // Breaks the lines, rather than guess what happened while nobody was looking.
  interrupt() {
    if (this.#last) {
      this.points = [...this.points, { time: this.#last.time }];
    }
    this.#last = null;
    this.#latencies = [];
    this.rates = new Map();
  }

  #throughput(time, page) {
    this.rates = increase(this.#last.page, page, EVENTS);
    for (const series of this.rates.values()) {
      series.value /= (time - this.#last.time) / 1000;
    }
    const values = { rate: sum(select(this.rates, EVENTS)) };
    for (const disposition of DISPOSITIONS) {
      values[disposition] = sum(select(this.rates, EVENTS, { disposition }));
    }
    return values;
  }

  #latency(time, page) {
    this.#latencies = this.#latencies.filter((old) => old.time > time - LATENCY_WINDOW_MS);
    this.#latencies.push({ time, buckets: [...increase(this.#last.page, page, LATENCY).values()] });
    const buckets = this.#latencies.flatMap((gain) => gain.buckets);
    return { p50: quantile(0.5, buckets), p99: quantile(0.99, buckets) };
  }
}
