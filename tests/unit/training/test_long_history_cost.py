"""One user with a very long history must not multiply the work for the other users."""

import pytest
import torch

from nightshelf.models.model_registry import build_model, get_model_spec
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import compute_top_n
from nightshelf.training.batches import ShuffledBatches
from nightshelf.training.examples import Examples
from tests.support.datasets import build_dataset
from tests.support.operation_counts import count_elements

ITEM_COUNT = 6000
USER_COUNT = 32
# In both, user 0's history is longer than every cap.
DATASETS = [
    build_dataset([list(range(length)), *([user, user + 1] for user in range(1, USER_COUNT))], ITEM_COUNT)
    for length in (600, ITEM_COUNT - 100)
]

pytestmark = pytest.mark.parametrize("name", ["deepicf", "conet", "convncf", "comet"])


def count_training_elements(config, dataset):
    """Count one step's forward pass, on a batch in which every example is the crawler's."""
    torch.manual_seed(0)
    network = build_model(config, USER_COUNT, ITEM_COUNT)
    targets = dataset.by_user.get_histories(torch.tensor([0]), 64).column_indices
    items = torch.cat([targets[:, None], torch.full((64, config.training.negatives), ITEM_COUNT - 1)], dim=1)
    batches = ShuffledBatches(dataset, Examples(torch.zeros_like(targets), items), config.training)

    def run_step():
        network(batches.get_step_inputs(torch.tensor([0])).batch)

    run_step()  # builds the dataset's cached indices
    return count_elements(run_step)


def count_scoring_elements(config, dataset):
    network = build_model(config, USER_COUNT, ITEM_COUNT)
    network.prepare(dataset)
    compute_top_n(network, dataset, torch.arange(1), RankingPolicy(10))  # builds the dataset's cached indices
    return count_elements(lambda: compute_top_n(network, dataset, torch.arange(USER_COUNT), RankingPolicy(10)))


def test_training_step_cost_does_not_grow_with_a_crawlers_history(name):
    short_cost, long_cost = (
        count_training_elements(get_model_spec(name).default_config, dataset) for dataset in DATASETS
    )
    assert long_cost <= 1.05 * short_cost


def test_top_n_cost_grows_by_a_constant_per_crawler_item(name):
    short_cost, long_cost = (
        count_scoring_elements(get_model_spec(name).default_config, dataset) for dataset in DATASETS
    )
    added_item_count = len(DATASETS[1].by_user.column_indices) - len(DATASETS[0].by_user.column_indices)
    # Padding the block to the crawler's length, or embedding its whole history, would cost 64 more per item.
    assert long_cost - short_cost < 64 * added_item_count
