"""`ingest verify` on a real broker and store, with faults that other engines plant."""

import json

import pytest

from interop.test_formats import EVENTS, protobuf, send, use_registry
from interop.test_types import NESTED, PRIMITIVES, land, same


def verify(job, verdict):
    """Returns the record counts, and each finding's offsets by its kind."""
    status = 0 if verdict in ("sound", "partial") else 1
    [report] = json.loads(job.ingest.call("verify", "--deep", "--json", status=status).stdout)["tables"]
    assert report["verdict"] == verdict, report
    found = {
        finding["kind"]: [(r["first"], r["last"]) for r in finding.get("ranges", [])]
        for finding in report["faults"] + report["unaudited"]
    }
    return {name: count for name, count in report["records"].items() if count}, found


@pytest.mark.parametrize("job", ["sqlite"], indirect=True)
def test_verify_compares_every_type(job):
    job.settings["format_version"] = 3
    others = {
        "variant": same({"a": [1, "x", None]}, [], 7),
        "unknown": [],
        "time": same("12:34:56.000001"),
        "timestamp_ns": same("2001-09-09T01:46:40.000000001"),
        "geometry": same("POINT (13.5 -52.25)"),
    }
    rows = len(land(job, PRIMITIVES | NESTED | others))
    assert verify(job, "sound") == ({"total": rows, "in_table": rows}, {})


@pytest.mark.parametrize("job", ["sqlite"], indirect=True)
def test_verify_follows_a_changing_schema(job):
    use_registry(job, format="protobuf")
    for version, event in EVENTS:
        send(job, protobuf(job.rig.registry.connect(), version, {}), event)
        job.ingest.catch_up()
    assert verify(job, "sound") == ({"total": 4, "in_table": 4}, {})


def test_verify_transactions_retention_and_a_deleted_object(job):
    job.create_topic()
    sender = job.rig.kafka.sender(job.topic, {"transactional.id": job.topic})
    sender.producer.init_transactions()
    for n, commit in enumerate([True, False, True, False]):
        sender.producer.begin_transaction()
        for i in range(3):
            sender.send(json.dumps({"id": 3 * n + i}).encode(), 0)
        sender.flush()
        (sender.producer.commit_transaction if commit else sender.producer.abort_transaction)()
    job.wait_until_caught_up(daemon := job.ingest.start())
    assert verify(job, "sound") == ({"total": 6, "in_table": 6}, {})
    assert daemon.stop() == 0

    job.rig.kafka.delete_records(job.topic, 0, 2)
    assert verify(job, "partial") == ({"total": 4, "in_table": 4}, {"gone": [(0, 1)]})

    table = job.load()
    for task in table.scan().plan_files():
        table.io.delete(task.file.file_path)
    found = {"missing_file": [], "missing": [(2, 10)], "gone": [(0, 1)]}
    assert verify(job, "unsound") == ({"total": 4, "missing": 4}, found)


def test_verify_names_what_spark_did(job):
    job.create_topic()
    job.settings |= {
        "mode": "upsert",
        "key": ["id"],
        "schema": {"id": "long", "note": "string"},
        "properties": {"write.delete.mode": "merge-on-read", "write.update.mode": "merge-on-read"},
    }
    for ids in (range(20), range(5)):
        job.produce_ids(ids)
        job.ingest.catch_up()
    job.spark(f"CALL system.rewrite_data_files('{job.table}', options => map('rewrite-all', 'true'))")
    assert verify(job, "sound") == ({"total": 25, "in_table": 20, "superseded": 5}, {})

    job.spark(f"DELETE FROM {job.table} WHERE id BETWEEN 6 AND 8")
    job.spark(f"UPDATE {job.table} SET note = 'edited' WHERE id = 10")
    job.spark(f"INSERT INTO {job.table} SELECT * FROM {job.table} WHERE id IN (12, 13)")
    _, found = verify(job, "unsound")
    assert found == {
        "other_engine_deleted": [(6, 8)],
        "other_engine_updated": [(10, 10)],
        "doubled": [(12, 13)],
        "other_engine": [],
    }
