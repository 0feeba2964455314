"""The statistics of an event log: the output of `nightshelf check --json`, and the `input` of `run.json`."""

import datetime as dt
from typing import Literal, Self

from pydantic import BaseModel

from nightshelf.schemas.conventions import Conventions

# A temporal hold-out must have at most this fraction of the events, and at least this many users with a target.
MAX_HOLDOUT_FRACTION = 0.2
MIN_HOLDOUT_USER_COUNT = 200


class EventTypeRoles(BaseModel, frozen=True):
    """How a log's event types are read. A type in none of the lists, or a row with no type, is read as a purchase.

    Attributes:
        non_consuming_types: The types that don't make an item seen.
        non_target_types: The types that the lists need not predict.
        intent_types: The non-consuming types that are stronger than a view.
        return_types: The types that cancel a purchase.
        dropped_types: The other types of which no row is kept.
    """

    non_consuming_types: list[str]
    non_target_types: list[str]
    intent_types: list[str]
    return_types: list[str]
    dropped_types: list[str]

    @property
    def differ_by_type(self) -> bool:
        """Whether some kept events have other roles than a purchase."""
        return bool(self.non_consuming_types or self.non_target_types)


class TimeScales(BaseModel, frozen=True):
    """The values of two keys of the settings' table `[tables]`. The defaults are for a log that shows none."""

    holdout_days: int = 14
    trend_half_life_days: float = 7

    def with_overrides(
        self, holdout_days: int | Literal["auto"], trend_half_life_days: float | Literal["auto"]
    ) -> Self:
        """Return a copy with each argument that is a number."""
        values = {"holdout_days": holdout_days, "trend_half_life_days": trend_half_life_days}
        return self.model_copy(update={key: value for key, value in values.items() if value != "auto"})


class LogSummary(BaseModel, frozen=True):
    """The result of parsing an event log.

    Attributes:
        rows_read: The number of rows in all files.
        rows_kept: The number of valid events before the run's date.
        users: The number of distinct users among those events.
        items: The number of distinct items among those events.
        first_event: The time of the earliest event, or None if the log has no time column.
        last_event: The time of the latest event, or None if the log has no time column.
        dropped: The number of dropped rows by reason.
        columns: The name or number of the column that was read for each role.
        repeat_share: The fraction of events whose user had seen the item at an earlier time.
        event_types: The row counts of the most frequent event types, including dropped rows.
        guessed_encoding: The detected encoding of files that are not Unicode.
        conventions: The id spellings and date order. None in a run that was published before they were recorded.
        fees: The titles, by id, of the items that the setting `block_fees` adds to `blocked`.
        type_roles: How the event types are read. None if the log has no types, or the run didn't record it.
        time_scales: The hold-out's length and the trend's half-life, from the settings or else from the log.
    """

    rows_read: int
    rows_kept: int
    users: int
    items: int
    first_event: dt.datetime | None
    last_event: dt.datetime | None
    dropped: dict[str, int]
    columns: dict[str, str | int]
    repeat_share: float | None = None
    event_types: dict[str, int] = {}
    guessed_encoding: str | None = None
    conventions: Conventions | None = None
    fees: dict[str, str | None] = {}
    type_roles: EventTypeRoles | None = None
    time_scales: TimeScales | None = None

    @property
    def has_event_roles(self) -> bool:
        """Whether some kept events, such as views, are not read as purchases."""
        return self.type_roles is not None and self.type_roles.differ_by_type
