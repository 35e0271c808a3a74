"""One daemon that commits for many simulated members, which are in tool/member.go."""

import json
import shutil
import signal
import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bench.exact import RunError
from bench.freshness import profile_share
from bench.handover import Daemon, until
from bench.meter import cpu_seconds, memory
from bench.results import Figures
from bench.stage import Stage
from bench.systems import Job, Ours
from bench.table import Table
from bench.workloads import SCHEMAS
from rig.catalogs import sqlite_catalog
from rig.process import Process, installed

PARTITIONS_EACH = 20
# By the number of members: each interval in seconds, and for how many it is measured.
SIZES = {10: {1: 15}, 30: {1: 15}, 100: {1: 30, 10: 3}}
MEMORY = 512  # MiB
_FILE_ROWS = 5000  # of the file whose statistics each batch claims

# Each part's title, and the functions under which the profile counts it. The first that matches counts.
PARTS = {
    "collector": ("Garbage collection", r"^runtime\.(gcBgMarkWorker|gcAssistAlloc|bgsweep|bgscavenge)"),
    "metadata": ("Reading and writing the metadata file", r"^ingest/catalog\..*\.(Load|Commit)$"),
    "commit": ("The rest of a commit, and expiry", r"^ingest/committer\."),
    "control": ("Control messages", r"^ingest/internal/group[./]"),
    "kafka": ("The Kafka client", r"^github.com/twmb/franz-go/"),
}


class _Event(NamedTuple):
    at: float
    kind: str
    member: str
    figures: dict[str, Any]


def _events(crowd: Process, kind: str, start: float = 0) -> list[_Event]:
    lines = crowd.output().split("\n")[:-1]
    events = (_Event(*json.loads(line)) for line in lines if f',"{kind}",' in line)
    return [event for event in events if event.at >= start]


def _watch(stage: Stage, daemon: Process, crowd: Process, control: str, interval: int, count: int) -> Figures:
    """Starts half an interval after a checkpoint, so that no burst of batches is cut."""
    asked = time.time()
    checkpoint = until("a batch", lambda: _events(crowd, "batch", asked), [daemon, crowd])[0].at
    time.sleep((checkpoint + interval / 2 - time.time()) % interval)
    processes = {"": daemon, "crowd_": crowd, "broker_": stage.broker.process}
    start, stored = time.time(), stage.broker.stored(control)
    cpu = {name: cpu_seconds(process.pid) for name, process in processes.items()}
    time.sleep(interval * count)
    if not (daemon.running and crowd.running):
        raise RunError("a member exited")
    cpu = {name: cpu_seconds(process.pid) - cpu[name] for name, process in processes.items()}
    stored = stage.broker.stored(control) - stored
    news, batches, shown, rosters = (_events(crowd, k, start) for k in ("news", "batch", "shown", "roster"))
    earlier = max(event.figures["sequence"] for event in _events(crowd, "news") if event.at < start)
    took = {e.figures["sequence"]: e.figures["took"] for e in news if e.figures["sequence"] > earlier}
    if rosters or not took:
        raise RunError("the group rebalanced" if rosters else "nothing was committed")
    commits, waits = max(took) - earlier, [event.figures["after"] for event in shown]
    return {f"{name}cores": used / (interval * count) for name, used in cpu.items()} | {
        "snapshots": commits / count,
        "batches": len(shown) / commits,
        "commit": statistics.median(took.values()),
        "commit_worst": max(took.values()),
        "wait": statistics.median(waits),
        "wait_worst": max(waits),
        "commit_cpu": cpu[""] / commits,
        "rss": memory(daemon.pid, "VmHWM"),
        "batch_bytes": statistics.median(event.figures["bytes"] for event in batches),
        "news_bytes": statistics.median(event.figures["bytes"] for event in news),
        "control_bytes": stored / count,
    }


def _join(daemon: Process, crowd: Process, share: int) -> float:
    """Returns how long one more member takes to get its share."""
    crowd.send(signal.SIGUSR1)
    [began] = until("a new member", lambda: _events(crowd, "joining"), [daemon, crowd])

    def served() -> list[_Event]:
        events = _events(crowd, "assigned", began.at)
        return [e for e in events if e.member == began.member and e.figures["partitions"] >= share]

    return until("its partitions", served, [daemon, crowd])[0].at - began.at


def members(stage: Stage, ours: Ours, count: int) -> Figures:
    """Gives what depends on the interval as NAME@INTERVAL. The CPU profile stays in the cache."""
    broker, tool, partitions = stage.broker, str(installed("BENCH_TOOL")), count * PARTITIONS_EACH
    ours = replace(
        ours,
        memory=MEMORY,
        arguments=[*ours.arguments, "--cpu-profile", "cpu.pprof"],
        defaults=ours.defaults | {"compaction": {"enabled": False}, "retention": {"snapshots": 300}},
    )
    with stage.run_scope("members") as scope:
        topic, table = scope.directory.name, Table(sqlite_catalog(scope), "events", SCHEMAS["narrow"])
        broker.create_topic(topic, partitions)
        scope.cleanup.callback(broker.delete_topic, topic)
        control = broker.control_topic(scope)
        kafka = {"control_topic": control, "instance_id": "daemon"}
        daemon = Daemon(
            ours, Job(scope, broker, table.catalog, {table.name: topic}, 0, interval=1, kafka=kafka)
        )
        if scope.start("past", [tool, "past", str(_FILE_ROWS)]).wait(600):
            raise RunError("the table could not be given its past")

        # The daemon comes last, or it would read every partition.
        crowd = scope.start("members", [tool, "members", str(count)])

        def formed() -> bool:
            return sum(event.figures["members"] == count for event in _events(crowd, "roster")) >= count

        until("the simulated members", formed, [crowd], 300)
        daemon.start()
        both = [daemon.process, crowd]

        def working(interval: int) -> bool:
            status = daemon.status()
            if not status or status["group"].get("role") != "committer" or not status["snapshots"]:
                return False
            senders = {event.member for event in _events(crowd, "shown", time.time() - 10)}
            mine = len(status["partitions"] or []) >= partitions // (count + 1)
            return len(senders) == count and mine and status["interval_seconds"] == interval

        figures: Figures = {"members": count, "partitions": partitions}
        for interval, intervals in SIZES[count].items():
            if interval != daemon.job.interval:
                ours.command(replace(daemon.job, interval=interval))  # rewrites the config
                daemon.process.send(signal.SIGHUP)
            until("the group to work", partial(working, interval), both, 300)
            time.sleep(4)  # for the backlog of the start, or the last batches at the old interval
            watched = _watch(stage, daemon.process, crowd, control, interval, intervals)
            figures |= {f"{name}@{interval}": value for name, value in watched.items()}
        figures["rebalance"] = _join(daemon.process, crowd, partitions // (count + 2))
        crowd.kill()
        if daemon.process.stop():
            raise RunError("the daemon did not stop cleanly")

        figures["retained"] = len(table.snapshots())
        figures["metadata"] = Path(table.metadata().removeprefix("file://")).stat().st_size
        profile = shutil.copy(scope.directory / "cpu.pprof", stage.cache / f"members-{count}.pprof")
        counted = ["^$"]
        for name, (_, functions) in PARTS.items():
            figures[f"{name}_share"] = profile_share(Path(profile), functions, "|".join(counted))
            counted.append(functions)
        return figures
