from dataclasses import replace

import pytest
import torch

from nightshelf.models.repeat_features import REPEAT_FEATURES, compute_pair_feature
from tests.support.datasets import build_dataset


@pytest.mark.parametrize("feature", REPEAT_FEATURES.values(), ids=REPEAT_FEATURES)
def test_compute_pair_feature_is_the_same_for_shared_and_per_user_candidates(feature):
    dataset = build_dataset([[0, 1, 2], [3, 1]], 5)
    dataset = replace(dataset, by_user=replace(dataset.by_user, counts=torch.tensor([2.0, 5, 3, 4, 2])))
    users = torch.arange(2)
    items = torch.arange(1, 5)
    shared = compute_pair_feature(feature, dataset, users, items[None])
    assert torch.equal(shared, compute_pair_feature(feature, dataset, users, items.expand(2, -1)))
    assert (shared > 0).tolist() == [[True, True, False, False], [True, False, True, False]]
