import copy
import logging

import pytest
import torch

from nightshelf.models.conet import CoNetConfig
from nightshelf.models.model_registry import build_model
from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.model_configs import TrainingConfig
from nightshelf.training.loop import TrainingCallback, train_network
from tests.support.datasets import build_clustered_dataset, build_training_data

DATASET, _ = build_clustered_dataset()


@pytest.fixture
def network():
    return build_model(CoNetConfig(dimensions=4), len(DATASET.user_ids), len(DATASET.item_ids))


def run_training(network, config, callback=None, validate=None):
    source = build_training_data(DATASET).pairs
    callback = callback or TrainingCallback()
    return train_network(
        network, DATASET, source, config, seed=0, stage="network", callback=callback, validate=validate
    )


def test_train_network_stops_early_and_restores_the_best_epoch(network):
    metrics = iter([0.1, 0.3, 0.2, 0.3, 0.9])
    weights_by_epoch = []

    def validate(network):
        weights_by_epoch.append(copy.deepcopy(network.state_dict()))
        return next(metrics)

    assert run_training(network, TrainingConfig(patience=2), validate=validate) == 2
    assert len(weights_by_epoch) == 4
    torch.testing.assert_close(network.state_dict(), weights_by_epoch[1])


def test_train_network_raises_on_a_nan_loss(network):
    network.p.weight.data[0] = torch.nan
    with pytest.raises(NightshelfError, match="loss became nan in epoch 1"):
        run_training(network, TrainingConfig())


def test_train_network_averages_the_weights_of_the_last_epoch(network):
    weights_by_step = []

    class WeightRecorder(TrainingCallback):
        def on_step(self, stage, epoch, completed_steps, step_count):
            if epoch == 2:
                weights_by_step.append(network.q.weight.detach().clone())

    run_training(network, TrainingConfig(epochs=2, average_weights=True), WeightRecorder())
    torch.testing.assert_close(network.q.weight, torch.stack(weights_by_step).mean(0))


def test_train_network_logs_each_epoch_and_the_epochs_kept(network, caplog):
    metrics = iter([0.5, 0.25])
    with caplog.at_level(logging.INFO, logger="nightshelf.training"):
        run_training(network, TrainingConfig(epochs=2), validate=lambda _: next(metrics))

    first, second, summary = (dict(field.split("=") for field in line.split()) for line in caplog.messages)
    assert float(first.pop("loss")) > 0
    assert first == {
        "model": "conet",
        "stage": "network",
        "epoch": "1",
        "examples": "768",
        "validation_ndcg": "0.50000",
    }
    assert second["epoch"] == "2"
    assert summary == {"model": "conet", "stage": "network", "epochs_trained": "2", "epochs_kept": "1"}
