"""Runs that follow a published one: scoring only, incremental training and backfills."""

import datetime as dt
import json

import pytest

from nightshelf.pipeline.runner import run_pipeline
from nightshelf.schemas.errors import InputError
from tests.support.commands import DATE, assert_every_user_has_new_items, run_query
from tests.support.spark_deployment import run_steps

NEXT_DATE = DATE + dt.timedelta(1)
EARLIER_DATE = DATE - dt.timedelta(30)


def append_events(deployment, *pairs):
    with deployment.log.open("a") as log:
        log.writelines(f"{user_id},{item_id},{DATE} 09:00:00,1\n" for user_id, item_id in pairs)


def test_run_without_training_scores_new_events_with_the_champion(deployment_copy):
    run_steps(deployment_copy.resume_run(models=["conet"]), "gate")
    append_events(deployment_copy, ("c0001", deployment_copy.lists["c0001"][0]), ("a new user", "a new item"))

    run_pipeline(deployment_copy.begin_run(NEXT_DATE, train=False))

    assert_every_user_has_new_items(deployment_copy.root / "latest/top_n", deployment_copy.log)
    sql = "SELECT DISTINCT user_id FROM read_parquet(?) WHERE source = 'fallback'"
    assert run_query(sql, f"{deployment_copy.root}/latest/top_n/*") == [("a new user",)]
    assert deployment_copy.champion == "2"
    assert deployment_copy.summary["models"] == {}


def test_run_trains_the_champion_incrementally_until_a_comparison_is_due(deployment_copy):
    run_steps(deployment_copy.resume_run(models=["blend"]), "gate")
    first_manifest = deployment_copy.summary
    top_item = deployment_copy.lists["c0001"][0]
    # The new ids sort first, so that every index changes. The known item gives the model evidence for the new user.
    append_events(deployment_copy, ("c0001", top_item), ("0 new user", "0 new item"), ("0 new user", top_item))

    run_pipeline(deployment_copy.begin_run(NEXT_DATE, compare_every_days=2))

    assert_every_user_has_new_items(deployment_copy.root / "latest/top_n", deployment_copy.log)
    manifest = deployment_copy.summary
    run_directory = deployment_copy.root / "runs" / manifest["run_id"]
    assert manifest["models"] == {}
    assert manifest["lists"]["fallback_rows"] == 0
    assert manifest["model"]["recipe"] == first_manifest["model"]["recipe"]
    assert manifest["chosen"] == first_manifest["chosen"]
    assert deployment_copy.champion == "3"
    assert json.loads((run_directory / "steps/plan.json").read_text())["version"] == "2"
    assert [path.name for path in (run_directory / "tables/by_user").iterdir()] == ["all"]
    assert deployment_copy.begin_run(DATE + dt.timedelta(2), compare_every_days=2).list_compared_configs()


def test_backfill_refuses_to_score_with_a_later_model(deployment_copy):
    with pytest.raises(InputError, match="events after that date"):
        run_pipeline(deployment_copy.begin_run(EARLIER_DATE, train=False))


def test_backfill_publishes_its_date_without_changing_latest_or_the_champion(deployment_copy):
    expected_manifest = deployment_copy.summary
    run_pipeline(deployment_copy.begin_run(EARLIER_DATE, models=["trending"]))
    assert deployment_copy.summary == expected_manifest
    assert deployment_copy.champion == "1"
    sql = "SELECT DISTINCT as_of_date, model_version FROM read_parquet(?)"
    assert dict(run_query(sql, f"{deployment_copy.root}/top_n/*/*.parquet")) == {EARLIER_DATE: "2", DATE: "1"}


@pytest.mark.long
def test_run_trains_from_scratch_if_the_champion_was_deleted(deployment_copy):
    run_steps(deployment_copy.resume_run(models=["ease"]), "gate")
    deployment_copy.client.delete_model_version("nightshelf", "2")
    run_pipeline(deployment_copy.begin_run(NEXT_DATE))
    assert_every_user_has_new_items(deployment_copy.root / "latest/top_n", deployment_copy.log)
    assert deployment_copy.summary["model"]["name"] == "ease"
    assert deployment_copy.summary["models"] == {}
