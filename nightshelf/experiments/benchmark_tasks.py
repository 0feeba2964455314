"""Creates a benchmark's splits: from a public dataset, or from an event log at given dates."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import pandas as pd

from nightshelf.datasets.public import PUBLIC_DATASETS
from nightshelf.datasets.splits import Split, split_by_date
from nightshelf.evaluation.outcomes import HORIZON_DAYS
from nightshelf.jobs.ingest import read_events
from nightshelf.readers.log_profile import profile_log
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.log_summary import TimeScales
from nightshelf.schemas.settings import Settings, TableSettings
from nightshelf.schemas.suggestions import suggest_name


@dataclass(frozen=True)
class BenchmarkTask:
    """Splits by label, and their settings. Results are reported for each split and for their mean."""

    name: str
    splits: dict[str, Split]
    settings: Settings


def create_public_task(settings: Settings, name: str, data_directory: Path, download: bool) -> BenchmarkTask:
    """Create the task of the public dataset `name`, with the settings that its protocol requires.

    Args:
        data_directory: The parent of the dataset's directory, which is named `name`.
        download: Whether to download missing files.
    """
    if name not in PUBLIC_DATASETS:
        raise InputError(
            f"No data set is named {name!r}{suggest_name(name, PUBLIC_DATASETS)}. "
            f"There are {', '.join(PUBLIC_DATASETS)}; for a log, pass --events and --dates."
        )
    dataset = PUBLIC_DATASETS[name]
    directory = data_directory / name
    if download:
        dataset.download_files(directory)
    protocol_settings: dict[str, object] = {
        "top_n": dataset.top_n,
        "time_zone": ZoneInfo("UTC"),  # its events end at midnight in UTC
        "repeats": False,  # its targets are unseen items
        # It has no weights or event types, so these settings must not appear in its label.
        "weights": "filter",
        "event_types": {},
        **dict.fromkeys(["consumed_types", "target_types", "return_types"]),
    }
    task_settings = settings.model_copy(update=protocol_settings)
    if not task_settings.list_selectable_models():
        raise InputError(
            f"{settings.models[0]} needs repeats, and the targets of {name} have none. Name others with --models."
        )
    return BenchmarkTask(name, {name: dataset.read(directory)}, task_settings)


def create_log_task(settings: Settings, dates: Sequence[dt.date], day_count: int | None = None) -> BenchmarkTask:
    """Split the log of `settings` at each of `dates`.

    Args:
        day_count: The number of days from each date that supply its targets. By default it is `HORIZON_DAYS`, or
            the hold-out's length if the log's items change faster.
    """
    log: pd.DataFrame = read_events(settings).rename_columns({"time": "timestamp"}).to_pandas()
    if log["timestamp"].isna().any():
        raise InputError("The log has no time column, so it can't be split at a date. --time-column names one.")
    path = Path(str(settings.events))
    name = path.name.partition(".")[0] if path.is_file() else str(path)
    if day_count is None:
        time_scales = profile_log(
            settings.model_copy(update={"tables": TableSettings()}), max(dates)
        ).summary.time_scales
        day_count = min(HORIZON_DAYS, (time_scales or TimeScales()).holdout_days)
    if day_count != HORIZON_DAYS:
        name += f" days={day_count}"
    last_event_date = log["timestamp"].max().tz_convert(settings.time_zone).date()
    max_date = last_event_date - dt.timedelta(days=day_count - 1)
    if max(dates) > max_date:
        raise InputError(
            f"The log ends on {last_event_date}, so the last date with {day_count} target days is {max_date}."
        )
    splits = {
        f"{name} {date}": split_by_date(log, settings.get_cutoff_time(date), day_count, settings.repeats)
        for date in dates
    }
    for split in splits.values():
        if split.targets.empty:
            raise InputError(f"No user known before {split.date} has a target in the next {day_count} days.")
    return BenchmarkTask(name, splits, settings)
