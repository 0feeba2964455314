"""Train-test splits for benchmarks: by date, or read from the file formats of public datasets."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from nightshelf.schemas.event_roles import DEFAULT_ROLES, EventRole

PAIR_COLUMNS = ["user_id", "item_id"]
# The date of a split whose files have none. It is later than all of their events.
_DEFAULT_DATE = dt.date(2020, 1, 1)
_NCF_TIME_COLUMN = 3

type TimeFormat = Literal["unix", "order"] | None


@dataclass(frozen=True)
class Split:
    """Training events and test targets.

    Attributes:
        events: The columns user_id and item_id, and optionally timestamp and weight.
        targets: The columns user_id and item_id.
        negatives: For the sampled protocol, the item ids that each user's single target is ranked among.
        date: The run date. All events precede it.
        is_from_log: Whether `events` are those that a run reads from the configured log for `date`.
    """

    events: pd.DataFrame
    targets: pd.DataFrame
    negatives: dict[str, list[str]] | None = None
    date: dt.date = _DEFAULT_DATE
    is_from_log: bool = False


def split_by_date(log: pd.DataFrame, cutoff_time: dt.datetime, day_count: int, repeats: bool = False) -> Split:
    """Split `log` at `cutoff_time`. Only users and items with an earlier event have targets.

    Args:
        log: The columns user_id, item_id and timestamp, and optionally `roles`, with the bits of `EventRole`.
        day_count: The number of days from `cutoff_time` whose pairs are the targets.
        repeats: Whether a pair that was consumed before `cutoff_time` can be a target.
    """
    events = log[log["timestamp"] < cutoff_time]
    end_time = cutoff_time + dt.timedelta(days=day_count)
    later_events = log[log["timestamp"].between(cutoff_time, end_time, inclusive="left")]
    is_known = later_events["user_id"].isin(events["user_id"]) & later_events["item_id"].isin(events["item_id"])
    targets = _select_by_role(later_events[is_known], EventRole.TARGET)
    if not repeats:
        is_seen = pd.MultiIndex.from_frame(targets).isin(
            pd.MultiIndex.from_frame(_select_by_role(events, EventRole.CONSUMED))
        )
        targets = targets[~is_seen]
    return Split(events, targets.drop_duplicates(), date=cutoff_time.date(), is_from_log=True)


def read_leave_one_out_split(train_path: Path, negatives_path: Path, time_format: TimeFormat) -> Split:
    """Read a split in the format of the NCF paper.

    Args:
        train_path: Tab-separated lines of user, item, rating and time, newest first.
        negatives_path: Lines of `(user,target item)`, followed by the negative items.
        time_format: "unix" for seconds since 1970, "order" if the times only order each user's events, or None
            to ignore them.
    """
    rows = pd.read_csv(train_path, sep="\t", header=None, dtype={0: str, 1: str})
    events = rows[[0, 1]].set_axis(PAIR_COLUMNS, axis=1)
    if time_format == "unix":
        events["timestamp"] = pd.to_datetime(rows[_NCF_TIME_COLUMN], unit="s", utc=True)
    elif time_format == "order":
        oldest_first = rows[_NCF_TIME_COLUMN][::-1].sort_values(kind="stable").index
        events = _add_hourly_timestamps(events.loc[oldest_first])
    targets = []
    negatives = {}
    for line in _read_lines(negatives_path):
        pair, *negative_items = line.split()
        user, item = pair.strip("()").split(",")
        targets.append((user, item))
        negatives[user] = negative_items
    return Split(events, pd.DataFrame(targets, columns=PAIR_COLUMNS), negatives)


def read_leave_last_out_split(path: Path) -> Split:
    """Read lines of a user followed by their items, oldest first. Each user's last item is the target."""
    pairs = _read_pairs(path)
    is_training_pair = pairs.duplicated("user_id", keep="last")
    return Split(_add_hourly_timestamps(pairs[is_training_pair]), pairs[~is_training_pair])


def read_fixed_split(train_paths: list[Path], test_path: Path) -> Split:
    """Read a split without timestamps, from files with lines of a user followed by their items."""
    return Split(pd.concat(map(_read_pairs, train_paths), ignore_index=True), _read_pairs(test_path))


def _select_by_role(events: pd.DataFrame, role: EventRole) -> pd.DataFrame:
    if "roles" not in events:
        return events[PAIR_COLUMNS]
    return events[events["roles"].fillna(DEFAULT_ROLES.value).astype(int) & role.value != 0][PAIR_COLUMNS]


def _read_lines(path: Path) -> list[str]:
    """Read the non-empty lines of a file, which may be compressed."""
    return pd.read_csv(path, sep="\0", header=None, dtype=str)[0].tolist()


def _read_pairs(path: Path) -> pd.DataFrame:
    lines = map(str.split, _read_lines(path))
    return pd.DataFrame([(user, item) for user, *items in lines for item in items], columns=PAIR_COLUMNS)


def _add_hourly_timestamps(pairs: pd.DataFrame) -> pd.DataFrame:
    """Space each user's ordered pairs one hour apart, ending one hour before `_DEFAULT_DATE`."""
    age_hours = pairs.groupby("user_id").cumcount(ascending=False) + 1
    return pairs.assign(timestamp=pd.Timestamp(_DEFAULT_DATE, tz="UTC") - pd.to_timedelta(age_hours, unit="h"))
