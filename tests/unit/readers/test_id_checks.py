import pytest

from nightshelf.schemas.errors import InputError
from tests.support.event_logs import create_rows


@pytest.mark.parametrize(
    ("placeholder", "row_count"), [("NULL", 3), ("nan", 4), ("0", 9), ("0.0", 9), ("(not set)", 2)]
)
def test_profile_log_rejects_a_frequent_placeholder(log, placeholder, row_count):
    log.write_rows(create_rows(["1", "1", "1", "2", "3"] + [placeholder] * row_count))
    with pytest.raises(InputError, match=f"in {row_count} rows.*missing_ids"):
        log.create_profile()


@pytest.mark.parametrize("users", [["NULL"] * 2 + ["a"] * 3, ["0"] * 8 + ["1"] * 7 + ["2"]])
def test_profile_log_keeps_a_rare_placeholder_or_a_zero_index(log, users):
    log.write_rows(create_rows(users))
    assert log.read_column("user_id") == sorted(set(users))


@pytest.mark.parametrize("rounded", ["4.71009E+12", '"4,71009E+12"', "1E+15", "1.5159156255549955e+18"])
def test_profile_log_rejects_rounded_ids(log, rounded):
    log.write_rows(create_rows("ab", item=rounded) + create_rows("abc"))
    with pytest.raises(InputError, match=r"'item_id'.*scientific notation"):
        log.create_profile()


def test_profile_log_keeps_ids_that_only_resemble_rounded_numbers(log):
    items = ["12e34", "1e+05", "1e5"]
    log.write_rows([row for item in items for row in create_rows("ab", item)])
    assert log.read_column("item_id") == items
