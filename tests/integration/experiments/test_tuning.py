"""`tune`, on a real Spark session and MLflow store."""

import time

import mlflow
import pytest

from nightshelf.experiments.tables import build_tables, get_experiment_run
from nightshelf.experiments.tuning import tune_model
from nightshelf.pipeline.callbacks import PipelineCallback
from nightshelf.readers.log_profile import profile_log
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import load_settings
from nightshelf.storage.workspace import Workspace
from tests.support.commands import DATE, run_program, write_generated_log

SEARCHED_KEY = "warm_start.learning_rate"


@pytest.fixture(scope="module")
def context(spark, tmp_path_factory):
    """Tables on which conet never finishes training."""
    directory = tmp_path_factory.mktemp("tuning")
    settings = Settings(
        events=str(write_generated_log(directory / "log.csv")),
        workspace=str(directory),
        recipes={"conet": {"warm_start": {"epochs": 10**9, "patience": 10**9}}},
    )
    workspace = Workspace.open(directory)
    workspace.create()
    run = get_experiment_run(workspace, DATE, "tune")
    return build_tables(settings, run, profile_log(settings), None, PipelineCallback())


def test_tune_model_starts_with_the_unchanged_config_and_stops_at_the_deadline(context):
    assert tune_model(context, "ease", time.monotonic() + 1, None)[0].changes == {}


def test_tune_model_interrupts_a_trial_at_the_deadline(context):
    with pytest.raises(InputError, match="elapsed before"):
        tune_model(context, "conet", time.monotonic() + 1, None)


@pytest.mark.long
def test_tune_command_logs_its_trials_and_writes_the_best_settings(tmp_path):
    write_generated_log(tmp_path / "log.csv")
    (tmp_path / "nightshelf.toml").write_text(
        'events = "log.csv"\ntop_n = 5\ntime_zone = "Asia/Tokyo"\nrecipes.conet.warm_start.epochs = 3'
    )
    process = run_program("tune", "conet", "--trials", 4, cwd=tmp_path)
    assert process.returncode == 0, process.stderr

    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/workspace/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("nightshelf").experiment_id], order_by=["start_time"])
    assert len({run.data.params[SEARCHED_KEY] for run in runs}) == 4

    finished_runs = [run for run in runs if run.info.status == "FINISHED"]
    best_run = max(finished_runs, key=lambda run: run.data.metrics["validation/ndcg_at_5"])
    original_settings = load_settings(tmp_path / "nightshelf.toml")
    tuned_settings = load_settings(tmp_path / "tuned.toml")
    warm_start = tuned_settings.get_model_config("conet").warm_start
    assert str(warm_start.learning_rate) == best_run.data.params[SEARCHED_KEY]
    assert warm_start.epochs == 3
    assert tuned_settings.model_dump(exclude={"recipes"}) == original_settings.model_dump(exclude={"recipes"})
    assert not (tmp_path / "workspace/latest").exists()
