// Sums over the workers' statuses. A sum that lacks a part is not the total, and says so.

export const subscriptionsOf = (status) => status.workers.flatMap((worker) => worker.subscriptions);

export function partitionsOf(status) {
  return subscriptionsOf(status).flatMap((subscription) =>
    subscription.partitions.map((entry) => ({ subscription, ...entry })),
  );
}

// A worker has no `versions` before its process has spoken.
const isHeard = (worker) => Boolean(worker.versions) && !worker.wedged;

// Until a subscription has joined its group, the partitions that it will get are not listed.
function listsAllPartitions(worker) {
  const running = worker.subscriptions.filter(({ state }) => state !== "stopped");
  const hasOpened = worker.ready || running.length > 0;
  return isHeard(worker) && !worker.outage && hasOpened && running.every((each) => each.joined && !each.outage);
}

// `value` is NaN unless every part is known. `least` is the sum of those that are.
function total(parts, isWhole) {
  const least = parts.reduce((sum, part) => sum + (part ?? 0), 0);
  return { least, value: isWhole && !parts.includes(undefined) ? least : NaN };
}

export function totals(status) {
  const every = (test) => status.workers.length > 0 && status.workers.every(test);
  const partitions = partitionsOf(status);
  return {
    lag: total(partitions.map((entry) => entry.lag), every(listsAllPartitions)),
    waiting: total(partitions.map((entry) => entry.waiting ?? 0), every(listsAllPartitions)),
    inFlight: total(subscriptionsOf(status).map((each) => each.in_flight), every(isHeard)),
  };
}
