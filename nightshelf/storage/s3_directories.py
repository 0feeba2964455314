"""Directories on S3, where one exists for as long as a file lies below it.

Stores report more than that: a directory marker outlives its files, and on a versioned bucket SeaweedFS keeps
listing a deleted directory and answers HeadObject for any directory as for an empty object.
"""

from concurrent.futures import ThreadPoolExecutor

from pyarrow import fs

from nightshelf.schemas.errors import InputError
from nightshelf.storage import s3
from nightshelf.storage.s3_connection import get_filesystem, open_client, parse_url

_SCHEME = "s3://"
_KEYS_PER_PROBE = 20
_CONCURRENT_PROBES = 10  # the size of botocore's connection pool


def get_file_info(url: str) -> fs.FileInfo:
    """Return the metadata of `url`. A directory with no file below it has the type `NotFound`."""
    info = _get_reported_info(url)
    if info.type == fs.FileType.NotFound or info.size or not parse_url(url)["Key"]:
        return info
    if _has_files(url):
        return fs.FileInfo(info.path, fs.FileType.Directory)
    return info if _is_object(info) else fs.FileInfo(info.path, fs.FileType.NotFound)


def list_children(url: str) -> list[fs.FileInfo]:
    """Return the files and the non-empty directories directly below `url`, in name order."""
    children = _list_reported(url, recursive=False)
    empty_paths = _find_empty_directories(children)
    return [child for child in children if child.is_file or child.path not in empty_paths]


def delete_tree(url: str) -> None:
    """Delete the object at `url`, or all below it with the directory markers."""
    info = _get_reported_info(url)
    if info.type == fs.FileType.NotFound:
        return
    paths = [info.path] if _is_object(info) else []
    if not info.size:
        # Children come first, because SeaweedFS keeps a directory that is not empty.
        entries = reversed(_list_reported(url, recursive=True))
        paths += [entry.path if entry.is_file else f"{entry.path}/" for entry in entries]
        paths.append(f"{info.path}/")
    keys = filter(None, (parse_url(path)["Key"] for path in paths))
    s3.delete_objects(url, ({"Key": key} for key in keys))


def delete_empty_directories(url: str) -> None:
    """Delete the markers of the directories directly below `url` that hold no file."""
    empty_paths = _find_empty_directories(_list_reported(url, recursive=False))
    s3.delete_objects(url, ({"Key": f"{parse_url(path)['Key']}/"} for path in empty_paths))


def _get_reported_info(url: str) -> fs.FileInfo:
    try:
        return get_filesystem(url).get_file_info(url.removeprefix(_SCHEME))
    except OSError as error:
        if "ACCESS_DENIED" not in str(error):
            raise
    raise InputError(
        f"S3 denies access to {url}. Check that the credentials are valid and allow s3:GetObject and s3:ListBucket."
    )


def _list_reported(url: str, recursive: bool) -> list[fs.FileInfo]:
    selector = fs.FileSelector(url.removeprefix(_SCHEME), allow_not_found=True, recursive=recursive)
    return sorted(get_filesystem(url).get_file_info(selector), key=lambda info: info.path)


def _find_empty_directories(entries: list[fs.FileInfo]) -> set[str]:
    paths = [entry.path for entry in entries if not entry.is_file]
    with ThreadPoolExecutor(_CONCURRENT_PROBES) as pool:
        probes = {path: pool.submit(_has_files, _SCHEME + path) for path in paths}
    return {path for path, probe in probes.items() if not probe.result()}


def _has_files(url: str) -> bool:
    """Try a short page first. It is faster, but SeaweedFS ends a listing at a page of only deleted keys."""
    return _listing_has_file(url, _KEYS_PER_PROBE) or _listing_has_file(url, s3.KEYS_PER_REQUEST)


def _listing_has_file(url: str, page_size: int) -> bool:
    address = parse_url(url)
    with open_client(url) as client:
        pages = client.get_paginator("list_objects_v2").paginate(
            Bucket=address["Bucket"], Prefix=f"{address['Key']}/", MaxKeys=page_size
        )
        return any(not entry["Key"].endswith("/") for page in pages for entry in page.get("Contents", ()))


def _is_object(info: fs.FileInfo) -> bool:
    """Distinguish an empty object from a directory that is reported as one, which has no ETag."""
    if not info.is_file or info.size:
        return info.is_file
    url = _SCHEME + info.path
    with open_client(url) as client:
        return bool(client.head_object(**parse_url(url)).get("ETag", "").strip('"'))
