"""The Iceberg sink for Kafka Connect, in a standalone worker."""

import json
from urllib.request import Request, urlopen

from rig.catalogs import Catalog
from rig.kafka import Kafka
from rig.process import HOST, SMALL_JVM, Scope, free_port, installed


class IcebergSink:
    """One connector, from one topic into one table of an SQL catalog."""

    def __init__(self, scope: Scope, kafka: Kafka, catalog: Catalog, topic: str, table: str) -> None:
        self.name = f"{topic}-sink"
        self.group = f"connect-{self.name}"
        self.control_topic = f"{topic}.control"
        kafka.create_topic(self.control_topic)
        self._url = f"http://{HOST}:{free_port()}"
        worker = {
            "bootstrap.servers": kafka.address,
            "listeners": self._url,
            "plugin.discovery": "service_load",
            "offset.storage.file.filename": "connect.offsets",
            "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter.schemas.enable": "false",
            "offset.flush.interval.ms": "200",  # how often an idle task answers the coordinator
        }
        sink = {
            "name": self.name,
            "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
            "topics": topic,
            "iceberg.tables": table,
            "iceberg.tables.auto-create-enabled": "true",
            "iceberg.catalog": catalog.name,
            "iceberg.control.topic": self.control_topic,
            "iceberg.control.commit.interval-ms": "2000",
            "iceberg.kafka.bootstrap.servers": kafka.address,
            # Otherwise a coordinator that has never committed would miss what came before it joined.
            "iceberg.kafka.auto.offset.reset": "earliest",
        } | {f"iceberg.catalog.{key}": value for key, value in catalog.spark_settings.items()}
        for name, settings in (("worker", worker), ("sink", sink)):
            text = "".join(f"{key}={value}\n" for key, value in settings.items())
            (scope.directory / f"{name}.properties").write_text(text)
        main = ["org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "sink.properties"]
        jvm = ["java", *SMALL_JVM, "-Xmx512m", "-cp", f"{installed('RIG_CONNECT')}/*"]
        self.process = scope.start("connect", [*jvm, *main])

    def _call(self, method: str, action: str) -> bytes:
        request = Request(f"{self._url}/connectors/{self.name}/{action}", method=method)
        with urlopen(request, timeout=60) as answer:
            return bytes(answer.read())

    def stop(self) -> None:
        """Stops the connector, and waits until its tasks are gone."""
        self._call("PUT", "stop")
        self.process.wait_for("no task", lambda: not json.loads(self._call("GET", "status"))["tasks"])

    def resume(self) -> None:
        self._call("PUT", "resume")
