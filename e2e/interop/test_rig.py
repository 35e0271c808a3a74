"""The rig without ingest. A failure here is not the product's."""

import pyarrow as pa
import pytest
from py4j.protocol import Py4JJavaError

from rig.kafka import PASSWORD, USER, unsigned_token


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "rest", "glue"])
def test_every_reader_reads_what_pyiceberg_wrote(rig, kind):
    catalog = getattr(rig, kind)
    rows = pa.table({"id": [1, 2], "name": ["one", None]})
    catalog.client.create_namespace("selftest")
    catalog.client.create_table("selftest.rows", rows.schema).append(rows)
    for name, reader in rig.readers.items():
        assert reader.read(catalog, "selftest.rows").to_pylist() == rows.to_pylist(), name


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"])
def test_librdkafka_logs_in(rig, mechanism):
    topic = f"selftest-{mechanism}"
    rig.kafka.create_topic(topic)
    settings = {
        "bootstrap.servers": rig.kafka.listeners["sasl_tls"],
        "security.protocol": "sasl_ssl",
        "ssl.ca.location": str(rig.kafka.certificates.ca),
        "sasl.mechanism": mechanism,
    }
    if mechanism == "OAUTHBEARER":
        settings["oauth_cb"] = lambda _: (unsigned_token(), 2.0**31)
    else:
        settings |= {"sasl.username": USER, "sasl.password": PASSWORD}
    sender = rig.kafka.sender(topic, settings)
    sender.send(b"{}", 0)
    sender.flush()
    assert rig.kafka.end_offsets(topic) == {0: 1}


def test_pyiceberg_reads_null_collections_of_structs_as_empty(job):
    """When this fails, PyIceberg is mended and test_types.py can drop its allowance."""
    job.create_namespace()
    job.spark(f"CREATE TABLE {job.table} (id int, l array<struct<a: int>>, m map<int, struct<a: int>>)")
    job.spark(f"INSERT INTO {job.table} VALUES (0, null, null)")
    job.assert_rows([{"id": 0, "l": None, "m": None}], ["duckdb", "spark"])
    job.assert_rows([{"id": 0, "l": [], "m": []}], ["pyiceberg"])


def test_spark_cannot_read_a_fixed_partition_value(job):
    """Iceberg's Java reader takes Avro's fixed for bytes. When this fails, test_files.py can add Spark."""
    rows = pa.table({"id": [0], "f": pa.array([b"\xff\1"], pa.binary(2))})
    job.create_namespace()
    job.catalog.client.create_table(job.table, rows.schema).update_spec().add_identity("f").commit()
    job.load().append(rows)
    job.assert_ids([0], ["pyiceberg", "duckdb"])
    with pytest.raises(Py4JJavaError, match="avro"):
        job.ids("spark")


@pytest.mark.parametrize(("reader", "transform"), [("duckdb", "bucket[4]"), ("pyiceberg", "identity")])
def test_a_reader_misses_a_uuid_partition(job, reader, transform):
    """When this fails, test_files.py can add the reader."""
    job.create_namespace()
    table = job.catalog.client.create_table(job.table, pa.schema({"id": pa.int64(), "u": pa.uuid()}))
    table.update_spec().add_field("u", transform).commit()
    value = "'00000000-0000-0000-0000-000000000000'"
    job.spark(f"INSERT INTO {job.table} VALUES (0, {value})")
    assert job.ids(reader) == job.ids("spark", f"u = {value}") == [0]
    assert job.ids(reader, f"u = {value}") == []
