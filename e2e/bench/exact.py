"""Whether a table holds exactly the records that were sent, by DuckDB's account of both."""

from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa


class RunError(Exception):
    """A run that does not count. The message goes into the report."""


class Fingerprint(NamedTuple):
    rows: int
    ids: int
    checksum: int


def json_source(connection: duckdb.DuckDBPyConnection, schema: pa.Schema) -> str:
    """Returns SQL that reads a file of JSON lines, named by one parameter, with the table's types."""
    types = connection.from_arrow(schema.empty_table()).types
    columns = ", ".join(f"'{name}': '{kind}'" for name, kind in zip(schema.names, types, strict=True))
    return f"read_json(?, format = 'newline_delimited', columns = {{{columns}}})"


class Checker:
    def __init__(self, directory: Path) -> None:
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "extension_directory": str(directory),
                "temp_directory": str(directory / "spill"),
            }
        )
        for name in ("httpfs", "avro", "iceberg"):
            extension = files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
            self.connection.load_extension(str(extension / f"{name}.duckdb_extension"))
        self.connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def of_json(self, path: Path, schema: pa.Schema) -> Fingerprint:
        return self._fingerprint(json_source(self.connection, schema), str(path), schema)

    def check_table(self, metadata: str, schema: pa.Schema, expected: Fingerprint) -> None:
        self._check("iceberg_scan(?)", metadata, schema, expected)

    def check_parquet(self, path: Path, schema: pa.Schema, expected: Fingerprint) -> None:
        self._check("read_parquet(?)", str(path), schema, expected)

    def _check(self, source: str, path: str, schema: pa.Schema, expected: Fingerprint) -> None:
        found = self._fingerprint(source, path, schema)
        if found != expected:
            values = "" if found.checksum == expected.checksum else ", checksum differs"
            raise RunError(
                f"not exact: {found.rows:,} rows and {found.ids:,} ids of {expected.rows:,}{values}"
            )

    def _fingerprint(self, source: str, path: str, schema: pa.Schema) -> Fingerprint:
        columns = ", ".join(f'"{name}"' for name in schema.names)
        query = f"SELECT count(*), count(DISTINCT id), coalesce(sum(hash({columns})), 0) FROM {source}"
        return Fingerprint(*self.connection.execute(query, [path]).fetchall()[0])

    def out_of_order(self, paths: list[tuple[int, str]]) -> int:
        """Counts ids that follow a larger one in their file, and files that reach back into an earlier
        file. `paths` has each data file with its commit's sequence number, a commit's in manifest order."""
        query = """
            WITH steps AS (
                SELECT id, id < lag(id) OVER (ORDER BY file_row_number) AS back
                FROM read_parquet(?, file_row_number = true))
            SELECT min(id), max(id), count(*) FILTER (back) FROM steps"""
        wrong, highest = 0, -1
        for _, path in sorted(paths, key=lambda entry: entry[0]):
            low, high, back = self.connection.execute(query, [path]).fetchall()[0]
            wrong += back + (low < highest)
            highest = max(highest, high)
        return wrong
