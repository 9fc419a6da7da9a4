// Arithmetic on /status documents, and the way that figures are written. NaN stands for "nothing to measure".

const FIRST_BOUND = 1e-4; // seconds: the histograms do not tell quicker calls apart

const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);
const nameOf = (item) => item.pattern ?? item.name;
const failures = (traffic) => sum(Object.values(traffic.failures), Number);

const trafficCounts = ({ traffic }) => [traffic.calls, failures(traffic), ...traffic.buckets.map(({ calls }) => calls)];
const cacheCounts = ({ hits = 0, stale = 0, joined = 0, misses = 0 }) => [hits + stale + joined + misses, hits + stale];

// The counts that only rise, by list and name. The first of each is the number of calls.
function takeSample(status) {
  const index = (items, counts) => new Map(items.map((item) => [nameOf(item), counts(item)]));
  return {
    time: status.time,
    routes: index(status.routes, trafficCounts),
    remotes: index(status.remotes, trafficCounts),
    toolbridges: index(status.toolbridges, trafficCounts),
    caches: index(status.caches, cacheCounts),
  };
}

// Counts start again when a reload drops a name and a later one brings it back.
function growth(now, before = []) {
  return now[0] < before[0] ? now : now.map((count, index) => count - (before[index] ?? 0));
}

function totalGrowth(now, before) {
  const total = [0, 0];
  for (const [name, counts] of now) {
    growth(counts, before.get(name)).forEach((count, index) => (total[index] = (total[index] ?? 0) + count));
  }
  return total;
}

// Interpolates within a bucket, as Prometheus does. Past the last bound it gives that bound.
function percentile(fraction, calls, cumulative, bounds) {
  if (calls === 0) return NaN;
  const rank = fraction * calls;
  const index = cumulative.findIndex((count) => count >= rank);
  if (index < 0) return bounds.at(-1);
  const [floor, below] = [bounds[index - 1] ?? 0, cumulative[index - 1] ?? 0];
  return floor + ((bounds[index] - floor) * (rank - below)) / (cumulative[index] - below);
}

function measure([calls, failed, ...cumulative], seconds, buckets = []) {
  const bounds = buckets.map((bucket) => bucket.le);
  return {
    rate: calls / seconds,
    failureRate: failed / seconds,
    p50: percentile(0.5, calls, cumulative, bounds),
    p99: percentile(0.99, calls, cumulative, bounds),
  };
}

// The gateway as a whole, between two samples.
function plotPoint(status, now, before) {
  const buckets = status.routes.find((route) => route.traffic.calls > 0)?.traffic.buckets;
  const [lookups, hits] = totalGrowth(now.caches, before.caches);
  const traffic = measure(totalGrowth(now.routes, before.routes), now.time - before.time, buckets);
  return { from: before.time, time: now.time, hitRate: hits / lookups, ...traffic };
}

// The least of 1, 2, 5, 10, 20... that holds a value.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].find((step) => step * power >= value) * power;
}

const orDash = (write) => (value) => (Number.isFinite(value) ? write(value) : "–");
const threeDigits = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const wholeNumber = new Intl.NumberFormat("en").format;

// `units` is [size, name] from the largest down.
const inUnits = (units, round = (amount) => amount.toPrecision(3)) =>
  orDash((value) => {
    const [size, name] = units.find(([size]) => value >= size) ?? units.at(-1);
    return `${wholeNumber(round(value / size))} ${name}`;
  });

const asCount = orDash((value) => (value < 1e7 ? wholeNumber(value) : threeDigits(value)));
const asRate = orDash((value) => (value < 100 ? value.toFixed(1) : threeDigits(value)));
const asPercent = orDash((value) => `${Math.round(value * 1000) / 10}%`);
const inSeconds = inUnits([[1, "s"], [1e-3, "ms"]]);
const asDuration = orDash((value) =>
  value < FIRST_BOUND ? `< ${inSeconds(FIRST_BOUND)}` : inSeconds(Number(value.toPrecision(2))),
);
const asUptime = inUnits([[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]], Math.floor);
const asBytes = inUnits([[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]]);
const counted = (count, noun, plural = `${noun}s`) => `${asCount(count)} ${count === 1 ? noun : plural}`;
