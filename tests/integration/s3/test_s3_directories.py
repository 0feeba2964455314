"""Directories behave the same on buckets with and without versioning."""

import datetime as dt
import uuid

import pytest

from nightshelf.storage import pointers
from nightshelf.storage.location import Location
from nightshelf.storage.workspace import Workspace
from tests.support.services import create_s3_client

DATES = [dt.date(2011, 6, day) for day in (1, 2, 3)]


@pytest.fixture(params=["unversioned", "versioned"])
def root(request, s3):
    bucket = request.getfixturevalue("versioned_bucket") if request.param == "versioned" else Location("s3://shop")
    return bucket / uuid.uuid4().hex


def test_files_lists_a_directory(root):
    (root / "table/part-0.parquet").write_bytes(b"content")
    assert (root / "table").list_files() == [root / "table/part-0.parquet"]


def test_files_keeps_an_empty_object(root):
    (root / "empty").write_bytes(b"")
    assert (root / "empty").list_files() == [root / "empty"]


def test_delete_removes_a_directory_from_its_parent(root):
    for name in ("deleted/nested/file", "deleted/empty", "deleted-not/file"):
        (root / name).write_bytes(b"")

    (root / "deleted").delete()

    assert not (root / "deleted").exists()
    assert root.list_children() == [root / "deleted-not"]


def test_withdraw_date_removes_the_date_from_the_children(root):
    workspace = Workspace(root)
    with workspace.lock():
        for date in DATES:
            pointers.set_date_pointer(workspace, date, root / "release")
        pointers.withdraw_date(workspace, DATES[0])
    assert (root / "top_n").list_children() == [workspace.get_date_pointer(date) for date in DATES[1:]]


def test_withdraw_date_leaves_no_directory_marker_in_the_bucket(s3):
    workspace = Workspace.open("s3://shop/markers")
    client = create_s3_client(s3)
    client.put_object(Bucket="shop", Key=f"markers/top_n/date={DATES[0]}/")
    with workspace.lock():
        for date in DATES[1:]:
            pointers.set_date_pointer(workspace, date, workspace.root / "release")
        pointers.withdraw_date(workspace, DATES[1])

    listing = client.list_objects_v2(Bucket="shop", Prefix="markers/top_n/", Delimiter="/")

    assert listing["CommonPrefixes"] == [{"Prefix": f"markers/top_n/date={DATES[2]}/"}]


def test_exists_finds_a_file_behind_more_deleted_files_than_one_probe_lists(root, monkeypatch):
    monkeypatch.setattr("nightshelf.storage.s3_directories._KEYS_PER_PROBE", 2)
    for name in ("a", "b", "c/d", "e/f/g", "h"):
        (root / "run" / name).write_bytes(b"content")
        (root / "run" / name).delete()
    (root / "run/z/kept").write_bytes(b"content")
    assert (root / "run").exists()


def test_set_date_pointer_publishes_a_withdrawn_date_again(root):
    workspace = Workspace(root)
    (root / "release/top_n/part.parquet").write_bytes(b"content")
    with workspace.lock():
        pointers.set_date_pointer(workspace, DATES[0], root / "release")
        pointers.withdraw_date(workspace, DATES[0])
        pointers.set_date_pointer(workspace, DATES[0], root / "release")
    assert [file.name for file in workspace.get_date_pointer(DATES[0]).list_files()] == ["symlink.txt"]
