"""Anomaly checks on a run's log."""

import datetime as dt
import statistics
from collections.abc import Iterator, Mapping
from itertools import pairwise

from nightshelf.pipeline.anomalies.enforcement import Anomaly
from nightshelf.pipeline.anomalies.measurements import UserOverlap
from nightshelf.readers import event_rows
from nightshelf.readers.date_outliers import find_last_day_before_outlier_gap
from nightshelf.readers.event_rows import OTHER_TYPE, RETURN
from nightshelf.readers.log_profile import VOLUME_CHECK_LOOKBACK_WEEKS, LogProfile
from nightshelf.schemas.manifest import RunManifest
from nightshelf.schemas.messages import format_count
from nightshelf.schemas.settings import Settings

INPUT_CHECKS = ("log_size", "volume", "unreadable", "freshness", "user_overlap")

# Rows of guests and returns are normal, so they don't count.
_UNREADABLE_REASONS = (
    event_rows.MALFORMED,
    event_rows.UNREADABLE_TIME,
    event_rows.UNREADABLE_WEIGHT,
    "no_item",
    "no_time",
)
# With fewer weeks or events than these, a day of low volume may be random.
_MIN_VOLUME_WEEK_COUNT = 4
_MIN_MEDIAN_EVENT_COUNT = 20
# A first run's unreadable fraction is the baseline of later runs, so a large one must be accepted.
_MAX_FIRST_UNREADABLE_FRACTION = 0.05
_MIN_FIRST_UNREADABLE_COUNT = 20
# The newest event may be followed by a long weekend, or by three times the 90th percentile of the log's own gaps.
_MIN_GAP_DAYS = 3
_GAP_FACTOR = 3
_USUAL_GAP_QUANTILE = 0.9
_MAX_GAP_COUNT = 7 * VOLUME_CHECK_LOOKBACK_WEEKS
_MIN_OVERLAP_USER_COUNT = 10


def find_log_anomalies(profile: LogProfile, latest: RunManifest | None, settings: Settings) -> Iterator[Anomaly]:
    """Run the checks that need only the log's profile and the `latest` release."""
    yield from _find_event_count_drop(profile, latest, settings)
    yield from _find_unreadable_rows(profile, latest, settings)
    yield from find_low_volume(profile.events_by_day, profile.date, settings)
    yield from find_stale_events(profile.events_by_day, profile.date, settings)


def _find_event_count_drop(
    profile: LogProfile, latest: RunManifest | None, settings: Settings
) -> Iterator[Anomaly]:
    if latest is None or profile.date < latest.date:  # a backfill's log is rightly smaller
        return
    event_count = profile.summary.rows_kept
    if latest.input.type_roles is None:  # an older version kept returns and removals as events
        dropped_counts = (profile.summary.dropped, latest.input.dropped)
        current_count, previous_count = (
            counts.get(RETURN, 0) + counts.get(OTHER_TYPE, 0) for counts in dropped_counts
        )
        event_count += max(0, current_count - previous_count)
    min_fraction = settings.checks.least_log_share
    if event_count < min_fraction * latest.input.rows_kept:
        yield Anomaly(
            "log_size",
            f"The log has {event_count:,} events",
            f"at least {min_fraction:.0%} of the previous run's {latest.input.rows_kept:,} were expected",
            "Look for missing files",
        )


def _find_unreadable_rows(profile: LogProfile, latest: RunManifest | None, settings: Settings) -> Iterator[Anomaly]:
    row_count = _count_unreadable(profile.summary.dropped)
    fraction = row_count / profile.summary.rows_read
    max_fraction = settings.checks.most_new_unreadable
    if latest:
        max_fraction += _count_unreadable(latest.input.dropped) / latest.input.rows_read
    if fraction > max_fraction:
        yield Anomaly(
            "unreadable",
            f"{fraction:.1%} of the log's rows can't be read",
            f"at most {max_fraction:.1%} were expected",
            "See them in the run's table rejected, and fix the export",
            stops_first_run=fraction > _MAX_FIRST_UNREADABLE_FRACTION and row_count >= _MIN_FIRST_UNREADABLE_COUNT,
        )


def _count_unreadable(dropped_counts: Mapping[str, int]) -> int:
    return sum(dropped_counts.get(reason, 0) for reason in _UNREADABLE_REASONS)


def find_low_volume(events_by_day: Mapping[dt.date, int], date: dt.date, settings: Settings) -> Iterator[Anomaly]:
    """Compare the day before `date` with the same weekday of earlier weeks, so that a weekly closure passes."""
    yesterday = date - dt.timedelta(1)
    first_day = min(events_by_day, default=date)
    days = (yesterday - dt.timedelta(weeks=week + 1) for week in range(VOLUME_CHECK_LOOKBACK_WEEKS))
    counts = [events_by_day.get(day, 0) for day in days if day >= first_day and day not in settings.closed_dates]
    if yesterday in settings.closed_dates or len(counts) < _MIN_VOLUME_WEEK_COUNT:
        return
    event_count = events_by_day.get(yesterday, 0)
    median_count = statistics.median(counts)
    min_fraction = settings.checks.least_day_share
    if median_count >= _MIN_MEDIAN_EVENT_COUNT and event_count < min_fraction * median_count:
        yield Anomaly(
            "volume",
            f"The log has {event_count:,} events on {yesterday}",
            f"at least {min_fraction:.0%} of a usual {yesterday:%A}'s {median_count:,.0f} were expected",
            f"Add that day's export or, if the shop was closed, add {yesterday} to the setting closed_dates",
        )


def find_stale_events(events_by_day: Mapping[dt.date, int], date: dt.date, settings: Settings) -> Iterator[Anomaly]:
    """Detect a log whose newest event is older than its own gaps explain. Days in `closed_dates` don't count."""
    counts = {day: event_count for day, event_count in events_by_day.items() if day < date}
    last_day = find_last_day_before_outlier_gap(counts)  # a few outliers must not make a stale log look fresh
    days = sorted(day for day in counts if last_day is None or day <= last_day)[-_MAX_GAP_COUNT - 1 :]
    if not days:
        return

    def count_empty_days(earlier: dt.date, later: dt.date) -> int:
        return (later - earlier).days - 1 - sum(earlier < day < later for day in set(settings.closed_dates))

    gaps = sorted(count_empty_days(earlier, later) for earlier, later in pairwise(days))
    usual_gap = gaps[int(_USUAL_GAP_QUANTILE * len(gaps))] if gaps else 0
    max_age_days = settings.checks.max_event_age_days or 1 + max(_MIN_GAP_DAYS, _GAP_FACTOR * usual_gap)
    if 1 + count_empty_days(days[-1], date) > max_age_days:
        yield Anomaly(
            "freshness",
            f"The newest event is from {days[-1]}, {(date - days[-1]).days:,} days before the run's date",
            f"an age of at most {format_count(max_age_days, 'day')} was expected",
            "Add the missing exports or, if the shop was closed, add those days to the setting closed_dates",
        )


def find_changed_users(overlap: UserOverlap, settings: Settings) -> Iterator[Anomaly]:
    """Detect user ids that changed since the last run, which would also bring forgotten users back."""
    min_fraction = settings.checks.min_user_overlap
    if overlap.smaller_count < _MIN_OVERLAP_USER_COUNT:
        return
    if overlap.shared_count < min_fraction * overlap.smaller_count:
        yield Anomaly(
            "user_overlap",
            f"Only {overlap.shared_count:,} of {overlap.smaller_count:,} users match the previous run's log",
            f"at least {min_fraction:.0%} were expected",
            "See whether the export spells user ids another way",
        )
