"""The freshness scenario's targets and chart."""

import math
import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bench.freshness import CONNECT_INTERVALS, FIXED, RATE, SLOWER, TARGETS
from bench.results import Results
from bench.systems import OURS, TITLES

Finding = tuple[bool, str]


class Setting(NamedTuple):
    system: str
    title: str
    case: str
    suffix: str = ""  # of its figures' names


DRAWN = [
    *(Setting(OURS, f"target {t} s", "freshness", f"_{t}") for t in TARGETS),
    Setting(OURS, f"interval {FIXED} s", "freshness"),
    *(Setting("connect", f"interval {i} s", f"freshness-{i}") for i in CONNECT_INTERVALS),
]
SLOWED = [Setting(OURS, f"target {t} s, slower commits", "freshness", f"_slow_{t}") for t in TARGETS]


def freshness_targets(worst: Callable[[str, str], float]) -> dict[str, Callable[[], Finding]]:
    """`worst` returns the highest value of a case's figure."""
    figure = partial(worst, "freshness")

    def met(name: str, target: int) -> Finding:
        p99 = figure(f"{name}_{target}")
        return p99 <= target, f"{p99:.2f} s"

    def snapshots() -> Finding:
        ratios = [figure(f"snapshots_{target}") / (3600 / target) for target in TARGETS]
        return max(ratios) <= 2, " and ".join(f"{ratio:.2f}" for ratio in ratios) + " times"

    def own() -> Finding:
        error = max(figure(f"own_error_{target}") for target in TARGETS)
        return error <= 0.1, f"at most {error:.1%} off"

    def tune() -> Finding:
        error = figure("tune_error")
        return error <= 0.25, f"{error:.1%} off"

    def metrics() -> Finding:
        share, more = figure("measuring_share"), figure("scraping_cost")
        return max(share, more) < 0.03, f"{share:.1%} of a profile; {more:+.1%} against a daemon without HTTP"

    slower = f"when commits become {SLOWER * 1000:.0f} ms slower"
    return {
        **{
            f"A freshness of {t} s is met at p99, at {RATE:,} records a second": partial(met, "p99", t)
            for t in TARGETS
        },
        "Both with at most twice the fewest possible snapshots": snapshots,
        **{f"{t} s is still met {slower}": partial(met, "p99_slow", t) for t in TARGETS},
        "The daemon's own p99 is within 10% of an outside reader's": own,
        "`tune` predicts the number of files within 25%": tune,
        "Metrics cost under 3% of CPU while they are scraped": metrics,
    }


_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 820, 400, 70, 740, 60, 350
_COLOURS = {OURS: "#1f6feb", "connect": "#57606a"}


def _axis(values: list[float], near: int, far: int) -> tuple[list[float], Callable[[float], float]]:
    """Returns the ticks of a logarithmic axis around the values, and where a value lies on it."""
    steps = [step * 10.0**power for power in range(-3, 9) for step in (1, 2, 5)]
    low = max(step for step in steps if step <= min(values) / 1.1)
    high = min(step for step in steps if step >= max(values) * 1.1)
    ticks = [step for step in steps if low <= step <= high]
    return ticks, lambda value: near + (far - near) * math.log(value / low) / math.log(high / low)


def freshness_chart(results: Results) -> str | None:
    """Freshness against files an hour as an SVG, if any were measured."""
    points = sorted(
        (statistics.median(files), results.median(s.case, s.system, f"p99{s.suffix}"), s)
        for s in DRAWN
        if (files := results.values(s.case, s.system, f"files{s.suffix}"))
    )
    if not points:
        return None
    columns, x = _axis([files for files, _, _ in points], _LEFT, _RIGHT)
    rows, y = _axis([p99 for _, p99, _ in points], _BOTTOM, _TOP)
    parts = [
        f'<text x="{_LEFT}" y="26" font-weight="bold">Freshness at p99, at {RATE:,} records a second</text>',
        f'<text x="{_LEFT}" y="44" fill="#57606a">lower and further left is better</text>',
        f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_BOTTOM + 40}" text-anchor="middle">Data files an hour</text>',
    ]
    for tick in columns:
        parts.append(f'<path d="M{x(tick):.1f} {_TOP}V{_BOTTOM}" stroke="#eaeef2"/>')
        parts.append(f'<text x="{x(tick):.1f}" y="{_BOTTOM + 18}" text-anchor="middle">{tick:,.0f}</text>')
    for tick in rows:
        parts.append(f'<path d="M{_LEFT} {y(tick):.1f}H{_RIGHT}" stroke="#eaeef2"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(tick) + 4:.1f}" text-anchor="end">{tick:g} s</text>')
    for number, (system, colour) in enumerate(_COLOURS.items()):
        own = [(x(files), y(p99), s.title) for files, p99, s in points if s.system == system]
        if not own:
            continue
        line = " ".join(f"{left:.1f},{top:.1f}" for left, top, _ in own)
        parts.append(
            f'<text x="{_RIGHT}" y="{26 + 18 * number}" text-anchor="end" fill="{colour}">&#9679; {TITLES[system]}</text>'
        )
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}"/>')
        # The two systems' labels go on opposite sides of their lines.
        across, down, anchor = (-6, 18, "end") if system == OURS else (6, -10, "start")
        for left, top, title in own:
            place = f'x="{left + across:.1f}" y="{top + down:.1f}" text-anchor="{anchor}"'
            parts.append(f'<circle cx="{left:.1f}" cy="{top:.1f}" r="4" fill="{colour}"/>')
            parts.append(f'<text {place} fill="{colour}">{title}</text>')
    size = f'width="{_WIDTH}" height="{_HEIGHT}"'
    text = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    root = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {_HEIGHT}" {text}>'
    return "\n".join([root, f'<rect {size} fill="#ffffff"/>', *parts, "</svg>\n"])
