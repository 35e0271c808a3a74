"""Freshness on a live topic. freshness_report.py judges and draws it."""

import json
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from confluent_kafka import KafkaException

from bench.exact import RunError
from bench.freshness_reader import BURST, Commit, Reader, files_an_hour, freshness_p99, latency_p99
from bench.meter import Meter, cpu_seconds
from bench.results import Figures
from bench.runs import follow
from bench.stage import Stage
from bench.systems import OURS, Job, Ours, peer_command
from bench.table import Table
from bench.workloads import SCHEMAS, Dataset
from rig.aws import BUCKET
from rig.catalogs import sqlite_catalog
from rig.process import HOST, Process, Scope, free_port, installed

RATE = 20_000  # records a second
SLOWER = 0.3  # seconds added to each commit in the second phase

# All in seconds.
TARGETS = (1, 10)
FIXED = 5  # the interval of the two daemons that differ only in being scraped
SCRAPE = 5
TUNED = (2, 10)  # a partitioned table's interval before `tune` is asked, and after
CONNECT_INTERVALS = (1, 5, 10)
WARM_UP, CONNECT_WARM_UP = 20, 40
SHORTEST_PHASE = 30  # three commits at the longest interval

_SCHEMA = SCHEMAS["narrow"]
_MEASURING = (
    r"^ingest/(freshness|internal/daemon/metrics|internal/daemon/server)\.|internal/stream\..*\.measure"
    r"|prometheus|^net/http\."
)
_MEASURED = r"internal/daemon/metrics\.\(?\*?timed"  # these only wrap calls to the store and the catalog


class _Topic:
    """A new topic, which gets records for so many seconds once it is started."""

    def __init__(self, stage: Stage, scope: Scope, seconds: int) -> None:
        self.name, self.dataset = scope.directory.name, Dataset("narrow", seconds * RATE)
        self.fingerprint = stage.fingerprint(self.dataset)
        self._scope, self._broker = scope, stage.broker
        stage.broker.create_topic(self.name, self.dataset.kafka_partitions)
        scope.cleanup.callback(stage.broker.delete_topic, self.name)

    def start(self) -> float:
        numbers = [self.dataset.kafka_partitions, self.dataset.records, RATE, BURST]
        command = [installed("BENCH_TOOL"), "stream", self._broker.address, self.name, *numbers]
        self._producer = self._scope.start("producer", [str(part) for part in command])
        self._producer.wait_for("the first records", self._producer.output)
        return time.time()

    def stamps(self) -> list[float]:
        """Waits for the last records, and returns each burst's Kafka timestamp."""
        if self._producer.wait(self.dataset.records / RATE + 60):
            raise RunError("Kafka did not take the records")
        stamps = [int(line) / 1000 for line in self._producer.output().split()]
        if max(stamp - stamps[0] - n * BURST / RATE for n, stamp in enumerate(stamps)) > 2:
            raise RunError("the producer fell 2 s behind its rate")
        return stamps


@dataclass
class _Subject:
    """One process, with a table and a reader of its own."""

    job: Job
    table: Table
    reader: Reader
    process: Process

    def get(self, path: str, encoding: str = "identity") -> bytes:
        request = Request(f"http://{self.job.listen}{path}", headers={"Accept-Encoding": encoding})
        with urlopen(request, timeout=30) as answer:
            return bytes(answer.read())

    def await_start(self) -> None:
        self.process.wait_for("a start", lambda: "msg=started" in self.process.output())

    def _rows(self) -> int:
        snapshot = self.table.catalog.load(self.table.name).current_snapshot()
        return int(snapshot.summary["total-records"] or 0) if snapshot and snapshot.summary else 0

    def finish(self, topic: _Topic) -> None:
        follow(Meter(self.process), self._rows, topic.dataset.records, 90)

    def commits(self, stage: Stage, topic: _Topic) -> list[Commit]:
        stage.checker.check_table(self.table.metadata(), _SCHEMA, topic.fingerprint)
        return self.reader.commits(stage.checker, topic.stamps())


def _with(ours: Ours, **defaults: Any) -> Ours:
    return replace(ours, defaults=ours.defaults | defaults)


