"""Topic patterns, `where`, `drop` and replays, on a real broker and each kind of catalog."""

import pytest

from interop.job import Job


@pytest.mark.parametrize("job", ["rest", "postgres", "glue"], indirect=True)
def test_pattern_and_replay(job: Job) -> None:
    del job.settings["topics"]
    job.settings |= {
        "name": "{1}.{2}",
        "topic_pattern": f"({job.topic})\\.(.*)",
        "schema": {"level": "long"},
        "where": {"kind": "kept"},
        "drop": ["who.email"],
    }
    topic = f"{job.topic}.Events"
    job.rig.kafka.create_topic(topic)
    who = {"email": "secret@example.com", "tier": 1}
    rows = [(0, "kept", 1), (1, "other", "high"), (2, "kept", "high")]
    job.rig.kafka.produce(topic, [{"id": i, "kind": kind, "level": n, "who": who} for i, kind, n in rows])
    job.ingest.catch_up()
    job.assert_rows([{"id": 0, "who": {"tier": 1}}], ["pyiceberg"])
    [letter] = job.rig.pyiceberg.read(job.catalog, f"{job.table}_dlq").to_pylist()
    assert letter["value"] == b'{"id": 2, "kind": "kept", "level": "high", "who": { "tier": 1}}'

    # With its topic gone, only the catalog's listing leads to the table.
    job.rig.kafka.delete_topic(topic)
    assert [(t["table"], t["dead_letters"]) for t in job.ingest.report("dlq", "list")] == [(job.table, 1)]
    del job.settings["schema"]
    job.settings["drop"].append("level")
    assert [job.ingest.report("dlq", "replay")[0]["replayed"] for _ in range(2)] == [1, 0]
    job.assert_ids([0, 2])
    [receipt] = job.rig.pyiceberg.read(job.catalog, f"{job.table}_dlq_receipts").to_pylist()
    assert (receipt["_kafka_offset"], receipt["outcome"]) == (2, "replayed")
