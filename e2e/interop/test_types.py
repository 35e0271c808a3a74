"""Every type, with nulls and edge values, as the readers see it."""

import json
import struct
from base64 import b64encode
from datetime import UTC, date, datetime, time
from decimal import Decimal
from math import inf, nan

import pyarrow as pa
import pyarrow.parquet
import pytest

from interop.job import ALL_READERS

FLOAT_MAX = 3.4028234663852886e38


def same(*values):
    return [(value, value) for value in values]


def binary(*values):
    return [(b64encode(value).decode(), value) for value in values]


def decimals(*texts):
    return [(text, Decimal(text)) for text in texts]


def parsed(kind, *texts):
    return [(text, kind.fromisoformat(text)) for text in texts]


SPECIAL_FLOATS = [("NaN", nan), ("Infinity", inf), ("-Infinity", -inf)]
TIMES = [
    "0001-01-01T00:00:00",
    "1969-12-31T23:59:59.999999",
    "1970-01-01T00:00:00",
    "9999-12-31T23:59:59.999999",
]

# Type, then pairs of what is sent and what must be read.
PRIMITIVES = {
    "boolean": same(True, False),
    "int": same(0, -1, -(2**31), 2**31 - 1),
    "long": same(0, 2**53 + 1, -(2**63), 2**63 - 1),
    "float": [*same(0.0, -0.0, 1.5, FLOAT_MAX, -FLOAT_MAX, 2.0**-149), *SPECIAL_FLOATS],
    "double": [*same(0.0, -0.0, 0.1, 1.7976931348623157e308, 5e-324), *SPECIAL_FLOATS],
    "decimal(9,2)": [*decimals("9999999.99", "-9999999.99", "-0.01"), (12.5, Decimal("12.50"))],
    "decimal(18,0)": decimals("9" * 18, "-" + "9" * 18, "0"),
    "decimal(20,4)": decimals("9" * 16 + ".9999", "-0.0128", "0.0128"),
    "decimal(38,10)": [*decimals("9" * 28 + ".9", "-" + "9" * 28 + ".9", "1E-10"), (10**23, Decimal(10**23))],
    "date": parsed(date, "0001-01-01", "1582-10-10", "1969-12-31", "2024-02-29", "9999-12-31"),
    "timestamp": parsed(datetime, *TIMES),
    "timestamptz": [
        *parsed(datetime, *(f"{text}Z" for text in TIMES)),
        ("2026-03-01T02:00:00.5+05:30", datetime(2026, 2, 28, 20, 30, 0, 500000, UTC)),
    ],
    "string": same("", "null", 'quote " slash \\ line \n nul \0', "żółć 東京 🧊", "x" * 100_000),
    "uuid": same(
        "00000000-0000-0000-0000-000000000000",
        "f79c3e09-677c-4bbd-a479-3f349cb785e7",
        "ffffffff-ffff-ffff-ffff-ffffffffffff",
    ),
    "fixed(3)": binary(b"\0\0\0", b"abc", b"\xff\xff\xff"),
    "binary": binary(b"", b"\0", b"\xff" * 40, bytes(range(256))),
}

NESTED = {
    "struct<a: int, b: struct<c: string>>": [
        *same({"a": 1, "b": {"c": "x"}}, {"a": None, "b": {"c": None}}),
        ({}, {"a": None, "b": None}),
    ],
    "list<long>": same([1, 2, 3], [], [None], [None, 4], list(range(5000))),
    "list<long not null>": same([1], []),
    "list<list<string>>": same([["a"], [], None, ["b", None]], [], [[]]),
    "list<struct<n: int, tags: list<string>>>": same(
        [{"n": 1, "tags": ["t"]}, None, {"n": None, "tags": []}]
    ),
    "map<string,double>": [({"a": 1.5, "": None}, [("a", 1.5), ("", None)]), ({}, [])],
    "map<int,list<date>>": [({"-7": ["2026-03-01"], "8": []}, [(-7, [date(2026, 3, 1)]), (8, [])])],
    "map<string,struct<m: map<string,int>>>": [({"k": {"m": {"n": 1}}}, [("k", {"m": [("n", 1)]})])],
}


def land(job, cases):
    """Lands one column per type and returns the expected rows.

    Once a column's values run out it is null; in the last record it is absent.
    """
    names = {f"c{i}_{kind.split('(')[0].split('<')[0]}": kind for i, kind in enumerate(cases)}
    count = 1 + max(map(len, cases.values()))
    sent, expected = [], []
    for i in range(count + 1):
        pairs = {
            name: cases[kind][i] if i < len(cases[kind]) else (None, None) for name, kind in names.items()
        }
        sent.append({"id": i} | {name: pair[0] for name, pair in pairs.items() if i < count})
        expected.append({"id": i} | {name: pair[1] for name, pair in pairs.items()})

    job.settings |= {"schema": {"id": "long not null"} | names, "on_error": "halt"}
    job.create_topic()
    job.produce(sent)
    job.ingest.catch_up()
    return expected