def _start(
    stage: Stage,
    parent: Scope,
    topic: _Topic,
    command: Callable[[Job], list[str]],
    *,
    interval: int = FIXED,
    http: bool = False,
    endpoint: str | None = None,
    partition_by: str | None = None,
) -> _Subject:
    """With an endpoint, the table is in S3 and the process reaches that there."""
    scope = parent.cleanup.enter_context(stage.run_scope("subject"))
    catalog = seen = sqlite_catalog(scope)
    if endpoint:
        settings = catalog.settings | {"warehouse": f"s3://{BUCKET}/{scope.directory.name}"}
        catalog = replace(catalog, settings=settings, properties=stage.s3.properties)
        seen = replace(catalog, properties=catalog.properties | {"s3.endpoint": endpoint})
    table = Table(catalog, scope.directory.name, _SCHEMA, partition_by)
    listen = f"{HOST}:{free_port()}" if http else "off"
    job = Job(
        scope, stage.broker, seen, {table.name: topic.name}, len(_SCHEMA), interval=interval, listen=listen
    )
    return _Subject(
        job, table, scope.cleanup.enter_context(Reader(table)), scope.start("process", command(job))
    )


def _predicted_files_an_hour(ours: Ours, subject: _Subject, interval: int) -> float:
    command = [str(ours.binary), "tune", "--table", subject.table.name, f"--interval={interval}s", "--json"]
    done = subprocess.run(
        command, check=False, cwd=subject.job.scope.directory, capture_output=True, text=True, timeout=60
    )
    if done.returncode:
        raise RunError(f"tune: exit status {done.returncode}")
    [row] = [row for row in json.loads(done.stdout)["intervals"] if row["interval_seconds"] == interval]
    return float(row["files_per_day"]) / 24


def profile_share(profile: Path, focus: str, ignore: str) -> float:
    """The share of a CPU profile that has a function of `focus` on its stack, and none of `ignore`."""
    options = ["-top", "-nodefraction=0", "-unit=ms", f"-focus={focus}", f"-ignore={ignore}"]
    top = subprocess.check_output(["go", "tool", "pprof", *options, profile], text=True)
    [(part, whole)] = re.findall(r"accounting for ([\d.]+)(?:ms)?, .* of ([\d.]+)ms total", top)
    return float(part) / float(whole)


def side_by_side(stage: Stage, ours: Ours, phase: int) -> Figures:
    """Two runs, since five daemons and their broker would fill two cores."""
    return _with_targets(stage, ours, phase) | _with_intervals(stage, ours, phase)


def _watch(subjects: list[_Subject], scraped: list[_Subject], until: float) -> None:
    while (left := until - time.time()) > 0:
        if not all(subject.process.running for subject in subjects):
            raise RunError("a daemon exited")
        for subject in scraped:
            subject.get("/metrics", "gzip")  # as Prometheus asks
        time.sleep(min(left, SCRAPE))


def _begin(topic: _Topic, subjects: list[_Subject], phase: int) -> tuple[float, float, float]:
    """Returns when the first phase starts, when the second does, and when that ends."""
    for subject in subjects:
        subject.await_start()
    first = topic.start() + WARM_UP
    return first, first + phase, first + 2 * phase


def _end(topic: _Topic, subjects: list[_Subject]) -> None:
    topic.stamps()
    for subject in subjects:
        subject.finish(topic)
    if any(subject.process.stop() for subject in subjects):
        raise RunError("a daemon did not stop cleanly")


def _with_targets(stage: Stage, ours: Ours, phase: int) -> Figures:
    """A daemon for each target reads through a warm-up, a steady phase, and one with slower commits."""
    with stage.run_scope("freshness") as scope:
        topic = _Topic(stage, scope, WARM_UP + 2 * phase)
        port = free_port()
        tool = [str(installed("BENCH_TOOL")), "brake", f"{HOST}:{port}", stage.s3.endpoint, f"{SLOWER}s"]
        brake = scope.start("brake", tool)
        brake.wait_for_port(port)
        start = partial(_start, stage, scope, topic, http=True, endpoint=f"http://{HOST}:{port}")
        aimed = {
            target: start(_with(ours, checkpoint={"freshness": f"{target}s"}).command) for target in TARGETS
        }
        subjects = [*aimed.values()]
        steady, slow, end = _begin(topic, subjects, phase)
        claims: list[tuple[int, float, dict[str, Any]]] = []
        for until in (slow, end):
            _watch(subjects, [], until)
            for target, subject in aimed.items():
                claims.append((target, time.time(), json.loads(subject.get("/api/status"))["tables"][0]))
            brake.send(signal.SIGUSR1)
        _end(topic, subjects)

        histories = {target: subject.commits(stage, topic) for target, subject in aimed.items()}
        slowed = sum(slow + 1 < commit.seen for commits in histories.values() for commit in commits)
        if brake.output().count("delayed") < slowed:
            raise RunError("commits bypassed the delay")
        figures: Figures = {}
        for target, commits in histories.items():
            figures |= _point(commits, steady, slow, f"_{target}")
            figures |= _point(commits, slow, end, f"_slow_{target}")
        for target, at, status in claims:
            own = status["latency"]["kafka_to_commit_seconds"]["p99"]
            error = abs(own / latency_p99(histories[target], at - status["window_seconds"], at) - 1)
            figures[f"own_error_{target}"] = max(error, figures.get(f"own_error_{target}", 0))
        return figures


