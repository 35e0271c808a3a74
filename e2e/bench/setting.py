"""The hardware and the versions that were measured."""

import os
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from bench.systems import Ours
from rig.process import installed


def _jar(directory: Path, name: str) -> str:
    return next(directory.glob(f"{name}-[0-9]*.jar")).stem.removeprefix(f"{name}-")


def describe(ours: Ours) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    java = subprocess.run(["java", "--version"], capture_output=True, text=True, check=True)
    peers = installed("BENCH_PEERS")
    cores = len(os.sched_getaffinity(0))
    return {
        "Machine": f"{model[1] if model else os.uname().machine}, {cores} cores, {memory:.0f} GiB, Linux",
        "ingest": ours.version(),
        "Java": java.stdout.splitlines()[0],
        "Kafka": _jar(installed("RIG_JARS") / "kafka", "kafka_2.13"),
        "Kafka Connect": _jar(peers / "connect", "connect-runtime"),
        "Spark": version("pyspark"),
        "Flink": _jar(peers / "flink", "flink-core"),
        "Iceberg, in all three": _jar(peers / "connect", "iceberg-kafka-connect"),
        "DuckDB": version("duckdb"),
        "pyarrow": version("pyarrow"),
    }
