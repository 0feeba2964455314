"""Measures a run's stored events and lists for the anomaly checks. It needs no JVM."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from nightshelf.readers.file_loading import open_database
from nightshelf.schemas.published import MODEL
from nightshelf.storage.parquet import StoredTable

_UTC = ZoneInfo("UTC")
_DOMINANT_ROW_FRACTION = 0.9
_SAMPLED_EVENTS_PER_ITEM = 50
_COUNT_USERS = """
WITH
    periods AS (
        SELECT min(time) AS first, max(time) AS last FROM current
        UNION ALL SELECT min(time), max(time) FROM previous
    ),
    common AS (SELECT max(first) AS first, min(last) AS last FROM periods),
    events AS (
        SELECT user_id, time, true AS is_current FROM current UNION ALL SELECT user_id, time, false FROM previous
    ),
    users AS (
        SELECT bool_or(is_current) AS in_current, bool_or(NOT is_current) AS in_previous FROM events, common
        WHERE time IS NULL OR time BETWEEN first AND last GROUP BY user_id
    )
SELECT count(*) FILTER (in_current AND in_previous),
    least(count(*) FILTER (in_current), count(*) FILTER (in_previous))
FROM users
"""
_COUNT_RECENT_EVENTS = """
SELECT count(*) AS count
FROM (SELECT item_id FROM events ORDER BY time DESC, hash(user_id, item_id) LIMIT ?)
GROUP BY item_id ORDER BY count DESC
"""


@dataclass(frozen=True)
class UserOverlap:
    """Counts over the period that two logs both cover."""

    shared_count: int
    smaller_count: int  # the users of the log that has fewer


@dataclass(frozen=True)
class ListProfile:
    """Counts over the rows that the model made, without the fallback's."""

    user_count: int
    row_count: int
    item_count: int
    dominant_item_count: int  # the fewest items that fill 90% of the rows
    top_item_list_count: int


def measure_user_overlap(current: StoredTable, previous: StoredTable) -> UserOverlap:
    """Compare two tables of events. Only the common period counts, so a rolling window or a backfill doesn't."""
    with open_database(_UTC) as db:
        db.register("current", current.open_dataset())
        db.register("previous", previous.open_dataset())
        (counts,) = db.execute(_COUNT_USERS).fetchall()
    return UserOverlap(*counts)


def profile_lists(lists: StoredTable) -> ListProfile:
    with open_database(_UTC) as db:
        db.register("lists", lists.open_dataset())
        query = "SELECT count(*), count(*) FILTER (rank = 1) FROM lists WHERE source = ? GROUP BY item_id"
        counts = np.array(db.execute(query, [MODEL]).fetchall(), dtype=np.int64).reshape(-1, 2)
    return summarize_list_counts(counts[:, 0], user_count=int(counts[:, 1].sum()))


def summarize_list_counts(list_counts: NDArray[np.int64], user_count: int) -> ListProfile:
    """Build a profile from the number of lists that hold each listed item."""
    row_count = int(list_counts.sum())
    cumulative_counts = np.sort(list_counts)[::-1].cumsum()
    return ListProfile(
        user_count=user_count,
        row_count=row_count,
        item_count=len(list_counts),
        dominant_item_count=int(np.searchsorted(cumulative_counts, _DOMINANT_ROW_FRACTION * row_count)) + 1,
        top_item_list_count=int(list_counts.max(initial=0)),
    )


def measure_event_concentration(events: StoredTable, item_count: int) -> float:
    """Return the fraction of the newest events that their `item_count` most frequent items take."""
    with open_database(_UTC) as db:
        db.register("events", events.open_dataset())
        rows = db.execute(_COUNT_RECENT_EVENTS, [item_count * _SAMPLED_EVENTS_PER_ITEM]).fetchall()
    counts = [int(count) for (count,) in rows]
    return sum(counts[:item_count]) / sum(counts)
