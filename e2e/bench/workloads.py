"""What is loaded into Kafka, and the tables that it goes to."""

from dataclasses import dataclass

import pyarrow as pa

INTERVAL = 10  # seconds between commits

_HEAD = [("id", pa.int64()), ("time", pa.timestamp("us", "UTC"))]
_TEXT = pa.string()
_NARROW = pa.schema(
    [
        *_HEAD,
        ("trace", _TEXT),
        ("kind", _TEXT),
        ("region", _TEXT),
        ("store", pa.int32()),
        (
            "customer",
            pa.struct(
                {"id": pa.int64(), "session": _TEXT, "country": _TEXT, "city": _TEXT, "member": pa.bool_()}
            ),
        ),
        ("device", pa.struct({"platform": _TEXT, "browser": _TEXT, "ip": _TEXT})),
        ("url", _TEXT),
        ("query", _TEXT),
        ("latency_ms", pa.int32()),
        ("total", pa.float64()),
        ("items", pa.list_(pa.struct({"sku": _TEXT, "quantity": pa.int32(), "price": pa.float64()}))),
        ("tags", pa.list_(_TEXT)),
    ]
)
_WIDE = pa.schema(
    _HEAD + [(f"c{c}", (pa.int64(), pa.float64(), _TEXT, pa.bool_())[c % 4]) for c in range(198)]
)

# By the shape that tool/generate.go writes.
SCHEMAS = {"narrow": _NARROW, "shuffled": _NARROW, "wide": _WIDE}


@dataclass(frozen=True)
class Dataset:
    shape: str
    records: int
    kafka_partitions: int = 4
    format: str = "json"  # in Kafka; only the narrow shape has others
    ids: range | None = None  # to draw from at random, instead of counting up; only for the narrow shape


@dataclass(frozen=True)
class Workload:
    title: str
    shape: str = "narrow"
    divisor: int = 10  # of the main workload's record count
    partition_by: str | None = None
    # Thousands of open Parquet writers exhaust a JVM, so the peers then shuffle and get more heap.
    crowded: bool = False

    def dataset(self, records: int) -> Dataset:
        return Dataset(self.shape, max(1, records // self.divisor))


WORKLOADS = {
    "main": Workload("Narrow and nested, one table partition", divisor=1),
    "wide": Workload("200 columns", "wide", divisor=50),
    "shuffled": Workload("Shuffled keys and unknown fields", "shuffled"),
    "24": Workload("24 table partitions", partition_by="region"),
    "3000": Workload("3,000 table partitions", partition_by="store", crowded=True),
}
