// Polls /status and draws it. Whatever the gateway sends enters the page as a text node or an attribute's value.

const POLL_MS = 1000;
const PATIENCE_MS = 10000;
const PLOT_SECONDS = 120;
const TABLE_SECONDS = 10;
const MAX_ROWS = 50;
const UNMATCHED = "(no route matched)";
const NO_TOKEN = "No admin token is set. Name one with admin.resource in mg.server";

let latest; // the last document, kept while the gateway is unreachable
let trouble; // why the last poll gave none: { state, tone, text, detail }
let outcome; // of the operator's last action: { tone, text, detail }
let samples = []; // for the tables, oldest first
let points = []; // for the plots, oldest first
let nextPoll;
let pollsBegun = 0;

const byId = (id) => document.getElementById(id);

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child !== undefined));
  return node;
}

const code = (text) => text && element("code", {}, text);
const badge = (tone, text) => element("span", { class: `badge ${tone}` }, text);

// Leaves alone what has not changed, so that focus and a selection outlast a poll.
function patch(parent, nodes) {
  nodes.forEach((node, index) => {
    const old = parent.children[index];
    if (!old) parent.append(node);
    else if (node.tagName === "TR") patch(old, [...node.children]);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.children.length > nodes.length) parent.lastChild.remove();
}

// Plots

// A scale gives a value's height, from 0 to 1. Hits and misses are too far apart in time to share a linear one.
const linear = (value, ceiling) => value / ceiling;
const logarithmic = (value, ceiling) => Math.log1p(value / FIRST_BOUND) / Math.log1p(ceiling / FIRST_BOUND);

const PLOTS = {
  traffic: { series: { rate: "requests/s", failureRate: "failed/s" }, write: asRate, least: 1, scale: linear },
  latency: { series: { p50: "p50", p99: "p99" }, write: asDuration, least: 0.001, scale: logarithmic },
  "hit-rate": { series: { hitRate: "of cached calls" }, write: asPercent, least: 1, scale: linear },
};

// Each unbroken run of a figure, as the plot's coordinates.
function runsOf(figure, height) {
  const x = (time) => Math.max(0, 100 - (100 * (latest.time - time)) / PLOT_SECONDS);
  const runs = [];
  let end;
  for (const point of points.filter((each) => Number.isFinite(each[figure]))) {
    const y = 100 - 100 * height(point[figure]);
    if (point.from !== end) runs.push([[x(point.from), y]]);
    runs.at(-1).push([x(point.time), y]);
    end = point.time;
  }
  return runs;
}

function drawPlot(section, { series, write, least, scale }) {
  const figures = Object.keys(series);
  const ceiling = roundUp(Math.max(least, ...points.flatMap((point) => figures.map((figure) => point[figure] || 0))));
  const lines = figures.map((figure) => runsOf(figure, (value) => scale(value, ceiling)));
  const area = lines[0].map((run) => `M${run.join(" ")}V100H${run[0][0]}Z`);
  section.querySelector(".area").setAttribute("d", area.join(""));
  lines.forEach((runs, index) => {
    section.querySelectorAll(".line")[index].setAttribute("d", runs.map((run) => `M${run.join(" ")}`).join(""));
  });
  section.querySelector(".ceiling").textContent = write(ceiling);
  const latest = (figure) => element("span", {}, element("b", {}, write(points.at(-1)?.[figure])), series[figure]);
  patch(section.querySelector(".legend"), figures.map(latest));
}

// Tables. A column is its title, its class, and the function that gives its cell for an item.

const BREAKER_TONES = { closed: "good", probing: "warn", open: "bad" };

const faultCount = (count, title = "") => element("span", { class: count ? "bad" : "quiet", title }, asCount(count));

function accessCell({ auth }) {
  if (auth === undefined) return undefined;
  return auth ? badge("quiet", "auth") : badge("warn", "no auth");
}

function failuresCell({ traffic }) {
  const kinds = Object.entries(traffic.failures).map(([kind, count]) => `${kind}: ${count}`);
  return faultCount(failures(traffic), kinds.sort().join("\n"));
}

function memoryCell({ bytes, maxBytes }) {
  return bytes === undefined ? undefined : `${asBytes(bytes)} of ${asBytes(maxBytes)}`;
}

function invalidateButton({ name }) {
  const button = element("button", { "data-cache": name, "aria-label": `Invalidate ${name}` }, "Invalidate");
  button.disabled = !latest.canControl;
  return button;
}

function timeCell({ time }) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return element("time", { title: time }, today ? date.toLocaleTimeString("en-GB") : date.toLocaleString("sv"));
}

