"""What MLflow serves after `republish`, `forget` and `prune`."""

import json

import mlflow
import pandas as pd
import pytest
import safetensors.torch
import torch

from nightshelf.registry.model_edits import erase_user
from nightshelf.registry.store import CHECKPOINT_DIRECTORY
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import compute_top_n
from nightshelf.storage.location import Location
from nightshelf.storage.model_files import load_model, save_model
from nightshelf.training.trainer import Trainer
from tests.support.datasets import build_dataset, build_training_data
from tests.support.model_configs import MODEL_CONFIGS, shrink_config
from tests.support.sparkless_deployment import ITEM_IDS, USER_IDS


def find_files_containing(deployment, text):
    paths = [path for path in deployment.root.rglob("*") if path.suffix in (".json", ".html")]
    return [path for path in paths if text in path.read_text()]


def test_champion_follows_a_block_and_an_unblock(deployment):
    expected = deployment.predict()
    deployment.run_command("republish", "--block", ITEM_IDS[0])
    assert set(deployment.predict().item_id) == set(ITEM_IDS[1:])
    deployment.run_command("republish", "--unblock", ITEM_IDS[0])
    assert deployment.predict().equals(expected)


def test_promote_applies_the_blocks_to_an_older_version(deployment):
    deployment.run(1)
    deployment.run_command("republish", "--block", ITEM_IDS[0])
    deployment.run_command("promote", 1)
    assert deployment.champion == "1"
    assert set(deployment.predict().item_id) == set(ITEM_IDS[1:])


def test_next_command_applies_the_blocks_to_an_alias_moved_in_mlflow(deployment):
    deployment.run(1)
    deployment.run_command("republish", "--block", ITEM_IDS[0])
    deployment.client.set_registered_model_alias("nightshelf", "champion", "1")
    deployment.run_command("prune")
    assert set(deployment.predict().item_id) == set(ITEM_IDS[1:])


def test_champion_gives_the_live_lists_under_a_new_catalogue(deployment):
    rows = [f"{item_id},{index % 5}\n" for index, item_id in enumerate(ITEM_IDS[3:])]
    (deployment.directory / "catalogue.csv").write_text("item_id,category\n" + "".join(rows))
    deployment.update_settings(catalogue="catalogue.csv", category_cap=1)
    deployment.run_command("republish")
    assert list(deployment.predict(top_n=4).item_id) == list(deployment.read_table("top_n").item_id)


def test_forget_leaves_no_model_that_a_rollback_could_serve(deployment):
    user_id = USER_IDS[3]
    deployment.run_command("forget", user_id)
    deployment.run(1)
    deployment.run_command("rollback")
    deployment.run_command("prune", "--keep", 1)
    assert set(deployment.predict().query("user_id == @user_id").source) == {"fallback"}
    assert find_files_containing(deployment, f'"{user_id}"') == []


def test_forget_takes_the_id_as_the_log_spells_it(deployment):
    user_id = USER_IDS[7]
    deployment.write_log(user_format="{}.0", extra_rows=f"{user_id}.0,item-01,2011-05-30,too,many\n")
    run_id = deployment.run(1)
    output = deployment.run_command("forget", f"{user_id}.0")
    assert "models:/nightshelf/2" in output
    assert user_id not in set(deployment.read_table("top_n").user_id)
    rejected = deployment.root / "runs" / run_id / "tables/rejected"
    assert pd.read_parquet(rejected).empty


@pytest.mark.parametrize("name", [name for name in MODEL_CONFIGS if name.endswith("-default")])
def test_erase_user_leaves_a_model_that_scores_everyone_else(name, tmp_path):
    dataset = build_dataset([[3, 0, 5, 1], [2, 8, 3], [6, (2, 3)], [1, 3, 4, 0], [7, 1]], 9)  # only u1 has item 8
    checkpoint = Trainer(build_training_data(dataset), 0).fit(shrink_config(MODEL_CONFIGS[name], 1))
    directory = Location.from_path(tmp_path) / CHECKPOINT_DIRECTORY
    save_model(checkpoint, dataset, directory)
    assert erase_user(tmp_path.as_uri(), ["u1"], is_complete=True)

    erased_checkpoint, erased_dataset = load_model(directory)
    assert "u1" not in json.loads((directory / "checkpoint.json").read_bytes())["user_ids"]
    assert erased_dataset.by_user.lengths.tolist() == [4, 0, 3, 4, 2]
    assert 1 not in erased_dataset.by_item.column_indices
    weights = safetensors.torch.load((directory / "weights.safetensors").read_bytes())
    user_tables = [table for table in weights.values() if table.dim() == 2 and len(table) == 5]
    assert not any(table[1].any() for table in user_tables)
    lists = compute_top_n(
        erased_checkpoint.create_scorer(erased_dataset), erased_dataset, torch.arange(5), RankingPolicy(3)
    )
    assert lists.scores.isfinite().all()
    assert not lists.from_model[1].any()


def register_by_source(deployment, source, name):
    with deployment.use_store():
        if name != "nightshelf":
            deployment.client.create_registered_model(name)
        return deployment.client.create_model_version(name, source)


def register_logged_model(deployment, version):
    return register_by_source(deployment, version.source, "nightshelf")


def register_by_path(deployment, version):
    return register_by_source(
        deployment, deployment.client.get_model_version_download_uri("nightshelf", "1"), "production"
    )


def copy_version(deployment, version):
    with deployment.use_store():
        return deployment.client.copy_model_version("models:/nightshelf/1", "production")


@pytest.mark.parametrize("register", [register_logged_model, register_by_path, copy_version])
def test_prune_keeps_the_files_of_a_version_that_a_person_registered(deployment, register):
    expected = deployment.predict()
    version = register(deployment, deployment.client.get_model_version("nightshelf", "1"))
    deployment.client.set_registered_model_alias(version.name, "serving", version.version)
    for day in (1, 2, 3):
        deployment.run(day)
    assert "with 1 version" in deployment.run_command("prune", "--keep", 1)
    assert deployment.predict(f"models:/{version.name}@serving").equals(expected)


def test_prune_removes_the_records_of_a_model_with_a_digit_in_its_name(deployment):
    run_directory = deployment.root / "runs" / deployment.summary["run_id"]
    (run_directory / "judged").mkdir()
    (run_directory / "judged/item2vec.json").write_text("{}")
    deployment.run(1)
    deployment.run(2)
    deployment.run_command("prune", "--keep", 1)
    assert not run_directory.exists()
    with pytest.raises(mlflow.MlflowException):
        deployment.client.get_model_version("nightshelf", "1")
