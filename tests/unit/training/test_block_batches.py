import pytest
import torch

from nightshelf.schemas.model_configs import TrainingConfig
from nightshelf.training.block_batches import BlockBatches
from tests.support.datasets import build_clustered_dataset, build_training_data

DATASET, _ = build_clustered_dataset()
EXAMPLES = build_training_data(DATASET).pairs.load_partition(0, 0)


@pytest.fixture
def steps():
    batches = BlockBatches(DATASET, EXAMPLES, TrainingConfig(negatives=4, batch_size=48, block_items=6))
    return [batches.get_step_inputs(index) for index in torch.arange(len(batches))]


def test_block_batches_contain_each_sample_once(steps):
    samples = torch.cat([torch.cat([step.batch.users[:, None], step.batch.items, step.signs], 1) for step in steps])
    expected = [
        [user, item, -1 if column else 1]
        for user, items in zip(EXAMPLES.users.tolist(), EXAMPLES.items[:, :5].tolist(), strict=True)
        for column, item in enumerate(items)
    ]
    assert sorted(samples.tolist()) == sorted(expected)


def test_block_batches_limit_their_distinct_users_and_items(steps):
    for step in steps:
        assert len(step.batch.users.unique()) <= 48
        assert len(step.batch.items.unique()) == 6
