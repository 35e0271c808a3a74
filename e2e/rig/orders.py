"""Seeded JSON events of a web shop."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count

import pyarrow as pa

SCHEMA = pa.schema(
    {
        "order_id": pa.int64(),
        "placed_at": pa.timestamp("us", "UTC"),
        "status": pa.string(),
        "total": pa.decimal128(12, 2),
        "quantity": pa.int32(),
        "gift": pa.bool_(),
        "coupon": pa.string(),
        "session": pa.string(),
        "customer": pa.struct({"id": pa.int64(), "email": pa.string(), "city": pa.string()}),
        "items": pa.list_(pa.struct({"sku": pa.string(), "weight": pa.float64()})),
    }
)

_START = datetime(2026, 3, 1, tzinfo=UTC)
_STATUSES = ["placed", "placed", "placed", "paid", "paid", "shipped", "returned"]
_CITIES = ["Lisbon", "São Paulo", "Kraków", "東京", "Nairobi", r"Z\u00fcrich", r"\"Old\" Town", "Austin"]


def orders(seed: int, first_id: int = 0) -> Iterator[bytes]:
    """Yields events without end, four to a second of event time. A template is several times
    quicker than json.dumps, which matters at a million."""
    bits = random.Random(seed).getrandbits
    for n in count():
        placed = _START + timedelta(microseconds=n * 250_000 + bits(24))
        customer = bits(18)
        coupon = f'"SPRING{bits(5)}"' if bits(3) == 0 else "null"
        items = ",".join(f'{{"sku":"SKU-{bits(13):05}","weight":{bits(12) / 100}}}' for _ in range(bits(2)))
        yield (
            f'{{"order_id":{first_id + n},"placed_at":"{placed.isoformat()}",'
            f'"status":"{_STATUSES[bits(8) % 7]}","total":{bits(11)}.{bits(10) % 100:02},'
            f'"quantity":{1 + bits(3)},"gift":{"false" if bits(4) else "true"},"coupon":{coupon},'
            f'"session":"{bits(96):024x}","customer":{{"id":{customer},'
            f'"email":"user{customer}@example.com","city":"{_CITIES[customer % 8]}"}},"items":[{items}]}}'
        ).encode()
