"""A short fault campaign, and proof that its checks can fail."""

from contextlib import ExitStack
from itertools import islice

import pytest

from chaos.campaign import Campaign, Plan
from chaos.check import differences, read_back
from chaos.faults import WEIGHTS, schedule
from chaos.growth import MIB, trend
from rig.process import Scope


def endure(rig, directory, entries):
    plan = Plan(faults=len(WEIGHTS), readers=["duckdb"], gap=0.4, entries=entries)
    with ExitStack() as cleanup:
        campaign = Campaign(rig, Scope(directory, cleanup), plan)
        return campaign.fleet, campaign.run()


@pytest.fixture(scope="module")
def run(rig, tmp_path_factory):
    return endure(rig, tmp_path_factory.mktemp("chaos"), "plain")


def assert_passed(report):
    assert report.problems == [], report.markdown()
    assert list(report.faults) == list(WEIGHTS)
    assert report.aborted_records
    for table, figures in report.tables.items():
        assert all(figures.values()), table


def test_each_kind_of_fault_loses_and_doubles_nothing(run):
    assert_passed(run[1])


@pytest.mark.slow
def test_nor_does_it_in_unnested_and_routed_tables(rig, tmp_path):
    assert_passed(endure(rig, tmp_path, "shaped")[1])


def test_the_check_finds_a_lost_and_a_doubled_row(rig, run):
    stream = run[0].streams[0]
    table = rig.rest.load(stream.table)
    lost, doubled = stream.rows(sorted(stream.committed))[:2]
    table.append(table.scan(f"id = {doubled[2]}").to_arrow())
    table.delete(f"id = {lost[2]}")
    assert read_back(rig, stream, ["duckdb"]) == [
        f"{stream.table}, read by duckdb: 1 lost, such as {[lost]}",
        f"{stream.table}, read by duckdb: 1 doubled, such as {[doubled]}",
    ]


def test_the_check_finds_a_stale_row():
    assert differences([(1, "new")], [(1, "old")]) == [
        "1 lost, such as [(1, 'new')]",
        "1 unexpected, such as [(1, 'old')]",
    ]


def test_a_seed_gives_one_schedule():
    first, again, other = (list(islice(schedule(seed, WEIGHTS, 2), 500)) for seed in (1, 1, 2))
    assert first == again != other


def test_growth_is_told_from_warm_up_and_swings():
    level = [min(i, 150) * MIB + i % 7 * 5 * MIB for i in range(900)]
    flat = trend("daemon", "resident bytes", level)
    assert flat.late <= flat.limit
    leak = trend("daemon", "resident bytes", [size + i * 50_000 for i, size in enumerate(level)])
    assert leak.late > leak.limit
