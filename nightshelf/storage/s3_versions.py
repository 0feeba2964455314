"""Permanent deletion on a versioned bucket, where an overwritten or deleted object keeps its older versions."""

from collections import Counter
from typing import Any

from botocore.exceptions import ClientError

from nightshelf.schemas.errors import NightshelfError
from nightshelf.storage import s3
from nightshelf.storage.s3_connection import open_client, parse_url

type _Entry = dict[str, Any]  # of ListObjectVersions


def delete_old_versions(url: str) -> None:
    """Delete every noncurrent version and every delete marker at or below `url`."""
    if _is_known_unversioned(url):
        return
    pages = _list_version_pages(url)
    versions = _select_entries(url, pages, "Versions")
    delete_markers = _select_entries(url, pages, "DeleteMarkers")
    # SeaweedFS also marks as latest a version from before versioning was enabled, whatever has replaced it.
    latest_counts = Counter(entry["Key"] for entry in (*versions, *delete_markers) if entry["IsLatest"])
    noncurrent_versions = [
        entry
        for entry in versions
        if not entry["IsLatest"] or (latest_counts[entry["Key"]] > 1 and _is_noncurrent(url, entry))
    ]
    # Deleting a marker first would make the version under it current again.
    _delete_versions(url, noncurrent_versions)
    _delete_versions(url, delete_markers)


def _is_known_unversioned(url: str) -> bool:
    """Return False also if the role lacks s3:GetBucketVersioning, so that the caller lists the versions."""
    try:
        with open_client(url) as client:
            return not client.get_bucket_versioning(Bucket=parse_url(url)["Bucket"]).get("Status")
    except OSError:
        return False


def _list_version_pages(url: str) -> list[dict[str, Any]]:
    """List the versions of all keys that begin with the key of `url`, which includes some of its siblings."""
    address = parse_url(url)
    try:
        with open_client(url) as client:
            pages = client.get_paginator("list_object_versions").paginate(
                Bucket=address["Bucket"], Prefix=address["Key"], MaxKeys=s3.KEYS_PER_REQUEST
            )
            return list(pages)
    except OSError as error:
        raise _build_error(url, "s3:ListBucketVersions", str(error)) from None


def _select_entries(url: str, pages: list[dict[str, Any]], kind: str) -> list[_Entry]:
    """Return the entries of the pages' list `kind` that are at or below `url`."""
    prefix = f"{parse_url(url)['Key']}/".lstrip("/")
    return [entry for page in pages for entry in page.get(kind, ()) if f"{entry['Key']}/".startswith(prefix)]


def _is_noncurrent(url: str, entry: _Entry) -> bool:
    try:
        with open_client(url) as client:
            try:
                current = client.head_object(Bucket=parse_url(url)["Bucket"], Key=entry["Key"])
            except ClientError as error:
                if error.response["Error"]["Code"] != "404":
                    raise
                return True
    except OSError as error:
        raise _build_error(url, "s3:GetObject", str(error)) from None
    return bool(current.get("VersionId", "null") != entry["VersionId"])


def _delete_versions(url: str, entries: list[_Entry]) -> None:
    try:
        s3.delete_objects(url, ({"Key": entry["Key"], "VersionId": entry["VersionId"]} for entry in entries))
    except OSError as error:
        raise _build_error(url, "s3:DeleteObjectVersion", str(error)) from None


def _build_error(url: str, iam_action: str, cause: str) -> NightshelfError:
    return NightshelfError(
        f"Older object versions remain under {url}. Deleting them needs the IAM action {iam_action}, "
        f"and no Object Lock on them. {cause}"
    )