const TRAFFIC_COLUMNS = [
  ["Per second", "number", (item) => asRate(item.recent.rate)],
  ["p50", "number", (item) => asDuration(item.recent.p50)],
  ["p99", "number", (item) => asDuration(item.recent.p99)],
  ["Total", "number", (item) => asCount(item.traffic.calls)],
  ["Failed", "number", failuresCell],
];

const TABLES = {
  routes: [
    ["Route", "name", (route) => code(route.pattern)],
    ["Access", "short", accessCell],
    ["Calls", "", (route) => code(route.call)],
    ...TRAFFIC_COLUMNS,
  ],
  remotes: [
    ["Name", "name", (remote) => code(remote.name)],
    ["Kind", "short", (remote) => remote.transport ?? remote.kind],
    ["Cache", "", (remote) => code(remote.cache)],
    ["Breaker", "short", ({ breaker }) => breaker && badge(BREAKER_TONES[breaker], breaker)],
    ...TRAFFIC_COLUMNS,
  ],
  toolbridges: [["Name", "name", (bridge) => code(bridge.name)], ["", "", () => undefined], ...TRAFFIC_COLUMNS],
  caches: [
    ["Name", "name", (cache) => code(cache.name)],
    ["Backend", "short", (cache) => cache.backend],
    ["Memory", "", memoryCell],
    ["", "short", invalidateButton],
    ["Hit rate", "number", (cache) => asPercent(cacheCounts(cache)[1] / cacheCounts(cache)[0])],
    ["Entries", "number", (cache) => asCount(cache.entries)],
    ["Evicted", "number", (cache) => asCount(cache.evictions)],
    ["Invalidated", "number", (cache) => asCount(cache.invalidated)],
    ["Errors", "number", (cache) => faultCount(cache.errors)],
  ],
  tools: [
    ["Tool", "name", (tool) => code(tool.name)],
    ["Calls", "", (tool) => code(tool.call)],
    ["Served at", "", (tool) => code(tool.publication)],
  ],
  errors: [
    ["Route", "name", (error) => code(error.route)],
    ["Time", "short", timeCell],
    ["Kind", "short", (error) => badge(error.level === "error" ? "bad" : "warn", error.kind ?? error.level)],
    ["Request", "id", (error) => code(error.requestId)],
    ["Message", "", (error) => error.message],
  ],
};

// Without these the page would leave the operator wondering; the other tables are hidden while they are empty.
const WHEN_EMPTY = { routes: "None are declared", errors: "None" };

function matchesFilter(item, wanted) {
  const words = [...Object.values(item), item.auth === false && "no auth"];
  return words.some((word) => typeof word === "string" && word.toLowerCase().includes(wanted));
}

// The busiest first, but an open breaker is never cut off by the cap on rows.
function rankByTraffic(list, items) {
  const [before, now] = [samples[0], samples.at(-1)];
  const isTripped = (item) => (item.breaker ?? "closed") !== "closed";
  const withRecent = (item) => {
    const counts = growth(now[list].get(nameOf(item)), before[list].get(nameOf(item)));
    return { ...item, recent: measure(counts, now.time - before.time, item.traffic.buckets) };
  };
  return items
    .map(withRecent)
    .sort((a, b) => isTripped(b) - isTripped(a) || b.recent.rate - a.recent.rate || b.traffic.calls - a.traffic.calls);
}

