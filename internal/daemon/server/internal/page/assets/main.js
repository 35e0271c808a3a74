// Polling, and what the reader has chosen.

const pause = 2000;
const patience = 5000;
// A list of more routed tables than this is asked for less often, as it costs the daemon time. The chosen table is not.
const routedPerPause = 200;
// From the origin, as a path that begins with two slashes would name a host.
const api = location.origin + location.pathname.replace(/\/?$/, "/api/status");
const $ = (selector) => document.querySelector(selector);

let latest; // the last complete answer: {tables, chosen, detail, now}
let outage; // why there is no newer one
let listed; // the last answer for all tables, and until when it serves: {brief, until}
let expanded = false;
let pointing = false; // at the list
let round = 0;
let timer;

async function status(query) {
  const response = await fetch(`${api}?${query}`, { cache: "no-store", signal: AbortSignal.timeout(patience) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

function linked() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return location.hash.slice(1); // typed by hand, with a bare %
  }
}

async function load() {
  if (!listed || performance.now() >= listed.until) {
    const brief = await status("brief");
    listed = { brief, until: performance.now() + pause * Math.floor(brief.tables.filter(({ router }) => router).length / routedPerPause) };
  }
  const { brief } = listed;
  const tables = brief.tables.toSorted(byUrgency);
  // Without a link, the most urgent table is chosen once, so that the view does not jump.
  const chosen = linked() || (tables.find((table) => table.table === latest?.chosen) ?? tables[0])?.table;
  const full = tables.some((table) => table.table === chosen) ? await status(`table=${encodeURIComponent(chosen)}`) : brief;
  return { tables, chosen, detail: full.tables.find((table) => table.table === chosen), now: Date.parse(full.time) };
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden && latest) return;
  const mine = ++round;
  const [answer, failure] = await load().then((answer) => [answer], (error) => [latest, error]);
  if (mine !== round) return; // the reader has chosen another table meanwhile
  timer = setTimeout(refresh, pause);
  if (latest && (pointing || $("#tables :focus-visible"))) {
    // The list keeps its order while the reader is aiming at a line.
    const places = new Map(latest.tables.map(({ table }, i) => [table, i]));
    answer.tables.sort((a, b) => (places.get(a.table) ?? places.size) - (places.get(b.table) ?? places.size));
  }
  latest = answer;
  outage = failure && ({ TimeoutError: `no answer in ${patience / 1000} s`, TypeError: "no connection", SyntaxError: "the answer is not JSON" }[failure.name] ?? failure.message);
  draw();
}

function draw() {
  document.body.classList.toggle("stale", Boolean(outage));
  show($("#outage"), outage && h("p", h("strong", "The daemon is unreachable"), ` (${outage}). `, latest && `These figures are from ${timeOfDay.format(latest.now)}. `, "Trying again."));
  const urgent = latest?.tables.map(condition).find(({ tone }) => tone === "bad" || tone === "warn");
  document.title = outage ? "Unreachable · ingest" : urgent ? `${urgent.label} · ingest` : "ingest";
  if (!latest) return;

  const { tables, chosen, detail, now } = latest;
  show($("#summary"), summaryView(tables));
  show($("#updated"), h(outage ? "span.state.bad" : "span.state.good", timeOfDay.format(now)));
  $("nav").hidden = tables.length < (detail ? 2 : 1);
  show($("#tables"), listView(tables, chosen, $("#filter").value));
  show($("main"), detail ? detailView(detail, now, expanded) : h("p.empty", chosen ? ["This daemon has no table ", h("code", chosen), "."] : "This daemon has no tables yet."));
}

addEventListener("hashchange", () => {
  expanded = false;
  refresh();
});
document.addEventListener("visibilitychange", refresh);
$("#tables").addEventListener("pointerenter", () => (pointing = true));
$("#tables").addEventListener("pointerleave", () => (pointing = false));
$("#filter").addEventListener("input", draw);
$("main").addEventListener("click", (event) => {
  if (event.target.id !== "expand") return;
  expanded = !expanded;
  draw();
});
refresh();
