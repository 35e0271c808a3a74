"""Partition values and column metrics. Readers skip files by them, so a wrong one hides rows."""

import struct
from base64 import b64encode
from decimal import Decimal
from random import Random
from uuid import UUID

import pytest
from pyiceberg.expressions import And, EqualTo
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import UUIDType

from interop.job import ALL_READERS

rng = Random(5)
UUIDS = [str(UUID(int=n)) for n in (0, 2**128 - 1, *(rng.getrandbits(128) for _ in range(10)))]

INSTANTS = ["1968-06-30T12:00:00", "1969-12-31T23:59:59.999999", "1970-01-01T00:00:00", "2026-03-01T23:30:00"]

# Per type: the values, and how Spark SQL spells one.
VALUES = {
    "boolean": ([True, False], "{}"),
    "int": ([-11, -1, 0, 34], "{}"),
    "long": ([-(2**40), -10, 9, 2**53 + 1], "{}"),
    "double": ([-1.5, 0.25], "{}"),
    "decimal(9,2)": (["-10.65", "-0.01", "1.28", "14.20"], "{}"),
    "decimal(38,2)": (["-1.29", "0.00", "1.28", "123456789012345678901234.56"], "{}"),
    "date": ([instant[:10] for instant in INSTANTS], "DATE '{}'"),
    "timestamp": (INSTANTS, "TIMESTAMP_NTZ '{}'"),
    "timestamptz": ([f"{instant}+02:00" for instant in INSTANTS], "TIMESTAMP '{}'"),
    "string": (["a", "iceberg", "東京都庁", "🧊🧊🧊🧊"], "'{}'"),
    "binary": ([b"\0", b"\x01\x02\x03\x04", b"\xff\xfe\xfd\xfc"], "X'{}'"),
    "fixed(2)": ([b"\0\0", b"\xff\x01"], "X'{}'"),
}

DATES = ["date", "timestamp", "timestamptz"]
TRUNCATABLE = ["int", "long", "decimal(9,2)", "string", "binary"]
WIDE = ["long", "decimal(38,2)"]  # a spec can hold only one field with decimal values

# Our spelling, Spark's function for the same transform, and the types that it takes.
TRANSFORMS = {
    "identity": ("{}", "{}", ["boolean", "double", *TRUNCATABLE, *DATES]),
    "bucket": (
        "bucket(16, {})",
        "system.bucket(16, {})",
        [*TRUNCATABLE, *DATES, "decimal(38,2)", "fixed(2)"],
    ),
    "truncate": ("truncate(3, {})", "system.truncate(3, {})", TRUNCATABLE),
    "identity-wide": ("{}", "{}", WIDE),
    "truncate-wide": ("truncate(3, {})", "system.truncate(3, {})", WIDE),
    "year": ("year({})", "system.years({})", DATES),
    "month": ("month({})", "system.months({})", DATES),
    "day": ("day({})", "system.days({})", DATES),
    "hour": ("hour({})", "system.hours({})", DATES[1:]),
}


def land(job, schema, batches, partition_by=()):
    """Commits each batch by itself, so that each gets files and bounds of its own."""
    job.settings |= {
        "schema": {"id": "long"} | schema,
        "partition_by": list(partition_by),
        "on_error": "halt",
    }
    job.create_topic()
    daemon = None
    for batch in batches:
        job.produce(batch)
        daemon = daemon or job.ingest.start()
        job.wait_until_caught_up(daemon)
    assert daemon.stop() == 0, daemon.output()


def as_json(value):
    return b64encode(value).decode() if isinstance(value, bytes) else value


