"""One topic flowing into one table, and the checks that most tests share."""

from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

from pyiceberg.table import Table

from rig.catalogs import Catalog
from rig.ingest import Ingest
from rig.process import Process, Scope
from rig.services import Rig

Row = dict[str, Any]

ALL_READERS = ("pyiceberg", "duckdb", "spark")


class Job:
    def __init__(self, rig: Rig, scope: Scope, catalog: Catalog, name: str) -> None:
        self.rig = rig
        self.catalog = catalog
        self.topic = name
        self.table = f"{name}.events"
        self.group = f"ingest.{self.table}"
        self.partitions = 1
        # The table's entry in ingest.yaml, and the kafka section, for tests to change.
        self.settings: Row = {"name": self.table, "topics": [self.topic], "checkpoint": {"interval": "200ms"}}
        self.kafka: Row = {"brokers": [rig.kafka.address]}
        self.scope = scope
        self.ingest = self.install("first")

    def install(self, name: str) -> Ingest:
        """Returns another installation with the same config and a state_dir of its own."""
        config = {
            "kafka": self.kafka,
            "catalog": self.catalog.config,
            "http": {"listen": "off"},
            "tables": [self.settings],
        }
        return Ingest(self.scope.child(name), config)

    def create_topic(self, partitions: int = 1) -> None:
        self.partitions = partitions
        self.rig.kafka.create_topic(self.topic, partitions)

    def create_namespace(self) -> None:
        self.catalog.client.create_namespace(self.table.split(".")[0])

    def produce(self, records: Iterable[object]) -> None:
        self.rig.kafka.produce(self.topic, records, self.partitions)

    def produce_ids(self, ids: Iterable[int]) -> None:
        self.produce({"id": i, "note": f"row {i}"} for i in ids)

    def load(self) -> Table:
        return self.catalog.load(self.table)

    def position(self) -> dict[int, int]:
        return self.catalog.position(self.table, self.topic)

    def wait_until_caught_up(self, daemon: Process) -> None:
        end = self.rig.kafka.end_offsets(self.topic)
        daemon.wait_for(f"the table to reach {end}", lambda: self.position() == end, timeout=60)

    def compact(self, *arguments: str) -> Row:
        [report] = self.ingest.report("compact", "--table", self.table, *arguments)
        return report

    def spark(self, statement: str) -> list[Row]:
        return list(self.rig.spark.sql(self.catalog, statement).to_pylist())

    def read(self, reader: str, columns: Sequence[str], where: str = "true") -> list[Row]:
        """Returns rows in the order of their `id`."""
        rows = getattr(self.rig, reader).read(self.catalog, self.table, columns, where).to_pylist()
        return sorted(rows, key=lambda row: row["id"])

    def ids(self, reader: str, where: str = "true") -> list[int]:
        return [row["id"] for row in self.read(reader, ["id"], where)]

    def assert_ids(self, ids: Iterable[int], readers: Sequence[str] = ("pyiceberg",)) -> None:
        expected = sorted(ids)
        for reader in readers:
            assert self.ids(reader) == expected, reader

    def assert_rows(self, rows: Sequence[Row], readers: Sequence[str] = ALL_READERS) -> None:
        for reader in readers:
            assert comparable(self.read(reader, list(rows[0]))) == comparable(list(rows)), reader


def comparable(value: object) -> object:
    """Evens out how readers present a value, and makes NaN equal itself and -0.0 differ from 0.0."""
    match value:
        case dict():
            return {key: comparable(item) for key, item in value.items()}
        case list() | tuple():
            return [comparable(item) for item in value]
        case float():
            return ("float", repr(value))
        case UUID():
            return str(value)
    return value
