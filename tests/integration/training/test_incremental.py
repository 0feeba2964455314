from dataclasses import replace

import pytest
import torch

from nightshelf.evaluation.metrics import Targets, evaluate_scorer
from nightshelf.models.blend import BlendConfig
from nightshelf.models.model_registry import build_model
from nightshelf.training.incremental import NewInteractions
from nightshelf.training.loop import TrainingCallback
from nightshelf.training.trainer import Trainer
from tests.support.datasets import build_clustered_dataset, build_dataset, build_training_data
from tests.support.model_configs import MODEL_CONFIGS, shrink_config

DATASET, TARGETS = build_clustered_dataset()
# One user and one item are new, and take the index 0.
SHIFTED_HISTORIES = [(history + 1).tolist() for history in DATASET.by_user.column_indices.split(8)]
LATER_DATASET = build_dataset(
    [[0, *SHIFTED_HISTORIES[0][:7]], *SHIFTED_HISTORIES],
    item_count=49,
    user_ids=["a new user", *DATASET.user_ids],
    item_ids=["a new item", *DATASET.item_ids],
)
LATER_TARGETS = Targets(TARGETS.users + 1, TARGETS.items + 1)
CONFIGS = {
    name: shrink_config(MODEL_CONFIGS[f"{name}-default"], 15) for name in ("deepicf", "conet", "convncf", "comet")
}
CONFIGS["blend"] = BlendConfig.from_weights(
    {shrink_config(MODEL_CONFIGS["ease-default"], 15): 0.5, CONFIGS["deepicf"]: 0.5}
)


class EpochRecorder(TrainingCallback):
    def __init__(self):
        self.epochs = set()

    def on_step(self, stage, epoch, completed_steps, step_count):
        self.epochs.add((stage, epoch))


def fit_model(config, dataset=DATASET):
    return Trainer(build_training_data(dataset), seed=0).fit(config)


def test_load_into_maps_rows_by_id_and_keeps_initial_rows_for_new_ids():
    checkpoint = fit_model(shrink_config(MODEL_CONFIGS["conet-default"], 1))
    network = build_model(checkpoint.config, 97, 49)
    expected = dict(checkpoint.weights)
    for name in ("p.weight", "q.weight"):
        expected[name] = torch.cat([network.state_dict()[name][:1], checkpoint.weights[name]])
    checkpoint.load_into(network, LATER_DATASET)
    torch.testing.assert_close(dict(network.state_dict()), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", CONFIGS)
def test_fit_incrementally_retains_recall_with_one_epoch_per_stage(name):
    previous = fit_model(CONFIGS[name])
    previous_weights = {key: weight.clone() for key, weight in previous.weights.items()}
    recorder = EpochRecorder()

    checkpoint = Trainer(build_training_data(LATER_DATASET), 0, recorder).fit_incrementally(previous)
    assert recorder.epochs == {("warm_start", 1), ("network", 1)}
    assert checkpoint.config == CONFIGS[name]
    assert checkpoint.user_ids == LATER_DATASET.user_ids
    torch.testing.assert_close(previous.weights, previous_weights, rtol=0, atol=0)
    previous_recall = evaluate_scorer(previous.create_scorer(DATASET), DATASET, TARGETS, 4).recall
    recall = evaluate_scorer(checkpoint.create_scorer(LATER_DATASET), LATER_DATASET, LATER_TARGETS, 4).recall
    assert recall > max(0.6, previous_recall - 0.1)


def test_fit_incrementally_trains_from_scratch_after_ids_change():
    config = shrink_config(MODEL_CONFIGS["conet-default"], 2)
    renamed_dataset = replace(DATASET, user_ids=[f"#{user}" for user in range(96)])
    checkpoint = Trainer(build_training_data(renamed_dataset), seed=0).fit_incrementally(fit_model(config))
    torch.testing.assert_close(checkpoint.weights, fit_model(config, renamed_dataset).weights, rtol=0, atol=0)


def test_oversample_repeats_new_examples_and_keeps_old_ones():
    checkpoint = fit_model(MODEL_CONFIGS["trending-default"], build_dataset([[0, 1], [1, 0]], 4))
    later_dataset = build_dataset([[0, 1], [1, 0, 2]], 4)
    source = NewInteractions(checkpoint, later_dataset).oversample_examples(
        build_training_data(later_dataset).pairs
    )
    assert source.load_partition(0, 0).items[:, 0].tolist() == [0, 1, 1, 0, 2, 2, 2, 2]
