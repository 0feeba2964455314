"""A model that is evaluated on the hold-out must have learned nothing from it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from nightshelf.schemas.settings import Settings
from nightshelf.schemas.step_results import InteractionsResult
from nightshelf.schemas.tables import BY_ITEM, BY_USER, ITEMS, NEGATIVES, PAIR_COUNTS, TARGETS, USERS, Y_UIJ, Cutoff
from nightshelf.storage.location import Location
from nightshelf.storage.model_files import load_checkpoint
from tests.support.commands import DATE
from tests.support.spark_deployment import SparkDeployment, run_steps

pytestmark = pytest.mark.usefixtures("spark")


def read_sorted_rows(context, table, cutoff):
    return sorted(map(str, context.run.get_table(table).read(cutoff).to_pylist()))


def load_evaluated_checkpoint(context, model_name):
    """Load from MLflow the checkpoint that was evaluated on the hold-out."""
    mlflow_run = context.registry.client.get_run(context.run.read_train_result(model_name).mlflow_run_id)
    (output,) = mlflow_run.outputs.model_outputs
    pattern = f"mlartifacts/*/models/{output.model_id}/artifacts/data/model"
    (directory,) = Path(context.workspace.root.path).glob(pattern)
    return load_checkpoint(Location.from_path(directory))


def randomize_last_baskets(log_path):
    """Replace the items of each user's last basket, unless it is their only one."""
    log = pd.read_csv(log_path)
    times = log[log.weight > 0].groupby("user_id").timestamp
    is_held_out = (log.timestamp == log.user_id.map(times.max())) & (log.timestamp > log.user_id.map(times.min()))
    replacements = [*log.item_id.unique(), "a new item"]
    log.loc[is_held_out, "item_id"] = np.random.default_rng(0).choice(replacements, is_held_out.sum())
    log.to_csv(log_path, index=False)


def test_holdout_events_affect_no_training_table_or_evaluated_model(deployment, deployment_copy):
    original = deployment.resume_run()
    assert original.require_result(InteractionsResult).split["holdout"] == "last_basket"
    randomize_last_baskets(deployment_copy.log)
    modified = deployment_copy.begin_run()
    run_steps(modified, "ingest", "train")

    def is_unchanged(table, cutoff):
        return read_sorted_rows(modified, table, cutoff) == read_sorted_rows(original, table, cutoff)

    assert not is_unchanged(TARGETS, Cutoff.BEFORE_HOLDOUT)
    assert is_unchanged(TARGETS, Cutoff.BEFORE_VALIDATION)
    for table in (USERS, ITEMS, BY_USER, BY_ITEM, PAIR_COUNTS, Y_UIJ, NEGATIVES):
        for cutoff in (Cutoff.BEFORE_VALIDATION, Cutoff.BEFORE_HOLDOUT):
            assert is_unchanged(table, cutoff), f"{table.name} at {cutoff.name}"
    for model_name in Settings().list_selectable_models():
        expected = load_evaluated_checkpoint(original, model_name)
        checkpoint = load_evaluated_checkpoint(modified, model_name)
        assert checkpoint.config == expected.config
        torch.testing.assert_close(checkpoint.weights, expected.weights, rtol=0, atol=0)


@pytest.mark.long
def test_every_model_has_the_random_hit_rate_on_a_random_log(tmp_path):
    user_count = 600
    item_count = 60
    history_length = 6
    generator = np.random.default_rng(0)
    events = []
    for user in range(user_count):
        items = generator.permutation(item_count)[:history_length]
        ages_in_minutes = 1 + generator.choice(10_000, history_length, replace=False)
        for item, minutes in zip(items, ages_in_minutes, strict=True):
            events.append((user, item, pd.Timestamp(DATE) - pd.Timedelta(minutes=int(minutes))))
    deployment = SparkDeployment(tmp_path)
    pd.DataFrame(events, columns=["user_id", "item_id", "timestamp"]).to_csv(deployment.log, index=False)
    context = deployment.begin_run(tables={"holdout_days": 14})  # longer than the log: each last basket is held out
    run_steps(context, "ingest", "train")

    expected_hit_rate = 10 / (item_count - history_length + 1)
    standard_error = (expected_hit_rate * (1 - expected_hit_rate) / user_count) ** 0.5
    for model_name in Settings().list_selectable_models():
        metrics = context.run.read_train_result(model_name).metrics
        assert metrics.users == user_count
        assert metrics.hit_rate == pytest.approx(expected_hit_rate, abs=3.5 * standard_error), model_name
