"""A Postgres database under a seeded random workload."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import psycopg2

from interop.job import Row
from rig.postgres import Postgres
from rig.process import Scope

CONFIGS = Path(__file__).parents[2] / "configs"
Key = tuple[object, ...]


@dataclass(frozen=True)
class Column:
    type: str
    draw: Callable[[random.Random], object]
    select: str = "{}"  # gives the value that a mirror should hold


@dataclass
class Source:
    key: dict[str, str]  # types by name
    keys: list[Key]  # few, so that deleted ones come back
    columns: dict[str, Column]
    live: set[Key] = field(default_factory=set)
    partitions: int = 0  # by a hash of the key


def _one_of(*values: object) -> Callable[[random.Random], object]:
    return lambda r: r.choice(values)


def _integer(bits: int) -> Callable[[random.Random], int]:
    low, high = -(1 << bits - 1), (1 << bits - 1) - 1
    return lambda r: r.choice([low, high, 0, r.randint(low, high), r.randint(low, high)])


def _decimal(digits: int, scale: int) -> Callable[[random.Random], Decimal]:
    return lambda r: Decimal(f"{r.randrange(1 - 10**digits, 10**digits)}e-{scale}")


def _text(r: random.Random) -> str:
    return "".join(r.choices("ab \"'\\\n,{}é東🙂", k=r.randrange(12)))


def _moment(r: random.Random) -> datetime:
    return datetime(1960, 1, 1) + timedelta(microseconds=r.randrange(100 * 365 * 86_400 * 10**6))


def _uuid(r: random.Random) -> str:
    return str(UUID(int=r.getrandbits(128)))


def _long_text(r: random.Random) -> str:
    return r.randbytes(1200).hex()


def _sources() -> dict[str, Source]:
    r, text = random.Random(0), "{}::text"
    orders = {
        "region": Column("text", _one_of("north", "south", "são/paulo")),
        "status": Column("text DEFAULT 'placed'", _one_of("placed", "paid", "shipped")),
        "total": Column("numeric(12, 2)", _decimal(12, 2)),
        "quantity": Column("integer", _integer(32)),
        "placed_at": Column("timestamptz", lambda r: _moment(r).replace(tzinfo=UTC)),
        "coupon": Column("text", _text),
    }
    # Each value is large enough to be stored out of line, which leaves it out of the log of other changes.
    documents = {
        "title": Column("text", _text),
        "body": Column("text STORAGE EXTERNAL", _long_text),
        "scan": Column("bytea STORAGE EXTERNAL", lambda r: r.randbytes(2400)),
        "words": Column("text[] STORAGE EXTERNAL", lambda r: [_long_text(r), _text(r)]),
        "pages": Column("integer[] STORAGE EXTERNAL", lambda r: [r.randrange(99) for _ in range(600)]),
        "days": Column("date[] STORAGE EXTERNAL", lambda r: [_moment(r).date()] * 600),
        "links": Column(
            "uuid[] STORAGE EXTERNAL", lambda r: f"{{{','.join([_uuid(r)] * 150)}}}", "{}::text[]"
        ),
        "extra": Column("jsonb STORAGE EXTERNAL", lambda r: json.dumps({"a": [_long_text(r), 1]}), text),
    }
    # Debezium has no placeholder for these arrays, and sends null unless it has the old row.
    readings = {
        "label": Column("text", _text),
        "levels": Column("float8[] STORAGE EXTERNAL", lambda r: [r.uniform(-9, 9) for _ in range(300)]),
        "prices": Column("numeric(12, 2)[] STORAGE EXTERNAL", lambda r: [_decimal(12, 2)(r)] * 300),
        "times": Column("timestamptz[] STORAGE EXTERNAL", lambda r: [_moment(r).replace(tzinfo=UTC)] * 300),
    }
    kinds = {
        "small": Column("smallint", _integer(16)),
        "big": Column("bigint", _integer(64)),
        "single": Column("real", lambda r: r.randrange(-4000, 4000) / 8),
        "wide": Column("double precision", lambda r: r.choice([r.uniform(-1e9, 1e9), 1e-300, float("nan")])),
        "exact": Column("numeric(38, 9)", _decimal(38, 9)),
        "huge": Column("numeric(50, 4)", _decimal(50, 4), text),
        # Debezium itself drops the trailing zeros of a number with no fixed scale.
        "free": Column("numeric", lambda r: _decimal(12, r.randrange(6))(r), "trim_scale({})::text"),
        "flag": Column("boolean", _one_of(True, False)),
        "name": Column("varchar(20)", _text),
        "code": Column("char(3)", _one_of("a", "abc")),
        "bytes": Column("bytea", lambda r: r.randbytes(r.randrange(9))),
        "token": Column("uuid", _uuid),
        "born": Column("date", lambda r: r.choice([date(1969, 12, 31), _moment(r).date()])),
        "opens": Column("time", lambda r: r.choice([time(0), _moment(r).time()]), text),
        "seen": Column("timestamp", _moment),
        "rounded": Column("timestamp(3)", _moment),
        "zoned": Column("timestamptz", lambda r: _moment(r).replace(tzinfo=UTC)),
        "mood": Column("mood", _one_of("sad", "glad")),
        "address": Column("inet", _one_of("10.1.2.3", "10.0.0.0/8")),
        "detail": Column("jsonb", lambda r: json.dumps(r.choice([{"a": _text(r)}, [1, None], 1.5])), text),
        "counts": Column("bigint[]", lambda r: [_integer(64)(r) for _ in range(r.randrange(3))]),
        "tags": Column("text[]", lambda r: [_text(r), None][: r.randrange(3)]),
    }
    return {
        "orders": Source({"id": "bigint"}, [(i,) for i in range(400)], orders),
        "stock": Source(
            {"site": "text", "bin": "integer"},
            [(site, i) for site in ("a", "a1", "", "é") for i in range(-5, 25)],
            {"amount": Column("integer NOT NULL", _integer(32)), "note": Column("text", _text)},
        ),
        "documents": Source({"id": "integer"}, [(i,) for i in range(60)], documents),
        "readings": Source({"id": "integer"}, [(i,) for i in range(60)], readings, partitions=2),
        "kinds": Source({"id": "uuid"}, [(_uuid(r),) for _ in range(100)], kinds),
    }


class Shop:
    """Beside `sources` it has `marks`, the keyless `audit`, and an outbox."""

    def __init__(self, scope: Scope, postgres: Postgres, seed: int) -> None:
        self._connection = psycopg2.connect(postgres.uri)
        scope.cleanup.callback(self._connection.close)
        self._cursor = self._connection.cursor()
        self._random = random.Random(seed)
        self.sources = _sources()
        self.events: dict[str, Row] = {}  # of the outbox, by ID
        self.execute("""
            CREATE TYPE mood AS ENUM ('sad', 'glad');
            CREATE TABLE marks (id text PRIMARY KEY);
            CREATE TABLE audit (line text);
            INSERT INTO audit VALUES ('opened');
            CREATE SCHEMA app;
            CREATE TABLE app.outbox (id uuid PRIMARY KEY, aggregatetype text NOT NULL,
                                     aggregateid text NOT NULL, type text NOT NULL, payload jsonb NOT NULL);
            CREATE PUBLICATION outbox FOR TABLE app.outbox""")
        for name, source in self.sources.items():
            types = source.key | {column: c.type for column, c in source.columns.items()}
            listed = ", ".join(f"{column} {kind}" for column, kind in types.items())
            key, count = ", ".join(source.key), source.partitions
            split = f"PARTITION BY HASH ({key})" if count else ""
            self.execute(f"CREATE TABLE {name} ({listed}, PRIMARY KEY ({key})) {split}")
            for i in range(count):
                values = f"VALUES WITH (MODULUS {count}, REMAINDER {i})"
                self.execute(f"CREATE TABLE {name}_part{i} PARTITION OF {name} FOR {values}")
        self.execute((CONFIGS / "debezium.sql").read_text())
        [(self.partitions,)] = self._cursor.fetchall()  # for the connector to leave out
        # As if it had been created later, so that Debezium sends placeholders.
        self.execute("ALTER TABLE documents REPLICA IDENTITY DEFAULT")

    def execute(self, statement: str) -> None:
        self._cursor.execute(statement)
        self._connection.commit()

    def work(self, transactions: int, key_changes: bool = True) -> None:
        """Runs transactions of a few changes each, and rolls a tenth of them back."""
        r = self._random
        for _ in range(transactions):
            before = [(source, set(source.live)) for source in self.sources.values()]
            for name in r.choices(list(self.sources), k=r.randint(1, 6)):
                self._change(name, key_changes)
            if r.random() < 0.9:
                self._connection.commit()
                continue
            self._connection.rollback()
            for source, live in before:
                source.live = live

    def _change(self, name: str, key_changes: bool) -> None:
        r, source = self._random, self.sources[name]
        key, other, chance = r.choice(source.keys), r.choice(source.keys), r.random()
        where = " AND ".join(f"{column} = %s" for column in source.key)

        def draw(names: list[str]) -> Row:
            chosen = {n: source.columns[n] for n in names}
            return {
                n: c.draw(r) if "NOT NULL" in c.type or r.random() < 0.9 else None for n, c in chosen.items()
            }

        if key not in source.live:
            row = dict(zip(source.key, key, strict=True)) | draw(list(source.columns))
            self._cursor.execute(f"INSERT INTO {name} ({', '.join(row)}) VALUES %s", [tuple(row.values())])
            source.live.add(key)
        elif chance < 0.2:
            self._cursor.execute(f"DELETE FROM {name} WHERE {where}", key)
            source.live.remove(key)
        else:
            row = draw(r.sample(list(source.columns), r.randint(1, 2)))
            if key_changes and chance < 0.5 and other not in source.live:
                row |= dict(zip(source.key, other, strict=True))
                source.live ^= {key, other}
            changes = ", ".join(f"{column} = %s" for column in row)
            self._cursor.execute(f"UPDATE {name} SET {changes} WHERE {where}", [*row.values(), *key])

    def truncate(self, name: str) -> None:
        self.execute(f"TRUNCATE {name}")
        self.sources[name].live.clear()

    def alter(self) -> None:
        self.execute("""
            ALTER TABLE orders ADD COLUMN courier text, DROP COLUMN coupon, ALTER COLUMN quantity TYPE bigint;
            ALTER TABLE stock ALTER COLUMN amount DROP NOT NULL""")
        orders = self.sources["orders"].columns
        del orders["coupon"]
        orders |= {"courier": Column("text", _text), "quantity": Column("bigint", _integer(64))}
        self.sources["stock"].columns["amount"] = Column("integer", _integer(32))

    def publish(self, count: int) -> None:
        """Passes events through the outbox. A third repeat an earlier ID, and say that they do."""
        r = self._random
        for _ in range(count):
            again = bool(self.events) and r.random() < 1 / 3
            event = r.choice(list(self.events)) if again else _uuid(r)
            first = self.events.setdefault(event, {"number": len(self.events), "again": False})
            row = (event, "order", str(first["number"]), "placed", json.dumps(first | {"again": again}))
            self._cursor.execute("INSERT INTO app.outbox VALUES %s; DELETE FROM app.outbox", [row])
            self._connection.commit()

    def rows(self, name: str) -> list[Row]:
        source = self.sources[name]
        selected = [*source.key, *(c.select.format(column) for column, c in source.columns.items())]
        self._cursor.execute(f"SELECT {', '.join(selected)} FROM {name}")
        found: list[tuple[Any, ...]] = self._cursor.fetchall()
        self._connection.commit()
        names = [*source.key, *source.columns]
        return [
            {n: bytes(v) if isinstance(v, memoryview) else v for n, v in zip(names, row, strict=True)}
            for row in found
        ]
