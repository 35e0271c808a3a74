"""Run through `make chaos`, which builds the binary and installs the services."""

import argparse
import json
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from chaos.campaign import Campaign, Plan
from chaos.fleet import PACES
from rig.process import Scope
from rig.services import Rig


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="make chaos ARGS=",
        description="Runs ingest under faults.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--seed", type=int, default=Plan.seed, help="of the records and the faults")
    add("--faults", type=int, default=Plan.faults, help="how many must hit")
    add("--daemons", type=int, default=Plan.daemons, help="how many share the tables")
    add("--entries", choices=PACES, default=Plan.entries, help="append and upsert, or unnested and routed")
    add("--soak", type=float, default=0, metavar="MINUTES", help="watch for growth under mild faults instead")
    add(
        "--readers",
        nargs="+",
        choices=["duckdb", "spark", "pyiceberg"],
        default=Plan.readers,
        help="to check with",
    )
    add("--out", type=Path, default=Path(__file__).parents[2] / "bin", help="where the JSON goes")
    options = parser.parse_args()
    if options.daemons < 1 or options.faults < 1 or (options.soak and options.soak < 5):
        parser.error("it takes at least 1 daemon and 1 fault, and a soak at least 5 minutes")
    return options


def main() -> int:
    options = parse()
    plan = Plan(
        options.seed, options.faults, options.daemons, options.soak, options.readers, entries=options.entries
    )
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    def say(text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    directory = Path(tempfile.mkdtemp(prefix="ingest-chaos-"))
    say(f"logs and data are in {directory}, and stay there if the run fails")
    with ExitStack() as cleanup:
        scope = Scope(directory, cleanup)
        report = Campaign(Rig(scope), scope, plan, say).run()
    results = options.out / ("soak.json" if plan.soak else "chaos.json")
    results.parent.mkdir(parents=True, exist_ok=True)
    results.write_text(json.dumps(asdict(report), indent=1) + "\n")
    say(f"wrote {results}")
    print(report.markdown())
    if report.problems:
        return 1
    shutil.rmtree(directory)
    return 0


if __name__ == "__main__":
    sys.exit(main())
