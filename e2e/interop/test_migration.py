"""A table that the real Kafka Connect sink has begun, taken over by ingest."""

import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from interop.job import Job
from rig.connect import IcebergSink
from rig.process import Scope


@pytest.mark.slow
@pytest.mark.parametrize("job", ["sqlite"], indirect=True)
def test_takeover(job: Job, tmp_path: Path) -> None:
    kafka = job.rig.kafka
    job.create_topic(2)
    job.produce_ids(range(100))
    with ExitStack() as cleanup:
        sink = IcebergSink(Scope(tmp_path, cleanup), kafka, job.catalog, job.topic, job.table)
        take_over = ("offsets", "set", "--group", sink.group, "--yes")

        def await_rows(count: int) -> None:
            def rows() -> int:
                snapshot = job.catalog.client.table_exists(job.table) and job.load().current_snapshot()
                return int(snapshot.summary["total-records"]) if snapshot else 0

            sink.process.wait_for(f"{count} rows", lambda: rows() == count)

        def stop() -> None:
            sink.stop()
            for group in (sink.group, f"{sink.group}-coord"):
                sink.process.wait_for(f"{group} to empty", lambda g=group: not kafka.group_assignments(g))

        def read() -> int:
            return sum(kafka.group_offsets(sink.group, job.topic).values())

        await_rows(100)
        assert "is active" in job.ingest.call(*take_over, status=1).stderr
        assert "has rows but no Kafka position" in job.ingest.catch_up(status=1).stderr

        # While the catalog refuses its commits, the sink's group gets ahead of the table.
        database = job.catalog.settings["uri"].removeprefix("sqlite:///")
        with closing(sqlite3.connect(database, timeout=60, isolation_level=None)) as catalog:
            catalog.execute(
                "CREATE TRIGGER outage BEFORE UPDATE ON iceberg_tables BEGIN SELECT RAISE(FAIL, 'outage'); END"
            )
            try:
                job.produce_ids(range(100, 150))
                # The first failed commit ends the sink's task, perhaps before it has read all 50.
                sink.process.wait_for("its offsets", lambda: read() > 100)
                stop()
            finally:
                catalog.execute("DROP TRIGGER outage")
        job.assert_ids(range(100))
        assert f"uncommitted files with {read() - 100} rows" in job.ingest.call(*take_over, status=1).stderr

        sink.resume()
        await_rows(150)
        stop()
        job.produce_ids(range(150, 200))
        job.ingest.call(*take_over)
        daemon = job.ingest.start()
        job.wait_until_caught_up(daemon)
        job.assert_ids(range(200), ("pyiceberg", "duckdb"))
        ours = job.load().current_snapshot().snapshot_id

        # The sink comes back by mistake, and adds records 150 to 199 again.
        sink.resume()
        await_rows(250)
        stop()
        job.produce_ids(range(200, 220))
        daemon.wait_for("the halt", lambda: "Kafka Connect sink" in daemon.output())
        assert "committed snapshot" in job.ingest.report("status")[0]["halt"]

        job.load().manage_snapshots().rollback_to_snapshot(ours).commit()
        job.wait_until_caught_up(daemon)
        assert daemon.stop() == 0
        job.assert_ids(range(220), ("pyiceberg", "duckdb"))
