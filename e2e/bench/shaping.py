"""One loaded topic as it is, through a filter and computed columns, and split into several tables."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from bench.exact import Fingerprint, RunError
from bench.meter import Meter, bytes_written, idle, warm_up_share
from bench.results import Figures
from bench.runs import follow
from bench.stage import Stage
from bench.systems import OURS, Job, Ours, declared, flink_sql_command
from bench.table import Table
from bench.workloads import SCHEMAS, Dataset
from rig.catalogs import Catalog, sqlite_catalog

MEMORY = 512  # MiB; ingest's default
PARTS = 20

SHAPES = {
    "shape-none": "One table, as sent",
    "shape-sql": "A filter and five computed columns",
    "split-route": f"{PARTS} tables by `route`",
    "split-where": f"{PARTS} tables by `where`",
}

# ingest, Flink and DuckDB all get this text. The filter keeps over 99% of the records, so it saves next to no writing.
WHERE = "latency_ms < 800 AND kind <> 'heartbeat'"
COLUMNS = {
    "gross": ("total * 1.25", pa.float64()),
    "country": ("lower(customer.country)", pa.string()),
    "client": ("device.platform || '/' || device.browser", pa.string()),
    "speed": ("CASE WHEN latency_ms < 100 THEN 'fast' ELSE 'slow' END", pa.string()),
    "term": ("coalesce(query, 'none')", pa.string()),
}
_QUERY = f"SELECT *, {', '.join(f'{sql} AS {name}' for name, (sql, _) in COLUMNS.items())} FROM events WHERE {WHERE}"
_PART = f"store % {PARTS}"

_SENT = SCHEMAS["narrow"]
_SHAPED = pa.schema([*_SENT, *((name, kind) for name, (_, kind) in COLUMNS.items())])

# The tables, each with what it must hold, and the config's entries less their topic.
_Layout = tuple[dict[Table, Fingerprint], list[dict[str, Any]]]


class Shaping:
    def __init__(self, stage: Stage, ours: Ours, records: int, limit: float) -> None:
        self._stage, self._ours, self._limit = stage, replace(ours, memory=MEMORY), limit
        self._dataset = Dataset("narrow", records)

    def load(self) -> None:
        self._stage.topic(self._dataset)
        self._shaped()
        self._parts()

    def _shaped(self) -> Fingerprint:
        return self._stage.fingerprints(self._dataset, _QUERY, _SHAPED)[0]

    def _parts(self) -> list[Fingerprint]:
        return self._stage.fingerprints(self._dataset, "FROM events", _SENT, _PART)

    def _as_sent(self, catalog: Catalog) -> _Layout:
        table = Table(catalog, "events", _SENT)
        return {table: self._stage.fingerprint(self._dataset)}, [{"name": table.name}]

    def _by_sql(self, catalog: Catalog) -> _Layout:
        table = Table(catalog, "events", _SHAPED)
        columns = {name: sql for name, (sql, _) in COLUMNS.items()}
        return {table: self._shaped()}, [{"name": table.name, "where": WHERE, "columns": columns}]

    def _by_where(self, catalog: Catalog) -> _Layout:
        tables = {Table(catalog, f"part_{n}", _SENT): rows for n, rows in enumerate(self._parts())}
        return tables, [{"name": table.name, "where": f"{_PART} = {n}"} for n, table in enumerate(tables)]

    def _by_route(self, catalog: Catalog) -> _Layout:
        tables = {
            Table(catalog, f"part_{n}", _SENT, create=False): rows for n, rows in enumerate(self._parts())
        }
        entry = {
            "name": "bench.part_{route}",
            "route": f"CAST({_PART} AS VARCHAR)",
            "schema": declared(_SENT),
        }
        return tables, [entry]

    def run(self, case: str, system: str) -> Figures:
        layouts: dict[str, Callable[[Catalog], _Layout]] = {
            "shape-none": self._as_sent,
            "shape-sql": self._by_sql,
            "split-route": self._by_route,
            "split-where": self._by_where,
        }
        stage, broker, topic = self._stage, self._stage.broker, self._stage.topic(self._dataset)
        with stage.run_scope(system) as scope:
            catalog = sqlite_catalog(scope)
            tables, entries = layouts[case](catalog)
            job = Job(scope, broker, catalog, {}, 0, entries=[e | {"topics": [topic]} for e in entries])
            stage.warm(topic)
            fetched = bytes_written(broker.process.pid)
            if system == OURS:
                meter = Meter(scope.start(system, self._ours.command(job, "--until-caught-up")))
                end = follow(meter, lambda: 0, None, self._limit)
                figures: Figures = {"seconds": end.seconds, "cpu": end.cpu, "memory": MEMORY << 20}
            else:
                [(table, expected)] = tables.items()
                command = flink_sql_command(replace(job, topics={table.name: topic}), _QUERY)
                meter = Meter(scope.start(system, command))
                end = follow(meter, table.rows, expected.rows, self._limit)
                idle_seconds, idle_cpu = idle(meter.samples)
                figures = {"seconds": end.seconds - idle_seconds, "cpu": end.cpu - idle_cpu}
                if (share := warm_up_share(meter.samples)) is not None:
                    figures["warm_up"] = share
            meter.process.kill()
            fetched = bytes_written(broker.process.pid) - fetched
            if fetched < broker.stored(topic):
                raise RunError("the kernel does not count the bytes that the broker sends")
            for table, expected in tables.items():
                stage.checker.check_table(table.metadata(), table.schema, expected)
            return figures | {
                "records": self._dataset.records,
                "rss": meter.peak_rss,
                "fetched": fetched / broker.stored(topic),
            }
