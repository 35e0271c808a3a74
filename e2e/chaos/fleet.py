"""Daemons that share the tables, each behind proxies of its own."""

import re
from typing import Any
from urllib.request import ProxyHandler, build_opener

import yaml

from chaos.activity import Activity
from chaos.disk import Disk
from chaos.streams import PARTITIONS, Routed, Stream, Unnested, Upserted
from rig.ingest import Ingest
from rig.process import HOST, Process, Scope, free_port, installed
from rig.proxies import HttpProxy, KafkaProxy, Proxy, catalog_error, s3_error
from rig.services import Rig

SESSION_TIMEOUT = 3  # seconds

# Each set of entries, with its interval and file_grace. Both sets at once would be too much for the catalog on two cores.
# The grace is so short that files are deleted all the time, while stale processes still know them.
PACES = {"plain": ("400ms", "12s"), "shaped": ("1s", "24s")}


class Failure(Exception):
    """The daemons did something that ends the run."""


class Fleet:
    def __init__(self, rig: Rig, scope: Scope, entries: str, daemons: int, gentle: bool) -> None:
        self.rig = rig
        interval, grace = ("10s", "80s") if gentle else PACES[entries]
        self.activity = Activity()
        drift = not gentle
        self.streams = {
            "plain": [
                Stream("chaos_append", "chaos.append", drift),
                Upserted("chaos_upsert_v2", "chaos.upsert_v2", drift),
                Upserted("chaos_upsert_v3", "chaos.upsert_v3", drift, format_version=3),
            ],
            "shaped": [
                Unnested("chaos_unnested", "chaos.unnested", drift),
                Routed("chaos_routed", "chaos.routed_busy", drift),
            ],
        }[entries]
        for stream in self.streams:
            rig.kafka.create_topic(stream.topic, PARTITIONS)
        self.config: dict[str, Any] = {
            "kafka": {"brokers": [rig.kafka.address], "session_timeout": f"{SESSION_TIMEOUT}s"},
            "catalog": rig.rest.config,
            "memory": "256MiB",
            "defaults": {
                "schema": {"id": "long", "side": "int", "note": "string"},
                "partition_by": [] if gentle else ["side"],
                "checkpoint": {"interval": interval, "timeout": "5s"},
                "retention": {"snapshots": 8, "file_grace": grace},
            },
            "tables": [stream.entry() for stream in self.streams],
        }
        self.ingest = Ingest(scope.child("commands"), self.config)  # reaches the services directly
        self.daemons = [Daemon(self, scope.child(f"daemon-{i + 1}")) for i in range(daemons)]

    def behind(self) -> list[str]:
        """Returns the tables that lack a record."""
        lacking = []
        for stream in self.streams:
            for table, records in stream.by_table().items():
                ends = {record.partition: record.offset + 1 for record in records}
                if table == stream.leader:
                    ends = self.rig.kafka.end_offsets(stream.topic)
                position = self.rig.rest.position(table, stream.topic)
                if any(position.get(partition, 0) < end for partition, end in ends.items()):
                    lacking.append(table)
        return lacking


class Daemon:
    def __init__(self, fleet: Fleet, scope: Scope) -> None:
        rig, activity = fleet.rig, fleet.activity
        kafka = KafkaProxy(scope, rig.kafka.address)
        s3 = HttpProxy(scope, rig.s3.endpoint, s3_error, activity.store_wrote)
        catalog = HttpProxy(scope, rig.rest.settings["uri"], catalog_error, activity.catalog_wrote)
        self.proxies: dict[str, Proxy] = {"kafka": kafka, "s3": s3, "catalog": catalog}
        self.disk = Disk(scope)
        self._scope, self._http = scope, f"{HOST}:{free_port()}"
        properties = rig.rest.properties | {"s3.endpoint": s3.uri}
        config = fleet.config | {
            "kafka": fleet.config["kafka"] | {"brokers": [kafka.address]},
            "catalog": rig.rest.config | {"uri": catalog.uri, "properties": properties},
            "state_dir": str(self.disk.state),
            "http": {"listen": self._http},
        }
        (scope.directory / "ingest.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        own_state = {"state_dir": str(scope.directory / "compact-state")}
        (scope.directory / "compact.yaml").write_text(yaml.safe_dump(config | own_state, sort_keys=False))
        self._lives: list[Process] = []
        self._jobs: list[Process] = []
        self.start()

    @property
    def process(self) -> Process:
        return self._lives[-1]

    def start(self) -> None:
        # The log goes through a pipe, which no limit on file sizes stops.
        command = ["bash", "-c", 'exec "$0" run > >(cat) 2>&1', str(installed("RIG_BINARY"))]
        self._lives.append(self._scope.start(f"life-{len(self._lives) + 1:03}", command))

    def compact(self) -> None:
        """Starts `ingest compact` behind the same proxies, unless it is still running."""
        if not self._jobs or not self._jobs[-1].running:
            command = [str(installed("RIG_BINARY")), "compact", "-c", "compact.yaml"]
            self._jobs.append(self._scope.start(f"compact-{len(self._jobs) + 1:03}", command))

    def kill_compaction(self) -> None:
        if self._jobs:
            self._jobs[-1].kill()

    def check(self) -> None:
        # A fault may make it fail, with status 1, but not crash.
        if self._jobs and not (job := self._jobs[-1]).running and job.wait() > 1:
            raise Failure(f"`ingest compact` exited with status {job.wait()}; see {job.log}")
        if not self.process.running:
            status, log = self.process.wait(), self.process.log
            raise Failure(
                f"a daemon exited with status {status}; {log} ends: {self.process.output()[-1000:]}"
            )

    def halts(self) -> list[str]:
        """Includes those that a restart has lifted."""
        found = ((life, re.search(r"^.*\bhalted\b.*$", life.output(), re.MULTILINE)) for life in self._lives)
        return [f"{life.log}: {line[0]}" for life, line in found if line]

    def metrics(self) -> dict[str, float]:
        """Returns the series that have no labels."""
        with build_opener(ProxyHandler({})).open(f"http://{self._http}/metrics", timeout=60) as answer:
            series = re.findall(r"^(\w+) (\S+)$", answer.read().decode(), re.MULTILINE)
        return {name: float(value) for name, value in series}