def data_files(job):
    return [task.file for task in job.load().scan().plan_files()]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transform(job, transform):
    ours, sparks, kinds = TRANSFORMS[transform]
    columns = {f"c{i}": kind for i, kind in enumerate(kinds)}
    rows = [{c: VALUES[kind][0][i % len(VALUES[kind][0])] for c, kind in columns.items()} for i in range(4)]
    rows.append(dict.fromkeys(columns))
    records = [{"id": i} | {c: as_json(value) for c, value in row.items()} for i, row in enumerate(rows)]
    land(job, columns, [records], map(ours.format, columns))
    job.assert_ids(range(5), ALL_READERS)

    # Each row's stored partition equals what Iceberg's Java code computes from its values.
    computed = ", ".join(f"{sparks.format(c)} AS {c}" for c in columns)
    for row in job.spark(f"SELECT _partition, {computed} FROM {job.table}"):
        assert list(row["_partition"].values()) == [row[c] for c in columns]

    # A wrong value or summary in any one partition field would hide the row.
    for i, row in enumerate(rows[:4]):
        literals = {
            c: VALUES[columns[c]][1].format(v.hex() if isinstance(v, bytes) else v) for c, v in row.items()
        }
        assert job.ids("spark", " AND ".join(f"{c} = {literal}" for c, literal in literals.items())) == [i]
        scan = job.load().scan(And(*(EqualTo(c, value) for c, value in row.items())), ("id",))
        assert scan.to_arrow()["id"].to_pylist() == [i]
    for reader in ALL_READERS:
        assert job.ids(reader, " AND ".join(f"{c} IS NULL" for c in columns)) == [4], reader


def test_two_decimal_partition_fields_halt(job):
    job.settings |= {"schema": {"a": "decimal(9,2)", "b": "decimal(38,2)"}, "partition_by": ["a", "b"]}
    job.create_topic()
    job.produce([{"a": 1, "b": 2}])
    assert "at most one field can have decimal values" in job.ingest.catch_up(status=1).stderr
    assert sum(job.position().values()) == 0


def test_identity_of_fixed(job):
    rows = [{"id": 0, "f": b"\0\0"}, {"id": 1, "f": b"\xff\1"}]
    land(job, {"f": "fixed(2)"}, [[row | {"f": as_json(row["f"])} for row in rows]], ["f"])
    # Not Spark, which cannot read anyone's fixed partition values: see test_rig.py.
    job.assert_rows(rows, ["pyiceberg", "duckdb"])
    for row in rows:
        scan = job.load().scan(EqualTo("f", row["f"]), ("id",))
        assert scan.to_arrow()["id"].to_pylist() == [row["id"]]


def test_void_transform_and_a_changed_spec(job):
    job.create_topic()
    job.create_namespace()
    job.spark(f"""
        CREATE TABLE {job.table} (id bigint, note string) USING iceberg PARTITIONED BY (note)
        TBLPROPERTIES ('format-version' = '1')""")
    job.spark(f"ALTER TABLE {job.table} DROP PARTITION FIELD note")  # on v1 this leaves a void field
    job.spark(f"ALTER TABLE {job.table} SET TBLPROPERTIES ('format-version' = '2')")
    assert [str(field.transform) for field in job.load().spec().fields] == ["void"]
    job.produce_ids(range(10))
    job.ingest.catch_up()
    job.spark(f"ALTER TABLE {job.table} ADD PARTITION FIELD truncate(5, id)")
    job.produce_ids(range(10, 20))
    job.ingest.catch_up()

    assert len({file.spec_id for file in data_files(job)}) == 2
    for reader in ALL_READERS:
        assert job.ids(reader, "note = 'row 3' OR id = 17") == [3, 17], reader


def test_awkward_partition_values(job):
    values = ["a/b", "a%2Fb", "100%", "#1?x=y", "two words", "two+words", " ", "", "null", "../..", "é", None]
    rows = [{"id": i, "tag": value} for i, value in enumerate(values)]
    land(job, {"tag": "string"}, [rows], ["tag"])

    assert {file.partition[0] for file in data_files(job)} == set(values)
    job.assert_rows(rows)
    for reader in ALL_READERS:
        for i, value in enumerate(values):
            assert job.ids(reader, "tag IS NULL" if value is None else f"tag = '{value}'") == [i], reader


