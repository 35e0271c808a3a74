"""A million records through Kafka into S3 under a REST catalog, with the daemon killed on the way."""

import io
import random
import time
from itertools import islice, pairwise

import pyarrow as pa
import pyarrow.json
import pytest

from rig.orders import SCHEMA, orders

RECORDS = 1_000_000
PARTITIONS = 6
KILLS = 20
SEED = 2


def spoil(record, serial):
    """Returns a bad record that no other equals."""
    match serial % 3:
        case 0:
            return record[:-20]
        case 1:
            return record.replace(b'"quantity":', b'"quantity":"many","was":')
    return b"\x00\xff\xfe" + record[:40]


def load_topic(kafka, topic):
    """Returns the good records as pyarrow's JSON reader sees them, and the bad ones.

    Plain records land between those of open transactions, and the log ends in an aborted one.
    """
    rng = random.Random(SEED)
    wanted, unwanted = orders(SEED), orders(SEED + 1, first_id=RECORDS)
    plain = kafka.sender(topic)
    transactional = kafka.sender(topic, {"transactional.id": topic})
    transactional.producer.init_transactions(60)
    good, bad = [], []

    def send(sender, records):
        for record in records:
            sender.send(record, rng.randrange(PARTITIONS))
        sender.flush()

    def batch():
        records = list(islice(wanted, 5000))
        options = pyarrow.json.ParseOptions(explicit_schema=SCHEMA, unexpected_field_behavior="error")
        good.append(pyarrow.json.read_json(io.BytesIO(b"\n".join(records)), parse_options=options))
        for _ in range(2):
            bad.append(spoil(next(unwanted), len(bad)))
            records.insert(rng.randrange(len(records)), bad[-1])
        return records

    for _ in range(RECORDS // 20_000):
        transactional.producer.begin_transaction()
        send(transactional, batch())
        send(plain, batch())
        transactional.producer.commit_transaction(60)
        send(plain, batch())

        transactional.producer.begin_transaction()
        send(transactional, [*islice(unwanted, 1000), b"aborted, so no dead letter"])
        send(plain, batch())
        transactional.producer.abort_transaction(60)
    return pa.concat_tables(good), bad


def kill_at_work(job, delay):
    """Kills a new daemon `delay` seconds after its first progress. Returns the table's position."""
    before = sum(job.position().values())
    daemon = job.ingest.start()
    daemon.wait_for("a commit", lambda: sum(job.position().values()) > before)
    time.sleep(delay)  # picks the moment within a checkpoint; nothing is waited for
    assert daemon.running, daemon.output()
    daemon.kill()
    return sum(job.position().values())


@pytest.mark.timeout(900)
def test_a_million_records_and_twenty_kills(rig, job):
    job.create_topic(PARTITIONS)
    expected, bad = load_topic(rig.kafka, job.topic)
    assert expected["order_id"].to_pylist() == list(range(RECORDS))
    job.settings |= {
        "schema": {"total": "decimal(12,2)", "quantity": "int"},
        "partition_by": ["day(placed_at)"],
        "checkpoint": {"interval": "100ms"},
        "rate_limit": 20_000,  # leaves a backlog for every kill
    }

    rng = random.Random(SEED)
    positions = [kill_at_work(job, rng.uniform(0, 0.5)) for _ in range(KILLS)]
    end = rig.kafka.end_offsets(job.topic)
    assert all(a < b for a, b in pairwise([0, *positions, sum(end.values())])), positions

    job.settings |= {"rate_limit": 0, "checkpoint": {"interval": "1s"}}
    job.ingest.catch_up(timeout=300)
    assert job.position() == end
    assert rig.kafka.group_offsets(job.group, job.topic) == end

    for name, reader in rig.readers.items():
        rows = reader.read(job.catalog, job.table, SCHEMA.names)
        assert rows.num_rows == RECORDS, name
        rows = rows.select(SCHEMA.names).cast(SCHEMA).sort_by("order_id")
        assert [c for c in SCHEMA.names if not rows[c].equals(expected[c])] == [], name

        letters = reader.read(job.catalog, f"{job.table}_dlq", ["value", "reason"])
        assert sorted(letters["value"].to_pylist()) == sorted(bad), name
        assert all(letters["reason"].to_pylist()), name
