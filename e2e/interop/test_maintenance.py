"""Maintenance of tables that the daemon fills: beside Spark's, sorted, and with files deleted from S3."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyiceberg.catalog.sql import SqlCatalog
from pyspark.errors import PySparkException

from interop.job import ALL_READERS
from rig.aws import BUCKET
from rig.process import wait_for

PERIOD = 0.2  # seconds


@contextmanager
def trickle(job, ids):
    """Produces the next of `ids` to each partition, once in each `period` of what it yields."""
    done, pace = threading.Event(), SimpleNamespace(period=PERIOD)

    def produce():
        sender = job.rig.kafka.sender(job.topic)
        while not done.wait(pace.period):
            for partition in range(job.partitions):
                sender.send(b'{"id":%d}' % next(ids), partition)
        sender.flush()

    with ThreadPoolExecutor() as pool:
        producer = pool.submit(produce)
        try:
            yield pace
        finally:
            done.set()
        producer.result()


def land_one_by_one(job, batches):
    """Gives each batch of ids a file of its own."""
    for ids in batches:
        job.produce_ids(ids)
        job.ingest.catch_up()


def test_spark_maintains_the_table_of_a_live_daemon(job):
    job.create_topic(2)
    job.settings["properties"] = {
        "commit.retry.num-retries": "200",
        "commit.retry.min-wait-ms": "10",
        "commit.retry.max-wait-ms": "100",
    }
    job.spark("SELECT 1")  # the table need not grow while Spark starts

    def call(procedure, figure):
        """Spark rightly gives up if the daemon has replaced the same files or manifests meanwhile.

        Each such loss slows the records down, so that Spark gets through on a machine of any speed.
        """

        def worked():
            try:
                return job.spark(f"CALL system.{procedure}")[0][figure] > 0
            except (Py4JJavaError, PySparkException) as error:
                if not any(text in str(error) for text in ("ValidationException", "Cannot commit")):
                    raise
                print(procedure, "lost:", str(error)[:300])
                pace.period *= 2
                return False

        daemon.wait_for(procedure, worked)
        pace.period = PERIOD

    def own_rewrite():
        seen = job.load().metadata.last_sequence_number
        daemon.wait_for(
            "the daemon's own rewrite",
            lambda: any(
                s.sequence_number > seen and s.summary["deleted-data-files"] and s.summary["ingest.offsets"]
                for s in job.load().snapshots()
            ),
        )

    ids, daemon = count(), job.ingest.start()
    with trickle(job, ids) as pace:
        daemon.wait_for("the first commit", job.position)
        own_rewrite()
        call(
            f"rewrite_data_files('{job.table}', options => map('rewrite-all', 'true'))",
            "rewritten_data_files_count",
        )
        call(f"rewrite_manifests('{job.table}')", "rewritten_manifests_count")
        call(
            f"expire_snapshots('{job.table}', TIMESTAMP '2999-01-01 00:00:00', 1)", "deleted_data_files_count"
        )
        own_rewrite()
    job.wait_until_caught_up(daemon)
    assert daemon.stop() == 0, daemon.output()
    assert "halted" not in daemon.output()
    job.compact()  # exits 0, so no commit that lost a race is taken for another history
    job.assert_ids(range(next(ids)), ALL_READERS)


def test_sort_by_sorts_across_files(job):
    job.create_topic()
    job.settings["sort_by"] = ["id desc"]
    land_one_by_one(job, [range(first, 300, 3) for first in range(3)])
    position = job.position()

    job.compact()
    [file] = job.spark(f"SELECT file_path, sort_order_id FROM {job.table}.files")
    table = job.load()
    assert file["sort_order_id"] == table.sort_order().order_id != 0
    with table.io.new_input(file["file_path"]).open() as stream:
        assert pq.read_table(stream)["id"].to_pylist() == list(range(300))[::-1]
    assert table.current_snapshot().summary["ingest.offsets"]
    assert job.position() == position
    job.assert_rows([{"id": i, "note": f"row {i}"} for i in range(300)])


def test_expiry_and_deletion_keep_what_a_tag_needs(job):
    job.create_topic()
    land_one_by_one(job, [range(10), range(10, 20)])
    job.spark(f"ALTER TABLE {job.table} CREATE TAG audit")
    land_one_by_one(job, [range(20, 30), range(30, 40)])
    job.compact()

    s3, root = job.rig.s3.client, f"s3://{BUCKET}/"
    prefix = job.load().location().removeprefix(root)
    neighbour = f"{prefix}_old/data/kept.parquet"
    stray = f"{prefix}/data/stray.parquet"
    for key in (stray, neighbour):
        s3.put_object(Bucket=BUCKET, Key=key, Body=b"PAR1")

    def stored():
        return {root + item["Key"] for item in s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix)["Contents"]}

    def needed():
        table = job.load()
        paths = {table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)}
        for snapshot in table.snapshots():
            paths.add(snapshot.manifest_list)
            for manifest in snapshot.manifests(table.io):
                paths.add(manifest.manifest_path)
                paths.update(entry.data_file.file_path for entry in manifest.fetch_manifest_entry(table.io))
        return paths

    before, others = stored(), {root + neighbour, root + stray}
    job.settings["retention"] = {"snapshots": 1, "file_grace": "1s"}
    assert job.compact()["expired_snapshots"] == 4  # of the start, four appends and the rewrite
    assert len(job.load().snapshots()) == 2

    def swept():
        job.compact()
        return all("/_ingest/" in path for path in stored() - needed() - others)

    wait_for("the dead files to go", swept, 30)
    assert others <= stored()
    assert sum(path.endswith(".parquet") for path in before - stored()) == 2  # of four
    job.assert_ids(range(40), ALL_READERS)
    tagged = job.spark(f"SELECT id FROM {job.table} VERSION AS OF 'audit' ORDER BY id")
    assert [row["id"] for row in tagged] == list(range(20))

    land_one_by_one(job, [range(40, 50)])
    job.assert_ids(range(50))


def test_another_engines_table_keeps_its_history_until_retention_is_set(job):
    job.create_namespace()
    job.spark(f"CREATE TABLE {job.table} (id int) USING iceberg")
    for i in range(2):
        job.spark(f"INSERT INTO {job.table} VALUES ({i})")
    job.ingest.config = {"catalog": job.catalog.config}
    report = job.compact()
    assert (report["after"]["data_files"], report["expired_snapshots"], report["marked_files"]) == (1, 0, 0)

    job.ingest.config["defaults"] = {"retention": {"snapshots": 1}}
    assert job.compact()["marked_files"] > 0
    assert len(job.load().snapshots()) == 1
    job.assert_ids(range(2), ALL_READERS)


def test_a_job_on_the_old_catalog_leaves_a_moved_table_alone(job, tmp_path):
    job.create_topic()
    land_one_by_one(job, [range(10), range(10, 20)])
    before = job.load().metadata_location
    new = SqlCatalog("new", uri=f"sqlite:///{tmp_path}/new.db", **job.catalog.properties)
    new.create_namespace("moved")
    table = new.register_table("moved.table", before)
    table.append(table.scan().to_arrow())

    job.settings["retention"] = {"snapshots": 1, "file_grace": "1s"}
    assert "a later history" in job.ingest.call("compact", status=1).stderr
    assert job.load().metadata_location == before
    assert table.scan().to_arrow().num_rows == 40
