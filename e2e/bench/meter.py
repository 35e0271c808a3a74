"""What a process uses, read from Linux's /proc."""

import os
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rig.process import Process

IDLE_CORES = 0.15


def cpu_seconds(pid: int) -> float:
    """User and system time of all threads, and of the children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def memory(pid: int, field: str) -> int:
    """Returns VmRSS or VmHWM in bytes, or 0 once the process has exited."""
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith(f"{field}:"):
            return int(line.split()[1]) << 10
    return 0


def bytes_written(pid: int) -> int:
    """What the process has written to files and sockets, with `sendfile` too."""
    counts = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    return int(counts["wchar"])


def connections(pid: int, port: int) -> int:
    """Counts the process's TCP connections to a port."""
    held = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            held.add(os.readlink(descriptor))
    sockets = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    return sum(s[2].endswith(f":{port:04X}") and f"socket:[{s[9]}]" in held for s in sockets)


class Sample(NamedTuple):
    seconds: float
    cpu: float
    rows: int


class Meter:
    """Follows a process from its start."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.samples = [Sample(0, 0, 0)]
        self.peak_rss = 0
        self._began = time.monotonic()

    def exited(self) -> bool:
        """Leaves the process unreaped, so that a last sample still finds its CPU time."""
        return os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def sample(self, rows: int) -> Sample:
        self.peak_rss = max(self.peak_rss, memory(self.process.pid, "VmHWM"))
        self.samples.append(Sample(time.monotonic() - self._began, cpu_seconds(self.process.pid), rows))
        return self.samples[-1]


def idle(samples: list[Sample]) -> tuple[float, float]:
    """Returns the seconds and CPU seconds of the half-second spans in which the process only waited."""
    marks = samples[:1]
    for sample in samples:
        if sample.seconds - marks[-1].seconds >= 0.5:
            marks.append(sample)
    spans = [(b.seconds - a.seconds, b.cpu - a.cpu) for a, b in pairwise(marks)]
    waits = [(seconds, cpu) for seconds, cpu in spans if cpu < IDLE_CORES * seconds]
    return sum(seconds for seconds, _ in waits), sum(cpu for _, cpu in waits)


def warm_up_share(samples: list[Sample]) -> float | None:
    """Returns the share of a run's CPU beyond what its records cost at the late, steady rate.

    The rate leaves out the last commit, which unlike the others has no work on later records before it.
    """
    commits = [b for a, b in pairwise(samples) if b.rows > a.rows]
    if len(commits) < 4:
        return None
    first, last, end = commits[(len(commits) - 2) // 2], commits[-2], commits[-1]
    steady = (last.cpu - first.cpu) / (last.rows - first.rows)
    return max(0, 1 - steady * end.rows / end.cpu)
