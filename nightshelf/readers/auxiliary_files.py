"""Recognizes the files that exporters and operating systems write beside the data."""

import re

from nightshelf.storage.location import Location

_HEAD_BYTES = 512
_AUXILIARY_PATH = re.compile(
    r"""
    /\.(?!\./)
    | /(_temporary|_spark_metadata|_checkpoints?|_symlink_format_manifest|_impala_insert_staging|__MACOSX)/
    | /(
        _SUCCESS[^/]* | _(common_)?metadata | _(started|committed)(_[\w-]+)? | _orc_acid_version  # Spark, Hive
        | export_(tables_)?info_[^/]*\.json                                                       # RDS
        | ([^/]*[._-])?(schema|metadata)\.json
        | ~\$[^/]* | Thumbs\.db | desktop\.ini
        | (README|LICEN[CS]E|(MD5|SHA\d+)SUMS?|CHECKSUMS?)(\.(txt|md|html))?
    )$
    | (\.(metadata|schema|avsc|crc|md5|sha\d+|checksum) | _\$folder\$)$
    | \.(_COPYING_|inprogress|crdownload|filepart|gstmp|tmp)$                                     # incomplete
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A log may have one of these names too, so the content decides.
_MANIFEST_NAME = re.compile(r"manifest(-files|-summary)?(\.(json|csv|txt))?$", re.IGNORECASE)
_MANIFEST_CONTENT = re.compile(rb"\s*([{\[]|\w+://)")
_MARKER_NAME = re.compile(r"[/._](done|ok|ready|success|completed?|finished)(\.(txt|flag))?$", re.IGNORECASE)


def is_auxiliary_path(relative_path: str) -> bool:
    """Return whether a path alone identifies a file that holds no data.

    Args:
        relative_path: The path below the configured directory or archive, with a leading slash.
    """
    return bool(_AUXILIARY_PATH.search(relative_path))


def is_auxiliary_file(file: Location, relative_path: str) -> bool:
    """Return whether `is_auxiliary_path` holds, or the file's name and content identify a manifest or marker."""
    if is_auxiliary_path(relative_path):
        return True
    if _MANIFEST_NAME.search(relative_path):
        return bool(_MANIFEST_CONTENT.match(_read_head(file)))
    return bool(_MARKER_NAME.search(relative_path)) and _is_marker_content(_read_head(file))


def _is_marker_content(head: bytes) -> bool:
    """Return whether `head` holds at most one short value, such as a row count or a time."""
    return len(head) < _HEAD_BYTES and not re.search(rb"[\x00-\x1f,;|]", head.strip())


def _read_head(file: Location) -> bytes:
    with file.open() as source:
        return source.read(_HEAD_BYTES)
