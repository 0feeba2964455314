import datetime as dt

import pytest

from nightshelf.readers.log_profile import profile_log
from nightshelf.schemas.errors import InputError
from tests.support.event_logs import create_rows

INTEGER_USERS = ["10007", "10008", "10009"]
FLOAT_USERS = [f"{user}.0" for user in INTEGER_USERS]


def create_time_rows(times):
    return [f'u{index},x,"{time}"' for index, time in enumerate(times)]


@pytest.mark.parametrize("published_users", [INTEGER_USERS, FLOAT_USERS])
def test_profile_log_keeps_the_published_spelling_despite_new_evidence(log, published_users):
    log.write_rows(create_rows(published_users))
    log.publish_run()
    decimals = ["1.1", "1.2", "1.3", "1.4"]
    log.write_rows(create_rows(FLOAT_USERS + decimals))
    assert log.read_column("user_id") == decimals + INTEGER_USERS


@pytest.mark.parametrize("stored_users", [INTEGER_USERS, FLOAT_USERS])
def test_profile_log_keeps_the_ids_of_a_run_without_conventions(log, stored_users):
    log.write_rows(create_rows([*FLOAT_USERS, "guest"]))
    log.publish_run(format_1_users=stored_users)
    assert log.read_column("user_id") == [*stored_users, "guest"]


def test_generated_log_keeps_its_ids_as_stored(log):
    log.write_rows(create_rows(["0", "0", "7.0", "7", "8.0", "9.0"]))
    assert profile_log(log.create_settings().with_generated_log(str(log.directory))).summary.users == 5


@pytest.mark.parametrize("format_1_users", [None, ["u0"]])
def test_date_order_of_the_published_run_applies_to_an_ambiguous_log(log, format_1_users):
    log.write_rows(create_time_rows(["03/25/2011"]))
    log.publish_run(format_1_users)
    log.write_rows(create_time_rows(["04/03/2011"]))
    assert log.read_column("time") == [dt.datetime(2011, 4, 3, tzinfo=dt.UTC)]


def test_date_order_stops_the_run_when_the_export_reverses_it(log):
    log.write_rows(create_time_rows(["03/25/2011"]))
    log.publish_run()
    log.write_rows(create_time_rows(["25/03/2011", "26/03/2011", *["01/04/2011"] * 5]))
    with pytest.raises(InputError, match="--date-order"):
        log.create_profile()
