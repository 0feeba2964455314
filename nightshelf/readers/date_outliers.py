"""Finds the last day of a log, ignoring rows whose dates are outliers."""

import datetime as dt
import statistics
from collections.abc import Mapping
from itertools import pairwise

# The latest rows are always outliers if they are this few, and follow all the others by this long.
_EXTREME_OUTLIER_GAP = dt.timedelta(days=365)
_MAX_EXTREME_OUTLIER_FRACTION = 0.001
# A shorter gap suffices to keep a few rows from determining the date: a week, and a multiple of the usual gap.
_MIN_OUTLIER_GAP_DAYS = 7
_OUTLIER_GAP_RATIO = 3
_MAX_OUTLIER_FRACTION_OF_LOG = 0.01
_MAX_OUTLIER_FRACTION_OF_DAY = 0.25


def find_last_valid_day(row_counts_by_day: Mapping[dt.date, int], today: dt.date) -> dt.date:
    """Return the latest day that is neither after `today` nor an extreme outlier, or `today` if there is none."""
    days = sorted((day for day in row_counts_by_day if day <= today), reverse=True)
    max_outlier_count = max(1, sum(row_counts_by_day.values()) * _MAX_EXTREME_OUTLIER_FRACTION)
    last_day = days[0] if days else today
    later_row_count = 0
    for later_day, earlier_day in pairwise(days):
        later_row_count += row_counts_by_day[later_day]
        if later_row_count > max_outlier_count:
            break
        if later_day - earlier_day > _EXTREME_OUTLIER_GAP:
            last_day = earlier_day
    return last_day


def find_last_day_before_outlier_gap(row_counts_by_day: Mapping[dt.date, int]) -> dt.date | None:
    """Return the day before the unusual gap that only a few rows follow, or None if there is no such gap."""
    days = sorted(row_counts_by_day)
    gaps = [(later - earlier).days for earlier, later in pairwise(days)]
    if not gaps:
        return None
    max_outlier_count = min(
        _MAX_OUTLIER_FRACTION_OF_LOG * sum(row_counts_by_day.values()),
        _MAX_OUTLIER_FRACTION_OF_DAY * statistics.median(row_counts_by_day.values()),
    )
    last_day = None
    later_row_count = 0
    for index in reversed(range(len(gaps))):
        later_row_count += row_counts_by_day[days[index + 1]]
        if later_row_count > max(1, max_outlier_count):
            break
        if earlier_gaps := sorted(gaps[:index]):
            usual_gap = earlier_gaps[len(earlier_gaps) * 9 // 10]  # the 90th percentile
            is_outlier = gaps[index] > max(_MIN_OUTLIER_GAP_DAYS, _OUTLIER_GAP_RATIO * usual_gap)
        else:  # with no other gap to compare, the later rows must be few relative to a day
            is_outlier = gaps[index] > _MIN_OUTLIER_GAP_DAYS and later_row_count <= max_outlier_count
        if is_outlier:
            last_day = days[index]
    return last_day
