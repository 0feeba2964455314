import datetime as dt

import pytest

from tests.support.event_logs import SAMPLE_EVENTS, SAMPLE_LOG, create_rows

FIRST_DAY = dt.date(2011, 3, 1)


def create_daily_rows(day_count=21):
    days = [FIRST_DAY + dt.timedelta(offset) for offset in range(day_count)]
    return [row for day in days for row in create_rows(range(1, 21), time=day)]


@pytest.mark.parametrize(("gap_days", "row_count"), [(40, 1), (10, 3)])
def test_profile_log_does_not_take_the_date_from_outliers(log, gap_days, row_count):
    log.write_rows(
        create_daily_rows() + create_rows(range(row_count), time=FIRST_DAY + dt.timedelta(20 + gap_days))
    )
    assert log.create_profile().date == FIRST_DAY + dt.timedelta(21)


@pytest.mark.parametrize(("date", "row_count"), [(dt.date(2011, 5, 2), 1), (None, 10)])
def test_profile_log_keeps_the_events_after_a_closure(log, date, row_count):
    log.write_rows(create_daily_rows() + create_rows(range(row_count), time="2011-05-01"))
    assert log.create_profile(date).summary.dropped == {}


@pytest.mark.parametrize("year", [2021, 2099])
def test_profile_log_drops_an_extreme_outlier_without_changing_the_date(log, year):
    events, profile = log.ingest_content(f"{SAMPLE_LOG}eve,9,{year}-01-01\n")
    assert events == SAMPLE_EVENTS
    assert profile.date == dt.date(2011, 4, 26)
    assert profile.summary.dropped == {"stray_date": 1}
