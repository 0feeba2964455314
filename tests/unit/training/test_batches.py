import torch

from nightshelf.schemas.model_configs import TrainingConfig
from nightshelf.training.batches import ShuffledBatches
from tests.support.datasets import build_clustered_dataset, build_dataset, build_training_data

DATASET, _ = build_clustered_dataset()
INTERACTIONS = list(
    zip(DATASET.by_user.get_row_indices().tolist(), DATASET.by_user.column_indices.tolist(), strict=True)
)


def list_steps(config, dataset=DATASET):
    batches = ShuffledBatches(dataset, build_training_data(dataset).pairs.load_partition(0, 0), config)
    return [batches.get_step_inputs(index) for index in torch.arange(len(batches))[:, None]]


def test_shuffled_batches_contain_each_example_once():
    pairs = []
    for step in list_steps(TrainingConfig(batch_size=8)):
        pairs += zip(step.batch.users.tolist(), step.batch.targets.tolist(), strict=True)
    assert sorted(pairs) == sorted(INTERACTIONS)


def test_shuffled_batches_mask_shared_negatives_that_the_user_has_seen():
    seen_pairs = set(INTERACTIONS)
    for step in list_steps(TrainingConfig(loss="softmax", shared_negatives=32)):
        shared_items = step.batch.shared_negatives[0].tolist()
        expected = [[(user, item) in seen_pairs for item in shared_items] for user in step.batch.users.tolist()]
        assert step.logit_offsets[:, -len(shared_items) :].isneginf().tolist() == expected


def test_shared_negatives_are_distinct_and_match_their_log_q_correction():
    torch.manual_seed(0)
    dataset = build_dataset([[0, 1 + user % 3, 4 + user % 20] for user in range(120)], 40)
    steps = list_steps(TrainingConfig(loss="softmax", negatives=1, shared_negatives=8, batch_size=1), dataset)
    shared_items = torch.cat([step.batch.shared_negatives for step in steps])
    assert all(len(row.unique()) == 8 for row in shared_items)

    offsets = torch.cat([step.logit_offsets[:, 2:] for step in steps])
    is_unmasked = offsets.isfinite()
    frequencies = shared_items.flatten().bincount(minlength=40) / len(steps) + 1 / 40
    expected = frequencies[shared_items[is_unmasked]]
    torch.testing.assert_close((-offsets[is_unmasked]).exp(), expected, atol=0.01, rtol=0)


def test_recency_samples_examples_by_a_power_of_their_age():
    torch.manual_seed(0)
    batches = [step.batch for _ in range(20) for step in list_steps(TrainingConfig(recency=1))]
    entries = torch.cat([DATASET.by_user.find_entries(batch.users, batch.targets)[0] for batch in batches])
    ages = 8 - entries % 8  # every user has 8 items, oldest first
    expected = 1 / torch.arange(1.0, 9)
    torch.testing.assert_close(ages.bincount()[1:] / len(ages), expected / expected.sum(), atol=0.01, rtol=0)
