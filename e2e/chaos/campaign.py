"""One run: load, faults, recovery and the checks."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice, pairwise

from chaos import check
from chaos.activity import WORK
from chaos.faults import MILD, WEIGHTS, schedule
from chaos.fleet import Failure, Fleet
from chaos.growth import Sampler
from chaos.load import Load
from chaos.report import Report
from chaos.storm import PATIENCE, Storm
from rig.process import Scope, wait_for
from rig.services import Rig

COMPACT_EVERY = 4  # seconds


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    faults: int = 1000
    daemons: int = 2
    soak: float = 0  # minutes of mild faults, in place of `faults`
    readers: Sequence[str] = ("duckdb", "spark")
    gap: float = 0.5  # seconds from one fault to the next
    entries: str = "plain"


class Campaign:
    def __init__(self, rig: Rig, scope: Scope, plan: Plan, say: Callable[[str], None] = print) -> None:
        self.fleet = fleet = Fleet(rig, scope, plan.entries, plan.daemons, gentle=bool(plan.soak))
        self._plan, self._say = plan, say
        self._load = Load(rig.kafka.address, fleet.streams, plan.seed, 1 if plan.soak else 0.2)
        self._sampler = Sampler(fleet) if plan.soak else None
        planned = islice(schedule(plan.seed, WEIGHTS, plan.daemons), 0 if plan.soak else plan.faults)
        faults = chain(planned, schedule(plan.seed, MILD, plan.daemons))
        self._storm = Storm(fleet, faults, 5 if plan.soak else plan.gap, self._watch)
        self._compactors = cycle(fleet.daemons)
        self._began = self._spoke = self._compacted = self._extra_since = time.monotonic()

    def run(self) -> Report:
        plan, fleet = self._plan, self.fleet
        report = Report(plan.seed, plan.daemons, list(plan.readers))
        report.full_disk = "tmpfs" if fleet.daemons[0].disk.mounted else "RLIMIT_FSIZE"
        try:
            report.seconds = self._endure()
            report.recovery_seconds = self._recover()
        except Failure as failure:
            report.problems.append(str(failure))
        else:
            self._say("reading the tables back")
            for stream in fleet.streams:
                report.problems += check.read_back(fleet.rig, stream, plan.readers) + check.verify(
                    fleet, stream
                )
            report.problems += [f"{table} had no {work} between the faults" for table, work in self._undone()]
            report.trends = self._sampler.trends() if self._sampler else []
        report.problems += [f"halt: {halt}" for daemon in fleet.daemons for halt in daemon.halts()]
        report.problems += [
            f"growth: {t.measure} of {t.owner} went from {t.early:.0f} to {t.late:.0f}, past {t.limit:.0f}"
            for t in report.trends
            if t.late > t.limit
        ]
        self._count(report)
        return report

    def _endure(self) -> float:
        self._load.start()
        try:
            if self._sampler:
                client, streams = self.fleet.rig.rest.client, self.fleet.streams
                wait_for("the tables", lambda: all(client.table_exists(stream.table) for stream in streams))
            self._began = time.monotonic()
            self._storm.run(self._enough)
            return time.monotonic() - self._began
        finally:
            self._load.stop()

    def _enough(self) -> bool:
        now = time.monotonic()
        if self._plan.soak:
            return now - self._began > self._plan.soak * 60
        if self._storm.begun <= self._plan.faults:
            self._extra_since = now
        # A short run goes on until its faults have met each kind of work.
        return self._storm.begun >= self._plan.faults and (
            not self._undone() or now > self._extra_since + PATIENCE
        )

    def _undone(self) -> list[tuple[str, str]]:
        [done] = self._work(1)
        return [(s.table, work) for s in self.fleet.streams for work in WORK if not done[s.table, work]]

    def _work(self, parts: int) -> list[Counter[tuple[str, str]]]:
        """Counts the work in so many equal shares of the faults."""
        times = [at for at, _ in self._storm.hits] or [0]
        edges = [times[(len(times) - 1) * i // parts] for i in range(parts + 1)]
        return [self.fleet.activity.between(start, end) for start, end in pairwise(edges)]

    def _watch(self) -> None:
        self._load.check()
        for daemon in self.fleet.daemons:
            daemon.check()
        # A paused daemon would not answer.
        if self._sampler and not self._storm.hurts("process"):
            self._sampler.sample_if_due()
        now = time.monotonic()
        # A daemon compacts after 16 commits, and few live that long here.
        if not self._plan.soak and now > self._compacted + COMPACT_EVERY:
            self._compacted = now
            next(self._compactors).compact()
        if now > self._spoke + 30:
            self._spoke = now
            done = _totals(self._work(1)[0])
            self._say(f"{now - self._began:.0f} s: {len(self._storm.hits)} faults, {done}")

    def _recover(self) -> float:
        """The daemons must catch up as they are, and then stop cleanly."""
        began = time.monotonic()
        while behind := self.fleet.behind():
            for daemon in self.fleet.daemons:
                daemon.check()
            if time.monotonic() > began + PATIENCE:
                raise Failure(f"stall: {behind} had not caught up {PATIENCE} s after the last fault")
            time.sleep(0.2)
        took = time.monotonic() - began
        for daemon in self.fleet.daemons:
            daemon.kill_compaction()
            if status := daemon.process.stop():
                raise Failure(f"exit status {status} after SIGTERM; see {daemon.process.log}")
        return took

    def _count(self, report: Report) -> None:
        hits = Counter(kind for _, kind in self._storm.hits)
        report.faults = {kind: hits[kind] for kind in WEIGHTS if hits[kind]}
        report.misses = dict(self._storm.misses)
        report.aborted_records = self._load.aborted
        report.work_by_quarter = [_totals(done) for done in self._work(4)]
        [done] = self._work(1)
        for s in self.fleet.streams:
            tables = s.by_table().values()
            sizes = {
                "records": len(s.committed),
                "tables": sum(any(not record.bad for record in records) for records in tables),
                "rows": sum(len(s.rows(records)) for records in tables),
                "dead_letters": sum(len(s.letters(records)) for records in tables),
            }
            report.tables[s.table] = sizes | {work: done[s.table, work] for work in WORK}


def _totals(done: Counter[tuple[str, str]]) -> dict[str, int]:
    return {work: sum(n for (_, kind), n in done.items() if kind == work) for work in WORK}
