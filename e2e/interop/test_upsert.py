"""An upsert table that Spark changes and compacts between runs of ingest."""

import json
import random

import pytest

from interop.job import ALL_READERS

KEYS = 120


@pytest.mark.parametrize("version", [2, 3])
def test_spark_writes_between_runs(job, version):
    job.create_topic(2)
    job.settings |= {
        "mode": "upsert",
        "key": ["id"],
        "schema": {"id": "long", "side": "int", "note": "string"},
        "kafka_columns": [],
        "partition_by": ["side"],
        "format_version": version,
        "properties": {"write.delete.mode": "merge-on-read", "write.update.mode": "merge-on-read"},
        "compaction": {"enabled": False},
    }
    r, model, sender = random.Random(version), {}, job.rig.kafka.sender(job.topic)

    def upsert(readers=("pyiceberg",)):
        """Touches about half of the keys, so that some of Spark's rows are replaced and some stay."""
        for key in r.choices(range(KEYS), k=KEYS * 2 // 3):
            row = {"id": key, "side": r.randrange(2), "note": f"n{r.randrange(10**6)}"}
            model[key] = row
            if gone := r.random() < 0.15:
                del model[key]
            sender.send(None if gone else json.dumps(row).encode(), key % 2, json.dumps({"id": key}).encode())
        sender.flush()
        job.ingest.catch_up()
        job.assert_rows([model[key] for key in sorted(model)], readers)

    def delete(modulus):
        job.spark(f"DELETE FROM {job.table} WHERE id % {modulus} = 0")
        for key in [key for key in model if key % modulus == 0]:
            del model[key]

    upsert()
    upsert()

    delete(5)
    job.spark(f"UPDATE {job.table} SET note = 'updated', side = 1 - side WHERE id % 3 = 0")
    for row in model.values():
        if row["id"] % 3 == 0:
            row |= {"note": "updated", "side": 1 - row["side"]}
    upsert()

    new = [key for key in range(KEYS) if key not in model]
    job.spark(f"INSERT INTO {job.table} VALUES {', '.join(f'({key}, 0, NULL)' for key in new)}")
    model |= {key: {"id": key, "side": 0, "note": None} for key in new}
    upsert(ALL_READERS)

    [rewrite] = job.spark(
        f"CALL system.rewrite_data_files('{job.table}', options => map('rewrite-all', 'true'))"
    )
    assert rewrite["rewritten_data_files_count"] > 2
    upsert()

    job.spark(f"CALL system.rewrite_position_delete_files('{job.table}', map('rewrite-all', 'true'))")
    job.spark(f"ALTER TABLE {job.table} SET TBLPROPERTIES ('write.delete.mode' = 'copy-on-write')")
    delete(31)
    upsert(ALL_READERS)


@pytest.mark.parametrize("job", ["sqlite"], indirect=True)
def test_duckdb_reads_the_vectors_of_one_commit(job):
    """In a shared Puffin file, DuckDB applies a vector that is larger than all after it in their place too."""
    job.create_topic()
    job.settings |= {"mode": "upsert", "key": ["id"], "format_version": 3, "checkpoint": {"interval": "1h"}}
    for ids in (range(100), range(100, 8000), range(8000, 8100)):
        job.produce({"id": i, "note": "old"} for i in ids)
        job.ingest.catch_up()
    changed = set(random.Random(1).sample(range(8100), 3000))
    job.produce({"id": i, "note": "new"} for i in changed)
    job.ingest.catch_up()
    job.assert_rows([{"id": i, "note": "new" if i in changed else "old"} for i in range(8100)], ["duckdb"])
