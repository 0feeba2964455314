"""What one run of every model publishes and logs, with the real Spark, Great Expectations and MLflow."""

import json
import os
import subprocess
import sys

import mlflow
import pandas as pd
import pyarrow.parquet as pq
import pytest

from nightshelf.models.model_registry import list_model_names
from nightshelf.pipeline.runner import run_pipeline
from nightshelf.pipeline.step_specs import STEPS
from nightshelf.schemas.published import TOP_N
from nightshelf.schemas.tables import Cutoff
from nightshelf.training import data_loading
from tests.support.commands import DATE, assert_every_user_has_new_items, run_query
from tests.support.spark_deployment import SparkDeployment

NETWORKS = ("deepicf", "conet", "convncf", "comet")


@pytest.fixture
def lists(deployment):
    return pq.read_table(deployment.root / "latest/top_n")


@pytest.fixture
def metrics(deployment):
    """Each model's hold-out metrics."""
    return {name: result["metrics"] for name, result in deployment.summary["models"].items()}


def get_mlflow_run(deployment, model_name):
    return deployment.client.get_run(deployment.summary["models"][model_name]["mlflow_run_id"])


def test_run_gives_every_user_unseen_items(deployment):
    assert_every_user_has_new_items(deployment.root / "latest/top_n", deployment.log)


def test_lists_have_the_documented_schema(lists):
    assert lists.schema == TOP_N.schema


def test_lists_are_sorted_by_user_so_that_a_lookup_skips_row_groups(lists):
    assert lists["user_id"].to_pylist() == sorted(lists["user_id"].to_pylist())


def test_lists_name_their_run_and_model_in_every_row(deployment, lists):
    expected = {
        "as_of_date": DATE,
        "source": "model",
        "model_name": deployment.summary["model"]["name"],
        "model_version": "1",
        "run_id": deployment.summary["run_id"],
        "is_repeat": False,
    }
    assert lists.select(list(expected)).to_pandas().drop_duplicates().to_dict("records") == [expected]


def test_lists_are_partitioned_by_date(deployment):
    assert run_query("SELECT DISTINCT date FROM read_parquet(?)", f"{deployment.root}/top_n/*/*.parquet") == [
        (DATE,)
    ]


def test_manifest_has_the_duration_of_every_step(deployment):
    assert list(deployment.summary["steps"]) == [step.name for step in STEPS]


def test_run_compares_every_model_that_needs_no_repeats(metrics):
    assert list(metrics) == [name for name in list_model_names() if name != "buy_again"]


def test_run_evaluates_all_models_on_the_same_users(deployment, metrics):
    assert {values["users"] for values in metrics.values()} == {deployment.summary["popularity"]["users"]}


def test_gate_selects_the_model_with_the_highest_ndcg(deployment, metrics):
    assert deployment.summary["model"]["name"] == max(metrics, key=lambda name: metrics[name]["ndcg"])


@pytest.mark.parametrize("model_name", NETWORKS)
def test_network_beats_popularity(deployment, metrics, model_name):
    assert metrics[model_name]["ndcg"] > deployment.summary["popularity"]["ndcg"]


def test_mlflow_has_a_finished_run_with_the_metrics_of_each_model(deployment, metrics):
    for model_name, values in metrics.items():
        run = get_mlflow_run(deployment, model_name)
        assert run.info.status == "FINISHED"
        assert run.data.params["model"] == model_name
        for metric in ("hit_rate", "recall", "ndcg", "coverage"):
            assert run.data.metrics[f"holdout/{metric}_at_10"] == values[metric]


@pytest.mark.parametrize("model_name", NETWORKS)
def test_mlflow_has_the_hyperparameters_and_the_validation_curve_of_a_network(deployment, model_name):
    run = get_mlflow_run(deployment, model_name)
    assert run.data.params["dimensions"] == "64"
    assert len(deployment.client.get_metric_history(run.info.run_id, "validation/warm_start_ndcg")) > 1


def test_publish_sets_the_champion_alias(deployment):
    assert deployment.champion == "1"


def test_run_stores_no_pickle(deployment):
    assert [path for path in deployment.root.rglob("*") if path.suffix in (".pkl", ".pt", ".pth")] == []


def test_champion_predicts_the_published_lists_in_a_new_process(deployment, tmp_path):
    script = """
import json, sys, mlflow, pandas
model = mlflow.pyfunc.load_model("models:/nightshelf@champion")
lists = model.predict(pandas.DataFrame({"user_id": sys.argv[1:]}))
print(json.dumps(lists.groupby("user_id").item_id.agg(list).to_dict()))
for name in ("nightshelf", "nightshelf.scoring"):
    assert "mlartifacts" in sys.modules[name].__file__, "the model must run the code that was logged with it"
"""
    environment = os.environ | {"MLFLOW_TRACKING_URI": deployment.tracking_uri, "PYTHONDONTWRITEBYTECODE": "1"}
    arguments = [sys.executable, "-c", script, *deployment.lists]
    result = subprocess.run(arguments, capture_output=True, text=True, env=environment, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == deployment.lists


def test_logged_model_scores_unknown_users_from_their_history_or_with_the_fallback(deployment, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", deployment.tracking_uri)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (output,) = get_mlflow_run(deployment, "deepicf").outputs.model_outputs
    model = mlflow.pyfunc.load_model(f"models:/{output.model_id}")
    histories = {"unknown": None, "gardener": ["garden-01", "garden-03", "garden-05"], "c0001": []}
    request = pd.DataFrame({"user_id": list(histories), "history": list(histories.values())})
    lists = model.predict(request, params={"top_n": 3}).groupby("user_id").agg(list)
    assert lists.source.to_dict() == {
        "unknown": ["fallback"] * 3,
        "gardener": ["model"] * 3,
        "c0001": ["model"] * 3,
    }
    assert set(lists.item_id["gardener"]) == {"garden-02", "garden-04", "garden-06"}


def test_load_training_data_yields_each_example_once_in_bounded_partitions(deployment, monkeypatch):
    def load_partitions():
        data = data_loading.load_training_data(deployment.resume_run().run, Cutoff.ALL, 3)
        partitions = []
        for source in (data.pairs, data.triples):
            for index in range(source.partition_count):
                examples = source.load_partition(1, index)
                partitions.append(list(zip(examples.users.tolist(), examples.items.tolist(), strict=True)))
        return partitions

    expected = sorted(example for partition in load_partitions() for example in partition)
    monkeypatch.setattr(data_loading, "_PAIRS_PER_PARTITION", 400)
    partitions = load_partitions()
    assert sorted(example for partition in partitions for example in partition) == expected
    assert len(partitions) > 6
    assert max(map(len, partitions)) < 500


@pytest.mark.usefixtures("spark")
def test_run_publishes_lists_for_a_log_that_is_too_small_for_a_holdout(tmp_path):
    deployment = SparkDeployment(tmp_path)
    deployment.log.write_text("user_id,item_id\na,x\nb,y\n")
    run_pipeline(deployment.begin_run())
    assert deployment.lists == {"a": ["y"], "b": ["x"]}
    assert [name for name, result in deployment.summary["models"].items() if "error" in result] == []
