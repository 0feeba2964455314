import torch

from nightshelf.models.conet import CoNetConfig
from nightshelf.models.model_registry import build_model
from nightshelf.schemas.model_configs import TrainingConfig
from nightshelf.training.loop import TrainingCallback, train_network
from nightshelf.training.trainer import Trainer
from tests.support.datasets import build_clustered_dataset, build_dataset, build_training_data


def test_row_updates_are_equal_for_sparse_and_dense_gradients(monkeypatch):
    dataset, _ = build_clustered_dataset()
    training = TrainingConfig(epochs=2, row_updates=True, decoupled_decay=True, weight_decay=0.1)

    def fit_weights(is_sparse):
        monkeypatch.setattr("nightshelf.models.network.prefers_sparse_gradient", lambda *_: is_sparse)
        return (
            Trainer(build_training_data(dataset), seed=0).fit(CoNetConfig(dimensions=4, training=training)).weights
        )

    torch.testing.assert_close(fit_weights(is_sparse=True), fit_weights(is_sparse=False))


def test_row_updates_only_decay_a_row_that_no_batch_contains():
    data = build_training_data(build_dataset([[0, 1], [1, 2], []], 4))
    network = build_model(CoNetConfig(dimensions=4), 3, 4)
    initial_row = network.p.weight[2].detach().clone()
    training = TrainingConfig(epochs=1, row_updates=True, decoupled_decay=True, learning_rate=0.1, weight_decay=1)
    train_network(network, data.dataset, data.pairs, training, seed=0, stage="", callback=TrainingCallback())
    torch.testing.assert_close(network.p.weight[2], initial_row * 0.9**4)
