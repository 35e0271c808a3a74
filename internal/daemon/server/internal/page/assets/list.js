// The list of tables, with those that need attention first.

const tones = ["bad", "warn", "calm", "good"];
const severities = { critical: "bad", warning: "warn", info: "calm" };
const plans = { rate_limit: "Rate limited", offsets_moved: "Replaying", first_catch_up: "Catching up" };

// A refused topic, or a pattern that has no topic yet, has only a state.
const measured = (table) => table.interval_seconds > 0;

function condition(table) {
  const is = (tone, label) => ({ tone, label });
  if (table.state === "halted") return is("bad", "Halted");
  const found = (severity) => table.findings.filter((finding) => finding.severity === severity);
  if (found("critical").length) return is("bad", found("critical")[0].cause === "retention" ? "At risk" : "Stalled");
  if (table.state === "retrying") return is("warn", "Retrying");
  if (table.findings.some(({ cause }) => cause === "indexing")) return is(found("warning").length ? "warn" : "calm", "Indexing");
  if (table.freshness_seconds > table.tolerance_seconds && !table.planned) return is("warn", "Behind");
  if (found("warning").length) return is("warn", "Degraded");
  if (table.state !== "running") return is("calm", table.state[0].toUpperCase() + table.state.slice(1));
  if (table.planned) return is("calm", plans[table.planned] ?? table.planned);
  return is("good", table.freshness_seconds || table.source.produce_rate ? "Fresh" : "Idle");
}

const byName = new Intl.Collator("en", { numeric: true }).compare;
const byUrgency = (a, b) => tones.indexOf(condition(a).tone) - tones.indexOf(condition(b).tone) || byName(a.table, b.table);

function summaryView(tables) {
  const troubles = new Map();
  for (const { tone, label } of tables.map(condition)) {
    if (tone === "bad" || tone === "warn") troubles.set(label, [tone, (troubles.get(label)?.[1] ?? 0) + 1]);
  }
  return [
    h("span", plural(tables.length, "table")),
    [...troubles].map(([label, [tone, n]]) => h(`span.state.${tone}`, `${count(n)} ${label.toLowerCase()}`)),
  ];
}

const linkTo = (name) => `#${encodeURIComponent(name)}`;

// How many of a router's tables are listed at once.
const fewRouted = 30;

function listView(tables, chosen, filter) {
  const words = filter.toLowerCase().split(/\s+/);
  const matching = tables.filter((table) => words.every((word) => `${table.table} ${condition(table).label}`.toLowerCase().includes(word)));
  if (!matching.length) return h("p.empty", "No table matches.");
  const line = (table) => {
    const { tone, label } = condition(table);
    return h(table.router ? "a.routed" : "a", { href: linkTo(table.table), title: visible(table.table), "aria-current": table.table === chosen },
      h("span.name", table.table),
      h("span.value", measured(table) ? duration(table.freshness_seconds) : none),
      h(`span.state.${tone}`, label, table.routes > 0 && ` · ${plural(table.routes, "table")}`),
      sparkline(table),
    );
  };
  // A router leads its tables, in the place of the most urgent of them.
  const entries = new Map();
  for (const table of matching) {
    const name = table.router ?? table.table;
    if (!entries.has(name)) entries.set(name, []);
    if (table.router) entries.get(name).push(table);
  }
  const named = new Map(tables.map((table) => [table.table, table]));
  return [...entries].map(([name, routed]) => {
    const listed = routed.filter((table, i) => i < fewRouted || table.table === chosen);
    return [
      named.has(name) && line(named.get(name)),
      listed.map(line),
      listed.length < routed.length && h("p.routed.note", `${count(routed.length - listed.length)} more; the filter finds them`),
    ];
  });
}
