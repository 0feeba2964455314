import datetime as dt
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from nightshelf.pipeline.anomalies.enforcement import enforce_anomaly_checks
from nightshelf.pipeline.anomalies.input_anomalies import (
    find_changed_users,
    find_log_anomalies,
    find_low_volume,
    find_stale_events,
)
from nightshelf.pipeline.anomalies.list_anomalies import NewLists, find_collapse, find_list_anomalies
from nightshelf.pipeline.anomalies.measurements import (
    measure_event_concentration,
    measure_user_overlap,
    summarize_list_counts,
)
from nightshelf.readers.log_profile import profile_log
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.tables import EVENTS
from nightshelf.storage.location import Location
from nightshelf.storage.parquet import StoredTable
from tests.support.commands import DATE, run_query
from tests.support.manifests import LIST_SUMMARY, build_manifest

YESTERDAY = DATE - dt.timedelta(1)


@pytest.fixture
def create_profile(tmp_path):
    def create_profile(day_count=70, last_day_event_count=30, extra_rows=""):
        counts = {YESTERDAY - dt.timedelta(age): 30 for age in range(day_count)} | {YESTERDAY: last_day_event_count}
        rows = "".join(f"u{row},x,{day},1\n" for day, count in counts.items() for row in range(count))
        (tmp_path / "log.csv").write_text(f"user_id,item_id,timestamp,weight\n{rows}{extra_rows}")
        return profile_log(Settings(events=str(tmp_path / "log.csv")), DATE)

    return create_profile


def list_checks(anomalies):
    return [anomaly.check for anomaly in anomalies]


@pytest.mark.parametrize(
    ("log", "settings", "expected"),
    [
        ({}, {}, []),
        ({"last_day_event_count": 8}, {}, []),
        ({"last_day_event_count": 7}, {}, ["volume"]),
        ({"last_day_event_count": 0}, {"closed_dates": [YESTERDAY]}, []),
        ({"day_count": 7}, {}, ["log_size"]),
        ({"extra_rows": "a,x,soon,1\n" * 30}, {}, ["unreadable"]),
        ({"extra_rows": f",x,{YESTERDAY},1\na,x,{YESTERDAY},-1\n" * 900}, {}, []),  # guests and returns
    ],
)
def test_find_log_anomalies_compares_with_the_latest_log_and_earlier_weeks(create_profile, log, settings, expected):
    latest = build_manifest(YESTERDAY, input=create_profile().summary)
    assert list_checks(find_log_anomalies(create_profile(**log), latest, Settings(**settings))) == expected


def test_enforce_anomaly_checks_reports_the_observed_and_expected_values_and_the_flag(create_profile):
    anomalies = find_log_anomalies(create_profile(last_day_event_count=0), None, Settings())
    pattern = "0 events on 2011-05-31, and at least 25% of a usual Tuesday's 30 .*closed_dates.* --accept volume"
    with pytest.raises(InputError, match=pattern):
        enforce_anomaly_checks(anomalies, False, Settings(), InputError)


@pytest.mark.parametrize(("is_first_run", "accepted"), [(True, []), (False, ["volume"])])
def test_enforce_anomaly_checks_warns_on_a_first_run_or_if_accepted(create_profile, is_first_run, accepted):
    (anomaly,) = find_log_anomalies(create_profile(last_day_event_count=0), None, Settings())
    warnings = enforce_anomaly_checks([anomaly], is_first_run, Settings(accept=accepted), InputError)
    assert warnings == (str(anomaly),)


@pytest.mark.parametrize(
    ("count_changes", "list_changes", "age_days", "expected"),
    [
        ({}, {}, 1, []),
        ({"fallback_row_count": 51}, {}, 1, ["fallback"]),
        ({"row_count": 200, "fallback_row_count": 130, "cold_start_row_count": 100}, {}, 1, []),
        ({"fallback_row_count": 60}, {"model_name": "buy_again"}, 1, []),
        ({"fallback_row_count": 95}, {"model_name": "buy_again"}, 1, ["fallback"]),
        ({"fallback_row_count": 60}, {"model_name": "comet", "is_newly_trained": False}, 1, ["fallback"]),
        ({"eligible_item_count": 49}, {}, 1, ["eligible"]),
        ({"turnover": 0.95}, {}, 1, ["turnover"]),
        ({"turnover": 0.95}, {"blocked": ("x",)}, 1, []),
        ({"turnover": 0.95}, {}, 30, []),
        ({"turnover": 1}, {"trend_half_life_days": 0.25}, 1, []),
        ({"turnover": 0.95}, {"model_name": "comet"}, 1, []),
    ],
)
def test_find_list_anomalies_compares_with_the_latest_lists(count_changes, list_changes, age_days, expected):
    latest_settings = Settings(catalogue="monday.csv").dump_for_manifest()
    latest = build_manifest(DATE - dt.timedelta(age_days), settings=latest_settings)
    counts = LIST_SUMMARY.model_copy(update=count_changes)
    lists = replace(NewLists(DATE, counts, "ease", is_newly_trained=True, blocked=()), **list_changes)
    assert list_checks(find_list_anomalies(lists, latest, Settings(catalogue="tuesday.csv"))) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, ["eligible", "turnover"]), ({"repeats": True}, ["eligible"]), ({"recent_days": 30}, [])],
)
def test_find_list_anomalies_allows_the_changes_that_a_new_setting_explains(settings, expected):
    counts = LIST_SUMMARY.model_copy(update={"eligible_item_count": 10, "turnover": 1})
    lists = NewLists(DATE, counts, "ease", is_newly_trained=True, blocked=())
    assert list_checks(find_list_anomalies(lists, build_manifest(YESTERDAY), Settings(**settings))) == expected


