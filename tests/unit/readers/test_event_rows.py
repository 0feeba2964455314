import datetime as dt

import pytest

from nightshelf.storage.erasure import add_forgotten_user
from tests.support.event_logs import HEADER, Event, create_rows, create_utc_time

INTEGER_USERS = ["10007", "10008", "10009"]
FLOAT_USERS = [f"{user}.0" for user in INTEGER_USERS]
LOG_WITH_TYPES = 'user_id,item_id,event_type,weight\na,x,View,3\na,y,purchase,"1,0"\nb,x,cart,1\nb,y,purchase,0\n'


def test_parse_rows_reads_full_width_digits_in_a_weight(log):
    rows = ["a,x,\uff13", "a,y,\uff0d\uff12"]
    log.write_rows(rows, header="user_id,item_id,weight")
    assert log.read_column("strength", weights="strength") == [2]


@pytest.mark.parametrize("forgotten_user", ["10008", "10008.0"])
@pytest.mark.parametrize("stored_users", [INTEGER_USERS, FLOAT_USERS])
def test_profile_log_drops_a_forgotten_user_under_either_spelling(log, forgotten_user, stored_users):
    malformed = ["10008,x,2011-04-03,extra", "10008.0,x,2011-04-03,extra"]
    log.write_rows(create_rows([*FLOAT_USERS, "10008", "guest"]) + malformed)
    log.publish_run(format_1_users=stored_users)
    add_forgotten_user(log.workspace, forgotten_user)
    assert log.create_profile().summary.dropped == {"forgotten": 4}


def test_profile_log_reads_backslash_n_as_missing(log):
    log.write_rows(["a,x,2011-04-03", r"\N,x,2011-04-03", r"a,\N,2011-04-03", r"a,x,\N"])
    assert log.create_profile().summary.dropped == {"no_user": 1, "no_item": 1, "no_time": 1}


@pytest.mark.parametrize(("missing_ids", "expected"), [([0], ["7"]), ([], ["0", "7"])])
def test_missing_ids_drops_only_the_listed_ids(log, missing_ids, expected):
    log.write_rows(create_rows(["0.0", "0.0", "7.0"]))
    assert log.read_column("user_id", missing_ids=missing_ids) == expected


def test_cutoff_is_the_first_of_two_midnights(log):
    log.write_rows(["a,x,2020-10-24T23:30:00Z", "b,x,2020-10-25T00:30:00Z"])
    assert log.read_column("user_id", dt.date(2020, 10, 25), time_zone="Atlantic/Azores") == ["a"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, [Event("a", "x"), Event("a", "y"), Event("b", "x")]),
        ({"event_types": ["Purchase"], "weights": "ignore"}, [Event("a", "y"), Event("b", "y")]),
        ({"event_types": "view,purchase=5,cart=0"}, [Event("a", "x", strength=1), Event("a", "y", strength=5)]),
        (
            {"event_types": {"view": 1, "purchase": 5}, "weights": "strength"},
            [Event("a", "x", strength=2), Event("a", "y", strength=5)],
        ),
    ],
)
def test_parse_rows_applies_event_types_and_weights(log, overrides, expected):
    events, profile = log.ingest_content(LOG_WITH_TYPES, **overrides)
    assert events == expected
    assert profile.summary.event_types == {"purchase": 2, "cart": 1, "view": 1}


def test_cutoff_is_midnight_in_the_configured_time_zone(log):
    content = f"{HEADER}\na,x,2011-04-02 23:59:59\nb,x,2011-04-03 00:00:00\nc,x,2011-04-02T15:00:00Z\n"
    events = log.ingest_content(content, date=dt.date(2011, 4, 3), time_zone="Asia/Tokyo").events
    assert events == [Event("a", "x", create_utc_time(2011, 4, 2, 14, 59, 59))]


def test_parse_rows_assigns_a_reason_to_each_dropped_row(log):
    rows = ["a,x,1", "a,y,", 'a,z,"1,5"', ",x,1", "a,,1", "a,x,0", "a,x,-2", "a,x,(3)", "a,x,many", "a,x,1,extra"]
    summary = log.ingest_content("\n".join(["user_id,item_id,weight", *rows])).profile.summary
    assert summary.rows_read == 10
    assert summary.rows_kept == 3
    assert summary.dropped == {
        "weight_not_positive": 3,
        **dict.fromkeys(["no_user", "no_item", "unreadable_weight", "malformed"], 1),
    }