def _with_intervals(stage: Stage, ours: Ours, phase: int) -> Figures:
    """Twins show the cost of scraping. A third daemon gets the interval that `tune` was asked about."""
    with stage.run_scope("freshness") as scope:
        topic = _Topic(stage, scope, WARM_UP + 2 * phase)
        start = partial(_start, stage, scope, topic)
        plain = _with(ours, compaction={"enabled": False})
        profiled = replace(plain, arguments=[*ours.arguments, "--cpu-profile", "cpu.pprof"])
        scraped, unseen = start(profiled.command, http=True), start(profiled.command)
        tuned = start(plain.command, interval=TUNED[0], partition_by="region")
        subjects = [scraped, unseen, tuned]
        first, second, end = _begin(topic, subjects, phase)

        _watch(subjects, [scraped], first)
        before = [cpu_seconds(subject.process.pid) for subject in (scraped, unseen)]
        _watch(subjects, [scraped], second)
        predicted = _predicted_files_an_hour(ours, tuned, TUNED[1])
        plain.command(replace(tuned.job, interval=TUNED[1]))  # rewrites the config
        tuned.process.send(signal.SIGHUP)
        reloaded = time.time() + 2 * TUNED[0]  # checkpoints at the old interval may be under way
        _watch(subjects, [scraped], end)
        cpu = cpu_seconds(unseen.process.pid) - before[1]
        cost = (cpu_seconds(scraped.process.pid) - before[0]) / cpu - 1
        _end(topic, subjects)

        stage.checker.check_table(unseen.table.metadata(), _SCHEMA, topic.fingerprint)
        counted = files_an_hour(tuned.commits(stage, topic), reloaded, end)
        return _point(scraped.commits(stage, topic), first, end) | {
            "cpu_unscraped": cpu,
            "scraping_cost": cost,
            "tune_predicted": predicted,
            "tune_error": abs(predicted / counted - 1),
            "measuring_share": profile_share(
                scraped.job.scope.directory / "cpu.pprof", _MEASURING, _MEASURED
            ),
        }


def _point(commits: list[Commit], start: float, end: float, suffix: str = "") -> Figures:
    return {
        f"p99{suffix}": freshness_p99(commits, start, end),
        f"files{suffix}": files_an_hour(commits, start, end),
        f"snapshots{suffix}": 3600 / (end - start) * sum(start <= commit.seen < end for commit in commits),
    }


def connect(stage: Stage, interval: int) -> Figures:
    """The sink needs most of a core at this rate, so each interval has the machine to itself."""
    with stage.run_scope("freshness") as scope:
        window = max(15, 3 * interval)
        topic = _Topic(stage, scope, CONNECT_WARM_UP + window)
        sink = _start(stage, scope, topic, partial(peer_command, "connect"), interval=interval)

        def assigned() -> bool:
            try:
                held = stage.broker.group_assignments(f"connect-{sink.job.scope.directory.name}")
            except KafkaException:
                return False
            return len(held) == 2 and all(held)

        sink.process.wait_for("the sink's two tasks", assigned)
        start = topic.start() + CONNECT_WARM_UP
        topic.stamps()
        sink.finish(topic)
        sink.process.kill()
        commits = [commit for commit in sink.commits(stage, topic) if commit.stamps]
        # A cold JVM's backlog must not pass for its freshness.
        left = [a.seen - b.stamps[0][0] for a, b in pairwise(commits) if a.seen < start]
        if not left or left[-1] > 5:
            raise RunError("it had not caught up after its warm-up")
        return _point(commits, start, start + window)


def steps(
    stage: Stage, ours: Ours, systems: list[str], phase: int
) -> Iterator[tuple[str, str, Callable[[], Figures]]]:
    if OURS in systems:
        yield "freshness", OURS, partial(side_by_side, stage, ours, phase)
    if "connect" in systems:
        for interval in CONNECT_INTERVALS:
            yield f"freshness-{interval}", "connect", partial(connect, stage, interval)
