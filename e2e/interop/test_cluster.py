"""Several daemons with one config, on three brokers."""

import json
import random
import re
import signal
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count, pairwise
from urllib.request import urlopen

import pytest

from rig.brokers import NODES, Brokers
from rig.ingest import Ingest
from rig.kafka import PASSWORD
from rig.process import HOST, Scope, free_port, wait_for

PARTITIONS = 6
INTERVAL = 1  # second


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with ExitStack() as cleanup:
        yield Brokers(Scope(tmp_path_factory.mktemp("brokers"), cleanup), ["granted", "denied"])


@pytest.fixture
def scope(tmp_path):
    with ExitStack() as cleanup:
        yield Scope(tmp_path, cleanup)


class Feed:
    """A topic, and what its table must hold in the end."""

    def __init__(self, brokers, topic, mode):
        brokers.create_topic(topic, PARTITIONS)
        self.topic, self.table, self.keyed = topic, f"cluster.{topic}", mode == "upsert"
        self.settings = {"name": self.table, "topics": [topic], "schema": {"id": "long"}, "mode": mode}
        if self.keyed:
            self.settings |= {"key": ["id"], "on_error": "dead_letter"}
        self.partitions, self.fields = PARTITIONS, ["note"]
        self.rows, self.bad, self.ends = {}, [], Counter()
        self._random, self._serials = random.Random(topic), count()
        self._brokers = brokers
        self.sender = brokers.sender(topic, {"log_level": 0})

    def use_partitions(self, total):
        """A new producer knows them at once."""
        self.sender.flush()
        self.sender, self.partitions = self._brokers.sender(self.topic, {"log_level": 0}), total

    def send(self):
        """Sends a few records to each partition, and does not wait for Kafka."""
        for partition in [*range(self.partitions)] * 3:
            serial = next(self._serials)
            # A key keeps its partition when there are more.
            row = {"id": partition * 100 + self._random.randrange(40) if self.keyed else serial}
            key = json.dumps(row).encode()
            row |= {field: f"{field} {serial}" for field in self.fields}
            value = json.dumps(row).encode()
            if serial % 97 == 50:
                value = value[:-1]
                self.bad.append(value)
            elif self.keyed and serial % 7 == 3:
                value = None
                self.rows.pop(row["id"], None)
            else:
                self.rows[row["id"]] = row
            self.sender.send(value, partition, key)
            self.ends[partition] += 1

    def assert_exact(self, rig, readers):
        columns = ["id", *self.fields]
        expected = [{column: self.rows[i].get(column) for column in columns} for i in sorted(self.rows)]
        assert self.bad
        for name in readers:
            reader = getattr(rig, name)
            assert reader.read(rig.rest, self.table, columns).sort_by("id").to_pylist() == expected, name
            letters = reader.read(rig.rest, f"{self.table}_dlq", ["value"])["value"].to_pylist()
            assert sorted(letters) == sorted(self.bad), name


class Daemon:
    def __init__(self, scope, config):
        self._listen = f"{HOST}:{free_port()}"
        self.ingest = Ingest(scope, config | {"http": {"listen": self._listen}})
        self.process = self.ingest.start()

    def _get(self, path):
        with urlopen(f"http://{self._listen}{path}", timeout=60) as answer:
            return answer.read().decode()

    def status(self):
        """Returns each table's, or nothing before the daemon listens."""
        try:
            return {table["table"]: table for table in json.loads(self._get("/api/status"))["tables"]}
        except OSError:
            return {}

    def records_read(self):
        found = re.findall(
            r'^ingest_stage_records_total\{stage="read",.* (\S+)$', self._get("/metrics"), re.MULTILINE
        )
        return sum(map(float, found))


