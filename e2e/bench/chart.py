"""The main workload as an SVG: bars for medians, whiskers for ranges."""

import statistics

from bench.results import Results
from bench.systems import OURS, PEERS, TITLES

_PANELS = [
    ("per_cpu", 1000, "Thousand records per CPU second", "more is better"),
    ("rss", 1 << 20, "Peak RSS, MiB", "less is better"),
]
_LABELS, _PANEL, _BAR, _TOP, _ROW = 160, 330, 260, 58, 30


def chart(results: Results) -> str:
    systems = [system for system in TITLES if results.values("main", system, "per_cpu")]
    parts = [
        f'<text x="{_LABELS - 10}" y="{_TOP + row * _ROW + 15}" text-anchor="end">{TITLES[system]}</text>'
        for row, system in enumerate(systems)
    ]
    for panel, (name, unit, title, hint) in enumerate(_PANELS):
        left = _LABELS + panel * _PANEL
        parts.append(f'<text x="{left}" y="26" font-weight="bold">{title}</text>')
        parts.append(f'<text x="{left}" y="44" fill="#57606a">{hint}</text>')
        series = [results.values("main", system, name) for system in systems]
        scale = _BAR / max((max(values) for values in series), default=1)
        for row, (system, values) in enumerate(zip(systems, series, strict=True)):
            y, median = _TOP + row * _ROW, statistics.median(values)
            low, high = left + min(values) * scale, left + max(values) * scale
            colour = "#1f6feb" if system == OURS else "#8c959f" if system in PEERS else "#d0d7de"
            parts += [
                f'<rect x="{left}" y="{y}" width="{median * scale:.1f}" height="20" fill="{colour}"/>',
                f'<path d="M{low:.1f} {y + 10}H{high:.1f}" stroke="#1f2328"/>',
                f'<text x="{high + 6:.1f}" y="{y + 15}">{median / unit:,.0f}</text>',
            ]
    width, height = _LABELS + len(_PANELS) * _PANEL, _TOP + len(systems) * _ROW + 8
    size = f'width="{width}" height="{height}"'
    text = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    root = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}" {text}>'
    return "\n".join([root, f'<rect {size} fill="#ffffff"/>', *parts, "</svg>\n"])
