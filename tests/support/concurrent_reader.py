"""Queries a workspace's latest lists as a consumer would, while a test publishes or interrupts runs."""

import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple

import duckdb
import pyarrow.dataset as ds

from nightshelf.storage.location import Location

_QUERY = "SELECT any_value(run_id), count(DISTINCT run_id), count(*), count(DISTINCT (user_id, rank)) FROM {}"


class ListCounts(NamedTuple):
    run_id: str
    run_count: int
    row_count: int
    distinct_row_count: int


def count_latest_lists(root):
    """Read the lists as the docs advise: by a glob on a local disk, and by the file list on S3."""
    with duckdb.connect() as database:
        if root.on_s3:
            urls = (root / "latest/top_n/symlink.txt").read_bytes().decode().split()
            paths = [Location(url).filesystem_path for url in urls]
            database.register("lists", ds.dataset(paths, filesystem=root.filesystem).to_table())
            database.execute(_QUERY.format("lists"))
        else:
            database.execute(_QUERY.format("read_parquet(?)"), [f"{root}/latest/top_n/*.parquet"])
        return ListCounts(*database.fetchone())


@contextmanager
def assert_atomic_reads(root, interval_seconds=0.2):
    """Query during the block, and assert that each result was exactly one complete release.

    A query that overlaps a change of the pointer may fail.
    """
    results = set()
    stop_event = threading.Event()

    def query_repeatedly():
        while not stop_event.wait(interval_seconds):
            with suppress(duckdb.Error, OSError):
                results.add(count_latest_lists(root))

    thread = threading.Thread(target=query_repeatedly)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
    assert results
    for result in results:
        releases = (root / f"runs/{result.run_id}/releases").list_children()
        manifests = [(release / "run.json").read_json_or_none() for release in releases]
        assert result.run_count == 1
        assert result.distinct_row_count == result.row_count
        assert result.row_count in [manifest["lists"]["rows"] for manifest in manifests if manifest]
