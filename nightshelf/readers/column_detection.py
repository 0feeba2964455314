"""Detects the role of a log's columns from their names and values, for `nightshelf init`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

import duckdb

from nightshelf.readers import file_loading
from nightshelf.readers.column_names import has_known_name, is_measure_or_order, is_non_event_time, rank_name
from nightshelf.readers.columns import (
    COMMON_COLUMN_NAMES,
    ColumnRequest,
    Columns,
    MissingColumnError,
    check_column_count,
)
from nightshelf.readers.event_rows import build_column_request
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings
from nightshelf.storage.location import Location

_ID_ROLES = ("user", "item")
_MAX_SAMPLED_COLUMN_COUNT = 64
_SAMPLE_ROW_COUNT = 20_000
_MIN_MATCH_FRACTION = 0.5
_MIN_FILL_RATIO = 0.5  # relative to the candidate that has the most values
_MIN_FILL_RATIO_TO_FALLBACK = 0.1
_MIN_ROW_COUNT_FOR_UNIQUENESS = 20
_PLACEHOLDERS = {"\\n", "null", "none", "nan", "n/a", "(not set)", "undefined", "-"}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)*")
_DECIMAL_NUMBER = re.compile(r"[-+]?\d+[.,]\d*[1-9]\d*")
_UNIX_TIME = re.compile(r"([6-9]\d{8}|[12]\d{9})(\d{3}){0,3}(\.\d+)?")
_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?(\.0)?")
_TRUSTED_TIME_NAME = re.compile(r"stamp|date(?![a-z])|datetime|event.?time|created", re.IGNORECASE)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TEXT_DATE = re.compile(
    r"((19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4}))([T ,].*)?"
    rf"|([a-z]{{3,9}},? )?(\d\d?[ -]{_MONTH}[ -]\d\d|{_MONTH} +\d\d?,? \d\d).*",
    re.IGNORECASE,
)


class _ColumnSample(NamedTuple):
    column: str | int
    values: list[str]  # the sampled cells that are neither empty nor placeholders

    def matches_majority(self, *patterns: re.Pattern[str]) -> bool:
        """Return whether most of the values match one of `patterns`."""
        match_count = sum(any(pattern.fullmatch(value) for pattern in patterns) for value in self.values)
        return match_count > _MIN_MATCH_FRACTION * len(self.values)


@dataclass(frozen=True)
class _HeaderProbe(ColumnRequest):
    """Aborts `load_file` after the header, by raising a `MissingColumnError` that carries it."""

    def is_header(self, row: Sequence[str]) -> bool:
        names = [name for name in row[: 10 * _MAX_SAMPLED_COLUMN_COUNT] if name]
        return not self.is_numbered and all(
            self.configured_columns.get(role) in names or any(rank_name(name, role) for name in names)
            for role in self.required_roles
        )

    def find_indices(self, header: Sequence[str], file: object) -> NoReturn:
        check_column_count(len(header), file)
        error = MissingColumnError(f"{file} was read only up to its header.")
        error.header = header
        error.partition_keys = list(self.partitions.values)
        raise error


def detect_columns(settings: Settings) -> Columns:
    """Return the configured columns, and those detected for the other roles in the first file that has rows.

    An empty column is never selected. In a file with no header, the user is assumed to precede the item.

    Raises:
        InputError: The log has no rows, or no column is a plausible user or item id.
    """
    if not settings.events:
        raise InputError("No event log is configured. Pass --events.")
    request = replace(
        build_column_request(settings),
        default_names=COMMON_COLUMN_NAMES,
        configured_columns=settings.get_configured_columns(),
    )
    with file_loading.open_database(settings.time_zone) as db:
        for file in file_loading.list_data_files(settings.events):
            if columns := _detect_file_columns(db, file, request):
                return columns
    raise InputError(f"{settings.events} has no rows.")


def _detect_file_columns(db: duckdb.DuckDBPyConnection, file: Location, request: ColumnRequest) -> Columns | None:
    try:
        file_loading.load_file(db, file, _HeaderProbe(**vars(request)))
    except MissingColumnError as error:
        header = error.header
        partition_keys = [key for key in error.partition_keys if key not in header]
    else:
        return None
    if request.is_numbered or (not request.configured_columns and _is_data_row(header)):
        samples = _sample_columns(db, file, request, range(1, len(header) + 1))
        return _detect_numbered_columns(samples, request.configured_columns, file) if samples else None
    return _detect_header_columns(db, file, request, header, partition_keys)


def _detect_header_columns(
    db: duckdb.DuckDBPyConnection,
    file: Location,
    request: ColumnRequest,
    header: Sequence[str],
    partition_keys: list[str],
) -> Columns | None:
    names = [name for name, count in Counter(header).items() if name and count == 1] + partition_keys
    known_names = [name for name in names if has_known_name(name)]
    columns = dict(request.configured_columns)
    samples: list[_ColumnSample] = []
    # The other columns are loaded only if the known names leave a role unassigned, as a wide file is slow to load.
    candidate_lists = [known_names] if known_names else []
    if len(known_names) < len(names):
        candidate_lists.append(sorted(names, key=lambda name: name not in known_names))
    for candidates in candidate_lists:
        samples = _sample_columns(db, file, request, candidates)
        if not samples:
            return None
        file_samples = [sample for sample in samples if sample.column not in partition_keys]
        columns = _detect_named_columns(file_samples, _resolve_configured_names(request, names))
        if columns.keys() >= {*_ID_ROLES, "time"}:
            break
    # A directory may be unrelated to the log, so it only gets a role that none of the file's columns fits.
    columns = _detect_named_columns(samples, columns)
    columns |= _detect_ids_by_position([sample for sample in samples if sample.column in header], columns)
    if missing := [role for role in _ID_ROLES if role not in columns]:
        flags = " and ".join(request.setting_template.format(role) for role in missing)
        displayed_names = ", ".join(repr(name[:40]) for name in names[:30])
        raise InputError(
            f"{file} has no column with values that looks like the {' or the '.join(missing)}. Its columns are "
            f"{displayed_names}. Choose with {flags}, by name, or by number if there is no header."
        )
    return {role: columns[role] for role in COMMON_COLUMN_NAMES if role in columns}


def _is_data_row(row: Sequence[str]) -> bool:
    if all(any(rank_name(cell, role) for cell in row) for role in _ID_ROLES):
        return False
    return any(_NUMBER.fullmatch(cell) or _TEXT_DATE.fullmatch(cell) for cell in row)


def _resolve_configured_names(request: ColumnRequest, names: Sequence[str]) -> Columns:
    """Return the configured columns as the file spells them, so that no other role gets the same column."""
    return {role: request.find_name(names, role) or column for role, column in request.configured_columns.items()}


def _sample_columns(
    db: duckdb.DuckDBPyConnection, file: Location, request: ColumnRequest, columns: Sequence[str | int]
) -> list[_ColumnSample]:
    """Sample the values of `columns` from the whole file. Return an empty list if it has no rows."""
    columns_by_alias: Columns = {
        f"c{index}": column for index, column in enumerate(columns[:_MAX_SAMPLED_COLUMN_COUNT])
    }
    sample_request = replace(
        request,
        default_names=dict.fromkeys(columns_by_alias, ()),
        configured_columns=columns_by_alias,
        required_roles=tuple(columns_by_alias)[:2],
    )
    file_loading.load_file(db, file, sample_request)
    rows = db.execute(
        f"SELECT {', '.join(f'trim_text({alias})' for alias in columns_by_alias)} FROM ("
        f"FROM source_rows WHERE line IS NULL ORDER BY hash(rowid) LIMIT {_SAMPLE_ROW_COUNT})"
    ).fetchall()
    return [
        _ColumnSample(column, [value for value in values if value and value.lower() not in _PLACEHOLDERS])
        for column, values in zip(columns_by_alias.values(), zip(*rows, strict=True), strict=False)
    ]


def _detect_numbered_columns(
    samples: Sequence[_ColumnSample], configured_columns: Columns, file: Location
) -> Columns:
    unused = [sample for sample in samples if sample.values and sample.column not in configured_columns.values()]
    # A long number in the first two columns is an id.
    times = [
        sample.column
        for sample in unused
        if sample.matches_majority(_TEXT_DATE) or (int(sample.column) > 2 and sample.matches_majority(_UNIX_TIME))
    ]
    others = [sample.column for sample in unused if sample.column not in times]
    columns: Columns = dict(zip(_ID_ROLES, others, strict=False))
    if times:
        columns["time"] = times[0]
    columns |= configured_columns
    if "item" not in columns:
        raise InputError(f"{file} has no two columns that look like ids. If it has, pass its --separator.")
    return columns


def _detect_named_columns(samples: Sequence[_ColumnSample], configured_columns: Columns) -> Columns:
    columns = dict(configured_columns)
    for role in COMMON_COLUMN_NAMES:
        # An item's id may be its own title.
        used = [column for other, column in columns.items() if (role, other) != ("title", "item")]
        unused = [sample for sample in samples if sample.values and sample.column not in used]
        if role not in columns and (sample := _choose_sample(unused, role)):
            columns[role] = sample.column
    return columns


def _detect_ids_by_position(samples: Sequence[_ColumnSample], columns: Columns) -> Columns:
    """Assign the missing ids in column order, if exactly that many of the remaining columns could be ids."""
    missing = [role for role in _ID_ROLES if role not in columns]
    unused = [sample for sample in samples if sample.column not in columns.values()]
    candidates = [sample.column for sample in unused if _may_be_id(sample)]
    return dict(zip(missing, candidates, strict=True)) if len(candidates) == len(missing) else {}


def _choose_sample(samples: Sequence[_ColumnSample], role: str) -> _ColumnSample | None:
    ranks = {sample.column: rank for sample in samples if (rank := rank_name(str(sample.column), role))}
    named_samples = sorted(
        (sample for sample in samples if sample.column in ranks), key=lambda sample: ranks[sample.column]
    )
    if role == "time":
        return _choose_time(named_samples, samples)
    if role == "weight":
        return next((sample for sample in named_samples if sample.matches_majority(_NUMBER)), None)
    if role not in _ID_ROLES:
        return _choose_populated(named_samples)
    best = _choose_id([sample for sample in named_samples if not ranks[sample.column].is_fallback])
    fallback = _choose_id([sample for sample in named_samples if ranks[sample.column].is_fallback])
    if best and fallback and len(best.values) < _MIN_FILL_RATIO_TO_FALLBACK * len(fallback.values):
        return fallback
    return best or fallback


def _choose_id(samples: Sequence[_ColumnSample]) -> _ColumnSample | None:
    """Prefer a column that is neither constant (a shop's account) nor unique (an order line's number)."""

    def is_degenerate(sample: _ColumnSample) -> bool:
        distinct_count = len(set(sample.values))
        return distinct_count == 1 < len(sample.values) or (
            distinct_count == len(sample.values) >= _MIN_ROW_COUNT_FOR_UNIQUENESS
        )

    return min(_filter_populated(samples), key=is_degenerate, default=None)


def _choose_time(named_samples: Sequence[_ColumnSample], samples: Sequence[_ColumnSample]) -> _ColumnSample | None:
    """Choose the time column. `named_samples` are the `samples` whose name suggests a time, in rank order."""
    by_name = [sample for sample in named_samples if sample.matches_majority(_TEXT_DATE, _UNIX_TIME, _COMPACT_DATE)]
    by_value = [
        sample
        for sample in samples
        if not is_non_event_time(str(sample.column)) and sample.matches_majority(_TEXT_DATE)
    ]
    # Such a name is accepted whatever its values: the time parser reads them later, or reports the error.
    by_name_alone = [sample for sample in named_samples if _TRUSTED_TIME_NAME.search(str(sample.column))]
    return _choose_populated(by_name or by_value or by_name_alone)


def _choose_populated(samples: Sequence[_ColumnSample]) -> _ColumnSample | None:
    return next(iter(_filter_populated(samples)), None)


def _filter_populated(samples: Sequence[_ColumnSample]) -> list[_ColumnSample]:
    max_count = max((len(sample.values) for sample in samples), default=0)
    return [sample for sample in samples if len(sample.values) >= _MIN_FILL_RATIO * max_count]


def _may_be_id(sample: _ColumnSample) -> bool:
    name = str(sample.column)
    if not sample.values or is_measure_or_order(name) or has_known_name(name):
        return False
    return not sample.matches_majority(_TEXT_DATE, _DECIMAL_NUMBER)
