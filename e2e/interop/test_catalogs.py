"""Each catalog and store, and the commands that report on them."""

import pytest

from interop.job import ALL_READERS

each_catalog = pytest.mark.parametrize("job", ["sqlite", "postgres", "rest", "glue"], indirect=True)


@each_catalog
def test_create_then_resume(job):
    job.create_topic(2)
    job.produce_ids(range(100))
    job.ingest.catch_up()
    job.produce_ids(range(100, 200))
    job.produce([b"not json"])
    job.install("no-state").catch_up()

    rows = [{"id": i, "note": f"row {i}"} for i in range(200)]
    job.assert_rows(rows)
    assert sorted(row["id"] for row in job.ingest.scan(job.table)) == list(range(200))
    assert job.position() == {0: 101, 1: 100}

    columns = ["_kafka_topic", "_kafka_partition", "_kafka_offset", "value"]
    letters = job.rig.pyiceberg.read(job.catalog, f"{job.table}_dlq", columns).to_pylist()
    assert letters == [dict(zip(columns, [job.topic, 0, 100, b"not json"], strict=True))]


@each_catalog
def test_spark_commits_under_a_running_daemon(job):
    job.create_topic()
    job.settings["kafka_columns"] = []
    job.produce_ids(range(10))
    daemon = job.ingest.start()
    job.wait_until_caught_up(daemon)
    job.spark(f"INSERT INTO {job.table} (id, note) VALUES (10, 'from Spark')")
    job.produce_ids(range(11, 20))
    job.wait_until_caught_up(daemon)
    assert daemon.stop() == 0, daemon.output()
    job.assert_ids(range(20), ALL_READERS)


@each_catalog
def test_check_changes_nothing(job):
    job.create_topic()
    job.produce([{"id": 1, "seen_at": "2026-03-01T08:00:00Z"}])
    report = job.ingest.call("check").stdout
    assert "seen_at" in report
    assert "timestamptz" in report
    assert (job.topic,) not in job.catalog.client.list_namespaces()
    assert job.rig.kafka.group_offsets(job.group, job.topic) == {}


def test_status_and_offsets_count_what_is_behind(job):
    job.create_topic(2)
    job.produce([*({"id": i} for i in range(9)), b"not json"])
    job.ingest.catch_up()
    job.produce_ids(range(9, 13))

    [status] = job.ingest.report("status")
    assert (status["table"], status["rows"], status["dead_letters"], status["lag"]) == (job.table, 9, 1, 4)
    assert status["snapshots"] == len(job.load().snapshots())
    [offsets] = job.ingest.report("offsets", "show")
    assert [(p["partition"], p["next"], p["end"]) for p in offsets["partitions"]] == [(0, 5, 7), (1, 5, 7)]