@pytest.mark.parametrize(("kind", "layout"), [("float", "<f"), ("double", "<d")])
def test_nan_stays_out_of_bounds(job, kind, layout):
    land(job, {"x": kind}, [[{"id": i, "x": x} for i, x in enumerate(["NaN", 2.5, -1.0, None])]])

    [file] = data_files(job)
    x = job.load().schema().find_field("x").field_id
    assert struct.unpack(layout, file.lower_bounds[x]) == (-1.0,)
    assert struct.unpack(layout, file.upper_bounds[x]) == (2.5,)
    assert (file.value_counts[x], file.null_value_counts[x], file.nan_value_counts[x]) == (4, 1, 1)
    for reader, is_nan in {
        "pyiceberg": "x IS NAN",
        "duckdb": "isnan(x)",
        "spark": "x = double('NaN')",
    }.items():
        assert job.ids(reader, is_nan) == [0], reader
        assert job.ids(reader, "x = 2.5") == [1], reader
        assert job.ids(reader, "x < 0") == [2], reader


def test_string_bounds_cut_at_multibyte_characters(job):
    # Bounds keep 16 characters, and the upper one is then raised: past the end of an encoding
    # length, over the surrogates, or not at all.
    values = [
        "a" * 15 + "é" * 5,
        "東" * 40,
        "b" + "🧊" * 30,
        "c" * 15 + "\x7f" + "z",
        "d" * 15 + "\ud7ff" + "z",
        "e" + "\U0010ffff" * 20,
        "\U0010ffff" * 20,
        "f" + "é" * 5000,
    ]
    land(job, {"s": "string"}, [[{"id": i, "s": value}] for i, value in enumerate(values)])

    s = job.load().schema().find_field("s").field_id
    assert all(len(file.lower_bounds[s].decode()) == 16 for file in data_files(job))
    for reader in ALL_READERS:
        for i, value in enumerate(values):
            assert job.ids(reader, f"s = '{value}'") == [i], reader


@pytest.mark.parametrize("precision", [9, 18, 38])  # stored as int32, int64 and bytes
def test_decimals_of_both_signs(job, precision):
    batches = [["-1.29", "1.28", "0.00"], ["-2.56", "-0.01"], ["1.27", "327.68"]]
    values = [Decimal(text) for batch in batches for text in batch]
    ids = iter(range(len(values)))
    land(
        job,
        {"d": f"decimal({precision},2)"},
        [[{"id": next(ids), "d": d} for d in batch] for batch in batches],
    )

    for reader in ALL_READERS:
        for i, value in enumerate(values):
            assert job.ids(reader, f"d = {value}") == [i], reader
        assert job.ids(reader, "d < 0.00") == [i for i, value in enumerate(values) if value < 0], reader


def land_uuids(job, partition_by):
    """Java orders UUIDs as signed numbers and the others as bytes, so the values have both top bits."""
    rows = [{"id": i, "u": u} for i, u in enumerate(UUIDS)]
    land(job, {"u": "uuid"}, [rows], partition_by)
    job.assert_rows(rows)


def assert_uuids_found(job, readers):
    for reader in readers:
        assert [job.ids(reader, f"u = '{u}'") for u in UUIDS] == [[i] for i in range(len(UUIDS))], reader


def test_uuids_are_found_by_equality(job):
    land_uuids(job, [])
    assert_uuids_found(job, ALL_READERS)


def test_uuid_partitions_are_found_by_equality(job):
    land_uuids(job, ["u"])
    assert_uuids_found(job, ["spark", "duckdb"])  # PyIceberg matches no such partition: see test_rig.py


def test_bucketed_uuids_are_found_by_equality(job):
    land_uuids(job, ["bucket(4, u)"])
    bucket = BucketTransform(4).transform(UUIDType())
    assert {file.partition[0] for file in data_files(job)} == {bucket(UUID(value)) for value in UUIDS}
    assert_uuids_found(job, ["pyiceberg", "spark"])  # DuckDB looks in the wrong bucket: see test_rig.py
