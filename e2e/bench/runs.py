"""One measured run of one system. Each returns its figures, or raises RunError."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from bench.exact import RunError
from bench.meter import Meter, Sample, cpu_seconds, idle, warm_up_share
from bench.results import Figures
from bench.stage import HERE, Stage
from bench.systems import OURS, Job, Ours, peer_command
from bench.table import Table
from bench.workloads import SCHEMAS, Dataset, Workload
from rig.catalogs import sqlite_catalog
from rig.process import Process

RECOVERY_RECORDS = 20_000


@dataclass(frozen=True)
class Conditions:
    """What a scenario changes. A delay, even of 0, puts S3 and a REST catalog behind proxies."""

    delay: float | None = None
    stall: float = 0
    core: int | None = None
    ordered: bool = False


def _failure(process: Process) -> RunError:
    status = process.wait()
    return RunError("out of memory" if "OutOfMemoryError" in process.output() else f"exit status {status}")


def follow(meter: Meter, rows: Callable[[], int], until: int | None, limit: float) -> Sample:
    """Samples until the table has `until` rows or, if that is None, until the process exits cleanly."""
    while True:
        exited = meter.exited()
        sample = meter.sample(rows())
        if until is not None and sample.rows >= until:
            return sample
        if exited:
            if until is None and meter.process.wait() == 0:
                return sample
            raise _failure(meter.process)
        if "Task is being killed" in meter.process.output():  # Kafka Connect outlives its tasks
            raise RunError("a task failed")
        if sample.seconds > limit:
            raise RunError(f"over {limit:g} s, with {sample.rows:,} rows committed")
        time.sleep(0.05)


def catch_up(
    stage: Stage,
    system: str,
    ours: Ours,
    workload: Workload,
    dataset: Dataset,
    limit: float,
    conditions: Conditions,
) -> Figures:
    """Moves a loaded topic into an empty table."""
    topic, schema = stage.topic(dataset), SCHEMAS[dataset.shape]
    with stage.run_scope(system) as scope:
        if conditions.delay is None:
            catalog = seen = sqlite_catalog(scope)
            proxies: list[Process] = []
        else:
            catalog = stage.rest
            seen, proxies = stage.slow_rest(scope, conditions.delay, conditions.stall)
        table = Table(catalog, scope.directory.name, schema, workload.partition_by, workload.crowded)
        job = Job(scope, stage.broker, seen, {table.name: topic}, len(schema), workload.crowded)
        command = ours.command(job, "--until-caught-up") if system == OURS else peer_command(system, job)
        if conditions.core is not None:
            command = ["taskset", "--cpu-list", str(conditions.core), *command]

        stage.warm(topic)
        broker_cpu = cpu_seconds(stage.broker.process.pid)
        meter = Meter(scope.start(system, command))
        end = follow(meter, table.rows, None if system == OURS else dataset.records, limit)
        broker_cpu = cpu_seconds(stage.broker.process.pid) - broker_cpu
        meter.process.kill()

        if not all("request" in proxy.output() for proxy in proxies):
            raise RunError("a proxy was bypassed")
        stage.checker.check_table(table.metadata(), schema, stage.fingerprint(dataset))
        files = table.files()
        per_partition = Counter((entry.snapshot_id, repr(entry.data_file.partition)) for entry in files)
        # Only a peer has to wait for its interval. Any waiting of ours counts against it.
        idle_seconds, idle_cpu = (0, 0) if system == OURS else idle(meter.samples)
        figures: Figures = {
            "records": dataset.records,
            "seconds": end.seconds - idle_seconds,
            "cpu": end.cpu - idle_cpu,
            "idle_seconds": idle_seconds,
            "broker_cpu": broker_cpu,
            "rss": meter.peak_rss,
            "bytes": sum(entry.data_file.file_size_in_bytes for entry in files),
            "commits": len({entry.snapshot_id for entry in files}),
            "files_per_partition": max(per_partition.values()),
        }
        if system == OURS:
            figures["memory"] = ours.memory << 20
        elif (share := warm_up_share(meter.samples)) is not None:
            figures["warm_up"] = share
        if conditions.ordered:
            paths = [(entry.sequence_number or 0, entry.data_file.file_path) for entry in files]
            figures["out_of_order"] = stage.checker.out_of_order(paths)
        return figures


def recover(stage: Stage, system: str, ours: Ours, limit: float) -> Figures:
    """Commits a few records, kills the system, and restarts it with as many again waiting."""
    dataset = Dataset("narrow", RECOVERY_RECORDS)
    lines, half = stage.file(dataset).read_bytes().splitlines(), RECOVERY_RECORDS // 2
    with stage.run_scope(system) as scope:
        topic = scope.directory.name
        stage.broker.create_topic(topic, dataset.kafka_partitions)
        scope.cleanup.callback(stage.broker.delete_topic, topic)
        table = Table(sqlite_catalog(scope), topic, SCHEMAS[dataset.shape])
        job = Job(scope, stage.broker, table.catalog, {table.name: topic}, len(table.schema))

        def start(name: str) -> Meter:
            return Meter(
                scope.start(name, ours.command(job) if system == OURS else peer_command(system, job))
            )

        stage.broker.produce(topic, lines[:half], dataset.kafka_partitions)
        meter = start("first")
        first = follow(meter, table.rows, 1, limit)
        _, idle_cpu = idle(meter.samples)
        meter.process.kill()

        committed = table.rows()
        stage.broker.produce(topic, lines[half:], dataset.kafka_partitions)
        meter = start("second")
        recovered = follow(meter, table.rows, committed + 1, limit)
        follow(meter, table.rows, dataset.records, limit)
        meter.process.kill()
        stage.checker.check_table(table.metadata(), table.schema, stage.fingerprint(dataset))
        return {
            "first_commit": first.seconds,
            "start_cpu": first.cpu - idle_cpu,
            "recovery": recovered.seconds,
        }


def convert(stage: Stage, system: str, dataset: Dataset, limit: float) -> Figures:
    source, expected = stage.file(dataset), stage.fingerprint(dataset)
    with stage.run_scope(system) as scope:
        python = ["env", f"PYTHONPATH={HERE.parent}", sys.executable, "-m", "bench.convert"]
        meter = Meter(scope.start(system, [*python, system, dataset.shape, source]))
        follow(meter, lambda: 0, None, limit)
        output = scope.directory / "out.parquet"
        stage.checker.check_parquet(output, SCHEMAS[dataset.shape], expected)
        figures: Figures = json.loads(meter.process.output().splitlines()[-1])
        return figures | {"records": dataset.records, "bytes": output.stat().st_size}