@pytest.mark.parametrize(
    ("active_day_count", "day_step", "empty_day_count", "settings", "expected"),
    [
        (21, 1, 3, {}, []),
        (21, 1, 7, {}, ["freshness"]),
        (300, 1, 36, {}, ["freshness"]),
        (300, 1, 90, {}, ["freshness"]),
        (21, 1, 7, {"closed_dates": [DATE - dt.timedelta(age) for age in range(1, 8)]}, []),
        (21, 1, 1, {"checks": {"max_event_age_days": 1}}, ["freshness"]),
        (20, 7, 6, {}, []),
        (12, 30, 29, {}, []),
        (20, 7, 36, {}, ["freshness"]),
    ],
)
def test_freshness_compares_the_newest_event_with_the_logs_own_gaps(
    tmp_path, active_day_count, day_step, empty_day_count, settings, expected
):
    days = [YESTERDAY - dt.timedelta(empty_day_count + index * day_step) for index in range(active_day_count)]
    (tmp_path / "log.csv").write_text("user_id,item_id,timestamp\n" + "".join(f"u,x,{day}\n" for day in days))
    settings = Settings(events=str(tmp_path / "log.csv"), **settings)
    assert list_checks(find_log_anomalies(profile_log(settings, DATE), None, settings)) == expected


def test_freshness_ignores_one_row_after_a_long_gap():
    events_by_day = {YESTERDAY - dt.timedelta(age): 30 for age in range(40, 61)} | {YESTERDAY: 1}
    assert list_checks(find_stale_events(events_by_day, DATE, Settings())) == ["freshness"]


def store_events(directory, user_ids, item_ids, days):
    times = pa.array(np.datetime64("2011-01-01", "s") + np.array(days).astype("timedelta64[D]"))
    stored = StoredTable(EVENTS, Location.from_path(directory))
    stored.save(
        pa.table({"user_id": user_ids, "item_id": item_ids, "time": times}), strength=1.0, roles=None, quantity=None
    )
    return stored


@pytest.mark.parametrize(
    ("days", "user_format", "expected"),
    [
        (range(100), "{}", []),
        (range(80, 180), "{}", []),  # a rolling window of one-day visitors
        (range(30), "{}", []),  # a backfill
        (range(200, 300), "{}", []),
        (range(101), "{}.0", ["user_overlap"]),
    ],
)
def test_user_overlap_counts_only_the_common_period(tmp_path, days, user_format, expected):
    previous = store_events(tmp_path / "previous", [str(day) for day in range(100)], ["x"] * 100, range(100))
    current = store_events(tmp_path / "current", [user_format.format(day) for day in days], ["x"] * len(days), days)
    overlap = measure_user_overlap(current, previous)
    assert list_checks(find_changed_users(overlap, Settings())) == expected


@pytest.mark.parametrize(
    ("list_counts", "recent_item_count", "expected"),
    [
        ([960] + [151] * 60, 2000, ["collapse"]),
        ([950] * 10 + [1] * 500, 2000, ["collapse"]),
        ([960] + [151] * 60, 40, []),  # a news site
        ([960] + [15] * 600, 2000, []),
    ],
)
def test_collapse_fires_on_narrow_lists_unless_demand_is_as_narrow(
    tmp_path, list_counts, recent_item_count, expected
):
    item_ids = [f"old-{index}" for index in range(4000)] + [str(index % recent_item_count) for index in range(5000)]
    events = store_events(tmp_path, ["u"] * 9000, item_ids, [0] * 4000 + [1] * 5000)
    profile = summarize_list_counts(np.array(list_counts), user_count=1000)
    anomalies = find_collapse(profile, 4000, Settings(), lambda count: measure_event_concentration(events, count))
    assert list_checks(anomalies) == expected


def test_volume_and_freshness_pass_open_days_of_online_retail_and_detect_lost_exports():
    log = Path(__file__).parents[4] / "shared/data/online-retail/online-retail.csv.gz"
    if not log.exists():
        pytest.skip("the Online Retail data set is not beside the checkout")
    sql = "SELECT InvoiceDate::DATE, count(*) FROM read_csv(?) WHERE CustomerID NOTNULL AND Quantity > 0 GROUP BY 1"
    counts = dict(run_query(sql, str(log)))
    days = [min(counts) + dt.timedelta(day) for day in range((max(counts) - min(counts)).days + 1)]

    def has_low_volume(day, event_count):
        return any(find_low_volume(counts | {day: event_count}, day + dt.timedelta(1), Settings()))

    stale_days = [day for day in days if any(find_stale_events(counts, day + dt.timedelta(1), Settings()))]
    christmas = [dt.date(2010, 12, 27) + dt.timedelta(offset) for offset in range(8)]
    assert stale_days == [*christmas, dt.date(2011, 4, 25)]  # the fourth and later days of two closures

    assert [
        day for day in days if (day in counts or day.weekday() == 5) and has_low_volume(day, counts.get(day, 0))
    ] == []
    assert [day for day in days[56:] if day in counts and not has_low_volume(day, 0)] == []
