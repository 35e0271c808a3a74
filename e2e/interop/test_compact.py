"""`ingest compact` on tables that other engines wrote, evolved and deleted from."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from interop.job import ALL_READERS, comparable
from rig.gate import Gate
from rig.process import wait_for

LINEAGE = ["id", "_row_id", "_last_updated_sequence_number"]
MERGE_ON_READ = {"write.delete.mode": "merge-on-read", "write.update.mode": "merge-on-read"}

NESTED = """id int NOT NULL, note string, seen timestamp, total decimal(12, 2),
    owner struct<name: string, scores: array<double>>, parts array<struct<sku: string, count: int>>,
    labels map<string, array<int>>"""
NESTED_VALUES = """id, if(id % 7 = 0, NULL, concat('row é', id)), timestamp_micros(id * 1000000007), id * 1.25,
    if(id % 5 = 0, NULL, named_struct('name', concat('n', id), 'scores', array(id / 4, NULL, double('NaN')))),
    array_repeat(named_struct('sku', concat('s', id), 'count', nullif(id % 4, 0)), int(id % 3)),
    map('a', array(id), 'b', NULL)"""


@pytest.fixture(autouse=True)
def _catalog_only(job):
    job.create_namespace()
    job.ingest.config = {"catalog": job.catalog.config}


def create(job, columns, clauses="", properties=None):
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in (MERGE_ON_READ | (properties or {})).items())
    job.spark(f"CREATE TABLE {job.table} ({columns}) USING iceberg {clauses} TBLPROPERTIES ({listed})")


def insert(job, values, *batches):
    for ids in batches:
        source = f"range({ids.start}, {ids.stop}, {ids.step}, 1)"
        job.spark(f"INSERT INTO {job.table} SELECT {values} FROM {source}")


def files(job):
    table = job.load()
    manifests = table.current_snapshot().manifests(table.io)
    return [entry.data_file for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io)]


def compact_changes_no_row(job, ids, data_files, readers=ALL_READERS):
    """Spark's reading beforehand is the truth. Afterwards there are no deletes for a reader to stumble on."""
    rows = job.read("spark", ["*"])
    assert [row["id"] for row in rows] == sorted(ids)
    old = {file.file_path for file in files(job)}

    report = job.compact("--full")
    assert (report["after"]["data_files"], report["after"]["delete_files"]) == (data_files, 0)
    new = files(job)
    assert len(new) == data_files
    assert not old & {file.file_path for file in new}
    assert sum(file.record_count for file in new) == len(rows)
    assert job.load().current_snapshot().summary.operation.value == "replace"
    job.assert_rows(rows, readers)
    return report


@pytest.mark.parametrize(("version", "granularity"), [(2, "file"), (2, "partition"), (3, "file")])
def test_spark_deletes(job, version, granularity):
    properties = {"format-version": version, "write.delete.granularity": granularity}
    create(job, NESTED, "PARTITIONED BY (bucket(2, id))", properties)
    insert(job, NESTED_VALUES, range(50), range(50, 100))
    job.spark(f"DELETE FROM {job.table} WHERE id % 10 = 3")
    job.spark(f"UPDATE {job.table} SET note = 'changed' WHERE id % 10 = 4")
    lineage = job.read("spark", LINEAGE) if version == 3 else None
    ids = {i for i in range(100) if i % 10 != 3}

    assert compact_changes_no_row(job, ids, data_files=2)["before"]["delete_files"] > 0
    assert job.ids("spark", "id BETWEEN 52 AND 54 AND note = 'changed'") == [54]

    # Spark goes on from our files, and we from files that hold their lineage as columns.
    job.spark(f"DELETE FROM {job.table} WHERE id % 10 = 5")
    insert(job, NESTED_VALUES, range(100, 110))
    job.compact("--full")
    job.assert_ids({i for i in ids if i % 10 != 5} | set(range(100, 110)), ALL_READERS)
    if lineage:
        after = job.read("spark", LINEAGE)
        assert after[:-10] == [row for row in lineage if row["id"] % 10 != 5]
        assert len({row["_row_id"] for row in after} - {None}) == len(after)