function describeCount(list, matching) {
  const declared = (items) => items.filter((item) => item.pattern !== UNMATCHED).length;
  const [all, found] = [declared(latest[list]), declared(matching)];
  if (all === 0) return WHEN_EMPTY[list];
  const count = found === all ? asCount(all) : `${asCount(found)} of ${asCount(all)}`;
  return matching.length > MAX_ROWS ? `${count} · ${MAX_ROWS} shown; filter to find the rest` : count;
}

function drawTable(list, columns) {
  const section = byId(list);
  const wanted = byId("filter").value.trim().toLowerCase();
  const matching = latest[list].filter((item) => matchesFilter(item, wanted));
  const shown = (matching[0]?.traffic ? rankByTraffic(list, matching) : matching).slice(0, MAX_ROWS);
  const cell = (item, [title, style, content]) => element("td", { class: style, "data-title": title }, content(item));
  const row = (item) => element("tr", {}, ...columns.map((column) => cell(item, column)));
  section.hidden = latest[list].length === 0 && !WHEN_EMPTY[list];
  section.querySelector(".count").textContent = describeCount(list, matching);
  section.querySelector("table").hidden = shown.length === 0;
  patch(section.querySelector("tbody"), shown.map(row));
}

// The page

function condition() {
  if (trouble) return trouble;
  if (latest.draining) {
    return { state: "Stopping", tone: "warn", text: "The gateway is stopping, once its requests have finished." };
  }
  if (latest.stuckWorkers > 0) {
    return { state: "Stuck", tone: "bad", text: `Stuck workers: ${latest.stuckWorkers} of ${latest.workers}.` };
  }
  return { state: "Serving", tone: "good" };
}

function drawNotices(current) {
  const problem = latest?.reloads.problem;
  const notices = [
    current,
    problem && { tone: "bad", text: "The last reload was refused, and changed nothing.", detail: problem },
    latest?.canControl === false && { tone: "quiet", text: `${NO_TOKEN} to reload and invalidate from here.` },
    outcome,
  ];
  const paragraph = ({ tone, text, detail }) => element("p", { class: `notice ${tone}` }, text, code(detail));
  patch(byId("notices"), notices.filter((notice) => notice?.text).map(paragraph));
}

function describeProcess({ version, uptimeSeconds, workers, connections, reloads }) {
  const counts = [counted(workers, "worker"), counted(connections, "connection"), counted(reloads.done, "reload")];
  return [`v${version}`, `up ${asUptime(uptimeSeconds)}`, ...counts].join(" · ");
}

function draw() {
  const current = condition();
  const asksForToken = current.state === "Locked" && byId("unlock").hidden;
  document.title = `${current.state} · Moongate`;
  patch(byId("state"), [badge(current.tone, current.state)]);
  drawNotices(current);
  byId("unlock").hidden = current.state !== "Locked";
  if (asksForToken) byId("token").focus();
  byId("dashboard").hidden = byId("controls").hidden = byId("facts").hidden = !latest;
  if (!latest) return;

  byId("dashboard").classList.toggle("stale", Boolean(trouble));
  byId("facts").textContent = describeProcess(latest);
  byId("reload").disabled = !latest.canControl;
  byId("forget").hidden = !sessionStorage.token;
  for (const [id, plot] of Object.entries(PLOTS)) drawPlot(byId(id), plot);
  for (const [list, columns] of Object.entries(TABLES)) drawTable(list, columns);
}

// Talking to the gateway

// Gives { status, body }. The status is 0 if no JSON came back.
async function ask(path, options) {
  // fetch sends each character of a header as one byte.
  const token = String.fromCharCode(...new TextEncoder().encode(sessionStorage.token));
  try {
    const reply = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
    return { status: reply.status, body: await reply.json() };
  } catch {
    return { status: 0, body: { detail: "The gateway did not answer." } };
  }
}

