"""The current code rolls back, pins, forgets and prunes in a workspace of format 1."""

from pathlib import Path

import mlflow
import pandas as pd
import pytest

from nightshelf import api
from tests.compatibility.fixtures import assert_same_predictions, get_tracking_uri, load_champion
from tests.compatibility.observations import (
    BLOCKED_ITEM,
    FIRST_DATE,
    FORGOTTEN_USER,
    SECOND_DATE,
    USERS,
    predict_lists,
    read_release,
    run_command,
)

pytestmark = pytest.mark.usefixtures("deployment_copy")


def get_champion_version():
    client = mlflow.MlflowClient(get_tracking_uri())
    return str(client.get_model_version_by_alias("nightshelf", "champion").version)


def test_rollback_restores_the_earlier_date_and_its_model(expected):
    run_command("rollback")
    assert read_release("workspace", None)["lists"] == expected["nights"][FIRST_DATE]["lists"]
    assert get_champion_version() == "1"
    with pytest.raises(api.InputError):
        api.read("workspace", SECOND_DATE)


def test_rollback_champion_omits_a_user_whom_the_release_forgot():
    """The release left that user in version 1, and kept only a hash of their id."""
    run_command("rollback")
    assert set(load_champion().predict(pd.DataFrame({"user_id": [FORGOTTEN_USER]}))["source"]) == {"fallback"}


def test_rollback_champion_omits_an_item_that_the_release_blocked():
    """The release logged version 1 before the block."""
    run_command("rollback")
    assert BLOCKED_ITEM not in set(
        load_champion().predict(pd.DataFrame({"user_id": USERS}), {"top_n": 50})["item_id"]
    )


def test_promote_moves_the_alias_to_a_stored_version():
    run_command("promote", 1)
    assert get_champion_version() == "1"
    assert "Version 1 is pinned" in run_command("status")


@pytest.mark.parametrize("flags", ["--release", "--model blend"])
def test_promote_ends_a_version_pin(flags):
    run_command("promote", 1)
    run_command("promote", *flags.split())
    assert "Version 1 is pinned" not in run_command("status")


def test_forget_removes_only_that_user_from_every_date():
    before = {date: api.read("workspace", date).table("top_n").to_pylist() for date in (FIRST_DATE, SECOND_DATE)}
    run_command("forget", USERS[0])
    for date, rows in before.items():
        remaining = [row for row in rows if row["user_id"] != USERS[0]]
        assert api.read("workspace", date).table("top_n").to_pylist() == remaining


def test_prune_dry_run_deletes_nothing():
    before = set(Path("workspace/runs").rglob("*"))
    run_command("prune", "--keep", 1, "--dry-run")
    assert set(Path("workspace/runs").rglob("*")) == before


def test_prune_keeps_the_champion_loadable_by_alias(expected):
    run_command("prune", "--keep", 1)
    assert_same_predictions(
        predict_lists(load_champion()), expected["predictions"][f"workspace/blend-{SECOND_DATE}"]
    )


def test_prune_keeps_what_rollback_needs(expected):
    run_command("prune", "--keep", 1)
    run_command("rollback")
    assert read_release("workspace", None)["lists"] == expected["nights"][FIRST_DATE]["lists"]
    assert set(load_champion().predict(pd.DataFrame({"user_id": USERS}))["source"]) == {"model"}
