"""Each kind of entry: the records that it gets, and the tables that those which Kafka committed imply."""

import json
import math
import random
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

PARTITIONS = 4
HOT_KEYS = 2000

LETTER_COLUMNS = ("_kafka_partition", "_kafka_offset", "value")

Row = tuple[Any, ...]


class Draft(NamedTuple):
    key: int
    value: bytes | None
    bad: bool  # a dead letter
    table: str


class Record(NamedTuple):
    partition: int
    offset: int
    key: int
    value: bytes | None
    bad: bool
    table: str


@dataclass
class Stream:
    """A topic and its append table.

    With `drift`, the keys and routes in use move on. Most rows of an upsert table are then final early, so that no
    later record hides what a fault did to them.
    """

    topic: str
    table: str
    drift: bool
    format_version: int = 2
    committed: list[Record] = field(default_factory=list)

    @property
    def columns(self) -> tuple[str, ...]:
        return "_kafka_partition", "_kafka_offset", "id", "side", "note"

    @property
    def leader(self) -> str:
        """The table that passes over every record."""
        return self.table

    def entry(self) -> dict[str, Any]:
        return {"name": self.table, "topics": [self.topic], "format_version": self.format_version}

    def draw(self, rng: random.Random, serial: int) -> Draft:
        return self._draft(rng, serial)

    def _draft(self, rng: random.Random, key: int, **more: object) -> Draft:
        fields = {"id": key, "side": rng.randrange(2), "note": f"{rng.getrandbits(128):x}"} | more
        value = json.dumps(fields, separators=(",", ":")).encode()
        if rng.random() >= 0.002:
            return Draft(key, value, False, self.table)
        if rng.random() < 0.5:
            return Draft(key, value[:-9], True, self.leader)
        return Draft(key, value.replace(b'"side":', b'"side":"left","was":'), True, self.table)

    def by_table(self) -> dict[str, list[Record]]:
        tables: dict[str, list[Record]] = defaultdict(list, {self.table: [], self.leader: []})
        for record in sorted(self.committed):
            tables[record.table].append(record)
        return tables

    def rows(self, records: list[Record]) -> list[Row]:
        """`records` are one table's, in Kafka's order."""
        return [
            (r.partition, r.offset, *json.loads(r.value).values()) for r in records if r.value and not r.bad
        ]

    @staticmethod
    def letters(records: list[Record]) -> list[Row]:
        return [(r.partition, r.offset, r.value) for r in records if r.bad]


class Upserted(Stream):
    def entry(self) -> dict[str, Any]:
        return super().entry() | {"mode": "upsert", "key": ["id"], "on_error": "dead_letter"}

    def draw(self, rng: random.Random, serial: int) -> Draft:
        first = serial // 3 if self.drift else 0
        key = rng.randrange(0 if rng.random() < 0.05 else first, first + HOT_KEYS)
        return Draft(key, None, False, self.table) if rng.random() < 0.1 else self._draft(rng, key)

    def rows(self, records: list[Record]) -> list[Row]:
        return super().rows(list({record.key: record for record in records if not record.bad}.values()))


class Unnested(Stream):
    """A record has up to four items. If its last is bad, none may become a row."""

    @property
    def columns(self) -> tuple[str, ...]:
        return *super().columns, "items", "_kafka_index"

    def entry(self) -> dict[str, Any]:
        return super().entry() | {"unnest": "items", "schema": {"items": "long"}}

    def draw(self, rng: random.Random, serial: int) -> Draft:
        items: list[object] = [rng.randrange(3) for _ in range(rng.randrange(5))]
        if rng.random() < 0.002:
            return self._draft(rng, serial, items=[*items, "many"])._replace(bad=True)
        return self._draft(rng, serial, items=items)

    def rows(self, records: list[Record]) -> list[Row]:
        nested = super().rows(records)
        return [(*row, item, index) for *row, items in nested for index, item in enumerate(items or [None])]


class Routed(Stream):
    """`table` ends in the route `busy`, and gets most records.

    The others are created one after another while the faults go on. Each is busy until the next appears, and then gets a
    record now and then. A record without a route is the router's dead letter.
    """

    @property
    def columns(self) -> tuple[str, ...]:
        return *super().columns, "tenant"

    @property
    def leader(self) -> str:
        return self._named("ingest_routes")

    def _named(self, route: str) -> str:
        return self.table.removesuffix("busy") + route

    def entry(self) -> dict[str, Any]:
        return super().entry() | {"name": self._named("{route}"), "route": "tenant"}

    def draw(self, rng: random.Random, serial: int) -> Draft:
        newest, lot = math.isqrt(serial // 500) if self.drift else 2, rng.random()
        if lot < 0.002:
            return self._draft(rng, serial, tenant=None)._replace(bad=True, table=self.leader)
        tenant = f"t{rng.randint(0, newest)}" if lot < 0.005 else f"t{newest}" if lot < 0.2 else "busy"
        draft = self._draft(rng, serial, tenant=tenant)
        return draft if draft.table == self.leader else draft._replace(table=self._named(tenant))