class Group:
    """`daemons` are those that should be members now."""

    def __init__(self, rig, scope, kafka, feeds, size):
        self.catalog, self.feeds = rig.rest, feeds
        self._defaults = {"checkpoint": {"interval": f"{INTERVAL}s"}}
        config = {
            "kafka": kafka,
            "catalog": self.catalog.config,
            "defaults": self._defaults,
            "tables": [feed.settings for feed in feeds],
        }
        for feed in feeds:
            feed.send()
        self.daemons = [Daemon(scope.child(f"member-{n}"), config) for n in range(size)]

    def wait(self, what, probe, feeding=True):
        def checked():
            for daemon in self.daemons:
                assert daemon.process.running, daemon.process.output()[-4000:]
            for feed in self.feeds if feeding else []:
                feed.send()
            return probe() or time.sleep(0.1)

        try:
            return wait_for(what, checked, timeout=180)
        except TimeoutError as error:
            for daemon in self.daemons:
                error.add_note(f"{daemon.process.log} ends:\n{daemon.process.output()[-3000:]}")
            raise

    def statuses(self, feed):
        return [daemon.status().get(feed.table) for daemon in self.daemons]

    def settle(self, roles=None):
        """Waits until the members agree, and have even shares. Returns each table's committer."""
        roles = roles or ["committer", *["sender"] * (len(self.daemons) - 1)]

        def agreed():
            committers = {}
            for feed in self.feeds:
                if not all(statuses := self.statuses(feed)):
                    return None
                groups = [status["group"] for status in statuses]
                shares = [len(status["partitions"] or []) for status in statuses]
                if (
                    sorted(group.get("role", "") for group in groups) != roles
                    or {group["members"] for group in groups} != {len(roles)}
                    or len({group["committer"] for group in groups}) != 1
                    or max(shares) - min(shares) > 1
                    or not PARTITIONS <= sum(shares) <= feed.partitions
                ):
                    return None
                committers[feed] = self.daemons[[g["member"] for g in groups].index(groups[0]["committer"])]
            return committers

        return self.wait(f"the roles {roles}", agreed)

    def shows(self, feed, ends):
        position = self.catalog.position(feed.table, feed.topic)
        return all(position.get(partition, 0) >= end for partition, end in ends.items())

    def catch_up(self, feeding=True):
        """Waits until the tables have what was sent until now."""
        for feed, ends in [(feed, dict(feed.ends)) for feed in self.feeds]:
            self.wait(f"{feed.table} to reach {ends}", lambda f=feed, e=ends: self.shows(f, e), feeding)

    def set_interval(self, seconds):
        self._defaults["checkpoint"]["interval"] = f"{seconds}s"
        for daemon in self.daemons:
            daemon.ingest.call("status", "--help")  # any command writes the file
            daemon.process.send(signal.SIGHUP)
        self.wait(
            f"an interval of {seconds} s",
            lambda: all(s["interval_seconds"] == seconds for f in self.feeds for s in self.statuses(f)),
        )

    def restart(self, daemon):
        daemon.process = daemon.ingest.start()
        self.daemons.append(daemon)

    def finish(self):
        for feed in self.feeds:
            feed.sender.flush()
        self.catch_up(feeding=False)
        for daemon in self.daemons:
            daemon.process.send(signal.SIGTERM)
        for daemon in self.daemons:
            assert daemon.process.wait() == 0, daemon.process.output()[-4000:]

    def checkpoints(self, feed):
        """Returns each snapshot that moved offsets: its time, and the partitions that it moved."""
        history = [
            (s.timestamp_ms / 1000, json.loads(s.summary["ingest.offsets"])["topics"][feed.topic]["next"])
            for s in sorted(self.catalog.load(feed.table).snapshots(), key=lambda s: s.sequence_number)
        ]
        return [
            (at, {p for p, offset in enumerate(after) if [offset] != before[p : p + 1]})
            for (_, before), (at, after) in pairwise(history)
            if before != after
        ]


def assert_one_commits_for_all(group):
    """Looks at six checkpoints of each table, and again if a crowded machine broke the group up meanwhile."""

    def places(statuses):
        return [[(s["group"], s["source"]["rebalances"]) for s in statuses[feed]] for feed in group.feeds]

    def calm_stretch():
        committers = group.settle()
        group.catch_up()
        before, began = {feed: group.statuses(feed) for feed in group.feeds}, time.time()

        def since(feed):
            return [moved for at, moved in group.checkpoints(feed) if at > began]

        group.wait("six checkpoints", lambda: all(len(since(feed)) >= 6 for feed in group.feeds))
        snapshots = {feed: since(feed) for feed in group.feeds}
        after = {feed: group.statuses(feed) for feed in group.feeds}
        if places(before) != places(after):
            return False
        for feed, made in snapshots.items():
            assert len(made) <= (time.time() - began) / INTERVAL + 2
            shares = [{p["partition"] for p in status["partitions"]} for status in after[feed]]
            members = [sum(bool(moved & share) for share in shares) for moved in made]
            assert sum(n > 1 for n in members) > len(members) / 2, members
            counts = zip(group.daemons, before[feed], after[feed], strict=True)
            assert [d for d, was, now in counts if now["snapshots"] != was["snapshots"]] == [committers[feed]]
        return True

    assert any(calm_stretch() for _ in range(5)), "the group never held still"


