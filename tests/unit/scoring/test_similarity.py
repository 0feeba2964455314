from unittest.mock import patch

import pytest
import torch

from nightshelf.scoring.policy import GroupCap, RankingPolicy
from nightshelf.scoring.similarity import ItemSimilarity, compute_item_vectors
from tests.support.datasets import build_clustered_dataset, build_dataset


def find_nearest(dataset, items, policy):
    return ItemSimilarity(dataset, compute_item_vectors(dataset)).find_nearest(items, policy)


def test_find_nearest_returns_other_items_of_the_same_cluster():
    dataset, _ = build_clustered_dataset(8, 200)
    items = torch.arange(96)
    with patch("nightshelf.scoring.top_n._PAIRS_PER_CHUNK", 96 * 40):
        scores, similar_items = find_nearest(dataset, items, RankingPolicy(11))
    assert (similar_items % 8 == items[:, None] % 8).all()
    assert (similar_items != items[:, None]).all()
    assert (scores <= 1).all()


def test_find_nearest_returns_the_most_popular_items_for_an_isolated_item():
    dataset = build_dataset([[0], [1, 2], [2, 3], [2, 3]], 4)
    scores, similar_items = find_nearest(dataset, torch.arange(1), RankingPolicy(2))
    assert similar_items.tolist() == [[2, 3]]
    assert float(scores.max()) == pytest.approx(0, abs=1e-5)


def test_find_nearest_fills_ranks_without_evidence_with_the_most_popular_items():
    # The 100 disconnected pairs of items outnumber the vectors' dimensions.
    histories = [[2 * pair, 2 * pair + 1] for pair in range(100)] + [[200]] * 9 + [[201]] * 5
    _, similar_items = find_nearest(build_dataset(histories, 202), torch.arange(200), RankingPolicy(3))
    assert similar_items.tolist() == [[item ^ 1, 200, 201] for item in range(200)]


def test_find_nearest_applies_item_filters_but_not_caps():
    policy = RankingPolicy(
        2, eligible=torch.tensor([True, False, True, True]), caps=(GroupCap(torch.zeros(4, dtype=torch.long), 1),)
    )
    _, similar_items = find_nearest(build_dataset([[0, 1, 2, 3], [0, 1, 2], [0, 1]], 4), torch.arange(1), policy)
    assert similar_items.tolist() == [[2, 3]]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_find_nearest_on_cuda_returns_items_of_the_same_cluster():
    dataset, _ = build_clustered_dataset()
    _, similar_items = find_nearest(dataset.to(torch.device("cuda")), torch.arange(48), RankingPolicy(5))
    assert (similar_items % 4 == torch.arange(48)[:, None] % 4).all()
