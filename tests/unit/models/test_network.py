"""The networks against their equations, and their optimized paths against the plain forward pass."""

import numpy as np
import pytest
import torch

from nightshelf.models.model_registry import build_model
from nightshelf.models.network import Batch
from nightshelf.testing.datasets import build_dataset
from tests.support import equations
from tests.support.model_configs import MODEL_CONFIGS, NETWORK_CONFIG_NAMES

HISTORIES = [[3, 0, 5, 1, 6], [2], [6, 2, 3], [], [1, 3, 4, 0]]
ITEM_COUNT = 8  # no user has the last item
DATASET = build_dataset(HISTORIES, ITEM_COUNT)
USERS = torch.arange(len(HISTORIES))
CATALOGUE = torch.arange(ITEM_COUNT)[None]
for_each_network = pytest.mark.parametrize("name", NETWORK_CONFIG_NAMES)


def build_randomized_network(name):
    """Return a network with weights far from their initial values, so that every term affects the score."""
    torch.manual_seed(1)
    network = build_model(MODEL_CONFIGS[name].without_features(), len(HISTORIES), ITEM_COUNT).double()
    for key, tensor in network.state_dict().items():
        if key.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif tensor.is_floating_point():
            is_table = tensor.dim() == 1 or key in (*network.user_tables, *network.item_tables)
            tensor.normal_(std=0.5 if is_table else (2 / tensor[0].numel()) ** 0.5)
    network.prepare(DATASET)
    return network


@for_each_network
def test_forward_matches_equations(name):
    network = build_randomized_network(name)
    weights = {key: tensor.numpy() for key, tensor in network.state_dict().items()}
    by_item = [row.tolist() for row in DATASET.by_item.column_indices.split(DATASET.by_item.lengths.tolist())]
    users, items = torch.cartesian_prod(USERS, CATALOGUE[0]).T
    partners = (items + users) % ITEM_COUNT
    compute_score = getattr(equations, f"compute_{network.config.name}_score")
    expected = [
        compute_score(network.config, weights, HISTORIES, by_item, *triple)
        for triple in zip(users.tolist(), items.tolist(), partners.tolist(), strict=True)
    ]
    logits = network(Batch(DATASET, users, items[:, None], partners[:, None]))
    assert np.std(expected) > 1e-3
    np.testing.assert_allclose(logits[:, 0].detach(), expected, rtol=1e-6, atol=1e-6)


@for_each_network
@pytest.mark.parametrize(
    "candidates", [CATALOGUE, (CATALOGUE + USERS[:, None]) % ITEM_COUNT], ids=["shared", "per_user"]
)
def test_score_equals_forward_on_unseen_items(name, candidates):
    network = build_randomized_network(name)
    scores = network.score(USERS, candidates)
    items = candidates.expand(len(USERS), -1)
    logits = network(Batch(DATASET, USERS.repeat_interleave(ITEM_COUNT), items.reshape(-1, 1))).view(scores.shape)
    is_unseen = torch.tensor([[item not in HISTORIES[user] for item in row] for user, row in enumerate(items)])
    torch.testing.assert_close(scores[is_unseen], logits[is_unseen])


@for_each_network
def test_forward_scores_shared_negatives_like_per_example_negatives(name):
    network = build_randomized_network(name)
    users = torch.tensor([0, 4])
    targets = torch.tensor([[5], [4]])
    negatives = torch.tensor([[7, 2]])
    expected = network(Batch(DATASET, users, torch.cat([targets, negatives.expand(2, -1)], dim=1)))
    torch.testing.assert_close(network(Batch(DATASET, users, targets, shared_negatives=negatives)), expected)


@pytest.mark.parametrize("name", [name for name in NETWORK_CONFIG_NAMES if not name.startswith("comet")])
def test_forward_on_block_matches_separate_examples(name):
    def compute_logits_and_gradients(is_block):
        network = build_randomized_network(name)
        users, items = torch.cartesian_prod(USERS, CATALOGUE[0]).T
        logits = network(Batch(DATASET, users, items[:, None], is_block=is_block))
        logits.sin().sum().backward()
        return logits, [weight.grad.to_dense() for weight in network.parameters() if weight.grad is not None]

    torch.testing.assert_close(
        compute_logits_and_gradients(is_block=True), compute_logits_and_gradients(is_block=False)
    )


@pytest.mark.parametrize("name", ["comet-paper", "comet-narrow"])
def test_comet_excludes_block_from_histories(name):
    network = build_randomized_network(name)
    users, items = torch.cartesian_prod(torch.tensor([0, 2]), torch.tensor([1, 3, 4])).T
    dataset_without_block = DATASET.restrict_to(~torch.isin(USERS, users), ~torch.isin(CATALOGUE[0], items))
    logits = network(Batch(DATASET, users, items[:, None], is_block=True))
    torch.testing.assert_close(logits, network(Batch(dataset_without_block, users, items[:, None])))


@pytest.mark.parametrize("name", [name for name in NETWORK_CONFIG_NAMES if name.endswith("-default")])
def test_default_network_initially_equals_its_factorization(name):
    network = build_model(MODEL_CONFIGS[name].without_features(), len(HISTORIES), ITEM_COUNT)
    factorization = network.get_factorization()
    for parameter in factorization.parameters():
        parameter.data.normal_()
    network.prepare(DATASET)
    factorization.prepare(DATASET)
    expected = factorization.score(USERS, CATALOGUE)
    torch.testing.assert_close(network.score(USERS, CATALOGUE), expected, atol=1e-4, rtol=1e-4)
