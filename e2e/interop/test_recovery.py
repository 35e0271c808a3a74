"""What happens around the daemon: maintenance, rollback, lost records, rivals and signals."""

import re
import signal
from itertools import count, islice

from interop.job import ALL_READERS


def land(job, ids):
    job.produce_ids(ids)
    job.ingest.catch_up()


def start_with_buffered(job, ids):
    """Returns a daemon that has read the last of `ids` and is hours from its next checkpoint.

    That record brings a column, and a schema change is committed ahead of its rows.
    """
    job.produce([*({"id": i} for i in ids[:-1]), {"id": ids[-1], "last": True}])
    job.settings["checkpoint"] = {"interval": "24h"}
    daemon = job.ingest.start()
    daemon.wait_for("the new column", lambda: "last" in job.load().schema().column_names)
    assert job.position() != job.rig.kafka.end_offsets(job.topic)
    return daemon


def names_range(message, first, last):
    return re.search(rf"\b{first}\D{{1,10}}{last}\b", message)


def test_resumes_after_spark_compacts_and_expires(job):
    job.create_topic(2)
    for first in (0, 100, 200):
        land(job, range(first, first + 100))
    job.spark(
        f"CALL system.rewrite_data_files(table => '{job.table}', options => map('rewrite-all', 'true'))"
    )
    job.spark(f"CALL system.expire_snapshots('{job.table}', TIMESTAMP '2999-01-01 00:00:00', 1)")
    assert len(job.load().snapshots()) == 1
    assert job.position() == {}

    job.produce_ids(range(300, 400))
    job.install("no-state").catch_up()
    job.assert_ids(range(400), ALL_READERS)


def test_reads_again_what_spark_rolled_back(job):
    job.create_topic()
    land(job, range(100))
    snapshot = job.load().current_snapshot().snapshot_id
    land(job, range(100, 300))
    job.spark(f"CALL system.rollback_to_snapshot('{job.table}', {snapshot})")
    job.assert_ids(range(100))
    assert job.rig.kafka.group_offsets(job.group, job.topic) == {0: 300}

    land(job, range(300, 310))
    job.assert_ids(range(310), ALL_READERS)


def test_halts_on_deleted_records_until_offsets_are_set(job):
    job.create_topic()
    land(job, range(50))
    job.produce_ids(range(50, 100))
    job.rig.kafka.delete_records(job.topic, 0, before=80)

    message = job.ingest.catch_up(status=1).stderr
    assert job.topic in message
    assert names_range(message, 50, 79), message
    job.assert_ids(range(50))

    job.ingest.call("offsets", "set", "--table", job.table, "--to", "earliest", "--yes")
    assert job.position() == {0: 80}
    job.ingest.catch_up()
    job.assert_ids([*range(50), *range(80, 100)], ALL_READERS)


def test_halts_on_a_topic_created_again(job):
    job.create_topic()
    land(job, range(50))
    job.rig.kafka.delete_topic(job.topic)
    job.create_topic()
    job.produce_ids(range(1000, 1100))

    assert job.topic in job.ingest.catch_up(status=1).stderr
    job.assert_ids(range(50))
    assert job.position() == {0: 50}


def test_a_daemon_that_slept_past_its_session_doubles_nothing(job):
    job.create_topic(2)
    job.kafka["session_timeout"] = "6s"
    land(job, range(100))

    sleeper = start_with_buffered(job, range(100, 200))
    sleeper.send(signal.SIGSTOP)

    job.settings["checkpoint"] = {"interval": "200ms"}
    rival = job.install("rival").start()
    job.produce_ids(range(200, 300))
    job.wait_until_caught_up(rival)

    sleeper.send(signal.SIGCONT)
    ids = count(300)

    def sharing():
        job.produce_ids(islice(ids, 2))
        [status] = job.ingest.report("status")
        return [member["partitions"] for member in status["group"]["members"] or []] == [1, 1]

    sleeper.wait_for("the two to share", sharing)
    job.produce_ids(islice(ids, 100))
    assert sleeper.stop() == 0, sleeper.output()
    job.wait_until_caught_up(rival)
    assert rival.stop() == 0, rival.output()
    job.assert_ids(range(next(ids)), ALL_READERS)


def test_sigterm_commits_what_is_buffered(job):
    job.create_topic()
    land(job, range(100))
    daemon = start_with_buffered(job, range(100, 200))
    assert daemon.stop(signal.SIGTERM) == 0, daemon.output()
    job.assert_ids(range(200))
    assert job.rig.kafka.group_offsets(job.group, job.topic) == {0: 200}
