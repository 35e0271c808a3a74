"""Compaction and expiry: a long life of small checkpoints, and many small files at once. No Kafka."""

import json
import math
import re
import statistics
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyiceberg.transforms import IdentityTransform

from bench.exact import RunError
from bench.meter import Meter
from bench.results import Figures
from bench.runs import follow
from bench.stage import Stage
from bench.systems import OURS, Ours, spark_rewrite_command
from bench.table import Table
from bench.workloads import SCHEMAS, Dataset
from rig.catalogs import sqlite_catalog
from rig.process import Scope, installed

SPANS = 20  # a long run is reported in so many equal parts
CHECKPOINT_ROWS = 200
SMALL_FILE_ROWS = 500
SORT_KEY = "trace"  # random, so that every input overlaps every other

_SCHEMA = SCHEMAS["narrow"]
_SCANS = {
    "scan": f"SELECT max(hash({', '.join(_SCHEMA.names)})) FROM iceberg_scan(?)",
    "query": "SELECT kind, sum(total) FROM iceberg_scan(?) GROUP BY kind",
}


@dataclass(frozen=True)
class Rewrite:
    title: str
    divisor: int  # of the number of checkpoints, which gives the number of files
    sort: bool = False


REWRITES = {
    "rewrite": Rewrite("Small files", 10),
    "rewrite-10": Rewrite("Ten times as many", 1),
    "rewrite-sorted": Rewrite("Ten times as many, sorted", 1, sort=True),
}


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def spans(history: dict[str, list[float]]) -> Figures:
    """Sums up each span of the tool's series, which have a value per checkpoint, as NAME@SPAN."""
    figures = {}
    for name, series in history.items():
        for span in range(1, SPANS + 1):
            values = series[(span - 1) * len(series) // SPANS : span * len(series) // SPANS]
            figures[f"{name}@{span}"] = statistics.median(values)
            figures[f"{name}_p99@{span}"] = percentile(values, 0.99)
    return figures


@dataclass
class Maintenance:
    stage: Stage
    ours: Ours
    checkpoints: int
    limit: float
    _originals: dict[int, Table] = field(default_factory=dict)

    def _tool(self, scope: Scope, table: Table, *arguments: object, **settings: Any) -> None:
        self.ours.configure_without_kafka(scope, table.catalog, table.name, settings)
        command = [str(installed("BENCH_TOOL")), *map(str, arguments)]
        process = scope.start(f"{arguments[0]}-{table.name}", ["env", *self.ours.environment, *command])
        follow(Meter(process), lambda: 0, None, self.limit)

    def _compact(self, scope: Scope, table: Table) -> list[str]:
        self.ours.configure_without_kafka(scope, table.catalog, table.name, {})
        return ["env", *self.ours.environment, str(self.ours.binary), "compact", "--table", table.name]

    def _check(self, table: Table, rows: int) -> None:
        self.stage.checker.check_table(
            table.metadata(), _SCHEMA, self.stage.fingerprint(Dataset("narrow", rows))
        )

    def long_run(self) -> Figures:
        rows = self.checkpoints * CHECKPOINT_ROWS
        with self.stage.run_scope("checkpoints") as scope:
            catalog = sqlite_catalog(scope)
            table, whole = Table(catalog, "checkpoints", _SCHEMA), Table(catalog, "whole", _SCHEMA)
            # PyIceberg made the table, so expiry must be asked for. This is the default's value.
            self._tool(
                scope,
                table,
                "checkpoints",
                self.checkpoints,
                CHECKPOINT_ROWS,
                "history.json",
                retention={"snapshots": 300},
            )
            outcome = json.loads((scope.directory / "history.json").read_text())
            figures: Figures = (
                {"checkpoints": self.checkpoints} | outcome["totals"] | spans(outcome["series"])
            )
            self._tool(scope, whole, "fill", 1, rows)

            def scan(state: str) -> None:
                self._check(table, rows)
                figures[f"files_{state}"] = len(table.files())
                for name, query in _SCANS.items():
                    seconds = self._time(query, [table.metadata(), whole.metadata()])
                    figures[f"{name}_{state}"], figures[f"{name}_{state}_whole"] = seconds

            self._check(whole, rows)
            scan("left")
            follow(Meter(scope.start("compact", self._compact(scope, table))), lambda: 0, None, self.limit)
            scan("compacted")
            return figures

    def _time(self, query: str, tables: list[str]) -> list[float]:
        """Returns each table's median of seven turns. One thread, so that row groups' sizes favour neither."""
        connection = self.stage.checker.connection
        seconds: list[list[float]] = [[] for _ in tables]
        connection.execute("SET threads = 1; SET enable_external_file_cache = false")
        try:
            for _ in range(7):
                for table, times in zip(tables, seconds, strict=True):
                    began = time.perf_counter()
                    connection.execute(query, [table]).fetchall()
                    times.append(time.perf_counter() - began)
        finally:
            connection.execute("RESET threads; RESET enable_external_file_cache")
        return [statistics.median(times) for times in seconds]

    def _copy(self, scope: Scope, files: int) -> AbstractContextManager[Table]:
        """Every run starts from one and the same table."""
        if files not in self._originals:
            home = self.stage.lasting_scope(f"files-{files}")
            original = Table(sqlite_catalog(home), "files", _SCHEMA)
            self._tool(home, original, "fill", files, SMALL_FILE_ROWS)
            self._originals[files] = original
        return self._originals[files].borrowed(sqlite_catalog(scope))

    def rewrite(self, case: Rewrite, system: str) -> Figures:
        files = self.checkpoints // case.divisor
        with self.stage.run_scope(system) as scope, self._copy(scope, files) as table:
            if case.sort:
                table.catalog.load(table.name).update_sort_order().asc(SORT_KEY, IdentityTransform()).commit()
            inputs = [entry.data_file for entry in table.files()]
            for file in inputs:
                Path(file.file_path.removeprefix("file://")).read_bytes()  # into the page cache
            ours = system == OURS
            command = (
                self._compact(scope, table)
                if ours
                else spark_rewrite_command(scope, table.catalog, table.name)
            )
            meter = Meter(scope.start(system, command))
            end = follow(meter, lambda: 0, None, self.limit)

            self._check(table, files * SMALL_FILE_ROWS)
            outputs = [entry.data_file for entry in table.files()]
            if left := {file.file_path for file in inputs} & {file.file_path for file in outputs}:
                raise RunError(f"{len(left):,} files were not rewritten")
            if case.sort and any(self.stage.checker.unsorted(file.file_path, SORT_KEY) for file in outputs):
                raise RunError("a file is not sorted")
            figures: Figures = {
                "records": files * SMALL_FILE_ROWS,
                "files_in": len(inputs),
                "files_out": len(outputs),
                "bytes": sum(file.file_size_in_bytes for file in outputs),
                "cpu": end.cpu,
                "seconds": end.seconds,
                "rss": meter.peak_rss,
            }
            if ours:
                return figures | {"memory": self.ours.memory << 20}
            return figures | {
                "procedure_cpu": float(re.findall(r"procedure_cpu=(.*)", meter.process.output())[0])
            }
