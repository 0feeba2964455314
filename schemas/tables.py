"""Defines a run's working tables. The tables that it publishes are in `published`."""

from enum import IntEnum

import pyarrow as pa

from nightshelf.schemas.table_schema import (
    FINITE,
    NOT_BLANK,
    Column,
    Rule,
    Table,
    require_at_least,
    require_index_into,
    require_indices_into,
    require_one_of,
    require_unique_within,
)


class Cutoff(IntEnum):
    """The cutoffs that tables are built for. Each includes all events of the previous one."""

    BEFORE_VALIDATION = 0
    BEFORE_HOLDOUT = 1
    ALL = 2


_CUTOFF = Column("cut", pa.int8(), (require_one_of(*map(int, Cutoff)),))
_DRAW = Column("draw", pa.int16(), (require_at_least(0),))
_USER_INDEX = Column("user_index", pa.int32(), (require_index_into("users"),))
_ITEM_INDEX = Column("item_index", pa.int32(), (require_index_into("items"),))
_USER_ID = Column("user_id", pa.string(), (NOT_BLANK,))
_QUANTITY = Column("quantity", pa.float64(), nullable=True)  # the absolute weight
_CONSECUTIVE = Rule(
    "counts from 0 with no gaps", "{column} + 1 != row_number() OVER (PARTITION BY cut ORDER BY {column})"
)


def _define_text_columns(*names: str) -> tuple[Column, ...]:
    return tuple(Column(name, pa.string(), nullable=True) for name in names)


def _define_entry_columns(indices_column: str, vocabulary: str) -> tuple[Column, Column]:
    """Return the two array columns of a matrix row: its indices into `vocabulary`, and their times."""
    distinct = Rule("holds no index twice", "size(array_distinct({column})) != size({column})")
    ordered = Rule(
        f"is in time order, one for each of {indices_column}",
        f"{{column}} != sort_array({{column}}) OR size({{column}}) != size({indices_column})",
    )
    return (
        Column(
            indices_column, pa.list_(pa.int32()), (require_indices_into(vocabulary, may_be_empty=True), distinct)
        ),
        Column("times", pa.list_(pa.int64()), (ordered,)),
    )


EVENTS = Table(
    "events",
    (
        _USER_ID,
        Column("item_id", pa.string(), (NOT_BLANK,)),
        Column(
            "time",
            pa.timestamp("us", "UTC"),
            (
                Rule("is before the run's date", "unix_micros({column}) >= {cutoff}"),
                Rule("is set in every row or in none", "({column} IS NOT NULL) != {timed}"),
            ),
            nullable=True,
        ),
        Column("strength", pa.float32(), (FINITE, require_at_least(0)), nullable=True),
        Column("roles", pa.int8(), nullable=True),
        _QUANTITY,
    ),
    user_column="user_id",
    description="An event before the run's date. `roles` has the bits of `EventRole`, or is null for a purchase's",
)

RETURNS = Table(
    "returns",
    (_USER_ID, Column("item_id", pa.string()), Column("time", pa.timestamp("us", "UTC"), nullable=True), _QUANTITY),
    may_be_empty=True,
    user_column="user_id",
    description="A [return](input.md#returns) before the run's date",
)

REJECTED = Table(
    "rejected",
    _define_text_columns("file", "reason", "user_id", "item_id", "time", "weight", "event_type", "line"),
    may_be_empty=True,
    user_column="user_id",
    description="A [dropped row](input.md#dropped-rows), as it was written",
)

TITLES = Table(
    "titles",
    (*_define_text_columns("item_id", "title"), Column("rows", pa.int64())),
    description="A title in the log, with the number of rows that have it",
)

CATALOGUE = Table(
    "catalogue",
    (
        *_define_text_columns("item_id", "title", "category"),
        Column("available", pa.bool_()),
        Column("price", pa.float64()),
        Column("attributes", pa.list_(pa.string())),
    ),
    description="An item of the catalogue. `attributes` holds the values of its category and other columns",
)

USER_TABLE = Table("audience", (_USER_ID,), user_column="user_id", description="A user of the user table")

