"""Three Apache Kafka brokers that replicate every topic, with the authorizer on."""

from collections.abc import Iterable
from functools import reduce
from itertools import count

from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from rig.kafka import PASSWORD, Kafka
from rig.process import HOST, Process, Scope, free_port, java, wait_for

NODES = (1, 2, 3)
_LISTENERS = {"open": "PLAINTEXT", "sasl": "SASL_PLAINTEXT", "controller": "PLAINTEXT"}


class Brokers(Kafka):
    """Each node is a controller too, so one of them may be down at a time.

    Clients of the `open` listener may do anything. Those of `sasl` log in with PLAIN as one of `users`,
    who have only what they are granted.
    """

    def __init__(self, scope: Scope, users: Iterable[str]) -> None:
        self._scope, self._numbers = scope, count(1)
        self._at = {node: {name: f"{HOST}:{free_port()}" for name in _LISTENERS} for node in NODES}
        self.listeners = {name: ",".join(at[name] for at in self._at.values()) for name in _LISTENERS}
        self.address = self.listeners["open"]
        self.nodes: dict[int, Process] = {}

        self._jvm = java("kafka", "256m")
        tool = [*self._jvm, "kafka.tools.StorageTool", "format", "--cluster-id=aW5nZXN0LWludGVyb3AtMw"]
        logins = " ".join(f'user_{user}="{PASSWORD}"' for user in users)
        formats = []
        for node in NODES:
            config = scope.directory / f"{node}.properties"
            config.write_text("".join(f"{k}={v}\n" for k, v in self._node_settings(node, logins).items()))
            formats.append(scope.start(f"format-{node}", [*tool, "-c", config]))
        for process in formats:
            if process.wait():
                raise ChildProcessError(process.output()[-4000:])
        for node in NODES:
            self.start_node(node)
        for node in NODES:
            self.await_node(node)
        self.admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def _node_settings(self, node: int, logins: str) -> dict[str, object]:
        login = f"org.apache.kafka.common.security.plain.PlainLoginModule required {logins};"
        return self._settings() | {
            "node.id": node,
            "log.dirs": self._scope.directory / f"data-{node}",
            "controller.quorum.voters": ",".join(f"{n}@{at['controller']}" for n, at in self._at.items()),
            "listeners": ",".join(f"{name.upper()}://{at}" for name, at in self._at[node].items()),
            "listener.security.protocol.map": ",".join(f"{n.upper()}:{p}" for n, p in _LISTENERS.items()),
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl.plain.sasl.jaas.config": login,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "offsets.topic.replication.factor": len(NODES),
            "min.insync.replicas": 2,
            # A silent broker loses its partitions after a third of the usual time.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 3000,
            "initial.broker.registration.timeout.ms": 300_000,
        }

    def start_node(self, node: int) -> None:
        command = [*self._jvm, "kafka.Kafka", f"{node}.properties"]
        self.nodes[node] = self._scope.start(f"kafka-{node}-{next(self._numbers)}", command)

    def await_node(self, node: int) -> None:
        process = self.nodes[node]
        process.wait_for(f"broker {node} to start", lambda: "Kafka Server started" in process.output(), 300)

    def create_topic(self, topic: str, partitions: int = 1) -> None:
        self.admin.create_topics([NewTopic(topic, partitions, len(NODES))])[topic].result()
        self._await_partitions(topic, partitions)

    def add_partitions(self, topic: str, total: int) -> None:
        self.admin.create_partitions([NewPartitions(topic, total)])[topic].result()
        self._await_partitions(topic, total)

    def _await_partitions(self, topic: str, partitions: int) -> None:
        def led() -> bool:
            try:
                return len(self.end_offsets(topic)) == partitions
            except KafkaException:
                return False

        wait_for(f"leaders of {topic}", led)

    def in_sync(self, topic: str, asking: int) -> set[frozenset[int]]:
        """Returns the partitions' in-sync replicas as one broker knows them, or nothing if it is slow."""
        admin = AdminClient({"bootstrap.servers": self._at[asking]["open"], "log_level": 0})
        try:
            partitions = admin.list_topics(topic, timeout=2).topics[topic].partitions
        except KafkaException:
            return set()
        return {frozenset(partition.isrs) for partition in partitions.values()}

    def coordinator(self, group: str) -> int:
        """Finds it by Java's hash of the name, as brokers do. librdkafka describes only groups of consumers."""
        topic = "__consumer_offsets"
        partitions = self.admin.list_topics(topic, timeout=30).topics[topic].partitions
        code = reduce(lambda so_far, letter: (so_far * 31 + ord(letter)) % 2**32, group, 0)
        return int(partitions[min(code, 2**32 - code) % len(partitions)].leader)

    def grant(self, user: str, kind: str, name: str, *operations: str) -> None:
        """`kind` is topic or group. A name that ends in * is a prefix."""
        pattern = ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL
        resource = (ResourceType[kind.upper()], name.removesuffix("*"), pattern)
        acls = [
            AclBinding(*resource, f"User:{user}", "*", AclOperation[one.upper()], AclPermissionType.ALLOW)
            for one in operations
        ]
        for created in self.admin.create_acls(acls).values():
            created.result()
