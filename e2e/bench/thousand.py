"""Many tables with a trickle of records each: new, with a full history, and beside one that halts and one that is slow."""

import re
import signal
import sqlite3
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from confluent_kafka.cimpl import NewTopic

from bench.exact import RunError
from bench.maintenance import percentile
from bench.meter import Meter, connections, cpu_seconds
from bench.results import Figures
from bench.snapshots import with_full_history
from bench.stage import Stage
from bench.systems import Job, Ours, declared
from bench.table import Table
from bench.workloads import SCHEMAS, Dataset
from rig.aws import BUCKET
from rig.catalogs import sqlite_catalog
from rig.process import HOST, Process, Scope, free_port, installed

WAYS = {"thousand-pattern": "A topic each, by `topic_pattern`", "thousand-route": "One topic, by `route`"}
PHASES = {"new": "New", "history": "With 300 snapshots each", "trouble": "Beside a halted and a slow table"}
MEMORY = 512  # MiB; ingest's default
PERIOD = 1.5  # seconds between a table's records
SLOW_COMMIT = 60  # seconds
SLOW, HALTING = 0, 1  # the numbers of those tables
FEWEST = 3  # tables
SHORTEST_PHASE = 15  # seconds; each table has a checkpoint in that time

_MOST_ROUNDS = 800  # records for each table
_PARTITIONS = 4  # of the routed topic
_SCHEMA = SCHEMAS["narrow"]
_DEFAULTS = {"evolve": True, "kafka_columns": ["topic", "partition", "offset", "timestamp"]}


def dataset(tables: int) -> Dataset:
    return Dataset("narrow", tables * _MOST_ROUNDS)


class _Load:
    """Table n gets the records whose id leaves n when divided by the number of tables, all in one Kafka partition."""

    def __init__(self, stage: Stage, scope: Scope, count: int, routed: bool) -> None:
        name, admin = scope.directory.name, stage.broker.admin
        self.sent: list[float] = []  # when, by id
        self.entry: dict[str, Any]
        if routed:
            self._places = [(name, n % _PARTITIONS) for n in range(count)]
            route = f"CAST(id % {count} AS VARCHAR)"
            self.entry = {"name": "bench.t_{route}", "topics": [name], "route": route, "max_tables": count}
        else:
            self._places = [(f"{name}-{n}", 0) for n in range(count)]
            self.entry = {"name": "bench.t_{1}", "topic_pattern": rf"{name}-(\d+)"}
        topics = sorted({topic for topic, _ in self._places})
        for created in admin.create_topics(
            [NewTopic(t, _PARTITIONS if routed else 1, 1) for t in topics]
        ).values():
            created.result()
        scope.cleanup.callback(lambda: [gone.result() for gone in admin.delete_topics(topics).values()])
        self._lines = scope.cleanup.enter_context(stage.file(dataset(count)).open("rb"))
        self._sender = stage.broker.sender("")
        for _ in range(count):
            self._send_next()
        self._sender.flush()
        self._began = time.time() - PERIOD

    def send(self, table: int, value: bytes) -> None:
        topic, partition = self._places[table]
        self._sender.producer.produce(topic, value, partition=partition)
        self._sender.producer.poll(0)  # a record stays in the queue until it is reported

    def _send_next(self) -> None:
        if not (line := self._lines.readline().rstrip()):
            raise RunError("the run outlasted its records")
        self.send(len(self.sent) % len(self._places), line)
        self.sent.append(time.time())

    def send_due(self) -> None:
        while len(self.sent) < (time.time() - self._began) / PERIOD * len(self._places):
            self._send_next()

    def finish(self) -> int:
        """Gives all tables the same number of records, and returns it."""
        while len(self.sent) % len(self._places):
            self._send_next()
        self._sender.flush()
        return len(self.sent) // len(self._places)