USERS = Table(
    "users",
    (
        _CUTOFF,
        Column("user_index", pa.int32(), (_CONSECUTIVE,)),
        Column("user_id", pa.string(), (require_unique_within("cut"),)),
    ),
    by_cutoff=True,
    user_column="user_id",
    description="A user",
)

ITEMS = Table(
    "items",
    (
        _CUTOFF,
        Column("item_index", pa.int32(), (_CONSECUTIVE,)),
        Column("item_id", pa.string(), (require_unique_within("cut"),)),
        Column("trend", pa.float32(), (FINITE, require_at_least(0))),
    ),
    by_cutoff=True,
    description="An item",
)

# Optional values of a user-item pair. Each column is null unless a setting enables it.
ENTRY_ATTRIBUTES = tuple(Column(name, pa.list_(pa.float32()), nullable=True) for name in ("strengths", "counts"))

BY_USER = Table(
    "by_user",
    (_CUTOFF, _USER_INDEX, *_define_entry_columns("item_indices", "items"), *ENTRY_ATTRIBUTES),
    by_cutoff=True,
    description="A user's distinct items, oldest first by their last event. `counts` are baskets",
)

BY_ITEM = Table(
    "by_item",
    (_CUTOFF, _ITEM_INDEX, *_define_entry_columns("user_indices", "users")),
    by_cutoff=True,
    description="An item's distinct users, oldest first by their last event",
)

EVENT_HISTORY = Table(
    "event_history",
    (
        _USER_INDEX,
        _ITEM_INDEX,
        Column("time", pa.int64()),
        _CUTOFF,
        Column("roles", pa.int8(), nullable=True),
        Column("return_time", pa.int64(), nullable=True),
        Column("return_cutoff", pa.int8(), nullable=True),
    ),
    description="A distinct event. `cut` is the first cutoff that has it, and `return_cutoff` its return's",
)

TARGETS = Table(
    "targets",
    (_CUTOFF, _USER_INDEX, _ITEM_INDEX),
    by_cutoff=True,
    may_be_empty=True,
    description="A known user and item that may be listed, for which the next cutoff adds a target event",
)

PAIR_COUNTS = Table(
    "pair_counts",
    (
        _CUTOFF,
        Column("i", pa.int32(), (require_index_into("items"), Rule("is below j", "i >= j"))),
        Column("j", pa.int32(), (require_index_into("items"),)),
        Column("users", pa.int32(), (require_at_least(1),)),
    ),
    by_cutoff=True,
    may_be_empty=True,
    description="Two items, with the number of users who have both among their newest `pair_history_cap` items",
)

Y_UIJ = Table(
    "y_uij",
    (
        _CUTOFF,
        _DRAW,
        _USER_INDEX,
        _ITEM_INDEX,
        Column("i", pa.int32(), (require_index_into("items"),)),
        Column("j", pa.int32(), (require_index_into("items"),)),
        Column(
            "y",
            pa.int8(),
            (
                require_one_of(0, 1),
                Rule("is 1 exactly where i is the interaction's item", "(y = 1) != (i = item_index)"),
            ),
        ),
    ),
    by_cutoff=True,
    may_be_empty=True,
    description="A triple sampled for one interaction; `y` is 1 if the user has both `i` and `j`",
)

NEGATIVES = Table(
    "negatives",
    (
        _CUTOFF,
        _DRAW,
        _USER_INDEX,
        _ITEM_INDEX,
        Column(
            "negatives",
            pa.list_(pa.int32()),
            (
                require_indices_into("items"),
                Rule("never holds the positive", "array_contains({column}, item_index)"),
            ),
        ),
    ),
    by_cutoff=True,
    may_be_empty=True,
    description="An interaction, with sampled items that the user doesn't have at that cutoff",
)

WORKING_TABLES = (
    EVENTS,
    RETURNS,
    REJECTED,
    TITLES,
    CATALOGUE,
    USER_TABLE,
    USERS,
    ITEMS,
    BY_USER,
    BY_ITEM,
    EVENT_HISTORY,
    TARGETS,
    PAIR_COUNTS,
    Y_UIJ,
    NEGATIVES,
)
