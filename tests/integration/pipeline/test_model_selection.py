"""Each model trains on Spark's tables and publishes through the UDF, and a model's failure is contained."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

from nightshelf.pipeline.runner import run_pipeline, run_step
from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.tables import NEGATIVES, Cutoff
from tests.support.commands import DATE, PROGRAM, assert_every_user_has_new_items, invoke_command, run_query
from tests.support.spark_deployment import run_steps

DIVERGING_COMET = {"comet": {"warm_start": {"learning_rate": 1e30}}}


@pytest.mark.parametrize("model_name", ["deepicf", "conet", "convncf", "comet"])
def test_network_publishes_its_own_lists(deployment_copy, model_name):
    run_steps(deployment_copy.resume_run(models=[model_name]), "gate")
    assert_every_user_has_new_items(deployment_copy.root / "latest/top_n", deployment_copy.log)
    sql = "SELECT DISTINCT model_name, source FROM read_parquet(?)"
    assert run_query(sql, f"{deployment_copy.root}/latest/top_n/*") == [(model_name, "model")]
    assert deployment_copy.champion == deployment_copy.summary["model"]["version"] == "2"


def test_blend_publishes_its_own_lists(deployment_copy):
    context = deployment_copy.resume_run(models=["blend"])
    run_steps(context, "gate")
    assert_every_user_has_new_items(deployment_copy.root / "latest/top_n", deployment_copy.log)
    assert deployment_copy.summary["model"]["name"] == "blend"
    assert sum(deployment_copy.summary["models"]["blend"]["recipe"]["weights"].values()) == pytest.approx(
        1, abs=0.2
    )


def test_blend_as_the_only_model_trains_all_others(deployment):
    configs = deployment.resume_run(models=["blend"]).list_compared_configs()
    assert [config.name for config in configs] == list(deployment.summary["models"])


def test_publish_deletes_the_checkpoints_of_the_candidates(deployment):
    assert not deployment.resume_run().run.checkpoints_directory.exists()


def test_blend_trains_to_the_same_result_after_its_run_is_published(deployment_copy):
    context = deployment_copy.resume_run(models=["ease", "conet", "blend"])
    run_step(context, "train")
    expected = context.run.read_train_result("blend")
    run_steps(context, "gate")
    run_step(context, "train", "blend")
    result = context.run.read_train_result("blend")
    assert result.config_values == expected.config_values
    assert result.metrics == expected.metrics


def test_train_gives_the_same_metrics_if_the_log_is_duplicated(deployment_copy):
    shutil.copy(deployment_copy.log, deployment_copy.log.with_name("log again.csv"))
    expected = deployment_copy.resume_run().run.read_train_result("deepicf").metrics
    context = deployment_copy.begin_run(events=str(deployment_copy.log.parent / "*.csv"), models=["deepicf"])
    run_steps(context, "ingest", "train")
    assert context.run.read_train_result("deepicf").metrics == expected


def test_train_reads_the_tables_that_spark_built(deployment_copy):
    context = deployment_copy.resume_run(models=["convncf"])
    Path(context.run.get_table(NEGATIVES).list_files(Cutoff.BEFORE_VALIDATION)[0].path).write_text("not Parquet")
    with pytest.raises(NightshelfError, match=r"convncf failed: .*negatives"):
        run_step(context, "train")


def test_train_records_the_failure_of_one_model_and_continues(deployment_copy):
    run_steps(deployment_copy.resume_run(models=["ease", "comet", "blend"], recipes=DIVERGING_COMET), "train")
    manifest = deployment_copy.summary
    assert "loss became nan" in manifest["models"]["comet"]["error"]
    assert manifest["models"]["blend"]["recipe"]["weights"] == {"ease": 1}
    assert manifest["model"]["name"] in ("ease", "blend")


def test_train_raises_if_its_only_model_fails(deployment_copy):
    with pytest.raises(NightshelfError, match="comet failed"):
        run_step(deployment_copy.resume_run(models=["comet"], recipes=DIVERGING_COMET), "train")


def test_run_scores_with_the_champion_if_all_training_fails(deployment_copy):
    champion_name = deployment_copy.summary["model"]["name"]
    context = deployment_copy.begin_run(models=["comet"], recipes=DIVERGING_COMET)
    run_pipeline(context)
    manifest = deployment_copy.summary
    assert "loss became nan" in manifest["failed"]
    assert manifest["run_id"] == context.run.id
    assert manifest["model"]["name"] == champion_name
    assert deployment_copy.champion == "1"
    with pytest.raises(NightshelfError, match="published with the champion's lists"):
        invoke_command("status", "--check", DATE, "--workspace", deployment_copy.root)


def test_gate_keeps_the_champion_if_there_are_too_few_holdout_users(deployment_copy):
    champion_name = deployment_copy.summary["model"]["name"]
    context = deployment_copy.begin_run(models=["trending", "ease", champion_name], gate={"least_users": 1000})
    run_steps(context, "ingest", "train")
    (result,) = run_step(context, "gate")
    assert "too few to replace it" in result.reason


@pytest.mark.long
def test_gate_keeps_a_champion_whose_config_fails_to_train(deployment_copy):
    run_steps(deployment_copy.resume_run(models=["comet"]), "gate")
    run_pipeline(deployment_copy.begin_run(models=["trending", "comet"], recipes=DIVERGING_COMET))
    assert deployment_copy.champion == "2"
    assert deployment_copy.summary["failed"].startswith("comet failed")


@pytest.mark.long
def test_train_under_torchrun_matches_a_single_process(deployment_copy):
    config_path = deployment_copy.log.with_name("nightshelf.toml")
    config_path.write_text(tomlkit.dumps({"workspace": str(deployment_copy.root)}))
    run = deployment_copy.resume_run().run
    expected = run.read_train_result("conet")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    step = [PROGRAM, "step", "train", "--model", "conet", "--date", str(DATE), "--config", config_path]
    subprocess.run([*torchrun, "--nproc-per-node", "2", "--no-python", *step], check=True, timeout=300)
    result = run.read_train_result("conet")
    assert result.mlflow_run_id != expected.mlflow_run_id
    assert result.metrics.ndcg == pytest.approx(expected.metrics.ndcg, abs=0.05)
