"""The built binary, run as a user runs it."""

import json
import subprocess
from itertools import count
from typing import Any

import yaml

from rig.process import Process, Scope, installed


class Ingest:
    """One installation: a directory with ingest.yaml and its state. Each command rewrites the file
    from `config`, so a test may change that in between."""

    def __init__(self, scope: Scope, config: dict[str, Any]) -> None:
        self.config = config
        self._scope = scope
        self._starts = count(1)

    def _command(self, *arguments: str) -> list[str]:
        path = self._scope.directory / "ingest.yaml"
        text = yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True)
        # A daemon that is just starting may be reading the file.
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
        return [str(installed("RIG_BINARY")), *arguments, "-c", str(path)]

    def start(self) -> Process:
        """Starts the daemon. It is killed when the scope ends."""
        return self._scope.start(f"daemon-{next(self._starts)}", self._command("run"))

    def call(
        self, *arguments: str, status: int = 0, timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end, and raises unless it exits with `status`."""
        try:
            result = subprocess.run(
                self._command(*arguments),
                cwd=self._scope.directory,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired as error:
            error.add_note((error.stderr or b"").decode(errors="replace")[-4000:])
            raise
        if result.returncode != status:
            raise ChildProcessError(
                f"ingest {' '.join(arguments)}: exit status {result.returncode}, not {status}\n"
                f"{result.stdout[-2000:]}{result.stderr[-4000:]}"
            )
        return result

    def catch_up(self, status: int = 0, timeout: float = 120) -> subprocess.CompletedProcess[str]:
        return self.call("run", "--until-caught-up", status=status, timeout=timeout)

    def report(self, *arguments: str) -> list[dict[str, Any]]:
        """Returns what a reporting command says of each table."""
        return list(json.loads(self.call(*arguments, "--json").stdout)["tables"])

    def scan(self, table: str) -> list[dict[str, Any]]:
        lines = self.call("scan", "--table", table, "--json").stdout.split("\n")
        return [json.loads(line) for line in lines if line]
