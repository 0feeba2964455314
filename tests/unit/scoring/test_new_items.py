"""Items with no events, in the lists and in the similar items."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from nightshelf.models.matrix import Histories
from nightshelf.models.trending import Popularity
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.similarity import ItemSimilarity, compute_item_vectors
from nightshelf.scoring.top_n import compute_top_n
from tests.support.datasets import build_dataset
from tests.support.event_datasets import build_content

TITLES = ["Red mug", "Garden spade", "Tea towel", "Garden rake", "BLUE MUG", None]


def build_dataset_with_new_items():
    """Items 3, 4 and 5 are new."""
    dataset = build_dataset([[0], [1], [2, 1, 0]], 3)
    return dataset.with_items([f"i{item}" for item in range(len(TITLES))], build_content(TITLES))


def test_fallback_lists_new_items_by_content_after_the_items_with_events():
    dataset = build_dataset_with_new_items()
    lists = compute_top_n(Popularity.from_dataset(dataset), dataset, torch.tensor([0, 1]), RankingPolicy(3))
    assert lists.items.tolist() == [[1, 2, 4], [0, 2, 3]]
    assert lists.from_model.tolist() == [[True, True, False]] * 2


def test_similar_items_of_a_new_item_follow_its_content():
    dataset = build_dataset_with_new_items()
    similarity = ItemSimilarity(dataset, compute_item_vectors(dataset))
    scores, items = similarity.find_nearest(torch.tensor([3, 4, 5]), RankingPolicy(2))
    assert items[:2, 0].tolist() == [1, 0]
    assert scores.isfinite().all()


@given(st.lists(st.none() | st.text("ab é1-", max_size=40), min_size=1, max_size=8))
def test_content_similarities_are_symmetric_cosines(titles):
    items = torch.arange(len(titles))
    content = build_content(titles)
    similarities = content.compute_similarities(Histories.from_single_items(items), items[None])
    by_row = content.compute_similarities(Histories.from_single_items(items), items.repeat(len(items), 1))
    torch.testing.assert_close(similarities, by_row.T)
    assert 0 <= similarities.min() <= similarities.max() <= 1
