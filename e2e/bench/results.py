"""Raw results, saved after every run, and their statistics."""

import json
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

Figures = dict[str, float]

_DERIVED: dict[str, Callable[[Figures], float]] = {
    "per_cpu": lambda f: f["records"] / f["cpu"],
    "per_second": lambda f: f["records"] / f["seconds"],
    "bytes_per_record": lambda f: f["bytes"] / f["records"],
    "cores": lambda f: f["cpu"] / f["seconds"],
    "broker_cores": lambda f: f["broker_cpu"] / f["seconds"],
    "settled_per_cpu": lambda f: f["records"] / f["settled_cpu"],
    "settled_per_second": lambda f: f["records"] / f["settled_seconds"],
    "of_memory": lambda f: f["rss"] / f["memory"],
}


class UnmeasuredError(Exception):
    """No run gave the figure."""


@dataclass(frozen=True)
class Run:
    case: str
    system: str
    batch: str  # the same for the runs of one invocation
    figures: Figures = field(default_factory=dict)
    error: str = ""
    subject: str = ""  # the same for the runs of one binary with the same options

    def figure(self, name: str) -> float | None:
        try:
            return _DERIVED[name](self.figures) if name in _DERIVED else self.figures[name]
        except KeyError:
            return None


@dataclass
class Results:
    runs: list[Run] = field(default_factory=list)
    setting: dict[str, str] = field(default_factory=dict)  # hardware and versions

    @classmethod
    def load(cls, path: Path) -> "Results":
        if not path.exists():
            return cls()
        saved = json.loads(path.read_text())
        return cls([Run(**run) for run in saved["runs"]], saved["setting"])

    def save(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(self), indent=1))
        partial.replace(path)

    def add(self, run: Run, append: bool = False) -> None:
        """Unless it appends, it drops what earlier invocations measured of the same case and system."""
        stale = [] if append else [old for old in self.of(run.case, run.system) if old.batch != run.batch]
        self.runs = [old for old in self.runs if old not in stale] + [run]

    def of(self, case: str, system: str) -> list[Run]:
        return [run for run in self.runs if (run.case, run.system) == (case, system)]

    def rounds(self, case: str) -> int:
        return max((len(self.of(case, run.system)) for run in self.runs), default=0)

    def interleaved(self, case: str) -> bool:
        """Whether each invocation that measured the case ran all of its systems."""
        systems = {run.system for run in self.runs if run.case == case}
        return len({frozenset(run.batch for run in self.of(case, system)) for system in systems}) <= 1

    def values(self, case: str, system: str, name: str) -> list[float]:
        figures = (run.figure(name) for run in self.of(case, system))
        return [value for value in figures if value is not None]

    def median(self, case: str, system: str, name: str) -> float:
        if values := self.values(case, system, name):
            return statistics.median(values)
        raise UnmeasuredError

    def errors(self, case: str, system: str) -> list[str]:
        return [run.error for run in self.of(case, system) if run.error]

    def warm_up(self, case: str, system: str) -> float:
        """The share of CPU beyond the steady rate, or a near-empty run's share if that is more."""
        shares = self.values(case, system, "warm_up")
        if shares:
            shares = [statistics.median(shares)]
        if self.values("recovery", system, "start_cpu"):
            shares.append(
                min(1, self.median("recovery", system, "start_cpu") / self.median(case, system, "cpu"))
            )
        if not shares:
            raise UnmeasuredError
        return max(shares)
