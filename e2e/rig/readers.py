"""Three Iceberg readers that share no code with ingest, behind one method."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any, Protocol

import duckdb
import pyarrow as pa
from pyspark import SparkContext
from pyspark.sql import SparkSession

from rig.aws import ACCESS_KEY, REGION, S3, SECRET_KEY
from rig.catalogs import Catalog
from rig.process import HOST, SMALL_JVM, Scope, installed


class Reader(Protocol):
    def read(
        self, catalog: Catalog, table: str, columns: Sequence[str] = ("*",), where: str = "true"
    ) -> pa.Table:
        """Reads the current snapshot. `where` is in the reader's own dialect."""


class PyIceberg:
    def read(
        self, catalog: Catalog, table: str, columns: Sequence[str] = ("*",), where: str = "true"
    ) -> pa.Table:
        return catalog.load(table).scan(where, tuple(columns)).to_arrow()


class DuckDB:
    def __init__(self, scope: Scope, s3: S3) -> None:
        self.connection = scope.cleanup.enter_context(
            duckdb.connect(
                config={
                    "autoinstall_known_extensions": False,
                    "extension_directory": str(scope.directory),
                    "temp_directory": str(scope.directory / "spill"),
                }
            )
        )
        for name in ("httpfs", "avro", "iceberg"):
            extension = files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
            self.connection.load_extension(str(extension / f"{name}.duckdb_extension"))
        self.connection.execute(f"""
            SET TimeZone = 'UTC';
            CREATE SECRET (TYPE s3, KEY_ID '{ACCESS_KEY}', SECRET '{SECRET_KEY}', REGION '{REGION}',
                           ENDPOINT '{s3.address}', URL_STYLE 'path', USE_SSL false)""")

    def read(
        self, catalog: Catalog, table: str, columns: Sequence[str] = ("*",), where: str = "true"
    ) -> pa.Table:
        query = f"SELECT {', '.join(columns)} FROM iceberg_scan(?) WHERE {where}"
        return self.connection.execute(query, [catalog.load(table).metadata_location]).to_arrow_table()


class Spark:
    def __init__(self, scope: Scope) -> None:
        os.environ.update(SPARK_LOCAL_IP=HOST, PYSPARK_PYTHON=sys.executable)
        settings: dict[str, Any] = {
            "spark.master": "local[2]",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "ERROR",
            "spark.driver.host": HOST,
            "spark.driver.bindAddress": HOST,
            "spark.driver.memory": "2g",
            "spark.driver.extraClassPath": f"{installed('RIG_JARS')}/spark/*",
            "spark.driver.extraJavaOptions": " ".join(SMALL_JVM),
            "spark.local.dir": str(scope.directory),
            "spark.sql.warehouse.dir": str(scope.directory / "warehouse"),
            "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.shuffle.partitions": "2",
        }
        scope.cleanup.callback(self._kill)
        self.session = SparkSession.builder.config(map=settings).getOrCreate()
        scope.cleanup.callback(self.session.stop)

    @staticmethod
    def _kill() -> None:
        """SparkSession.stop leaves the JVM running."""
        jvm: subprocess.Popen[bytes] | None = getattr(SparkContext._gateway, "proc", None)
        if jvm:
            jvm.kill()
            jvm.wait()

    def sql(self, catalog: Catalog, statement: str) -> pa.Table:
        """Runs a statement with `catalog` as the current one."""
        prefix = f"spark.sql.catalog.{catalog.name}"
        if self.session.conf.get(prefix, None) is None:
            self.session.conf.set(prefix, "org.apache.iceberg.spark.SparkCatalog")
            for key, value in (
                catalog.properties | catalog.spark_settings | {"cache-enabled": "false"}
            ).items():
                self.session.conf.set(f"{prefix}.{key}", value)
        self.session.catalog.setCurrentCatalog(catalog.name)
        return self.session.sql(statement).toArrow()

    def delete_equal(
        self, catalog: Catalog, table: str, rows: Sequence[dict[str, Any]], partition: Sequence[Any] = ()
    ) -> None:
        """Commits an equality delete file through Iceberg's Java API, since Spark's SQL writes none.

        Without a partition it takes the table's first spec, which must have no fields. Integers go to
        Java as `int`.
        """
        self.sql(catalog, "SELECT 1")
        gateway: Any = SparkContext._gateway
        java, iceberg = gateway.jvm.java, gateway.jvm.org.apache.iceberg
        target = iceberg.spark.Spark3Util.loadIcebergTable(self.session._jsparkSession, table)

        def record(kind: Any, values: Iterable[Any]) -> Any:
            made = iceberg.data.GenericRecord.create(kind)
            for position, value in enumerate(values):
                made.set(position, value)
            return made

        schema = target.schema().select(java.util.ArrayList(list(rows[0])))
        ids = gateway.new_array(gateway.jvm.int, len(rows[0]))
        for position, column in enumerate(schema.columns()):
            ids[position] = column.fieldId()
        builder = iceberg.data.GenericFileWriterFactory.Builder(target)
        writer = (
            builder.equalityFieldIds(ids)
            .equalityDeleteRowSchema(schema)
            .build()
            .newEqualityDeleteWriter(
                iceberg.io.OutputFileFactory.builderFor(target, 0, 0).build().newOutputFile(),
                target.spec() if partition else target.specs()[0],
                record(target.spec().partitionType(), partition) if partition else None,
            )
        )
        for row in rows:
            writer.write(record(schema, (row[column.name()] for column in schema.columns())))
        writer.close()
        target.newRowDelta().addDeletes(writer.toDeleteFile()).commit()

    def read(
        self, catalog: Catalog, table: str, columns: Sequence[str] = ("*",), where: str = "true"
    ) -> pa.Table:
        return self.sql(catalog, f"SELECT {', '.join(columns)} FROM {table} WHERE {where}")
