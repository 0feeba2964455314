"""Maps roles, such as the user and the item, to the columns of a file."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nightshelf.readers.partitions import Partitions
from nightshelf.schemas.errors import InputError

type Columns = dict[str, str | int]  # role → the file's name for the column, or its number
type FieldPath = tuple[str, ...]  # the keys that lead to a nested value

MAX_COLUMN_COUNT = 10_000
_MAX_DISPLAYED_COLUMN_COUNT = 30
# Common column names for each role, the most likely first. Only `init` and error messages use them.
COMMON_COLUMN_NAMES = {
    role: tuple(names.split())
    for role, names in {
        "user": "userid customerid clientid memberid visitorid accountid profileid reviewerid user customer email",
        "item": "itemid productid sku stockcode isbn asin articleid movieid trackid lineitemsku item product",
        "time": "timestamp eventtime datetime invoicedate orderdate purchasedate createdat date time",
        "weight": "quantity qty lineitemquantity weight",
        "type": "eventtype event action",
        "title": "title productname itemname lineitemname description",
    }.items()
}


class MissingColumnError(InputError):
    """A file lacks a required column. The attributes hold the names that it has."""

    header: Sequence[str] = ()
    partition_keys: Sequence[str] = ()


class ColumnSelection(NamedTuple):
    """The columns that were read from a file."""

    header: Sequence[str]
    indices: Mapping[str, int]  # by role


def check_column_count(column_count: int, file: object) -> None:
    """Raise `InputError` if `column_count` exceeds `MAX_COLUMN_COUNT`. `file` is the name in the message."""
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(
            f"{file} has {column_count:,} columns, and the limit is {MAX_COLUMN_COUNT:,}. "
            "Export only the columns that are needed, with one record on each row."
        )


@dataclass(frozen=True)
class ColumnRequest:
    """The columns to read from a kind of file.

    Attributes:
        default_names: Every role, with the column names that are tried if none is configured.
        configured_columns: The name or number of each column that the settings specify. The file must have these.
        required_roles: The roles that every file must have.
        setting_template: The flag or key that configures a column, with `{}` for the role. Error messages show it.
        encoding: The encoding of text files. None detects it.
        separator: The column separator of text files. None detects it.
        partitions: The `key=value` directories above the file, which supply the roles that it has no column for.
    """

    default_names: Mapping[str, Sequence[str]]
    configured_columns: Columns
    required_roles: tuple[str, ...]
    setting_template: str
    encoding: str | None = None
    separator: str | None = None
    partitions: Partitions = field(default_factory=Partitions)

    @property
    def is_numbered(self) -> bool:
        """Whether columns are configured by number, which means that the file has no header."""
        return any(isinstance(column, int) for column in self.configured_columns.values())

    def is_header(self, row: Sequence[str]) -> bool:
        """Return whether `row` names the required columns."""
        if self.is_numbered or len(row) > MAX_COLUMN_COUNT:
            return False
        file_roles = [role for role in self.required_roles if not self._find_partition_key(role, len(row))]
        if file_roles:
            return all(self._find_role_indices(row, role) for role in file_roles)
        return any(self._find_role_indices(row, role) for role in self.default_names)

    def find_name(self, header: Sequence[str], role: str) -> str | None:
        """Return the name in `header` that has `role`, or None."""
        indices = self._find_role_indices(header, role)
        return header[indices[0]] if indices else None

    def has_path_below(self, path: FieldPath) -> bool:
        """Return whether the dotted name of a configured column is nested under `path`."""
        prefix = _normalize_name(".".join(path)) + "."
        return any(
            _normalize_name(column).startswith(prefix)
            for column in self.configured_columns.values()
            if isinstance(column, str)
        )

    def find_partition_keys(self, header: Sequence[str]) -> dict[str, str]:
        """Return the partition key of each role for which `header` has no column."""
        keys = {
            role: self._find_partition_key(role, len(header))
            for role in (self.configured_columns if self.is_numbered else self.default_names)
            if not self._find_role_indices(header, role)
        }
        return {role: key for role, key in keys.items() if key}

    def find_indices(self, header: Sequence[str], file: object) -> dict[str, int]:
        """Return each role's index in `header`. A role is absent if it is optional, or a partition supplies it.

        Args:
            header: The file's column names.
            file: The file's name in error messages.

        Raises:
            MissingColumnError: A required or configured column is absent.
            InputError: A column name is ambiguous, or two roles have the same column.
        """
        check_column_count(len(header), file)
        partition_keys = self.find_partition_keys(header)
        roles = self.configured_columns if self.is_numbered else self.default_names
        matches = {role: self._find_role_indices(header, role) for role in roles if role not in partition_keys}
        mandatory_roles = {*self.configured_columns, *self.required_roles}
        missing_roles = [role for role, indices in matches.items() if role in mandatory_roles and not indices]
        if missing_roles:
            error = MissingColumnError(self._describe_missing_columns(missing_roles, header, file))
            error.header = header
            raise error
        for indices in matches.values():
            if len(indices) > 1:
                name = header[indices[0]]
                raise InputError(f"{file} has {len(indices)} columns named like {name!r}. Rename all but one.")
        # A column that is configured for one role does not also get an optional role by its default name.
        configured_indices = {index for role in self.configured_columns for index in matches.get(role, ())}
        index_by_role = {
            role: indices[0]
            for role, indices in matches.items()
            if role in mandatory_roles or (indices and indices[0] not in configured_indices)
        }
        # An id may also be its own title.
        exclusive_indices = [index for role, index in index_by_role.items() if role != "title"]
        if len(set(exclusive_indices)) < len(exclusive_indices):
            raise InputError(f"The settings name one column of {file} twice. Each role needs its own.")
        if not index_by_role:
            raise InputError(f"{file} has none of the columns to read. Only its directories name them.")
        return index_by_role

    def get_selected_columns(self, selection: ColumnSelection) -> Columns:
        """Return the name or number of each role's column, partitions included."""
        names = {role: selection.header[index] for role, index in selection.indices.items()}
        names |= self.find_partition_keys(selection.header)
        return {
            role: self.configured_columns[role] if self.is_numbered else names[role]
            for role in self.default_names
            if role in names
        }

    def _find_partition_key(self, role: str, column_count: int) -> str | None:
        configured_column = self.configured_columns.get(role)
        if isinstance(configured_column, int):
            return dict(enumerate(self.partitions.numbered_keys, column_count + 1)).get(configured_column)
        assigned_names = {
            _normalize_name(str(column)) for other, column in self.configured_columns.items() if other != role
        }
        keys = [key for key in self.partitions.values if _normalize_name(key) not in assigned_names]
        return self.find_name(keys, role)

    def _find_role_indices(self, header: Sequence[str], role: str) -> list[int]:
        if role in self.configured_columns:
            return _match_columns(header, [self.configured_columns[role]])
        return _match_columns(header, self.default_names[role])

    def _describe_missing_columns(self, roles: Sequence[str], header: Sequence[str], file: object) -> str:
        expected = " or ".join(
            repr(self.configured_columns.get(role) or self.default_names[role][0]) for role in roles
        )
        names = [*header, *self.partitions.values][:_MAX_DISPLAYED_COLUMN_COUNT]
        actual = ", ".join(repr(name[:40]) for name in names)
        options = " and ".join(map(self.setting_template.format, roles))
        message = (
            f"{file} has no column {expected}. Its columns are {actual}. "
            f"Choose with {options}, by name, or by number if there is no header."
        )
        suggested_flags = self._suggest_flags(header) if self.setting_template.startswith("-") else []
        return f"{message} Perhaps: {' '.join(suggested_flags)}" if suggested_flags else message

    def _suggest_flags(self, header: Sequence[str]) -> list[str]:
        flags = []
        for role in ("user", "item", "time", "weight"):
            if role not in self.default_names or self._find_role_indices(header, role):
                continue
            indices = _match_columns(header, COMMON_COLUMN_NAMES[role])
            if indices:
                flags.append(f"{self.setting_template.format(role)} {shlex.quote(header[indices[0]])}")
        return flags


def _match_columns(header: Sequence[str], candidates: Sequence[str | int]) -> list[int]:
    """Return the indices of the first of `candidates` that `header` has.

    An exact match takes precedence over one that ignores case, spaces and underscores.
    """
    for candidate in candidates:
        if isinstance(candidate, int):
            return [candidate - 1] if candidate <= len(header) else []
        indices = [index for index, name in enumerate(header) if name == candidate]
        if not indices:
            normalized = _normalize_name(candidate)
            indices = [index for index, name in enumerate(header) if _normalize_name(name) == normalized]
        if indices:
            return indices
    return []


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_?-]", "", name).casefold()
