"""A rollback of which another engine's commits and expiry leave no trace in the table's snapshots."""

import re

import pytest

from interop.job import Job


@pytest.mark.parametrize("rolled_back", [True, False])
def test_deletes_and_expiry_by_pyiceberg(job: Job, rolled_back: bool) -> None:
    job.create_topic()
    for first in (0, 100):
        job.produce_ids(range(first, first + 100))
        job.ingest.catch_up()
    if rolled_back:
        job.load().manage_snapshots().rollback_to_snapshot(job.load().snapshots()[-2].snapshot_id).commit()
    job.load().delete("id = 0 or id = 199")
    job.load().delete("id = 1")
    old = [s.snapshot_id for s in job.load().snapshots()[:-1]]
    job.load().maintenance.expire_snapshots().by_ids(old).commit()

    if rolled_back:
        remedy = re.search(r"`ingest (offsets set [^`]*)`", job.ingest.catch_up(status=1).stderr)
        assert remedy
        job.ingest.call(*remedy[1].split())
    job.ingest.catch_up()
    job.assert_ids(range(2, 200 if rolled_back else 199))
