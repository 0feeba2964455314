import torch
from hypothesis import given
from hypothesis import strategies as st

from nightshelf.models import item_knn
from nightshelf.models.item_knn import ItemKnn, ItemKnnConfig
from tests.support.datasets import build_clustered_dataset, build_dataset

ITEM_COUNT = 7


def fit_and_score(dataset, **config_values):
    model = ItemKnn(ItemKnnConfig(**config_values), len(dataset.user_ids), len(dataset.item_ids))
    model.fit(dataset)
    model.prepare(dataset)
    return model.score(torch.arange(len(dataset.user_ids)), torch.arange(len(dataset.item_ids))[None])


@given(st.lists(st.lists(st.integers(0, ITEM_COUNT - 1), unique=True, min_size=1), min_size=1, max_size=8))
def test_item_knn_equals_its_dense_equation(histories):
    matrix = torch.tensor([[float(item in history) for item in range(ITEM_COUNT)] for history in histories])
    counts = matrix.T @ (matrix / matrix.sum(1, keepdim=True).sqrt())
    item_counts = counts.diagonal().clamp(min=1e-6)
    similarities = (counts / item_counts[:, None] ** 0.5 / item_counts**0.3).fill_diagonal_(0)
    torch.testing.assert_close(
        fit_and_score(build_dataset(histories, ITEM_COUNT), recency=0), matrix @ similarities
    )


def test_item_knn_keeps_only_the_nearest_neighbors():
    dataset = build_dataset([[0], [0, 1], [0, 1], [0, 2]], 3)
    assert (fit_and_score(dataset, neighbors=1)[0] > 0).tolist() == [False, True, False]


def test_item_knn_does_not_depend_on_the_block_size(monkeypatch):
    dataset, _ = build_clustered_dataset()
    expected = fit_and_score(dataset)
    monkeypatch.setattr(item_knn, "_PRODUCTS_PER_BLOCK", 500)
    assert torch.equal(fit_and_score(dataset), expected)
