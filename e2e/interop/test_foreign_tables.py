"""Tables that another engine made, and goes on writing."""

import pyarrow as pa
import pytest

from interop.job import ALL_READERS

SCHEMA = pa.schema([pa.field("id", pa.int64(), nullable=False), ("note", pa.string())])


def create(job, maker, version):
    job.create_topic(2)
    job.create_namespace()
    if maker == "spark":
        job.spark(f"""
            CREATE TABLE {job.table} (id bigint NOT NULL, note string) USING iceberg
            PARTITIONED BY (bucket(2, id)) TBLPROPERTIES ('format-version' = '{version}')""")
    else:
        job.catalog.client.create_table(job.table, SCHEMA, properties={"format-version": str(version)})


def insert(job, writer, ids):
    if writer == "spark":
        job.spark(
            f"INSERT INTO {job.table} SELECT id, concat('row ', id) FROM range({ids.start}, {ids.stop})"
        )
    else:
        job.load().append(pa.Table.from_pylist([{"id": i, "note": f"row {i}"} for i in ids], SCHEMA))


def row_ids(job):
    return {row["id"]: row["_row_id"] for row in job.read("spark", ["id", "_row_id"])}


@pytest.mark.parametrize(
    ("maker", "writer", "version"),
    [
        ("spark", "spark", 2),
        ("spark", "spark", 3),
        ("pyiceberg", "pyiceberg", 2),
        ("pyiceberg", "spark", 3),  # PyIceberg can create a v3 table, but not write to it
    ],
)
def test_taking_turns(job, maker, writer, version):
    create(job, maker, version)
    insert(job, writer, range(10))
    job.produce_ids(range(10, 20))

    assert "start" in job.ingest.catch_up(status=1).stderr
    job.assert_ids(range(10))

    job.settings["start"] = "earliest"
    job.ingest.catch_up()
    insert(job, writer, range(20, 30))
    job.produce_ids(range(30, 40))
    job.ingest.catch_up()
    insert(job, writer, range(40, 50))

    job.assert_rows([{"id": i, "note": f"row {i}"} for i in range(50)])
    assert job.load().schema().column_names == ["id", "note"]
    assert job.load().format_version == version
    if version == 3:
        assert len(set(row_ids(job).values()) - {None}) == 50


@pytest.mark.parametrize("version", [2, 3])
def test_deletes_and_row_ids_survive_merged_manifests(job, version):
    create(job, "spark", version)
    job.spark(f"""
        ALTER TABLE {job.table} SET TBLPROPERTIES (
            'write.delete.mode' = 'merge-on-read', 'commit.manifest.min-count-to-merge' = '4')""")
    job.produce_ids(range(20))
    job.ingest.catch_up()
    job.spark(f"DELETE FROM {job.table} WHERE id IN (3, 4)")
    assert job.spark(f"SELECT content FROM {job.table}.delete_files")
    before = row_ids(job) if version == 3 else {}

    daemon = job.ingest.start()
    for first in range(20, 44, 2):
        job.produce_ids([first, first + 1])
        job.wait_until_caught_up(daemon)
    assert daemon.stop() == 0, daemon.output()

    assert len(job.spark(f"SELECT path FROM {job.table}.manifests")) < 12
    job.assert_ids(set(range(44)) - {3, 4}, ALL_READERS)
    if version == 3:
        after = row_ids(job)
        assert before.items() <= after.items()
        assert len(set(after.values()) - {None}) == 42


@pytest.mark.parametrize("maker", ["spark", "pyiceberg"])
def test_v1_is_refused_with_the_upgrade_step(job, maker):
    create(job, maker, 1)
    job.produce_ids(range(10))
    assert "format-version" in job.ingest.catch_up(status=1).stderr
    assert job.load().snapshots() == []

    job.spark(f"ALTER TABLE {job.table} SET TBLPROPERTIES ('format-version' = '2')")
    job.ingest.catch_up()
    job.assert_ids(range(10), ALL_READERS)


def test_partition_field_names_that_avro_forbids(job):
    job.create_topic()
    job.create_namespace()
    job.spark(f"""
        CREATE TABLE {job.table} (id bigint, `my-col` string, `é` int, `1st` string, a struct<b: string>)
        USING iceberg PARTITIONED BY (`my-col`, `é`, `1st`, a.b)""")
    job.produce({"id": i, "my-col": f"m{i}", "é": i, "1st": f"f{i}", "a": {"b": f"b{i}"}} for i in range(4))
    job.ingest.catch_up()
    job.assert_ids(range(4), ALL_READERS)

    # Spark leaves the é in its own manifest's Avro schema, on which DuckDB aborts the process.
    job.spark(f"INSERT INTO {job.table} VALUES (4, 'm4', 4, 'f4', named_struct('b', 'b4'))")
    job.assert_ids(range(5), ["pyiceberg", "spark"])
    partitions = [row["partition"] for row in job.spark(f"SELECT partition FROM {job.table}.files")]
    assert sorted(tuple(p.values()) for p in partitions) == [(f"m{i}", i, f"f{i}", f"b{i}") for i in range(5)]
    assert job.ids("spark", "`my-col` = 'm1' AND `é` = 1 AND `1st` = 'f1' AND a.b = 'b1'") == [1]
    assert job.ids("pyiceberg", "\"my-col\" = 'm2'") == [2]
