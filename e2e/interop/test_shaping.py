"""DuckDB, given the same records and the same SQL, agrees with the tables."""

import json
import random
from collections import Counter

import pyarrow as pa

from interop.job import ALL_READERS, comparable

WHERE = "total >= 5 AND (kind NOT LIKE 'test%' OR customer.tier IN (2, 3))"
ROUTE = "lower(coalesce(customer.country, split_part(kind, '.', 1)))"
COLUMNS = {
    "email": "sha256(lower(trim(customer.email)))",
    "placed_at": "epoch_ms(ts)",
    "day": "strftime(epoch_ms(ts), '%Y-%m-%d')",
    "amount": "round(items.quantity * items.price, 2)",
    "size": "CASE WHEN items.quantity > 2 THEN 'bulk' WHEN items.quantity > 0 THEN 'single' END",
    "label": "upper(kind) || ':' || regexp_extract(items.sku, '[0-9]+')",
    "coupon": "TRY_CAST(code AS INTEGER) // 10",
    "total": "total * 100",
}
NAMES = ["id", *COLUMNS]


def orders(count):
    rng = random.Random(17)

    def maybe(value):
        return None if rng.random() < 0.1 else value

    for i in range(count):
        customer = {
            "email": maybe(f" Secret{rng.randrange(50)}@Example.com"),
            "country": maybe(rng.choice(["DE", "de", "FR", "Jp"])),
            "tier": maybe(rng.randrange(4)),
        }
        items = [
            {
                "sku": f"é-{rng.randrange(999)}",
                "quantity": maybe(rng.randrange(5)),
                "price": rng.randrange(9999) / 100,
            }
            for _ in range(rng.randrange(4))
        ]
        yield {
            "id": i,
            "ts": 1_772_000_000_000 + rng.randrange(10**9),
            "kind": rng.choice(["order.placed", "order.paid", "test.run"]),
            "total": maybe(rng.randrange(4000) / 100),
            "code": maybe(rng.choice(["125", "-37", " 8 ", "none"])),
            "customer": customer,
            "items": items,
        }


def counted(rows):
    return Counter(repr(comparable([row[name] for name in NAMES])) for row in rows)


def test_duckdb_agrees(rig, job):
    records = list(orders(3000))
    job.create_topic(3)
    # The payload is an object in half of the records, and a string that holds one in the others.
    job.produce({"source": "shop", "data": json.dumps(r) if r["id"] % 2 else r} for r in records)
    job.settings |= {
        "name": f"{job.topic}.orders_{{route}}",
        "unwrap": ["data"],
        "unnest": "items",
        "where": WHERE,
        "route": ROUTE,
        "columns": COLUMNS,
        "keep": ["id"],
    }
    job.ingest.catch_up()

    sent = pa.Table.from_pylist(records)
    rig.duckdb.connection.register("sent", sent)
    query = f"""
        SELECT {ROUTE} AS route, id, {", ".join(f'{sql} AS "{name}"' for name, sql in COLUMNS.items())}
        FROM (SELECT * REPLACE (unnest(CASE WHEN len(items) = 0 THEN [NULL] ELSE items END) AS items) FROM sent)
        WHERE {WHERE}"""
    expected = rig.duckdb.connection.execute(query).to_arrow_table().to_pylist()
    routes = {row["route"] for row in expected}
    assert routes == {"de", "fr", "jp", "order", "test"}
    tables = {name for _, name in job.catalog.client.list_tables(job.topic)}
    assert tables == {f"orders_{route}" for route in [*routes, "ingest_routes"]}

    for route in routes:
        table, rows = f"{job.topic}.orders_{route}", [row for row in expected if row["route"] == route]
        stored = job.catalog.load(table).schema().column_names
        assert {name for name in stored if not name.startswith("_kafka")} == set(NAMES)
        for reader in ALL_READERS:
            found = getattr(rig, reader).read(job.catalog, table, NAMES).to_pylist()
            assert counted(found) == counted(rows), (table, reader)
