"""Publishing processes that are killed or that run concurrently, while a consumer queries the lists."""

import random
import subprocess
import sys
import time
from pathlib import Path

from nightshelf.storage.location import Location
from tests.support.concurrent_reader import assert_atomic_reads, count_latest_lists

REPOSITORY = Path(__file__).parents[3]
# It publishes releases of three files each, and prints their run ids.
PUBLISHER_SCRIPT = """
import datetime as dt, sys
from types import SimpleNamespace
import pyarrow as pa, pyarrow.parquet as pq
from nightshelf.storage.publishing import publish_release
from nightshelf.storage.workspace import Workspace

sys.path.insert(0, sys.argv[3])
from tests.support.manifests import LIST_SUMMARY, build_manifest

workspace = Workspace.open(sys.argv[1])
workspace.create()
hooks = SimpleNamespace(set_champion=lambda manifest: None)
for _ in range(int(sys.argv[2])):
    run = workspace.create_run(dt.date(2011, 6, 1))
    manifest = build_manifest(run.date, run_id=run.id, lists=LIST_SUMMARY.model_copy(update={"row_count": 3}))
    for user_id in "abc":
        with (run.get_release_table(manifest.release).directory / f"{run.id}-{user_id}.parquet").create() as file:
            pq.write_table(pa.table({"run_id": [run.id], "user_id": [user_id], "rank": [1]}), file)
    publish_release(workspace, manifest, hooks)
    print(run.id, flush=True)
"""


def start_publisher(root, release_count):
    command = [sys.executable, "-c", PUBLISHER_SCRIPT, root.path, str(release_count), REPOSITORY]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def read_run_ids(publisher):
    stdout, _ = publisher.communicate()
    return stdout.split()


def list_release_chain(root):
    """Return the run id of the latest release and of each one that it follows, newest first."""
    manifest = (root / "latest/run.json").read_json()
    run_ids = [manifest["run_id"]]
    while previous := manifest["previous"]:
        manifest = (root / "runs/{run_id}/releases/{release}/run.json".format(**previous)).read_json()
        run_ids.append(manifest["run_id"])
    return run_ids


def test_publish_release_is_atomic_when_killed_at_random_times(tmp_path):
    root = Location.from_path(tmp_path)
    generator = random.Random(0)
    with assert_atomic_reads(root, interval_seconds=0):
        for _ in range(8):
            with start_publisher(root, 100) as publisher:
                assert publisher.stdout.readline()
                time.sleep(generator.uniform(0, 0.05))
                publisher.kill()
        assert read_run_ids(start_publisher(root, 1)) == [count_latest_lists(root).run_id]


def test_publish_release_serializes_concurrent_publishers_on_s3(s3):
    root = Location.from_path("s3://shop/race")
    with assert_atomic_reads(root, interval_seconds=0):
        publishers = [start_publisher(root, 6), start_publisher(root, 6)]
        published_run_ids = [run_id for publisher in publishers for run_id in read_run_ids(publisher)]
    chain = list_release_chain(root)
    assert len(chain) == 12
    assert set(chain) == set(published_run_ids)
    assert count_latest_lists(root).run_id == chain[0]
    assert chain[0] in (root / "top_n/date=2011-06-01/symlink.txt").read_bytes().decode()
