"""The targets of the scenarios that shape and route records, and of those with many tables."""

from collections.abc import Callable
from functools import partial

from bench.results import Results, UnmeasuredError
from bench.shaping import PARTS
from bench.systems import OURS
from bench.thousand import WAYS

Finding = tuple[bool, str]
Figure = Callable[[str, str], float]

MIB = 1 << 20


def shaping_targets(results: Results, median: Figure, worst: Figure) -> dict[str, Callable[[], Finding]]:
    """`median` and `worst` return a case's figure, and raise if a run of the case failed."""

    def cost(case: str) -> float:
        return median("shape-none", "per_cpu") / median(case, "per_cpu")

    def columns() -> Finding:
        return cost("shape-sql") <= 1.15, f"{cost('shape-sql') - 1:+.0%}"

    def flink() -> Finding:
        whole = median("shape-sql", "per_cpu") / results.median("shape-sql", "flink", "per_cpu")
        warm = whole * (1 - results.warm_up("shape-sql", "flink"))
        return warm >= 5, f"{whole:.2f} times; {warm:.2f} times with its warm-up left out"

    def split(case: str) -> Finding:
        return cost(case) <= 1.5, f"{cost(case):.2f} times"

    def fetched_once() -> Finding:
        """A twentieth is allowed for the protocol, and for the records that new tables sample."""
        by_route, by_where = (worst(case, "fetched") for case in ("split-route", "split-where"))
        return max(by_route, by_where) <= 1.05, f"{by_route:.2f} times by `route`, {by_where:.2f} by `where`"

    def each_way(judge: Callable[[str], Finding]) -> Finding:
        if not all(results.of(case, OURS) for case in WAYS):
            raise UnmeasuredError
        (by_pattern, first), (by_route, second) = (judge(case) for case in WAYS)
        return by_pattern and by_route, f"by pattern {first}; by `route` {second}"

    def within_memory(case: str, phase: str) -> Finding:
        rss = worst(case, f"{phase}_rss")
        return rss <= median(case, "memory"), f"{rss / MIB:.0f} MiB"

    def at_most(name: str, most: float, form: str) -> Callable[[], Finding]:
        return partial(each_way, lambda case: (worst(case, name) <= most, form.format(worst(case, name))))

    def undisturbed(case: str) -> Finding:
        before, after = (median(case, f"{phase}_stale_p99") for phase in ("history", "trouble"))
        return after <= 1.1 * before, f"{before:.1f} s, then {after:.1f} s"

    return {
        "A filter and five computed columns cost at most 15% more CPU": columns,
        "They reach 5 times the records per CPU second of Flink SQL": flink,
        f"{PARTS} tables by `route` take at most 1.5 times the CPU of one": partial(split, "split-route"),
        "The same by `where`": partial(split, "split-where"),
        "Both fetch each byte once": fetched_once,
        "1,000 new tables stay within `memory`": partial(each_way, partial(within_memory, phase="new")),
        "They open under 50 connections to Kafka": at_most("new_connections", 49, "{:.0f}"),
        "All have committed within 30 s": at_most("new_start", 30, "{:.1f} s"),
        "With a full history they stay within `memory`": partial(
            each_way, partial(within_memory, phase="history")
        ),
        "They then take at most one core": at_most("history_cores", 1, "{:.2f}"),
        "Aim: half a core": at_most("history_cores", 0.5, "{:.2f}"),
        "A halted and a slow table change the others' freshness by at most 10%": partial(
            each_way, undisturbed
        ),
    }
