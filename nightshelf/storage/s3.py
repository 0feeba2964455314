"""Writes, conditional writes and deletes on S3, through boto3. pyarrow reads and lists."""

import time
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

from botocore.exceptions import ClientError

from nightshelf.storage.s3_connection import open_client, parse_url

KEYS_PER_REQUEST = 1000  # the limit of a listing and of DeleteObjects
_CONDITION_ERROR_CODES = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_CONFLICT_BACKOFF_SECONDS = (0, 0.05, 0.2, 0.5, 1)


def upload_file(path: str, url: str) -> None:
    """Atomically replace the object at `url` with the local file at `path`."""
    with open_client(url) as client:
        client.upload_file(path, **parse_url(url))


def read_object(url: str, short_timeout: bool = False) -> tuple[bytes, str | None]:
    """Return an object's content and ETag, or `b""` and None if it doesn't exist.

    Args:
        url: The object's URL.
        short_timeout: Whether all attempts must end before a lease expires.
    """
    with open_client(url, short_timeout) as client:
        try:
            reply = client.get_object(**parse_url(url))
        except client.exceptions.NoSuchKey:
            return b"", None
        return reply["Body"].read(), reply["ETag"]


def write_conditionally(
    url: str, content: bytes, expected_etag: str | None, short_timeout: bool = False
) -> str | None:
    """Write an object on the condition that no other process has written it since it was read.

    Args:
        url: The object's URL.
        content: Its new content.
        expected_etag: The ETag that it must have, or None if it must not exist.
        short_timeout: Whether all attempts must end before a lease expires.

    Returns:
        The new ETag, or None if the condition failed.
    """
    condition = {"IfMatch": expected_etag} if expected_etag else {"IfNoneMatch": "*"}
    for backoff_seconds in _CONFLICT_BACKOFF_SECONDS:
        time.sleep(backoff_seconds)
        with open_client(url, short_timeout) as client:
            try:
                return str(client.put_object(Body=content, **parse_url(url), **condition)["ETag"])
            except ClientError as error:
                if error.response["Error"]["Code"] not in _CONDITION_ERROR_CODES:
                    raise
        current_content, current_etag = read_object(url, short_timeout)
        if current_etag and current_content == content:  # boto3 retried a write whose reply was lost
            return current_etag
        if current_etag != expected_etag:
            return None
        # A 409 only says that another request overlapped. The condition still holds, so the write is retried.
    raise OSError(f"S3 failed on {url}: {len(_CONFLICT_BACKOFF_SECONDS)} conditional writes met a conflict.")


def delete_objects(url: str, objects: Iterable[dict[str, str]]) -> None:
    """Delete `objects` from the bucket of `url`. Each has a `Key`, and may have a `VersionId`.

    pyarrow's deletes would create a directory marker for each parent.
    """
    bucket = parse_url(url)["Bucket"]
    for batch in batched(objects, KEYS_PER_REQUEST, strict=False):
        with open_client(url) as client:
            if len(batch) == 1 or not _try_batch_delete(client, bucket, batch):
                for identifier in batch:
                    client.delete_object(Bucket=bucket, **identifier)


def _try_batch_delete(client: Any, bucket: str, batch: Sequence[dict[str, str]]) -> bool:
    """Return False if the request is denied as a whole, as SeaweedFS does for a role limited to a prefix."""
    try:
        reply = client.delete_objects(Bucket=bucket, Delete={"Objects": batch, "Quiet": True})
    except ClientError as error:
        if error.response["Error"]["Code"] != "AccessDenied":
            raise
        return False
    if failures := reply.get("Errors"):  # they come with the status 200
        failure = failures[0]
        raise OSError(
            f"S3 failed to delete s3://{bucket}/{failure['Key']}: {failure.get('Code')}: {failure.get('Message')}"
        )
    return True
