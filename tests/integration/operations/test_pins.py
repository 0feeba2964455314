"""Pinned versions and models: by `promote`, by `rollback`, and by moving the alias in MLflow."""

import json

import pytest

from nightshelf.pipeline.step_specs import STEPS
from nightshelf.schemas.errors import InputError, NightshelfError
from tests.support.sparkless_deployment import get_date

STEP_NAMES = [step.name for step in STEPS]


def run_steps(deployment, day, first_step, last_step):
    for name in STEP_NAMES[STEP_NAMES.index(first_step) : STEP_NAMES.index(last_step) + 1]:
        deployment.run_command("step", name, "--date", get_date(day))


def test_rollback_refuses_the_only_release(deployment):
    with pytest.raises(InputError, match="no earlier"):
        deployment.run_command("rollback")


def test_rollback_restores_the_previous_release_and_its_champion(deployment):
    expected_manifest = deployment.summary
    expected_lists = deployment.read_table("top_n")
    deployment.run(1)
    assert deployment.champion == "2"
    deployment.run_command("rollback")
    assert deployment.summary == expected_manifest
    assert deployment.read_table("top_n").equals(expected_lists)
    assert deployment.champion == "1"
    assert list(deployment.read_published_runs()) == [str(get_date(0))]


def test_run_after_a_rollback_scores_with_the_restored_version(deployment):
    deployment.run(1)
    deployment.run_command("rollback")
    deployment.run(1)
    assert deployment.summary["date"] == str(get_date(1))
    assert deployment.summary["model"]["version"] == "1"
    assert deployment.champion == "1"
    assert f"trained for {get_date(0)}: 1 day before the latest lists" in deployment.run_command("status")


def test_run_trains_again_after_the_pin_is_released(deployment):
    deployment.run(1)
    deployment.run_command("rollback")
    deployment.run_command("promote", "--release")
    deployment.run(2)
    assert deployment.champion == "3"


def pin_by_command(deployment):
    deployment.run_command("promote", 1)


def pin_by_alias(deployment):
    deployment.client.set_registered_model_alias("nightshelf", "champion", "1")


@pytest.mark.parametrize("pin_first_version", [pin_by_command, pin_by_alias])
def test_publish_refuses_lists_that_were_scored_before_a_pin_until_they_are_rescored(deployment, pin_first_version):
    deployment.run(1)
    run_steps(deployment, 2, "ingest", "check_output")
    pin_first_version(deployment)
    assert "Version 1 is pinned" in deployment.run_command("status")

    with pytest.raises(NightshelfError, match="Version 1 was pinned after these lists were scored"):
        run_steps(deployment, 2, "publish", "publish")
    run_steps(deployment, 2, "shortlist", "publish")

    assert deployment.summary["model"]["version"] == "1"
    assert deployment.champion == "1"
    assert "because a person pinned it" in deployment.run_command("status")


def test_promote_refuses_an_unknown_version(deployment):
    with pytest.raises(InputError, match="has no version 9"):
        deployment.run_command("promote", 9)


def test_promote_refuses_to_create_a_second_mlflow_store(deployment):
    (deployment.root / "mlflow.db").unlink()
    with pytest.raises(InputError, match="in another MLflow store"):
        deployment.run_command("promote", 1)
    assert not (deployment.root / "mlflow.db").exists()


class TestPinnedModel:
    @pytest.fixture(autouse=True)
    def _pin_and_run(self, deployment):
        deployment.update_settings(models=["trending", "ease"], accept=["turnover", "collapse"])
        deployment.run_command("promote", "--model", "trending")
        deployment.run(1, "--models", "ease")

    def test_run_publishes_the_pinned_model_regardless_of_flags(self, deployment):
        assert deployment.summary["model"]["name"] == "trending"
        assert deployment.champion == "2"
        assert "The model trending is pinned" in deployment.run_command("status")

    def test_next_run_trains_it_incrementally(self, deployment):
        run_id = deployment.run(2)
        assert json.loads((deployment.root / "runs" / run_id / "steps/plan.json").read_text())["version"] == "2"
