// Charts are SVG laid out in percentages, so they follow the window with no script.

const at = (share) => `${(share * 100).toFixed(2)}%`;

// plot draws shapes in a square of side 1,000 that is stretched to fit.
const plot = (...shapes) => h("svg", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none" }, shapes);
const trace = (points) => points.map(([x, y], i) => `${i ? "L" : "M"}${(x * 1000).toFixed(1)} ${(y * 1000).toFixed(1)}`).join("");

// curves are the freshness, the area under it and the target, where x and y give shares of the plot.
function curves(history, x, y) {
  const line = history.map((p) => [x(p), y(p.freshness_seconds)]);
  const target = history.flatMap((p, i) => [[i ? x(history[i - 1]) : 0, y(p.tolerance_seconds)], [i < history.length - 1 ? x(p) : 1, y(p.tolerance_seconds)]]);
  // Only what is beyond the target, from where the line crosses it.
  const excess = history.slice(1).map((p, i) => {
    const [a, b, limit] = [line[i], line[i + 1], y(p.tolerance_seconds)];
    if (a[1] >= limit && b[1] >= limit) return "";
    const clipped = (end) => (end[1] < limit ? end : [a[0] + ((b[0] - a[0]) * (limit - a[1])) / (b[1] - a[1]), limit]);
    return trace([clipped(a), clipped(b)]);
  });
  return plot(
    h("path.area", { d: trace([[line[0][0], 1], ...line, [line.at(-1)[0], 1]]) }),
    h("path.target", { d: trace(target) }),
    h("path.line", { d: trace(line) }),
    h("path.line.excess", { d: excess.join("") }),
  );
}

const roundSeconds = [0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800, 2592000];

// freshnessAxis turns logarithmic when a backlog would flatten the target onto the floor.
function freshnessAxis(history) {
  const target = history.at(-1).tolerance_seconds || 1;
  const top = Math.max(target * 1.25, ...history.map((p) => Math.max(p.freshness_seconds, p.tolerance_seconds) * 1.08));
  if (top < target * 12) {
    const step = roundSeconds.find((s) => top / s < 5) ?? top / 4;
    return { y: (v) => 1 - v / top, ticks: [0, 1, 2, 3, 4].map((i) => i * step).filter((v) => v <= top) };
  }
  const y = (v) => 1 - Math.log1p((4 * v) / target) / Math.log1p((4 * top) / target) / 1.05;
  const ticks = [0];
  for (const v of [1, 10, 60, 600, 3600, 86400, 2592000, 63115200]) if (v <= top && y(ticks.at(-1)) - y(v) > 0.13) ticks.push(v);
  return { y, ticks, logarithmic: true };
}

function freshnessChart(table) {
  const history = table.history;
  if (history.length < 2) return h("p.empty.chart", "The chart begins in a few seconds.");
  const end = Date.parse(history.at(-1).at);
  const span = Math.max(end - Date.parse(history[0].at), 10000);
  const x = (p) => 1 - (end - Date.parse(p.at)) / span;
  const { y, ticks, logarithmic } = freshnessAxis(history);
  const worst = Math.max(...history.map((p) => p.freshness_seconds));
  return h("figure",
    h("svg.chart", { role: "img", "aria-label": `Freshness over the last ${duration(span / 1000)}: at worst ${duration(worst)}` },
      ticks.map((v) => h("g", h("line.grid", { x1: 0, x2: "100%", y1: at(y(v)), y2: at(y(v)) }), h("text", { x: -8, y: at(y(v)), dy: 4, "text-anchor": "end" }, duration(v)))),
      curves(history, x, y),
      ["start", "middle", "end"].map((anchor, i) => h("text", { x: at(i / 2), y: "100%", dy: 18, "text-anchor": anchor }, timeOfDay.format(end - span * (1 - i / 2)))),
      history.slice(1).map((p, i) =>
        h("rect.probe", { x: at(x(history[i])), width: at(Math.max(x(p) - x(history[i]), 0)), height: "100%" },
          h("title", `${timeOfDay.format(Date.parse(p.at))}  ${duration(p.freshness_seconds)}`))),
    ),
    h("figcaption.legend",
      h("span.key.line", "Freshness"),
      h("span.key.target", table.target_seconds ? "Target" : "Tolerance"),
      logarithmic && h("span", "Logarithmic scale"),
    ),
  );
}

function sparkline(table) {
  const history = table.history.slice(-30);
  if (history.length < 2) return h("svg.spark");
  const top = Math.max(...history.map((p) => Math.max(p.freshness_seconds, p.tolerance_seconds))) || 1;
  return h("svg.spark", { "aria-hidden": true }, curves(history, (p) => history.indexOf(p) / (history.length - 1), (v) => 1 - v / top));
}

// bar lays [class, share] pairs end to end.
function bar(...parts) {
  let used = 0;
  return h("svg.bar", { "aria-hidden": true }, parts.map(([name, share]) => {
    const x = used;
    used += share;
    return h(`rect.${name}`, { x: at(x), width: at(Math.max(share, 0)), height: "100%" });
  }));
}
