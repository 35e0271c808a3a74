"""A run's table: created alike for every system, and watched cheaply."""

import copy
import json
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa
from pyiceberg.manifest import ManifestEntry

from bench.exact import RunError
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
        create: bool = True,
    ) -> None:
        """Without `create`, it is left to the system to create the table."""
        self.catalog, self.name, self.schema = catalog, f"bench.{name}", schema
        self._metadata = ""
        self._summaries: list[dict[str, str]] = []
        self._database = _database(catalog)
        properties = {
            "write.parquet.compression-codec": "zstd",
            "write.parquet.compression-level": "1",
            "write.distribution-mode": "hash" if shuffle else "none",
        }
        catalog.client.create_namespace_if_not_exists("bench")
        if self._database:
            self._let_watch()
        if not create:
            return
        table = catalog.client.create_table(self.name, schema, properties=properties)
        if partition_by:
            table.update_spec().add_identity(partition_by).commit()

    @contextmanager
    def borrowed(self, catalog: Catalog, version: int = 2) -> Iterator["Table"]:
        """Registers this table in another SQLite catalog, and afterwards removes the files that it gained."""
        directory = Path(self.catalog.load(self.name).location().removeprefix("file://"))
        kept, location = set(directory.rglob("*.*")), self.metadata()
        try:
            if version == 3:  # an upgrade changes no more than this, and PyIceberg cannot make one
                path = Path(location.removeprefix("file://"))
                metadata = json.loads(path.read_text()) | {"format-version": 3, "next-row-id": 0}
                path = path.with_name(f"{path.name.partition('-')[0]}-{uuid.uuid4()}.metadata.json")
                path.write_text(json.dumps(metadata))
                location = path.as_uri()
            catalog.client.create_namespace("bench")
            catalog.client.register_table(self.name, location)
            other = copy.copy(self)
            other.catalog, other._database = catalog, _database(catalog)
            other._let_watch()
            yield other
        finally:
            for path in set(directory.rglob("*.*")) - kept:
                path.unlink()

    def _let_watch(self) -> None:
        """Watching the table must not lock its writer out."""
        with closing(sqlite3.connect(self._database)) as database:
            database.execute("PRAGMA journal_mode = WAL")

    def metadata(self) -> str:
        if not self._database:
            return self.catalog.load(self.name).metadata_location
        with closing(sqlite3.connect(self._database, timeout=30)) as database:
            query = (
                "SELECT metadata_location FROM iceberg_tables WHERE table_namespace || '.' || table_name = ?"
            )
            if not (found := database.execute(query, [self.name]).fetchone()):
                raise RunError(f"no table {self.name}")
            return str(found[0])

    def snapshots(self) -> list[dict[str, str]]:
        """Returns the summaries of a table in SQLite, oldest first. A remote table is not watched, and has none."""
        if self._database and (location := self.metadata()) != self._metadata:
            snapshots = json.loads(Path(location.removeprefix("file:")).read_text()).get("snapshots", [])
            self._summaries = [s["summary"] for s in sorted(snapshots, key=lambda s: s["sequence-number"])]
            self._metadata = location
        return self._summaries

    def rows(self) -> int:
        return max((int(summary.get("total-records", 0)) for summary in self.snapshots()), default=0)

    def files(self) -> list[ManifestEntry]:
        table = self.catalog.load(self.name)
        snapshot = table.current_snapshot()
        manifests = snapshot.manifests(table.io) if snapshot else []
        return [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io)]
