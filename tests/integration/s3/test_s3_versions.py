"""Versioned buckets, on SeaweedFS."""

import pytest

from nightshelf.schemas.errors import NightshelfError
from nightshelf.storage import leases
from nightshelf.storage.location import Location
from nightshelf.storage.workspace import Workspace
from tests.support.s3_proxy import Reply
from tests.support.services import create_s3_client, read_object_versions


def write_versions(file, *contents):
    for content in contents:
        file.write_bytes(content)


def test_delete_old_versions_keeps_only_current_objects_across_pages(s3, versioned_bucket, monkeypatch):
    monkeypatch.setattr("nightshelf.storage.s3.KEYS_PER_REQUEST", 2)
    directory = versioned_bucket / "runs"
    write_versions(directory / "nested/rewritten", b"1", b"2", b"3", b"current")
    write_versions(directory / "deleted", b"1", b"2")
    (directory / "deleted").delete()

    directory.delete_old_versions()

    assert read_object_versions(s3, directory) == [("runs/nested/rewritten", b"current")]


def test_delete_old_versions_lists_beyond_previously_emptied_directories(s3, versioned_bucket, monkeypatch):
    monkeypatch.setattr("nightshelf.storage.s3.KEYS_PER_REQUEST", 2)
    for name in "abcdefg":
        write_versions(versioned_bucket / f"runs/{name}/table", b"old")
        (versioned_bucket / f"runs/{name}/table").delete()
    versioned_bucket.delete_old_versions()
    write_versions(versioned_bucket / "runs/z/table", b"old", b"new")

    versioned_bucket.delete_old_versions()

    assert read_object_versions(s3, versioned_bucket) == [("runs/z/table", b"new")]


def test_delete_old_versions_leaves_a_sibling_with_the_same_prefix(s3, versioned_bucket):
    write_versions(versioned_bucket / "table", b"old", b"new")
    write_versions(versioned_bucket / "table2", b"old", b"new")

    (versioned_bucket / "table").delete_old_versions()

    expected = {("table", b"new"), ("table2", b"old"), ("table2", b"new")}
    assert set(read_object_versions(s3, versioned_bucket)) == expected


def test_delete_old_versions_covers_a_whole_bucket_whose_versioning_is_suspended(s3, versioned_bucket):
    write_versions(versioned_bucket / "table", b"old", b"new")
    configuration = {"Status": "Suspended"}
    create_s3_client(s3).put_bucket_versioning(Bucket=versioned_bucket.name, VersioningConfiguration=configuration)
    write_versions(versioned_bucket / "table", b"newest")

    versioned_bucket.delete_old_versions()

    assert read_object_versions(s3, versioned_bucket) == [("table", b"newest")]
    assert (versioned_bucket / "table").read_bytes() == b"newest"


def test_delete_old_versions_keeps_the_files_of_unversioned_storage(s3, tmp_path):
    for directory in (Location.from_path("s3://shop/unversioned"), Location.from_path(tmp_path)):
        write_versions(directory / "table", b"old", b"new")
        directory.delete_old_versions()
        assert (directory / "table").read_bytes() == b"new"


def test_delete_old_versions_raises_for_a_version_under_legal_hold_and_keeps_it_deleted(s3):
    client = create_s3_client(s3)
    client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    client.put_object(Bucket="locked", Key="runs/table", Body=b"old", ObjectLockLegalHoldStatus="ON")
    client.put_object(Bucket="locked", Key="runs/table", Body=b"new")
    client.delete_object(Bucket="locked", Key="runs/table")

    with pytest.raises(NightshelfError, match="s3:DeleteObjectVersion"):
        Location.from_path("s3://locked/runs").delete_old_versions()

    assert not Location.from_path("s3://locked/runs/table").exists()


def deny_queries(proxy, *queries):
    def handle_request(request):
        is_denied = any(f"?{query}" in request.target for query in queries)
        return Reply.from_error(403, "AccessDenied") if is_denied else request.forward()

    proxy.handle_request = handle_request


def test_delete_old_versions_names_the_action_that_listing_needs(versioned_bucket, s3_proxy):
    deny_queries(s3_proxy, "versions")
    with pytest.raises(NightshelfError, match="s3:ListBucketVersions"):
        versioned_bucket.delete_old_versions()


def test_delete_old_versions_needs_no_listing_on_an_unversioned_bucket(s3_proxy):
    deny_queries(s3_proxy, "versions")
    Location.from_path("s3://shop/unversioned").delete_old_versions()


def test_delete_old_versions_needs_no_permission_to_read_the_versioning_status(s3, versioned_bucket, s3_proxy):
    write_versions(versioned_bucket / "table", b"old", b"new")
    deny_queries(s3_proxy, "versioning")

    versioned_bucket.delete_old_versions()

    assert read_object_versions(s3, versioned_bucket) == [("table", b"new")]


def test_delete_old_versions_deletes_a_version_from_before_versioning_was_enabled(s3):
    client = create_s3_client(s3)
    client.create_bucket(Bucket="later-versioned")
    bucket = Location.from_path("s3://later-versioned")
    write_versions(bucket / "runs/rewritten", b"old")
    write_versions(bucket / "runs/deleted", b"old")
    client.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    write_versions(bucket / "runs/rewritten", b"new")
    (bucket / "runs/deleted").delete()

    (bucket / "runs").delete_old_versions()

    assert read_object_versions(s3, bucket) == [("runs/rewritten", b"new")]


def test_delete_old_versions_leaves_a_held_lease_valid(versioned_bucket, monkeypatch):
    monkeypatch.setattr(leases, "_HEARTBEAT_INTERVAL_SECONDS", 0.02)
    workspace = Workspace(versioned_bucket / "workspace")
    with workspace.lock():
        for _ in range(5):
            workspace.root.delete_old_versions()
            workspace.renew_leases()