def test_equality_deletes(job):
    values = "id, if(id % 10 = 9, NULL, concat('n', id % 10)), id % 2"
    create(job, "id int, note string, side int")
    insert(job, values, range(20))
    job.spark(f"ALTER TABLE {job.table} ADD PARTITION FIELD side")
    insert(job, values, range(20, 40))

    def delete(rows, partition=()):
        job.rig.spark.delete_equal(job.catalog, job.table, rows, partition)

    delete([{"id": 2}, {"id": 23}])
    delete([{"note": None}])
    delete([{"note": "n4", "side": 0}, {"note": "n5", "side": 0}])
    delete([{"id": 6}, {"id": 26}, {"id": 27}], partition=[0])  # only 26 is in that partition
    insert(job, values, range(2, 3), range(29, 30))  # newer than their deletes

    compact_changes_no_row(job, set(range(40)) - {23, 9, 19, 39, 4, 14, 24, 34, 26}, data_files=3)


def test_schema_and_partition_evolution(job):
    create(
        job,
        "id int, old string, gone string, ratio float, price decimal(5, 2), box struct<a: int, b: string>",
    )
    values = "id, concat('o', id), 'dropped', id / 8, id, named_struct('a', id, 'b', 'dropped')"
    insert(job, values, range(5))
    job.spark(f"ALTER TABLE {job.table} ADD PARTITION FIELD truncate(100, id) AS hundred")
    insert(job, values, range(5, 10))
    for change in [
        "RENAME COLUMN old TO note",
        "DROP COLUMNS gone, box.b",
        "ADD COLUMNS gone string, box.b string, day date",
        "ALTER COLUMN id TYPE bigint",
        "ALTER COLUMN ratio TYPE double",
        "ALTER COLUMN price TYPE decimal(20, 2)",
        "ALTER COLUMN box.a TYPE bigint",
        "ALTER COLUMN day FIRST",
    ]:
        job.spark(f"ALTER TABLE {job.table} {change}")
    values = "DATE '2026-03-01', id, concat('o', id), id / 8, id, named_struct('a', id, 'b', 'new'), 'new'"
    insert(job, values, range(10, 15))
    job.spark(f"ALTER TABLE {job.table} REPLACE PARTITION FIELD hundred WITH month(day)")
    insert(job, values, range(15, 20))
    job.spark(f"DELETE FROM {job.table} WHERE id % 5 = 1")

    compact_changes_no_row(job, [i for i in range(20) if i % 5 != 1], data_files=3)
    assert sorted((file.spec_id, file.record_count) for file in files(job)) == [(0, 4), (1, 8), (2, 4)]
    assert job.ids("spark", "id < 7 AND gone IS NULL AND box.b IS NULL") == [0, 2, 3, 4, 5]


@pytest.mark.parametrize("job", ["sqlite"], indirect=True)
def test_files_that_spark_imported(job, tmp_path):
    """They have no field IDs and INT96 timestamps, and their partition's column is only in their path."""
    source = tmp_path / "hive"
    rows = job.rig.spark.session.sql("""
        SELECT id, timestamp_seconds(id) AS at, array(named_struct('a', id)) AS parts,
               concat('r', id % 2) AS region FROM range(0, 20, 1, 2)""")
    rows.write.partitionBy("region").parquet(str(source))
    create(
        job,
        "id bigint, at timestamp, parts array<struct<a: bigint>>, region string",
        "PARTITIONED BY (region)",
    )
    job.spark(f"CALL system.add_files('{job.table}', '`parquet`.`{source}`')")
    job.spark(f"ALTER TABLE {job.table} RENAME COLUMN at TO seen")

    compact_changes_no_row(job, range(20), data_files=2)
    assert job.read("pyiceberg", ["id", "seen", "parts", "region"], "id = 3") == [
        {"id": 3, "seen": datetime.fromtimestamp(3, UTC), "parts": [{"a": 3}], "region": "r1"}
    ]