def assert_leaves_with_nothing_read_twice(group, leaver):
    """The leaver holds records that no checkpoint is due for."""

    def surplus():
        """What the daemons have read beyond what was sent."""
        sent = sum(feed.ends.total() for feed in group.feeds)
        return sum(daemon.records_read() for daemon in group.daemons) - sent

    def holds():
        group.wait("all to be read", lambda: surplus() >= before, feeding=False)
        return all(leaver.status()[feed.table]["source"]["lag"] > 0 for feed in group.feeds)

    group.catch_up(feeding=False)
    before = surplus()
    group.set_interval(3600)
    group.wait("the leaver to hold records", holds)
    read = leaver.records_read()
    group.daemons.remove(leaver)
    assert leaver.process.stop() == 0, leaver.process.output()[-4000:]
    group.set_interval(INTERVAL)
    group.settle()
    group.catch_up(feeding=False)
    assert surplus() + read == before


def log_in(brokers, user):
    """Returns a topic and the kafka section for a user who has the rights that a single daemon needs."""
    brokers.grant(user, "topic", user, "read", "describe")
    brokers.grant(user, "group", "ingest.*", "read")
    sasl = {"mechanism": "plain", "username": user, "password": PASSWORD}
    kafka = {"brokers": brokers.listeners["sasl"], "sasl": sasl, "control_topic": f"{user}-control"}
    # A broker that knows the topic knows the ACLs from before it.
    return Feed(brokers, user, "append"), kafka


def test_the_stated_acls_give_one_committer(rig, brokers, scope):
    brokers.grant("granted", "topic", "granted-control", "create", "read", "write")
    feed, kafka = log_in(brokers, "granted")
    group = Group(rig, scope, kafka, [feed], 2)
    assert_one_commits_for_all(group)
    group.finish()
    feed.assert_exact(rig, ["pyiceberg"])


def test_without_the_control_topic_members_commit_their_own(rig, brokers, scope):
    feed, kafka = log_in(brokers, "denied")
    group = Group(rig, scope, kafka, [feed], 2)
    group.settle(["direct", "direct"])
    before = [status["snapshots"] for status in group.statuses(feed)]
    group.wait(
        "each to commit",
        lambda: all(s["snapshots"] > n + 1 for s, n in zip(group.statuses(feed), before, strict=True)),
    )
    for daemon in group.daemons:
        assert re.search("denied-control.*ACL", daemon.status()[feed.table]["group"]["reason"])
        assert re.search("WARN.*commits its own batches.*denied-control", daemon.process.output())
    group.finish()
    feed.assert_exact(rig, ["pyiceberg"])


@pytest.mark.timeout(1200)
def test_three_daemons_and_three_brokers_fail_in_turn(rig, brokers, scope):
    feeds = events, users = Feed(brokers, "events", "append"), Feed(brokers, "users", "upsert")
    group = Group(rig, scope, {"brokers": brokers.address, "session_timeout": "6s"}, feeds, 3)
    assert_one_commits_for_all(group)

    leaver = group.settle()[users]
    assert_leaves_with_nothing_read_twice(group, leaver)
    group.restart(leaver)
    victim = group.settle()[users]

    # The upsert table's committer dies with the broker that coordinates the group, as the records change.
    for feed in feeds:
        brokers.add_partitions(feed.topic, PARTITIONS + 3)
        feed.use_partitions(PARTITIONS + 3)
        feed.fields.append("added")
        feed.send()
    dead = brokers.coordinator("ingest.members")
    paused, witness = (node for node in NODES if node != dead)
    group.daemons.remove(victim)
    victim.process.kill()
    brokers.nodes[dead].kill()
    group.settle()
    group.catch_up()
    brokers.start_node(dead)
    group.restart(victim)

    # The append table's committer sleeps past its session, and wakes with batches that others have overtaken.
    sleeper = group.settle()[events]
    group.daemons.remove(sleeper)
    sleeper.process.send(signal.SIGSTOP)
    group.settle()
    group.catch_up()
    sleeper.process.send(signal.SIGCONT)
    group.daemons.append(sleeper)

    def await_replicas(*nodes):
        wanted = {frozenset(nodes)}
        group.wait(
            f"replicas {nodes}", lambda: all(brokers.in_sync(f.topic, witness) == wanted for f in feeds)
        )

    # A broker sleeps until it has lost its partitions.
    brokers.await_node(dead)
    await_replicas(*NODES)
    brokers.nodes[paused].send(signal.SIGSTOP)
    await_replicas(dead, witness)
    brokers.nodes[paused].send(signal.SIGCONT)

    group.settle()
    group.finish()
    for feed in feeds:
        assert len(feed.ends) == PARTITIONS + 3
        feed.assert_exact(rig, rig.readers)
