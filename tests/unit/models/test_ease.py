import numpy as np
import torch

from nightshelf.models.ease import SPEC, Ease, EaseConfig
from nightshelf.testing.datasets import build_dataset
from tests.support.equations import compute_ease_scores

HISTORIES = [[3, 0, 5, 1, 6], [2], [6, 2, 3], [], [1, 3, 4, 0]]
ITEM_COUNT = 8


def test_ease_matches_ridge_regression_for_each_item():
    dataset = build_dataset(HISTORIES, ITEM_COUNT)
    ease = Ease(EaseConfig(l2=(2.0,)), len(HISTORIES), ITEM_COUNT)
    ease.fit(dataset)
    ease.prepare(dataset)
    scores = ease.score(torch.arange(len(HISTORIES)), torch.arange(ITEM_COUNT)[None])
    matrix = np.array([[item in history for item in range(ITEM_COUNT)] for history in HISTORIES], float)
    np.testing.assert_allclose(scores, compute_ease_scores(matrix, 2.0), atol=1e-5)


def test_note_reports_only_an_exceeded_item_limit():
    config = EaseConfig(max_items=1000)
    assert SPEC.get_limitation(config, 1000) is None
    assert "1,000" in SPEC.get_limitation(config, 1001)
