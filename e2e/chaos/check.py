"""Compares the tables with what the producer knows Kafka to have committed."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from chaos.fleet import Fleet
from chaos.streams import LETTER_COLUMNS, Row, Stream
from rig.services import Rig


def differences(expected: Iterable[Row], found: Iterable[Row]) -> list[str]:
    want, have = Counter(expected), Counter(found)
    surplus = have - want
    kinds = {
        "lost": list((want - have).elements()),
        "doubled": [row for row in surplus.elements() if row in want],
        "unexpected": [row for row in surplus.elements() if row not in want],
    }
    return [f"{len(rows)} {kind}, such as {rows[:3]}" for kind, rows in kinds.items() if rows]


def read_back(rig: Rig, stream: Stream, readers: Sequence[str]) -> list[str]:
    """Returns what is wrong with the stream's tables and their dead letters."""
    problems = []
    parts: list[tuple[str, Sequence[str], list[Row]]] = []
    for table, records in stream.by_table().items():
        parts.append((f"{table}_dlq", LETTER_COLUMNS, stream.letters(records)))
        if table == stream.table or table != stream.leader:  # a router's own rows are notes
            parts.append((table, stream.columns, stream.rows(records)))
    for table, columns, expected in parts:
        for reader in readers:
            found: Iterable[Row] = []
            if rig.rest.client.table_exists(table):
                data = getattr(rig, reader).read(rig.rest, table, columns)
                found = zip(*(data[column].to_pylist() for column in columns), strict=True)
            problems += [f"{table}, read by {reader}: {text}" for text in differences(expected, found)]
    return problems


def verify(fleet: Fleet, stream: Stream) -> list[str]:
    problems = []
    for table in stream.by_table():
        try:
            answer = fleet.ingest.call("verify", "--table", table, "--json", "--deep", timeout=600)
        except ChildProcessError as error:
            problems.append(str(error))
            continue
        # It also exits 0 if it could audit only a part.
        [audit] = [audit for audit in json.loads(answer.stdout)["tables"] if audit["table"] == table]
        counted = table != stream.leader or audit["records"]["total"] == len(stream.committed)
        if audit["verdict"] != "sound" or not counted:
            problems.append(f"ingest verify, of {len(stream.committed)} records: {json.dumps(audit)[:2000]}")
    return problems