@pytest.mark.parametrize("version", [2, 3])
def test_primitives(job, version):
    job.settings["format_version"] = version
    job.assert_rows(land(job, PRIMITIVES))
    assert job.load().format_version == version


def test_structs_lists_and_maps(job):
    expected = land(job, NESTED)
    job.assert_rows(expected, ["duckdb", "spark"])

    # PyIceberg turns a null list or map of structs into an empty one; test_rig.py shows it on Spark's files.
    emptied = ["c4_list", "c7_map"]
    job.assert_rows([row | {c: row[c] or [] for c in emptied} for row in expected], ["pyiceberg"])


def test_nested_columns_are_found_by_id_after_a_rename(job):
    land(job, {"list<struct<a: int>>": same([{"a": 1}])})
    job.spark(f"ALTER TABLE {job.table} RENAME COLUMN c0_list.element.a TO b")
    job.spark(f"ALTER TABLE {job.table} RENAME COLUMN c0_list TO renamed")
    for reader in ALL_READERS:
        assert job.read(reader, ["id", "renamed"])[0] == {"id": 0, "renamed": [{"b": 1}]}, reader


def test_time(job):
    expected = land(job, {"time": parsed(time, "00:00:00", "12:34:56.000001", "23:59:59.999999")})
    job.assert_rows(expected, ["pyiceberg", "duckdb"])  # Spark has no such type


@pytest.mark.parametrize(("kind", "zone"), [("timestamp_ns", ""), ("timestamptz_ns", "Z")])
def test_nanoseconds(job, kind, zone):
    job.settings["format_version"] = 3
    values = {"1969-12-31T23:59:59.999999999": -1, "2001-09-09T01:46:40.000000001": 10**18 + 1}
    expected = land(job, {kind: [(text + zone, nanoseconds) for text, nanoseconds in values.items()]})
    column = f"c0_{kind}"
    # Spark has neither type, and DuckDB only the one without a zone.
    for reader in ["pyiceberg"] if zone else ["pyiceberg", "duckdb"]:
        rows = job.rig.readers[reader].read(job.catalog, job.table, ["id", column]).sort_by("id")
        assert rows[column].cast(pa.int64()).to_pylist() == [row[column] for row in expected], reader


def test_inferred_columns_and_later_ones(job):
    job.create_topic()
    job.produce([{"id": 0, "at_time": "2026-03-01T08:00:00Z", "level": 3}, {"id": 1, "level": 3.5}])
    job.ingest.catch_up()
    job.produce([{"id": 2, "tank": {"full": True, "parts": ["lid"]}}])
    job.ingest.catch_up()

    blank = {"at_time": None, "level": None, "tank": None}
    rows = [
        {"id": 0, "at_time": datetime(2026, 3, 1, 8, tzinfo=UTC), "level": 3.0},
        {"id": 1, "level": 3.5},
        {"id": 2, "tank": {"full": True, "parts": ["lid"]}},
    ]
    job.assert_rows([blank | row for row in rows], ALL_READERS)


def test_colliding_names_keep_every_value(job):
    job.create_topic()
    job.produce([{"id": 0, "tank": {"id": 1}, "tank.id": 2, "Zone": "n", "zone": "s"}])
    job.ingest.catch_up()
    job.assert_rows([{"id": 0, "tank": {"id": 1}, "tank_id": 2, "Zone": "n", "zone_2": "s"}])


def test_variant_and_unknown(job):
    job.settings["format_version"] = 3
    documents = [{"a": [1, "x", None], "b": {"c": True}}, [], "text", 7]
    land(job, {"variant": same(*documents), "unknown": []})
    rows = job.spark(f"SELECT to_json(c0_variant) v, c1_unknown IS NULL u FROM {job.table} ORDER BY id")
    assert [row["v"] and json.loads(row["v"]) for row in rows] == [*documents, None, None]
    assert all(row["u"] for row in rows)


# PyIceberg cannot parse these types as the Java REST server spells them.
@pytest.mark.parametrize("job", ["sqlite"], indirect=True)
@pytest.mark.parametrize("kind", ["geometry", "geography"])
def test_geospatial(job, kind):
    job.settings["format_version"] = 3
    point = struct.pack("<BIdd", 1, 1, 13.5, -52.25)  # well-known binary
    spellings = ["POINT (13.5 -52.25)", {"type": "Point", "coordinates": [13.5, -52.25]}, point.hex()]
    expected = land(job, {kind: [(spelling, point) for spelling in spellings]})

    # Of the pinned readers only Arrow's knows both types, so it reads the file that PyIceberg plans.
    table = job.load()
    (task,) = table.scan().plan_files()
    with table.io.new_input(task.file.file_path).open() as stream:
        file = pyarrow.parquet.ParquetFile(stream)
        assert file.schema.column(1).logical_type.type == kind.upper()
        assert file.read(["id", f"c0_{kind}"]).to_pylist() == expected