@pytest.mark.parametrize("job", ["sqlite"], indirect=True)
def test_files_that_pyiceberg_wrote_and_imported(job, tmp_path):
    schema = pa.schema(
        {
            "id": pa.int64(),
            "total": pa.decimal128(9, 2),
            "blob": pa.binary(),
            "owner": pa.struct({"name": pa.string(), "tags": pa.list_(pa.string())}),
            "labels": pa.map_(pa.string(), pa.int32()),
        }
    )

    def rows(ids):
        return [
            {
                "id": i,
                "total": Decimal(i) / 4,
                "blob": bytes([i, 255]),
                "owner": {"name": f"n{i}", "tags": ["a", None][: i % 3]} if i % 4 else None,
                "labels": [("k", i)],
            }
            for i in ids
        ]

    table = job.catalog.client.create_table(job.table, schema)
    for ids in (range(10), range(10, 20)):
        table.append(pa.Table.from_pylist(rows(ids), schema))
    table.delete("id = 3")
    plain = pa.Table.from_pylist(rows(range(20, 30)), schema).select(schema.names[::-1])
    pq.write_table(plain, tmp_path / "plain.parquet", row_group_size=3, data_page_version="2.0")
    table.add_files([(tmp_path / "plain.parquet").as_uri()])

    ids = [i for i in range(30) if i != 3]
    compact_changes_no_row(job, ids, data_files=1)
    assert comparable(job.read("pyiceberg", ["*"])) == comparable(rows(ids))


@pytest.mark.parametrize(
    ("version", "kind"), [(2, "merge-on-read"), (3, "merge-on-read"), (2, "copy-on-write"), (2, "equality")]
)
def test_a_delete_during_the_rewrite(job, version, kind):
    mode = "merge-on-read" if kind == "equality" else kind
    create(job, "id int", properties={"format-version": version, "write.delete.mode": mode})
    insert(job, "id", range(10), range(10, 20), range(20, 30))
    job.spark(f"DELETE FROM {job.table} WHERE id = 1")  # so that positions shift in the output
    lineage = job.read("spark", LINEAGE) if version == 3 else None
    old = {file.file_path for file in files(job)}

    gate = Gate(job.scope, job.catalog.settings["uri"], lambda body: b"deleted-data-files" in body)
    job.ingest.config = {"catalog": job.catalog.config | {"uri": gate.uri}}
    with ThreadPoolExecutor() as pool:
        compaction = pool.submit(job.compact, "--full")
        try:
            wait_for("the commit", lambda: gate.reached.is_set() or compaction.done())
            assert gate.reached.is_set(), compaction.result()
            if kind == "equality":
                job.rig.spark.delete_equal(job.catalog, job.table, [{"id": 5}, {"id": 15}])
            else:
                job.spark(f"DELETE FROM {job.table} WHERE id IN (5, 15)")
        finally:
            gate.opened.set()
        compaction.result()

    if kind == "copy-on-write":  # the rewrite is void, and Spark's new files are for the next pass
        assert job.compact("--full")["after"]["data_files"] == 1
    assert not old & {file.file_path for file in files(job)}
    readers = ["duckdb", "spark"] if kind == "equality" else ALL_READERS
    job.assert_ids(set(range(30)) - {1, 5, 15}, readers)
    if lineage:
        assert job.read("spark", LINEAGE) == [row for row in lineage if row["id"] not in (5, 15)]


def test_the_sort_order_that_spark_set(job):
    create(job, "id int, note string")
    insert(job, "id, if(id % 5 = 0, NULL, concat('n', id % 3))", range(0, 60, 2), range(1, 60, 2))
    job.spark(f"ALTER TABLE {job.table} WRITE ORDERED BY note DESC NULLS FIRST, id DESC")

    compact_changes_no_row(job, range(60), data_files=1)
    [file] = files(job)
    assert file.sort_order_id == job.load().sort_order().order_id != 0
    with job.load().io.new_input(file.file_path).open() as stream:
        stored = pq.read_table(stream)
    assert stored["id"].to_pylist() == sorted(range(60), key=lambda i: (i % 5 == 0, i % 5 and i % 3, i))[::-1]
    assert not job.compact("--full")["rewrites"]
