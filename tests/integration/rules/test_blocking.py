"""Blocking an item by command, with the real Spark."""

from pathlib import Path

import pytest

from nightshelf import api
from nightshelf.pipeline.run_setup import begin_run
from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.schemas.settings_file import load_settings
from nightshelf.storage.blocked_items import update_blocked_items
from tests.support.commands import DATE, invoke_command, run_query
from tests.support.rules_deployment import EARLIER_DATE, list_recommended_items, read_latest_table
from tests.support.spark_deployment import run_steps

pytestmark = pytest.mark.usefixtures("rules_deployment_copy")
HISTORY_FILES = "'workspace/history/runs/*.parquet'"


def test_republish_refuses_to_block_an_unknown_item():
    with pytest.raises(InputError, match="no item 'typo'"):
        invoke_command("republish", "--block", "typo")


def test_republish_removes_a_blocked_item_and_no_rollback_restores_it():
    """Each of the three commands scores with Spark, so they share one test."""
    original = api.read()
    earlier_row_count = api.read(date=EARLIER_DATE).summary["lists"]["rows"]
    item_id = read_latest_table("top_n").item_id.mode()[0]

    Path("log.csv").unlink()
    invoke_command("republish", "--block", item_id)
    manifest = api.read().summary
    assert item_id not in list_recommended_items()
    assert manifest["date"] == str(DATE)
    assert manifest["model"] == original.summary["model"]
    assert manifest["lists"]["rows"] == original.summary["lists"]["rows"]
    assert set(manifest["lists"]["blocked"]) == {item_id, *original.summary["lists"]["blocked"]}
    assert item_id in original.table("top_n")["item_id"].to_pylist()

    invoke_command("rollback")
    assert api.read().date == DATE
    assert item_id not in list_recommended_items()

    Path("users.csv").unlink()
    Path("catalogue.csv").unlink()
    invoke_command("rollback")
    assert api.read().date == EARLIER_DATE
    assert item_id not in list_recommended_items()
    assert len(read_latest_table("top_n")) == earlier_row_count
    rows = run_query(f"SELECT status FROM {HISTORY_FILES} ORDER BY as_of_date, updated_at")
    assert [status for (status,) in rows] == ["replaced", "published", "withdrawn", "replaced", "withdrawn"]


def test_publish_stops_and_records_why_if_an_item_was_blocked_after_scoring():
    context = begin_run(load_settings(Path("nightshelf.toml"), train=False), DATE, None)
    run_steps(context, "ingest", "check_output")
    update_blocked_items(context.workspace, ["toys-01"], [])

    with pytest.raises(NightshelfError, match="toys-01 was blocked after"):
        run_steps(context, "publish")

    ((status, problem),) = run_query(f"SELECT status, problem FROM {HISTORY_FILES} WHERE NOT healthy")
    assert status == "stopped"
    assert problem.startswith("publish: The item toys-01")
    assert "stopped at publish" in Path(invoke_command("report").strip()).read_text()
