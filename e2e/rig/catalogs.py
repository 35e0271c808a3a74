"""Each kind of catalog, as ingest, PyIceberg and Spark are told about it."""

import json
from dataclasses import dataclass
from functools import cached_property

import pyiceberg.catalog
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.table import Table

from rig.aws import BUCKET, S3, Glue
from rig.postgres import Postgres
from rig.process import HOST, Scope, free_port, java

_S3_FILE_IO = {"io-impl": "org.apache.iceberg.aws.s3.S3FileIO"}


@dataclass
class Catalog:
    name: str
    settings: dict[str, str]  # type, uri and warehouse, which ingest and PyIceberg spell alike
    properties: dict[str, str]
    spark_settings: dict[str, str]

    @property
    def config(self) -> dict[str, object]:
        """The `catalog` section of ingest.yaml."""
        name = {"name": self.name} if self.settings["type"] == "sql" else {}
        return {**name, **self.settings, "properties": self.properties}

    @cached_property
    def client(self) -> pyiceberg.catalog.Catalog:
        return pyiceberg.catalog.load_catalog(self.name, **self.settings, **self.properties)

    def load(self, table: str) -> Table:
        return self.client.load_table(table)

    def position(self, table: str, topic: str) -> dict[int, int]:
        """Returns the next offset per partition, from the newest ancestor snapshot that has offsets.

        This reads the stored form itself, so it does not depend on ingest's account of it.
        """
        try:
            loaded = self.load(table)
        except NoSuchTableError:
            return {}
        snapshot = loaded.current_snapshot()
        while snapshot:
            if snapshot.summary and (stored := snapshot.summary["ingest.offsets"]):
                offsets = json.loads(stored)["topics"].get(topic, {}).get("next", [])
                return {partition: offset for partition, offset in enumerate(offsets) if offset is not None}
            parent = snapshot.parent_snapshot_id
            snapshot = None if parent is None else loaded.snapshot_by_id(parent)
        return {}


def sqlite_catalog(scope: Scope) -> Catalog:
    database, warehouse = scope.directory / "catalog.db", (scope.directory / "warehouse").as_uri()
    settings = {"type": "sql", "uri": f"sqlite:///{database}", "warehouse": warehouse}
    spark = {"type": "jdbc", "uri": f"jdbc:sqlite:{database}", "warehouse": warehouse}
    return Catalog("sqlite", settings, {}, spark)


def postgres_catalog(postgres: Postgres, s3: S3) -> Catalog:
    warehouse = f"s3://{BUCKET}/postgres"
    uri = postgres.uri.replace("postgresql:", "postgresql+psycopg2:")
    settings = {"type": "sql", "uri": uri, "warehouse": warehouse}
    spark = {"type": "jdbc", "uri": postgres.jdbc_uri, "warehouse": warehouse} | _S3_FILE_IO
    return Catalog("postgres", settings, s3.properties, spark)


def glue_catalog(glue: Glue, s3: S3) -> Catalog:
    settings = {"type": "glue", "warehouse": f"s3://{BUCKET}/glue"}
    return Catalog("glue", settings, s3.properties | glue.properties, settings | _S3_FILE_IO)


def rest_catalog(scope: Scope, s3: S3) -> Catalog:
    """Starts Iceberg's Java REST servlet over a JdbcCatalog."""
    port = free_port()
    backend = {
        "uri": f"jdbc:sqlite:{scope.directory / 'catalog.db'}?synchronous=off",
        "clients": "1",  # several connections would meet SQLite's lock
        "jdbc.schema-version": "V1",
        "warehouse": f"s3://{BUCKET}/rest",
    }
    arguments = [f"{key}={value}" for key, value in (backend | _S3_FILE_IO | s3.properties).items()]
    scope.start("rest", [*java("rest", "384m"), "RestCatalog", str(port), *arguments]).wait_for_port(port)
    settings = {"type": "rest", "uri": f"http://{HOST}:{port}"}
    return Catalog("rest", settings, s3.properties, settings | _S3_FILE_IO)
