import datetime as dt

import pytest

from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings_file import load_settings
from tests.support.event_logs import HEADER, SAMPLE_EVENTS, SAMPLE_LOG, create_utc_time

EVENT_TIME = dt.datetime(2024, 4, 24, 8, 15, tzinfo=dt.UTC)


def create_time_rows(times):
    return [f'u{index},x,"{time}"' for index, time in enumerate(times)]


def test_time_parser_reads_zone_names_and_weekdays(log):
    times = [
        "2024-04-24 10:15:00 CEST",
        "2024-04-24 09:15 CET",
        "2024-04-24T04:15:00.000 EDT",
        "2024-04-24 05:15:00 ART",
        "2024-04-24 10:15:00 Europe/Berlin",
        "2024-04-24 08:15:00 UTC",
        "2024-04-24 08:15:00 AM",
        "24.04.2024 10:15:00 MESZ",
        "Wed Apr 24 08:15:00 +0000 2024",
        "Wed Apr 24 01:15:00 PDT 2024",
        "Wed Apr 24 08:15:00 2024",
        "Wed, 24 Apr 2024 08:15:00 GMT",
        "Wednesday, April 24, 2024 8:15 AM",
        "Wed Apr 24 2024 13:45:00 GMT+0530 (India Standard Time)",
        "24/Apr/2024:04:45:00 -0330",
    ]
    log.write_rows(create_time_rows(times))
    assert log.create_profile().summary.dropped == {}
    assert log.read_column("time") == [EVENT_TIME]


@pytest.mark.parametrize(
    ("time", "time_zone"),
    [
        ("2024-04-24 16:15:00 CST", "Asia/Shanghai"),
        ("2024-04-24 02:15:00 CST", "America/New_York"),
        ("2024-04-24 09:15:00 IST", "Europe/Dublin"),
        ("2024-04-24 16:15:00 PST", "Asia/Manila"),
    ],
)
def test_time_zone_resolves_an_ambiguous_zone_name(log, time, time_zone):
    log.write_rows(create_time_rows([time]))
    assert log.read_column("time", time_zone=time_zone) == [EVENT_TIME]


def test_time_parser_rejects_an_ambiguous_zone_name(log):
    log.write_rows(create_time_rows(["2024-01-24 10:00 CST"] * 2 + ["2024-04-24 10:00 CDT"] * 3))
    with pytest.raises(InputError, match=r"CST.*time_zone"):
        log.create_profile()


@pytest.mark.parametrize(
    ("time", "time_format"),
    [("08h15 24|04|24", "%Hh%M %d|%m|%y"), ("CEST 2024 115 10:15", "%Z %Y %j %H:%M"), ("2404240815", "%y%m%d%H%M")],
)
def test_time_format_reads_any_other_layout(log, time, time_format):
    log.write_rows(create_time_rows([time]))
    assert log.read_column("time", time_format=time_format) == [EVENT_TIME]


@pytest.mark.parametrize("time_format", ["%m%d", "%Y %Q"])
def test_time_format_is_rejected_if_it_cannot_give_a_date(log, time_format):
    log.write_rows(create_time_rows(["0511"]))
    with pytest.raises(InputError, match="time_format"):
        log.create_profile(time_format=load_settings(time_format=time_format).time_format)


@pytest.mark.parametrize("number", ["0511", "1111", "110403", "040311", "25042011"])
def test_time_parser_rejects_numbers_that_are_not_times(log, number):
    log.write_rows(create_time_rows([number]))
    with pytest.raises(InputError, match=f"'{number}' in the column 'timestamp'"):
        log.create_profile()


def test_time_format_reads_small_numbers_as_unix_seconds(log):
    log.write_rows(create_time_rows([511]))
    assert log.read_column("time", time_format="%s") == [dt.datetime.fromtimestamp(511, dt.UTC)]


def test_time_parser_infers_the_format_of_each_number(log):
    log.write_rows(create_time_rows(["20240424081500", "45406.34375", "1713946500", "1713946500000"]))
    assert log.read_column("time") == [EVENT_TIME]


@pytest.mark.parametrize("dates", [["03.04.2011", "05.04.2011"], ["03/04/2011", "23/04/2011", "24/04/2011"]])
def test_date_order_tolerates_one_conflicting_row(log, dates):
    log.write_rows(create_time_rows([*dates, dates[0].replace("04", "25")]))
    assert log.read_column("time")[0] == dt.datetime(2011, 4, 3, tzinfo=dt.UTC)


@pytest.mark.parametrize(
    ("first_time", "second_time"),
    [
        ("40636.416667", "40658"),
        ("20110403100000", "20110425"),
        ("2011-04-03 05:00:00 -0500", "2011-04-25 01:00:00 BST"),
        ("03/04/2011 10:00:00", "25/04/2011 00:00:00"),
        ("4/3/11 10:00 AM", "4/25/11"),
        ("03.04.2011 10:00:00", "25.04.11 00:00:00"),
        ("2011-04-03T12:00:00+02:00", "2011-04-25T00:00Z"),
    ],
)
def test_time_parser_reads_every_format_to_the_same_events(log, first_time, second_time):
    assert log.ingest_content(f"{HEADER}\nzoë,007,{first_time}\nbob,7,{second_time}\n").events == SAMPLE_EVENTS


def test_time_parser_reads_compact_dates_beside_placeholders(log):
    content = f"{HEADER}\nzoë,007,201104031000\nbob,7,20110425.0\ne,9,0\nf,9,-\n"
    assert log.ingest_content(content).events == SAMPLE_EVENTS


@pytest.mark.parametrize("time", ["1e30", "9" * 40, "-" + "9" * 19, "99999999999", "inf", "nan"])
def test_time_parser_drops_a_number_that_is_out_of_range(log, time):
    events, profile = log.ingest_content(f"{SAMPLE_LOG}eve,9,{time}\n")
    assert events == SAMPLE_EVENTS
    assert sum(profile.summary.dropped.values()) == 1


@pytest.mark.parametrize("zeros", ["", "000", "000000", "000000000"])
def test_time_parser_infers_the_unit_of_unix_times(log, zeros):
    log.write_rows(create_time_rows([f"1700000000{zeros}", f"1700000001{zeros}"]))
    assert log.read_column("time") == [create_utc_time(2023, 11, 14, 22, 13, second) for second in (20, 21)]


def test_date_order_is_required_for_an_ambiguous_log(log):
    log.write_rows(["a,x,03/04/2011"])
    with pytest.raises(InputError, match="--date-order"):
        log.create_profile()
    assert log.read_column("time", date_order="day_first") == [create_utc_time(2011, 4, 3)]
