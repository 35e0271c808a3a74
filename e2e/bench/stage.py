"""The broker, the loaded topics and the catalogs that runs share."""

import hashlib
import json
import os
import shutil
import subprocess
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.schema_registry import Schema

from bench.exact import Checker, Fingerprint
from bench.workloads import SCHEMAS, Dataset
from rig import aws, catalogs
from rig.kafka import Kafka
from rig.process import HOST, Process, Scope, free_port, installed
from rig.registry import Registry

HERE = Path(__file__).parent
LARGEST_KEPT_FILE = 1 << 30


class Broker(Kafka):
    """Unlike the rig's broker, it keeps its topics and has the optimising compiler on."""

    def __init__(self, scope: Scope, data: Path) -> None:
        self._data, self.port = data, free_port()
        self.address = f"{HOST}:{self.port}"
        self.listeners = {"open": self.address, "controller": f"{HOST}:{free_port()}"}
        settings = self._settings() | {
            "log.dirs": data,
            "num.network.threads": 2,
            "num.io.threads": 4,
            "socket.send.buffer.bytes": 1 << 20,
            "log.segment.delete.delay.ms": 0,
            "message.max.bytes": 16 << 20,  # for Kafka Connect's control topic
        }
        config = scope.directory / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        jvm = ["java", "-XX:+UseSerialGC", "-Xmx1g", "-cp", f"{installed('RIG_JARS')}/kafka/*"]
        if not (data / "meta.properties").exists():
            cluster = "--cluster-id=aW5nZXN0LWludGVyb3AtMQ"
            scope.run("format", [*jvm, "kafka.tools.StorageTool", "format", cluster, "-c", config])
        self.process = scope.start("kafka", [*jvm, "kafka.Kafka", config])
        # After a kill, the next start would read every segment.
        scope.cleanup.callback(self.process.stop)
        self.process.wait_for("Kafka to start", lambda: "Kafka Server started" in self.process.output(), 300)
        self.admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def count(self, topic: str) -> int:
        def ends() -> dict[int, int]:
            try:
                return self.end_offsets(topic)
            except KafkaException:  # just after a start, the broker does not lead its partitions yet
                return {}

        return sum(self.process.wait_for(f"leaders of {topic}", ends).values())

    def control_topic(self, scope: Scope) -> str:
        """Names one for ingest to create. It goes with the scope."""
        topic = f"{scope.directory.name}-control"

        def remove() -> None:
            if topic in self.admin.list_topics(timeout=30).topics:
                self.delete_topic(topic)

        scope.cleanup.callback(remove)
        return topic

    def stored(self, topic: str) -> int:
        """Returns the size of a topic's records on disk."""
        return sum(segment.stat().st_size for segment in self._data.glob(f"{topic}-[0-9]*/*.log"))


