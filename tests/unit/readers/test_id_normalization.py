import pytest

from tests.support.event_logs import Event, create_rows

INTEGER_USERS = ["10007", "10008", "10009"]
FLOAT_USERS = [f"{user}.0" for user in INTEGER_USERS]


@pytest.mark.parametrize("outlier_user", ["guest", "10007", "1.5"])
def test_profile_log_strips_float_suffixes_despite_one_outlier(log, outlier_user):
    log.write_rows(create_rows([*FLOAT_USERS, outlier_user]))
    assert log.read_column("user_id") == sorted({*INTEGER_USERS, outlier_user})


def test_profile_log_joins_spellings_across_files(log):
    log.write_rows(create_rows(INTEGER_USERS))
    log.write_rows(create_rows(["10007.0", "guest"]), "2.csv")
    assert log.read_column("user_id") == [*INTEGER_USERS, "guest"]


def test_profile_log_keeps_the_suffix_among_decimal_ids(log):
    users = ["1.0", "1.1", "1.10", "1.2"]
    log.write_rows(create_rows(users))
    assert log.read_column("user_id") == users


def test_profile_log_trims_quoted_codes_despite_one_name(log):
    codes = [f"A{number}" for number in range(5)]
    log.write_rows([f'u,"{code} ",2011-04-03' for code in codes] + ["u,BANK CHARGES,2011-04-03"])
    assert log.read_column("item_id") == [*codes, "BANK CHARGES"]


def test_decide_spelling_keeps_a_quoted_space_in_names_but_not_in_codes(log):
    events = log.ingest_content('user_id,item_id\n"a ","Top Hat "\n"a","Top Hat"\nb, Top Hat \n').events
    assert events == [Event("a", "Top Hat"), Event("a", "Top Hat "), Event("b", "Top Hat")]


@pytest.mark.parametrize(
    "users",
    [["NA", "None", "nan", "null"], ["007", "07", "7"], ["9007199254740992", "9007199254740993"], ["42", "42.0"]],
)
def test_decide_spelling_keeps_ids_as_text(log, users):
    log.write_rows(create_rows(users))
    assert log.read_column("user_id") == users


def test_decide_spelling_strips_the_suffix_of_a_float_column(log):
    log.write_rows(create_rows(["12583.0", "17850.0"]))
    assert log.read_column("user_id") == ["12583", "17850"]