function record(fresh) {
  const restarted = latest && (fresh.uptimeSeconds < latest.uptimeSeconds || fresh.time <= latest.time);
  if (!latest || restarted || trouble) samples = [];
  if (fresh.unmatched.traffic.calls > 0) fresh.routes.push({ pattern: UNMATCHED, ...fresh.unmatched });
  const sample = takeSample(fresh);
  if (samples.length > 0) points.push(plotPoint(fresh, sample, samples.at(-1)));
  samples.push(sample);
  while (samples[1]?.time <= fresh.time - TABLE_SECONDS) samples.shift();
  points = points.filter((point) => point.time > fresh.time - PLOT_SECONDS);
  latest = fresh;
}

function explain(reply) {
  switch (reply.status) {
    case 0:
      return { state: "Unreachable", tone: "bad", text: "The gateway is unreachable. The console keeps trying." };
    case 401:
      return { state: "Locked", tone: "warn", text: sessionStorage.token && "The gateway refused that token." };
    case 403:
      return { state: "No token set", tone: "warn", text: `${NO_TOKEN}, or open this page on loopback.` };
    default:
      return { state: "No status", tone: "bad", text: "The gateway gave no status.", detail: reply.body.detail };
  }
}

async function poll() {
  clearTimeout(nextPoll);
  const [number, began] = [++pollsBegun, performance.now()];
  const reply = await ask("status", { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (number !== pollsBegun) return; // an action has begun a newer poll, perhaps with another token
  if (reply.status === 200) record(reply.body);
  if (reply.status === 401 || reply.status === 403) latest = outcome = undefined;
  trouble = reply.status === 200 ? undefined : explain(reply);
  // A large config's status takes a while to write, so ask for it less often.
  const pause = Math.min(PATIENCE_MS, Math.max(POLL_MS, 4 * (performance.now() - began)));
  if (reply.status !== 401) nextPoll = setTimeout(poll, pause);
  draw();
}

// `describe` words a success. A refused reload needs no words here, as /status tells of it.
async function act(doing, path, body, describe) {
  outcome = { tone: "quiet", text: `${doing}…` };
  draw();
  const reply = await ask(path, { method: "POST", body: JSON.stringify(body) });
  const time = new Date().toLocaleTimeString("en-GB");
  if (reply.status === 200) outcome = { tone: "good", text: `${describe(reply.body)} at ${time}.` };
  else if (reply.status === 422) outcome = undefined;
  else outcome = { tone: "bad", text: `${doing} failed at ${time}.`, detail: reply.body.detail };
  scrollTo(0, 0);
  await poll();
}

// Controls

const invalidation = byId("invalidate").querySelector("form");

function showScope() {
  const all = invalidation.elements.scope.value === "all";
  byId("partition").disabled = all;
  byId("drop").textContent = all ? "Drop everything" : "Drop the partition";
}

byId("caches").onclick = ({ target }) => {
  if (target.dataset.cache === undefined) return;
  invalidation.reset();
  showScope();
  byId("cache-name").textContent = target.dataset.cache;
  byId("invalidate").showModal();
  byId("partition").focus();
};

invalidation.onchange = showScope;
invalidation.onsubmit = () => {
  const name = byId("cache-name").textContent;
  const { disabled: all, value } = byId("partition");
  const body = all ? { all } : { partition: value.split("\n").filter(Boolean) };
  const describe = ({ dropped }) => `Dropped ${counted(dropped, "entry", "entries")} from ${name}`;
  act("Invalidating", `caches/${encodeURIComponent(name)}/invalidate`, body, describe);
};
byId("cancel").onclick = () => byId("invalidate").close();
byId("reload").onclick = () => act("Reloading", "reload", undefined, () => "Reloaded");
byId("filter").oninput = draw;

byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.trim();
  byId("unlock").reset();
  poll();
};
byId("forget").onclick = () => {
  delete sessionStorage.token;
  poll();
};

for (const id of Object.keys(PLOTS)) byId(id).append(byId("plot").content.cloneNode(true));
for (const [list, columns] of Object.entries(TABLES)) {
  byId(list).append(byId("table").content.cloneNode(true));
  const titles = columns.map(([title, style]) => element("th", { class: style, scope: "col" }, title));
  byId(list).querySelector("thead").append(element("tr", {}, ...titles));
}
poll();
