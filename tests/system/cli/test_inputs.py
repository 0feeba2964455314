"""The commands `check` and `init`."""

import json
import re

import pytest

from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings_file import load_settings
from tests.support.commands import invoke_command, run_program

LOG_NAME = 'a "log".csv'


@pytest.fixture(autouse=True)
def _enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_check_prints_one_json_object_and_writes_no_file(tmp_path):
    (tmp_path / "log.csv").write_text("Who,item id,timestamp\na,x,2011-04-03\nb,x,2011-04-05\n,y,2011-04-05\n")
    output = run_program("check", "--events", "log.csv", "--user-column", "who", "--json").stdout
    assert json.loads(output) == {
        "rows_read": 3,
        "rows_kept": 2,
        "users": 2,
        "items": 1,
        "first_event": "2011-04-03T00:00:00Z",
        "last_event": "2011-04-05T00:00:00Z",
        "dropped": {"no_user": 1},
        "columns": {"user": "Who", "item": "item id", "time": "timestamp"},
        "repeat_share": 0,
        "event_types": {},
        "guessed_encoding": None,
        "type_roles": None,
        "time_scales": {"holdout_days": 14, "trend_half_life_days": 7},
    }
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (
            'Orders\nDate;Qty;"Customer ID";SKU\n2011-04-03;1;a;x\n',
            {"user": "Customer ID", "item": "SKU", "time": "Date", "weight": "Qty"},
        ),
        ("196\t242\t3\t881250949\n", {"user": 1, "item": 2, "time": 4}),
    ],
)
def test_init_writes_settings_that_read_the_log(tmp_path, content, columns):
    (tmp_path / LOG_NAME).write_text(content)
    (tmp_path / "shop").mkdir()
    invoke_command("init", "--events", LOG_NAME, "--output", "shop/settings.toml")
    assert json.loads(invoke_command("check", "--config", "shop/settings.toml", "--json"))["columns"] == columns


@pytest.fixture
def config_path(tmp_path):
    """The settings file that `init` writes for a log with guest orders and postage."""
    rows = "a,50001,Mug\nb,50002,Mat\nb,POST,POSTAGE\nNULL,50001,Mug\nNULL,50002,Mat\n"
    (tmp_path / "log.csv").write_text(f"user_id,item_id,description\n{rows}")
    invoke_command("init", "--events", "log.csv")
    return tmp_path / "nightshelf.toml"


def test_init_refuses_to_overwrite_a_file(config_path):
    with pytest.raises(InputError, match="a new file"):
        invoke_command("init", "--events", "log.csv", "--output", config_path)


@pytest.mark.parametrize("content", ["Date;Qty;Customer ID;SKU\n2011-04-03;1;a;x\n", "196\t242\t3\t881250949\n"])
def test_init_writes_valid_commented_examples(tmp_path, content):
    (tmp_path / LOG_NAME).write_text(content)
    invoke_command("init", "--events", LOG_NAME)
    path = tmp_path / "nightshelf.toml"
    path.write_text(re.sub(r"(?m)^# (\w+(?<!_column)(?<!types) = )", r"\1", path.read_text()))
    assert load_settings(path).category_cap == 3


def test_init_writes_missing_ids(config_path):
    assert load_settings(config_path).missing_ids == ("NULL",)


def test_init_blocks_fees_with_their_titles(config_path):
    assert load_settings(config_path).blocked == ("POST",)
    assert '"POST",  # POSTAGE' in config_path.read_text()


def test_check_reports_the_match_rate_of_the_catalogue(config_path):
    config_path.with_name("items.csv").write_text("id\n50001\n50002\n")
    match = json.loads(invoke_command("check", "--catalogue", "items.csv", "--json"))["catalogue_match"]
    assert match["matched_ids"] == 2
    assert match["log_example"] == "POST"
