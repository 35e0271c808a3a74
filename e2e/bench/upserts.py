"""Random upserts into a large table: their rate, the cost of a commit, and a steady load."""

import json
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

from bench import runs
from bench.exact import Fingerprint, RunError
from bench.meter import Meter, Sample
from bench.results import Figures
from bench.stage import Stage
from bench.systems import OURS, Job, Ours, spark_merge_command
from bench.table import Table
from bench.workloads import SCHEMAS, WORKLOADS, Dataset
from rig.catalogs import sqlite_catalog
from rig.process import Scope

MEMORY = 1024  # MiB
VERSIONS = (2, 3)
SPARK_BATCHES = 4
SPARK_SECONDS = 150  # after which it starts no further batch
COMMITS, WARM_COMMITS = 12, 3
STEADY_SECONDS, STEADY_PARTS = 60, 4
LEVELS = {"data_files": "Data files", "delete_files": "Delete files", "deleted": "Deleted rows"}

_SCHEMA = SCHEMAS["narrow"]
# The same event in two topics. Each makes ingest bring its index up to date.
_FIRST, _LAST = Dataset("narrow", 1), Dataset("narrow", 1, kafka_partitions=1)


@dataclass(frozen=True)
class Size:
    """A table that holds the last four fifths of a topic of so many narrow events, and the first event."""

    records: int

    @property
    def ids(self) -> range:
        return range(self.records // 20 * 4, self.records // 4 * 4)

    def upserts(self, percent: int) -> Dataset:
        """The count divides evenly among Kafka's partitions in each of Spark's batches."""
        step = 4 * SPARK_BATCHES
        return Dataset("narrow", max(1, len(self.ids) * percent // 100 // step) * step, ids=self.ids)


@dataclass(frozen=True)
class _Base:
    table: Table
    state: Path  # a state_dir with the table's index
    hashes: str  # the checker's table of its rows


@dataclass
class Upserts:
    stage: Stage
    ours: Ours
    records: int
    limit: float
    _bases: dict[Size, _Base] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.ours = replace(self.ours, memory=MEMORY)
        self.large, self.small = Size(self.records), Size(self.records // 10)
        self.backlog = self.large.upserts(30)
        # Each half of the steady load outlasts a file, which is rewritten once it has lost half its rows.
        self.busy = Size(self.records // 20)
        self.steady = self.busy.upserts(240)

    def step(self, case: str) -> tuple[str, Callable[[], Figures]]:
        """Returns the system that runs a case, and how."""
        steps: dict[str, Callable[[], Figures]] = {
            "upsert-index": partial(self._build, self.large),
            "upsert-append": self._append,
            "upsert-spark": self._merge,
        }
        for version in VERSIONS:
            steps[f"upsert-v{version}"] = partial(self._catch_up, version)
            steps[f"upsert-small-v{version}"] = partial(self._commits, self.small, version)
            steps[f"upsert-large-v{version}"] = partial(self._commits, self.large, version)
            steps[f"upsert-steady-v{version}"] = partial(self._steady, version)
        return "spark" if case == "upsert-spark" else OURS, steps[case]

    def load(self) -> None:
        for size in (self.large, self.small, self.busy):
            self.stage.topic(Dataset("narrow", size.records))
            self.stage.fingerprint(Dataset("narrow", size.ids.start))
        for dataset in (self.backlog, _FIRST, _LAST):
            self.stage.topic(dataset)
        for dataset in (self._rounds(self.small), self._rounds(self.large), self.steady):
            self.stage.hashes(dataset)

    def _job(self, scope: Scope, table: Table, topic: str) -> Job:
        return Job(scope, self.stage.broker, table.catalog, {table.name: topic}, len(_SCHEMA))

    def _upserting(self, **settings: object) -> Ours:
        return replace(self.ours, defaults=self.ours.defaults | {"mode": "upsert", "key": ["id"]} | settings)

    def _finish(self, scope: Scope, name: str, command: list[str]) -> tuple[Sample, int]:
        """Returns what a process has used at its end, and its peak RSS."""
        meter = Meter(scope.start(name, command))
        return runs.follow(meter, lambda: 0, None, self.limit), meter.peak_rss

    def _upsert(self, scope: Scope, table: Table, dataset: Dataset) -> tuple[Sample, int]:
        topic = self.stage.topic(dataset)
        self.stage.warm(topic)
        command = self._upserting().command(self._job(scope, table, topic), "--until-caught-up")
        return self._finish(scope, topic, command)

    def _build(self, size: Size) -> Figures:
        """Fills a table by appending, and measures the first upsert, which has to index it."""
        stage, scope = self.stage, self.stage.lasting_scope(f"base-{size.records}")
        whole = Dataset("narrow", size.records)
        table = Table(sqlite_catalog(scope), "upserts", _SCHEMA)
        fill = self.ours.command(self._job(scope, table, stage.topic(whole)), "--until-caught-up")
        for partition in range(whole.kafka_partitions):
            move = ["--partition", str(partition), "--to", str(size.ids.start // whole.kafka_partitions)]
            scope.run("offsets", [self.ours.binary, "offsets", "set", *move, "--yes"])
        self._finish(scope, "fill", fill)
        end, rss = self._upsert(scope, table, _FIRST)

        parts = map(stage.fingerprint, (whole, Dataset("narrow", size.ids.start), _FIRST))
        expected = Fingerprint(
            *(total - skipped + first for total, skipped, first in zip(*parts, strict=True))
        )
        base = _Base(table, scope.directory / "state", f"base_{size.records}")
        stage.checker.keep_table(base.hashes, table.metadata(), _SCHEMA, expected)
        self._bases[size] = base
        return self._figures(len(size.ids), end, rss) | {
            "index_bytes": sum(path.stat().st_size for path in base.state.rglob("*") if path.is_file())
        }

    @staticmethod
    def _figures(records: int, end: Sample, rss: int) -> Figures:
        return {
            "records": records,
            "cpu": end.cpu,
            "seconds": end.seconds,
            "rss": rss,
            "memory": MEMORY << 20,
        }

    @contextmanager
    def _copy(self, name: str, size: Size, version: int) -> Iterator[tuple[Scope, Table]]:
        """Every run starts from the same files and the same index."""
        if size not in self._bases:
            self._build(size)
        base = self._bases[size]
        with (
            self.stage.run_scope(name) as scope,
            base.table.borrowed(sqlite_catalog(scope), version) as table,
        ):
            shutil.copytree(base.state, scope.directory / "state")
            for entry in table.files():
                Path(entry.data_file.file_path.removeprefix("file://")).read_bytes()  # into the page cache
            yield scope, table

    def _check(self, table: Table, size: Size, upserts: Dataset, count: int) -> None:
        checker = self.stage.checker
        expected = checker.after_upserts(self._bases[size].hashes, self.stage.hashes(upserts), count)
        checker.check_table(table.metadata(), _SCHEMA, expected)

    def _append(self) -> Figures:
        plain = runs.Conditions()
        return runs.catch_up(self.stage, OURS, self.ours, WORKLOADS["main"], self.backlog, self.limit, plain)

    def _catch_up(self, version: int) -> Figures:
        """Then pays what the upserts owe: the table ends as it began, with no deletes and a current index."""
        with self._copy(OURS, self.large, version) as (scope, table):
            before = len(table.snapshots())
            end, rss = self._upsert(scope, table, self.backlog)
            commits = sum("added-records" in summary for summary in table.snapshots()[before:])
            self._check(table, self.large, self.backlog, self.backlog.records)

            compact = ["env", *self.ours.environment, str(self.ours.binary), "compact", "--full"]
            compacted, compact_rss = self._finish(scope, "compact", compact)
            if int(table.snapshots()[-1]["total-records"]) != len(self.large.ids) + 1:
                raise RunError("compaction left deleted rows")
            indexed, index_rss = self._upsert(scope, table, _LAST)
            self._check(table, self.large, self.backlog, self.backlog.records)
            return self._figures(self.backlog.records, end, max(rss, compact_rss, index_rss)) | {
                "commits": commits,
                "compact_cpu": compacted.cpu,
                "index_cpu": indexed.cpu,
                "settled_cpu": end.cpu + compacted.cpu + indexed.cpu,
                "settled_seconds": end.seconds + compacted.seconds + indexed.seconds,
            }

    def _merge(self) -> Figures:
        """Leaves out the start and the first batch."""
        topic, batch = self.stage.topic(self.backlog), self.backlog.records // SPARK_BATCHES
        with self._copy("spark", self.large, 3) as (scope, table):
            self.stage.warm(topic)
            command = spark_merge_command(self._job(scope, table, topic), batch)
            _, rss = self._finish(scope, "spark", [*command, str(SPARK_BATCHES), str(SPARK_SECONDS)])
            ends = re.findall(r"batch cpu=(\S+) seconds=(\S+)", (scope.directory / "spark.log").read_text())
            with self.stage.checker.uncached():  # its cache mixes up vectors that share a file, as Spark's do
                self._check(table, self.large, self.backlog, len(ends) * batch)
            cpu, seconds = (float(last) - float(first) for first, last in zip(ends[0], ends[-1], strict=True))
            warm = len(ends) - 1
            return {"records": warm * batch, "cpu": cpu, "seconds": seconds, "rss": rss, "commits": warm}

    @contextmanager
    def _daemon(
        self, size: Size, version: int, upserts: Dataset, **settings: object
    ) -> Iterator[tuple[Table, "_Feed"]]:
        """Runs ingest on an empty topic, and afterwards checks the table against what was sent."""
        broker = self.stage.broker
        with self._copy(OURS, size, version) as (scope, table), self.stage.file(upserts).open("rb") as lines:
            topic = scope.directory.name
            broker.create_topic(topic, upserts.kafka_partitions)
            scope.cleanup.callback(broker.delete_topic, topic)
            command = self._upserting(**settings).command(self._job(scope, table, topic))
            feed = _Feed(self, Meter(scope.start(OURS, command)), table, topic, lines)
            yield table, feed
            feed.settle()
            feed.meter.process.kill()
            self._check(table, size, upserts, feed.sent)

    def _rounds(self, size: Size) -> Dataset:
        each = max(1, len(self.large.ids) // 2000)
        return Dataset("narrow", each * (WARM_COMMITS + COMMITS), ids=size.ids)

    def _commits(self, size: Size, version: int) -> Figures:
        """Each round is sent just after a commit, so that it falls within one interval."""
        upserts = self._rounds(size)
        each = upserts.records // (WARM_COMMITS + COMMITS)
        settings = {"checkpoint": {"interval": "1s"}, "compaction": {"enabled": False}}
        with self._daemon(size, version, upserts, **settings) as (table, feed):
            ends = []
            for _ in range(WARM_COMMITS + COMMITS):
                feed.send(each)
                ends.append((feed.settle().cpu, len(table.snapshots())))
            (first_cpu, first), (last_cpu, last) = ends[WARM_COMMITS - 1], ends[-1]
            return {
                "rows": len(size.ids),
                "round": each,
                "round_cpu": (last_cpu - first_cpu) / COMMITS,
                "commits": last - first,
                "rss": feed.meter.peak_rss,
                "memory": MEMORY << 20,
            }

    def _steady(self, version: int) -> Figures:
        """Gives the highest of each level in each part of the run, as NAME@PART."""
        upserts, live, ticks = self.steady, len(self.busy.ids) + 1, STEADY_SECONDS * 10
        figures: Figures = {}
        with self._daemon(self.busy, version, upserts, checkpoint={"interval": "500ms"}) as (table, feed):
            feed.send(1)
            start, began = feed.settle(), time.monotonic()
            for tick in range(ticks):
                feed.send(upserts.records * (tick + 1) // ticks - feed.sent)
                time.sleep(max(0, began + (tick + 1) / 10 - time.monotonic()))
                summary, waiting = table.snapshots()[-1], feed.sent - feed.committed()
                levels = {
                    "data_files": int(summary["total-data-files"]),
                    "delete_files": int(summary["total-delete-files"]),
                    "deleted": int(summary["total-records"]) / live - 1,
                    "behind": waiting * STEADY_SECONDS / upserts.records,
                }
                for name, level in levels.items():
                    part = f"{name}@{1 + tick * STEADY_PARTS // ticks}"
                    figures[part] = max(figures.get(part, 0), level)
            end = feed.settle()
            used = Sample(end.seconds - start.seconds, end.cpu - start.cpu, 0)
            return figures | self._figures(upserts.records, used, feed.meter.peak_rss) | {"rows": live - 1}


class _Feed:
    """Sends a file's lines to a running daemon."""

    def __init__(
        self, upserts: Upserts, meter: Meter, table: Table, topic: str, lines: Iterator[bytes]
    ) -> None:
        self.meter, self.sent = meter, 0
        self._table, self._topic, self._lines, self._limit = table, topic, lines, upserts.limit
        self._sender = upserts.stage.broker.sender(topic)

    def send(self, count: int) -> None:
        for line in islice(self._lines, count):
            self._sender.send(line, self.sent % 4)
            self.sent += 1
        self._sender.flush()

    def committed(self) -> int:
        topics = json.loads(self._table.snapshots()[-1]["ingest.offsets"])["topics"]
        return sum(offset or 0 for offset in topics.get(self._topic, {}).get("next", []))

    def settle(self) -> Sample:
        return runs.follow(self.meter, self.committed, self.sent, self._limit)
