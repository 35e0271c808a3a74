"""A run's table: created alike for every system, and watched cheaply."""

import copy
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
from pyiceberg.manifest import ManifestEntry

from rig.catalogs import Catalog


def _database(catalog: Catalog) -> str:
    return catalog.settings["uri"].partition("sqlite:///")[2]


class Table:
    def __init__(
        self,
        catalog: Catalog,
        name: str,
        schema: pa.Schema,
        partition_by: str | None = None,
        shuffle: bool = False,
    ) -> None:
        self.catalog, self.name, self.schema = catalog, f"bench.{name}", schema
        self._metadata, self._rows = "", 0
        self._database = _database(catalog)
        properties = {
            "write.parquet.compression-codec": "zstd",
            "write.parquet.compression-level": "1",
            "write.distribution-mode": "hash" if shuffle else "none",
        }
        catalog.client.create_namespace_if_not_exists("bench")
        if self._database:
            # Watching the table must not lock its writer out.
            with closing(sqlite3.connect(self._database)) as database:
                database.execute("PRAGMA journal_mode = WAL")
        table = catalog.client.create_table(self.name, schema, properties=properties)
        if partition_by:
            table.update_spec().add_identity(partition_by).commit()

    def registered_in(self, catalog: Catalog) -> "Table":
        """Returns a table of another SQLite catalog that starts from this one's files."""
        catalog.client.create_namespace("bench")
        catalog.client.register_table(self.name, self.metadata())
        other = copy.copy(self)
        other.catalog, other._database = catalog, _database(catalog)
        return other

    def metadata(self) -> str:
        if not self._database:
            return self.catalog.load(self.name).metadata_location
        with closing(sqlite3.connect(self._database, timeout=30)) as database:
            query = (
                "SELECT metadata_location FROM iceberg_tables WHERE table_namespace || '.' || table_name = ?"
            )
            return str(database.execute(query, [self.name]).fetchone()[0])

    def rows(self) -> int:
        """Returns the committed rows of a table in SQLite. A remote table is not watched, and gives 0."""
        if self._database and (location := self.metadata()) != self._metadata:
            snapshots = json.loads(Path(location.removeprefix("file:")).read_text()).get("snapshots", [])
            self._rows = max((int(s["summary"].get("total-records", 0)) for s in snapshots), default=0)
            self._metadata = location
        return self._rows

    def files(self) -> list[ManifestEntry]:
        table = self.catalog.load(self.name)
        snapshot = table.current_snapshot()
        manifests = snapshot.manifests(table.io) if snapshot else []
        return [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io)]
