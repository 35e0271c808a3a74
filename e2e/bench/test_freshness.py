"""The freshness scenario's arithmetic and report. Nothing here starts a service."""

import xml.etree.ElementTree as ET
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from bench import report
from bench.__main__ import PAGE
from bench.exact import Checker, RunError
from bench.freshness_reader import BURST, Commit, Reader, files_an_hour, freshness_p99, latency_p99
from bench.results import Results, Run
from bench.table import Table
from bench.targets import judge
from bench.workloads import SCHEMAS
from rig.catalogs import sqlite_catalog
from rig.process import Scope


def sawtooth(interval, delay, count):
    """Records come every 10 ms, and each interval's appear `delay` after its end, in two files."""
    return [
        Commit((n + 1) * interval + delay, 2, [(n * interval + i / 100, 5) for i in range(interval * 100)])
        for n in range(count)
    ]


def test_a_steady_table_is_an_interval_and_a_commit_behind():
    commits = sawtooth(10, 0.5, 12)
    commits.insert(3, Commit(35, 0, []))  # compaction
    assert freshness_p99(commits, 20, 100) == pytest.approx(10.4, abs=0.02)
    assert latency_p99(commits, 20, 100) == pytest.approx(10.4, abs=0.02)
    assert files_an_hour(commits, 17, 94) == pytest.approx(720)


def test_one_record_left_behind_spoils_freshness_but_not_latency():
    commits = sawtooth(1, 0, 100)
    commits[59].stamps.insert(0, (30, 1))
    assert freshness_p99(commits, 0, 100) == pytest.approx(29, abs=0.02)
    assert latency_p99(commits, 0, 100) == pytest.approx(1, abs=0.02)


def test_the_reader_dates_rows_by_their_snapshot(tmp_path):
    table = Table(sqlite_catalog(Scope(tmp_path, None)), "events", SCHEMAS["narrow"])
    checker, appended = Checker(tmp_path), []
    with Reader(table) as reader:
        for ids in (range(BURST + 1), range(BURST + 1, 2 * BURST)):
            appended.append(datetime.now(UTC).timestamp())
            table.catalog.load(table.name).append(
                pa.Table.from_pylist([{"id": i} for i in ids], table.schema)
            )
        commits = reader.commits(checker, [7, 8])
        with pytest.raises(RunError, match="every row"):
            reader.commits(checker, [7, 8, 9])
    assert [commit.stamps for commit in commits] == [[(7, BURST), (8, 1)], [(8, BURST - 1)]]
    assert all(commit.seen > began for commit, began in zip(commits, appended, strict=True))


def test_the_page_shows_targets_failures_and_a_chart(tmp_path):
    ours = {"p99_1": 0.9, "files_1": 4500, "p99_10": 10.1, "files_10": 380}
    results = Results(
        [
            Run("freshness", "ingest", "first", ours),
            Run("freshness-5", "connect", "first", {"p99": 7, "files": 2900}),
            Run("freshness-1", "connect", "first", error="not exact"),
        ]
    )
    assert [v.outcome for v in judge(results) if v.target.startswith("A freshness")] == ["met", "missed"]
    report.write(results, PAGE, tmp_path / "page.md")
    text = (tmp_path / "page.md").read_text()
    assert "(page-freshness.svg)" in text
    assert "| Kafka Connect | interval 1 s | 0; 1 failed: not exact |" in text
    slow, fast, peer = (
        (float(dot.get("cx")), -float(dot.get("cy")))
        for dot in ET.parse(tmp_path / "page-freshness.svg").findall("{*}circle")
    )
    assert slow[0] < peer[0] < fast[0]
    assert slow[1] > peer[1] > fast[1]