class _Run:
    """One thread sends the records and watches the catalog, ten times a second."""

    def __init__(
        self, stage: Stage, ours: Ours, scope: Scope, count: int, routed: bool, limit: float
    ) -> None:
        self._stage, self._scope, self._limit = stage, scope, limit
        self._port = free_port()
        self._brake = self._start_brake()
        catalog = sqlite_catalog(scope)
        self._tables = [Table(catalog, f"t_{n}", _SCHEMA, create=False) for n in range(count)]
        # Only this one is made beforehand, so as to put it on S3, behind the brake.
        replace(catalog, properties=stage.s3.properties).client.create_table(
            self._tables[SLOW].name,
            _SCHEMA,
            location=f"s3://{BUCKET}/{scope.directory.name}",
            properties={"ingest.route": str(SLOW)} if routed else {},
        )
        path = catalog.settings["uri"].removeprefix("sqlite:///")
        self._database = scope.cleanup.enter_context(closing(sqlite3.connect(path, timeout=30)))
        self._load = _Load(stage, scope, count, routed)
        job = Job(
            scope, stage.broker, catalog, {}, 0, entries=[self._load.entry | {"schema": declared(_SCHEMA)}]
        )
        environment = [f"AWS_ENDPOINT_URL_S3=http://{HOST}:{self._port}", *ours.environment]
        ours = replace(ours, memory=MEMORY, environment=environment, defaults=_DEFAULTS | ours.defaults)
        self._command = ours.command(job)
        self._locations: dict[int, str] = {}
        self._rows = [0] * count
        self._peaks = [0.0] * count  # of the age of a table's oldest missing record, in this window
        self._commits = self._connections = 0
        self._sending = True

    def _start_brake(self) -> Process:
        arguments = [f"{HOST}:{self._port}", self._stage.s3.endpoint, f"{SLOW_COMMIT}s"]
        brake = self._scope.start("brake", [installed("BENCH_TOOL"), "brake", *arguments])
        brake.wait_for_port(self._port)
        return brake

    def _read(self, location: str) -> bytes:
        if location.startswith("s3:"):
            key = location.removeprefix(f"s3://{BUCKET}/")
            return bytes(self._stage.s3.client.get_object(Bucket=BUCKET, Key=key)["Body"].read())
        return Path(location.removeprefix("file://")).read_bytes()

    def _note_age(self, table: int) -> None:
        oldest = self._rows[table] * len(self._tables) + table
        if oldest < len(self._load.sent):
            self._peaks[table] = max(self._peaks[table], time.time() - self._load.sent[oldest])

    def _look(self) -> None:
        for name, location in self._database.execute(
            "SELECT table_name, metadata_location FROM iceberg_tables"
        ).fetchall():
            if not name[2:].isdigit() or self._locations.get(table := int(name[2:])) == location:
                continue
            self._locations[table] = location
            # Parsing all that JSON would take a good part of a core.
            rows = max(map(int, re.findall(rb'"total-records": ?"(\d+)"', self._read(location))), default=0)
            if rows > self._rows[table]:
                self._note_age(table)
                self._rows[table], self._commits = rows, self._commits + 1

    def _until(self, what: str, done: Callable[[], object]) -> None:
        deadline, counted = time.monotonic() + self._limit, 0.0
        while not done():
            if not self._meter.process.running:
                raise RunError(f"exit status {self._meter.process.wait()} while waiting for {what}")
            if time.monotonic() > deadline:
                raise RunError(f"waited {self._limit:g} s for {what}")
            if self._sending:
                self._load.send_due()
            self._look()
            if (now := self._meter.sample(0).seconds) > counted + 0.5:
                held = connections(self._meter.process.pid, self._stage.broker.port)
                self._connections, counted = max(self._connections, held), now
            time.sleep(0.1)

    def _start(self, name: str) -> float:
        """Returns how long it takes until each table has committed."""
        self._look()
        before, self._connections = self._rows[:], 0
        self._meter = Meter(self._scope.start(name, self._command))
        self._until(
            "a commit to each table", lambda: all(a < b for a, b in zip(before, self._rows, strict=True))
        )
        return self._meter.sample(0).seconds

    def _window(self, seconds: float) -> Figures:
        """Memory and connections are the peaks since the process started."""
        pid, others = self._meter.process.pid, range(HALTING + 1, len(self._tables))
        began, cpu = time.monotonic(), cpu_seconds(pid)
        self._peaks, self._commits = [0.0] * len(self._tables), 0
        self._until("the window's end", lambda: time.monotonic() > began + seconds)
        for table in others:
            self._note_age(table)
        took, peaks = time.monotonic() - began, [self._peaks[table] for table in others]
        return {
            "cores": (cpu_seconds(pid) - cpu) / took,
            "rss": self._meter.peak_rss,
            "connections": self._connections,
            "commits": self._commits / took,
            "stale": statistics.median(peaks),
            "stale_p99": percentile(peaks, 0.99),
        }

    def new(self, window: float) -> Figures:
        return {"start": self._start("new")} | self._window(window)

    def history(self, window: float) -> Figures:
        if status := self._meter.process.stop():
            raise RunError(f"exit status {status} after SIGTERM")
        self._look()
        moves = [(with_full_history(at), at) for table, at in self._locations.items() if table != SLOW]
        with self._database:
            self._database.executemany(
                "UPDATE iceberg_tables SET metadata_location = ? WHERE metadata_location = ?", moves
            )
        size = statistics.median(len(self._read(location)) for location, _ in moves)
        return {"metadata": size, "start": self._start("history")} | self._window(window)

    def trouble(self, window: float) -> Figures:
        self._brake.send(signal.SIGUSR1)
        self._load.send(HALTING, b'{"id":%d,"store":"none"}' % HALTING)
        figures = self._window(window)
        if "delayed" not in self._brake.output() or "halted" not in self._meter.process.output():
            raise RunError("no table was slow, or none halted")
        return figures

    def check(self) -> None:
        """The slow table must catch up once the brake is off. The halted one must hold its first records."""
        self._brake.kill()
        self._start_brake()
        self._sending, rounds = False, self._load.finish()
        others = [table for table in range(len(self._tables)) if table != HALTING]
        self._until("the last records", lambda: all(self._rows[table] >= rounds for table in others))
        self._meter.process.kill()
        self._look()
        count, checker = len(self._tables), self._stage.checker
        hashes = self._stage.hashes(dataset(count))
        expected = checker.of_dealt_hashes(hashes, count, rounds)
        expected[HALTING] = checker.of_dealt_hashes(hashes, count, self._rows[HALTING])[HALTING]
        for table, rows in zip(self._tables, expected, strict=True):
            checker.check_table(table.metadata(), _SCHEMA, rows)


def thousand(stage: Stage, ours: Ours, case: str, count: int, window: float, limit: float) -> Figures:
    """Gives each phase's figures as PHASE_NAME."""
    with stage.run_scope("thousand") as scope:
        run = _Run(stage, ours, scope, count, case == "thousand-route", limit)
        figures: Figures = {"tables": count, "memory": MEMORY << 20}
        for phase, measure in zip(PHASES, (run.new, run.history, run.trouble), strict=True):
            found = measure(window)
            print(
                f"  {case}, {phase}:", *(f"{name}={value:,.2f}" for name, value in found.items()), flush=True
            )
            figures |= {f"{phase}_{name}": value for name, value in found.items()}
        run.check()
        return figures
