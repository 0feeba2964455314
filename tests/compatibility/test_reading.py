"""The current code reads what format 1's release wrote, and keeps its interface."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest

from nightshelf import api
from tests.compatibility.fixtures import assert_same_predictions, select_known_keys
from tests.compatibility.observations import (
    BLOCKED_ITEM,
    EXPORT_FLAGS,
    FIRST_DATE,
    NEXT_DATE,
    SECOND_DATE,
    USERS,
    describe_commands,
    predict_lists,
    read_release,
    read_schemas,
    run_command,
)

_MODELS = ("trending", "ease", "deepicf", "conet", "convncf", "comet", "blend")
CHAMPION = f"workspace/blend-{SECOND_DATE}"
LOGGED_MODELS = [
    *(f"workspace/{name}" for name in _MODELS),
    *(f"every-key/{name}" for name in _MODELS),
    CHAMPION,
]


@pytest.fixture(autouse=True)
def _enter_deployment(released_deployment, monkeypatch):
    monkeypatch.chdir(released_deployment)


def test_commands_keep_every_flag_and_choice(expected):
    commands = describe_commands()
    for name, flags in expected["commands"].items():
        assert set(flags) <= set(commands[name]), name


def test_api_run_keeps_every_option(expected):
    assert set(expected["api_options"]) <= api.Options.__annotations__.keys()


@pytest.mark.parametrize("date", [FIRST_DATE, SECOND_DATE])
def test_api_read_returns_the_stored_release(expected, date):
    release = expected["nights"][date]
    assert select_known_keys(read_release("workspace", date), release) == release


def test_api_tables_keep_their_columns_and_types(expected):
    assert select_known_keys(read_schemas("workspace"), expected["schemas"]) == expected["schemas"]


@pytest.mark.parametrize("flags", EXPORT_FLAGS)
def test_export_writes_the_same_text(expected, flags):
    assert run_command("export", *flags.split()).splitlines() == expected["exports"][flags].splitlines()


@pytest.mark.parametrize("config", ["nightshelf.toml", "every-key.toml"])
def test_check_reads_the_log_as_before_under_stored_settings(expected, config):
    reading = json.loads(run_command("check", "--json", "--config", config, "--date", NEXT_DATE))
    assert select_known_keys(reading, expected["checks"][config]) == expected["checks"][config]


@pytest.mark.parametrize("date", [FIRST_DATE, SECOND_DATE])
def test_show_prints_the_stored_list(expected, date):
    output = run_command("show", USERS[0], "--date", date)
    for entry in expected["nights"][date]["lists"][USERS[0]]:
        assert re.search(rf"{entry['rank']} +{entry['item_id']}", output)


def test_status_names_the_stored_run_and_block(expected):
    output = run_command("status")
    assert expected["nights"][SECOND_DATE]["summary"]["run_id"] in output
    assert BLOCKED_ITEM in output


def test_status_path_is_the_latest_release():
    assert Path(run_command("status", "--path").strip()) == Path("workspace/latest").resolve()


def test_status_check_passes_a_healthy_stored_run():
    assert SECOND_DATE in run_command("status", "--check", SECOND_DATE)


def test_report_copies_the_stored_page(tmp_path):
    run_command("report", "--date", SECOND_DATE, "--output", tmp_path / "copy.html")
    assert (tmp_path / "copy.html").read_bytes() == Path("workspace/latest/report.html").read_bytes()


@pytest.mark.parametrize("name", LOGGED_MODELS)
def test_checkpoint_gives_the_same_lists_with_current_code(expected, name):
    # nightshelf is already imported, so MLflow finds the current loader and not the one that the model carries.
    model = mlflow.pyfunc.load_model(expected["model_directories"][name], suppress_warnings=True)
    assert "mlartifacts" not in sys.modules["nightshelf.registry.pyfunc"].__file__
    assert_same_predictions(predict_lists(model), expected["predictions"][name])


def test_buy_again_checkpoint_gives_the_same_lists_with_current_code(expected):
    """Trending items after a user's own count as the fallback, so their `source` and `score` differ."""
    model = mlflow.pyfunc.load_model(expected["model_directories"]["workspace/buy_again"], suppress_warnings=True)
    for request, columns in predict_lists(model).items():
        actual = pd.DataFrame(columns)
        stored = pd.DataFrame(expected["predictions"]["workspace/buy_again"][request])
        pd.testing.assert_frame_equal(
            actual[["user_id", "item_id", "rank"]], stored[["user_id", "item_id", "rank"]]
        )
        pd.testing.assert_frame_equal(actual.query("is_repeat"), stored.query("is_repeat"), rtol=1e-3)


def test_logged_model_gives_the_same_lists_with_its_own_code(expected):
    script = """
import json, sys, mlflow
model = mlflow.pyfunc.load_model(sys.argv[1])
assert "mlartifacts" in sys.modules["nightshelf.registry.pyfunc"].__file__
print(json.dumps({"default": model.predict([{"user_id": user} for user in sys.argv[2:]]).to_dict("list")}))
"""
    command = [sys.executable, "-c", script, expected["model_directories"][CHAMPION], *USERS, "unknown"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert_same_predictions(json.loads(output), {"default": expected["predictions"][CHAMPION]["default"]})
