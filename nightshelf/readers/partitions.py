"""Hive-style partitions: the `key=value` directories above a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Self
from urllib.parse import unquote

_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Partitions:
    """The partition keys and values in a file's path."""

    values: Mapping[str, str | None] = field(default_factory=dict)  # by key; of equal keys, the innermost is used
    # The keys of the consecutive partition directories directly above the file, outermost first.
    # As in Hive, their column numbers follow those of the file's own columns.
    numbered_keys: tuple[str, ...] = ()

    @classmethod
    def from_path(cls, path: str) -> Self:
        """Parse the `key=value` directories of a file's `path`."""
        directories = path.split("/")[:-1]
        values = dict(_parse_directory(name) for name in directories if "=" in name)
        innermost = list(takewhile(lambda name: "=" in name, reversed(directories)))
        return cls(values, tuple(_parse_directory(name)[0] for name in reversed(innermost)))


def _parse_directory(name: str) -> tuple[str, str | None]:
    key, _, value = name.partition("=")
    return unquote(key), None if value == _NULL_VALUE else unquote(value)
