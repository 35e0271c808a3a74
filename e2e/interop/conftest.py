import re
import signal
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from interop.job import Job
from rig.process import Scope
from rig.services import Rig


@pytest.fixture(scope="session")
def rig(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Rig]:
    # pytest tears fixtures down after Ctrl-C, but not after these.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as cleanup:
        yield Rig(Scope(tmp_path_factory.mktemp("rig"), cleanup))


@pytest.fixture
def job(rig: Rig, tmp_path: Path, request: pytest.FixtureRequest) -> Iterator[Job]:
    """A job named after the test. The catalog is REST, unless the test's parameter names another."""
    name = re.sub(r"\W+", "_", request.node.name.lower().removeprefix("test_")).strip("_")
    with ExitStack() as cleanup:
        yield Job(rig, Scope(tmp_path, cleanup), getattr(rig, getattr(request, "param", "rest")), name)
