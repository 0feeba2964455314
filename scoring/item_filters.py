"""The item filters, which exclude an item from all lists.

To add one, add its setting to `Settings` and an entry to `ITEM_FILTERS`. Its reason then appears in the column
`barred` of the table `items`, from which scoring, the logged model, rollbacks and `check_output` all read it.
"""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nightshelf.schemas.settings import Settings

type ItemMask = NDArray[np.bool_]


@dataclass(frozen=True)
class FilterInput:
    """The data that an item filter may use.

    Attributes:
        items: One row per item in the log, with the columns `item_id`, `title`, `category`, `users` and
            `last_event` of the table `items`.
        catalogue_rows: The catalogue's row for each of `items`, all null for an item that it lacks.
        has_catalogue: Whether the run has a catalogue.
        blocked_item_ids: The items that are blocked by the settings or by command.
        settings: The run's settings.
        date: The run's date.
    """

    items: pa.Table
    catalogue_rows: pa.Table
    has_catalogue: bool
    blocked_item_ids: Sequence[str]
    settings: Settings
    date: dt.date


@dataclass(frozen=True)
class ItemFilter:
    """The definition of an item filter.

    Attributes:
        reason: The value of `barred` for the items that it excludes.
        description: Which items it excludes, in Markdown for docs/tables.md.
        compute_exclusion_mask: Returns a mask that is true for the excluded items, or None if the filter is off.
    """

    reason: str
    description: str
    compute_exclusion_mask: Callable[[FilterInput], ItemMask | None]


def _mask_blocked(inputs: FilterInput) -> ItemMask:
    return pc.is_in(inputs.items["item_id"], pa.array(inputs.blocked_item_ids, pa.string())).to_numpy()


def _mask_missing_from_catalogue(inputs: FilterInput) -> ItemMask | None:
    if not inputs.has_catalogue:
        return None
    return inputs.catalogue_rows["item_id"].is_null().to_numpy()


def _mask_unavailable(inputs: FilterInput) -> ItemMask:
    return ~inputs.catalogue_rows["available"].fill_null(True).to_numpy()


def _mask_without_recent_events(inputs: FilterInput) -> ItemMask | None:
    if inputs.settings.recent_days is None:
        return None
    min_time = inputs.settings.get_cutoff_time(inputs.date - dt.timedelta(inputs.settings.recent_days))
    last_event_microseconds = inputs.items["last_event"].cast(pa.int64()).fill_null(0).to_numpy()
    return last_event_microseconds < min_time.timestamp() * 1e6


BLOCKED = ItemFilter("blocked", "It is in `blocked`, or was blocked by `republish --block`", _mask_blocked)
NOT_IN_CATALOGUE = ItemFilter("not_in_catalogue", "The catalogue has no row for it", _mask_missing_from_catalogue)

# An item gets the reason of the first filter that excludes it. `BLOCKED` must be first, because that reason also
# keeps an item out of `because_item_id`.
ITEM_FILTERS = (
    BLOCKED,
    NOT_IN_CATALOGUE,
    ItemFilter("unavailable", "The catalogue marks it as unavailable", _mask_unavailable),
    ItemFilter("no_recent_events", "It has no event in the last `recent_days` days", _mask_without_recent_events),
)


def find_exclusion_reasons(inputs: FilterInput) -> pa.StringArray:
    """Return the column `barred`: the reason of the first filter that excludes each item, or null."""
    reasons = np.full(len(inputs.items), None, dtype=object)
    for item_filter in reversed(ITEM_FILTERS):
        is_excluded = item_filter.compute_exclusion_mask(inputs)
        if is_excluded is not None:
            reasons[is_excluded] = item_filter.reason
    return pa.array(reasons, pa.string())