class Stage:
    def __init__(self, scope: Scope, cache: Path) -> None:
        aws.isolate_environment()
        os.environ.update(SPARK_LOCAL_IP=HOST)
        self._scope = scope
        self.cache = cache
        # A changed generator must not meet the old one's data.
        self._version = hashlib.sha256((HERE / "tool/generate.go").read_bytes()).hexdigest()[:8]
        self.checker = Checker(scope.directory)

    @cached_property
    def broker(self) -> Broker:
        return Broker(self._scope.child("kafka"), self.cache / "kafka")

    @cached_property
    def registry(self) -> Registry:
        """Has the schemas under the IDs that tool/encode.go writes."""
        registry = Registry(self._scope.child("registry"))
        for name, kind in (("event.avsc", "AVRO"), ("event.proto", "PROTOBUF")):
            registry.connect().register_schema(name, Schema((HERE / "tool" / name).read_text(), kind))
        return registry

    @cached_property
    def s3(self) -> aws.S3:
        s3 = aws.S3(self._scope.child("s3"))
        self.checker.connection.execute(f"""
            CREATE SECRET (TYPE s3, KEY_ID '{aws.ACCESS_KEY}', SECRET '{aws.SECRET_KEY}', REGION '{aws.REGION}',
                           ENDPOINT '{s3.address}', URL_STYLE 'path', USE_SSL false)""")
        return s3

    @cached_property
    def rest(self) -> catalogs.Catalog:
        return catalogs.rest_catalog(self._scope.child("rest"), self.s3)

    def slow_rest(self, scope: Scope, delay: float, stall: float) -> tuple[catalogs.Catalog, list[Process]]:
        """Returns the REST catalog with proxies before it and its store. Only the store stalls."""
        proxies = []

        def proxy(name: str, target: str, hold: float) -> str:
            port = free_port()
            arguments = [f"{HOST}:{port}", target, f"{delay}s", f"{hold}s"]
            proxies.append(scope.start(name, [installed("BENCH_TOOL"), "proxy", *arguments]))
            proxies[-1].wait_for_port(port)
            return f"http://{HOST}:{port}"

        s3, rest = self.s3, self.rest
        settings = rest.settings | {"uri": proxy("catalog-proxy", rest.settings["uri"], 0)}
        properties = rest.properties | {"s3.endpoint": proxy("store-proxy", s3.endpoint, stall)}
        return replace(rest, settings=settings, properties=properties), proxies

    @contextmanager
    def run_scope(self, name: str) -> Iterator[Scope]:
        """The directory's name is unique, for groups and topics. It stays if the run fails."""
        directory = self._scope.directory / f"{name}_{uuid.uuid4().hex[:8]}"
        directory.mkdir()
        try:
            with ExitStack() as cleanup:
                yield Scope(directory, cleanup)
        finally:
            shutil.rmtree(directory / "warehouse", ignore_errors=True)
        shutil.rmtree(directory)

    def lasting_scope(self, name: str) -> Scope:
        """For what several runs share. It goes when the benchmark ends."""
        return self._scope.cleanup.enter_context(self.run_scope(name))

    def _path(self, dataset: Dataset, suffix: str) -> Path:
        name = f"{dataset.shape}-{dataset.records}-{self._version}"
        if dataset.ids:
            version = hashlib.sha256((HERE / "tool/upserts.go").read_bytes()).hexdigest()[:8]
            name += f"-in-{dataset.ids.start}-{dataset.ids.stop}-{version}"
        return self.cache / f"{name}{suffix}"

    def file(self, dataset: Dataset) -> Path:
        path = self._path(dataset, ".jsonl")
        if not path.exists():
            partial = path.with_suffix(".partial")
            if dataset.ids:
                self._tool("upserts", dataset.records, dataset.ids.start, dataset.ids.stop, partial)
            else:
                self._tool("generate", dataset.shape, dataset.records, partial)
            partial.rename(path)
        return path

    def hashes(self, dataset: Dataset) -> Path:
        """Returns a Parquet file with each record's id and hash, in order."""
        path = self._path(dataset, ".hashes")
        if not path.exists():
            partial = path.with_suffix(".partial")
            self.checker.write_hashes(self.file(dataset), SCHEMAS[dataset.shape], partial)
            partial.rename(path)
        return path

    def fingerprint(self, dataset: Dataset) -> Fingerprint:
        if dataset.ids:
            return self.checker.of_hashes(self.hashes(dataset))
        take = partial(self.checker.of_json, schema=SCHEMAS[dataset.shape])
        return Fingerprint(*self._kept(dataset, ".fingerprint", take))

    def fingerprints(
        self, dataset: Dataset, query: str, result: pa.Schema, part: str = "0"
    ) -> list[Fingerprint]:
        """Returns those of a query's rows, as Checker.of_query does."""
        digest = hashlib.sha256(repr([query, result.names, part]).encode()).hexdigest()[:8]
        take = partial(
            self.checker.of_query, sent=SCHEMAS[dataset.shape], query=query, result=result, part=part
        )
        return [Fingerprint(*row) for row in self._kept(dataset, f"-{digest}.fingerprints", take)]

    def _kept(self, dataset: Dataset, suffix: str, take: Callable[[Path], object]) -> Any:
        """Returns what `take` makes of the dataset's file, from the cache if it can."""
        path = self._path(dataset, suffix)
        if not path.exists():
            found = self._path(dataset, ".jsonl").exists()
            file = self.file(dataset)
            path.write_text(json.dumps(take(file)))
            if not found and file.stat().st_size > LARGEST_KEPT_FILE:
                file.unlink()
        return json.loads(path.read_text())

    def topic(self, dataset: Dataset) -> str:
        """Loads the dataset, unless an earlier benchmark did."""
        topic = self._path(dataset, f"-{dataset.kafka_partitions}").name
        if dataset.format != "json":
            topic += f"-{dataset.format}"
        if topic in self.broker.admin.list_topics(timeout=30).topics:
            if self.broker.count(topic) == dataset.records:
                return topic
            self.broker.delete_topic(topic)
        print(f"loading {topic}", flush=True)
        file = self.file(dataset)
        self.fingerprint(dataset)
        self.broker.create_topic(topic, dataset.kafka_partitions)
        self._tool("load", self.broker.address, topic, dataset.kafka_partitions, file, dataset.format)
        if file.stat().st_size > LARGEST_KEPT_FILE:
            file.unlink()
        os.sync()  # or the kernel would write it out during a run
        return topic

    def warm(self, topic: str) -> None:
        """Puts the topic in the page cache, so that the first system does not pay for the disk."""
        for segment in (self.cache / "kafka").glob(f"{topic}-*/*.log"):
            with segment.open("rb") as source, open(os.devnull, "wb") as sink:
                while os.sendfile(sink.fileno(), source.fileno(), None, 1 << 30):
                    pass

    @staticmethod
    def _tool(*arguments: object) -> None:
        subprocess.run([installed("BENCH_TOOL"), *map(str, arguments)], check=True)
