"""Child processes, ports and waiting."""

import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

HOST = "127.0.0.1"

# Start quickly and stay small, at the cost of peak speed.
SMALL_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms64m"]

# Below the kernel's ephemeral range, so that no outgoing connection takes a port
# between our choice and the server's bind.
_ports = iter(random.sample(range(15000, 32000), 17000))


def free_port() -> int:
    for port in _ports:
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
            return port
    raise RuntimeError("no free port on loopback")


def installed(variable: str) -> Path:
    """Returns the path that the Makefile exports as `variable`."""
    path = os.environ.get(variable)
    if not path or not Path(path).exists():
        raise RuntimeError(f"{variable} names nothing that exists ({path}); run through `make interop`")
    return Path(path)


def java(part: str, heap: str) -> list[str]:
    """Returns a java command with the class path of one profile of java/pom.xml."""
    jars = installed("RIG_JARS") / part
    return ["java", *SMALL_JVM, f"-Xmx{heap}", "-cp", f"{jars}{os.pathsep}{jars}/*"]


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 120) -> T:
    """Returns the first true value of `probe`."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(0.05)
    return value


class Process:
    """A child in a process group of its own, with its output in a file.

    The kernel kills it when the thread that started it ends, so it does not outlive a crash in a
    reader's native code.
    """

    def __init__(self, command: Sequence[str | Path], log: Path, user: int | None = None) -> None:
        self.log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                user=user,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float = 120) -> int:
        return self._child.wait(timeout)

    def kill(self) -> None:
        if self.running:
            os.killpg(self._child.pid, signal.SIGKILL)
        self.wait()

    def stop(self, number: signal.Signals = signal.SIGTERM, timeout: float = 60) -> int:
        """Asks the process to end and returns its exit status. Kills it if it does not."""
        self.send(number)
        try:
            return self.wait(timeout)
        finally:
            self.kill()

    def wait_for(self, what: str, probe: Callable[[], T | None], timeout: float = 120) -> T:
        """Like wait_for, but fails at once, with the log's end, if the process exits."""

        def checked() -> T | None:
            if not self.running:
                raise ChildProcessError(f"exit status {self.wait()} while waiting for {what}")
            return probe()

        try:
            return wait_for(what, checked, timeout)
        except (ChildProcessError, TimeoutError) as error:
            error.add_note(f"{self.log} ends:\n{self.output()[-4000:]}")
            raise

    def wait_for_port(self, port: int) -> None:
        def accepts() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((HOST, port)) == 0

        self.wait_for(f"port {port}", accepts)


@dataclass(frozen=True)
class Scope:
    """A directory for files and logs, and the stack that ends the processes started in it."""

    directory: Path
    cleanup: ExitStack

    def child(self, name: str) -> "Scope":
        (self.directory / name).mkdir()
        return Scope(self.directory / name, self.cleanup)

    def start(self, name: str, command: Sequence[str | Path], user: int | None = None) -> Process:
        process = Process(command, self.directory / f"{name}.log", user)
        self.cleanup.callback(process.kill)
        return process

    def run(self, name: str, command: Sequence[str | Path], user: int | None = None) -> None:
        process = self.start(name, command, user)
        if status := process.wait():
            raise ChildProcessError(f"{name}: exit status {status}\n{process.output()[-4000:]}")
