import math

import pytest
import torch

from nightshelf.training.losses import LOSSES


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("log", (math.log1p(math.exp(-2)) + math.log1p(math.exp(1)) + math.log(2)) / 3),
        ("bpr", (math.log1p(math.exp(-1)) + math.log1p(math.exp(-2))) / 2),
        ("softmax", -math.log(math.exp(2) / (math.exp(2) + math.exp(1) + 1))),
    ],
)
def test_loss_matches_its_formula(name, expected):
    assert LOSSES[name](torch.tensor([[2.0, 1.0, 0.0]]), 1).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "second_negative", "expected_ratio"),
    [("log", 1.0, 1), ("bpr", -math.inf, 0.5), ("softmax", -math.inf, 1)],
)
def test_loss_counts_each_of_two_equal_positives(name, second_negative, expected_ratio):
    single_loss = LOSSES[name](torch.tensor([[2.0, 1.0]]), 1).item()
    double_loss = LOSSES[name](torch.tensor([[2.0, 2.0, 1.0, second_negative]]), 2).item()
    assert double_loss == pytest.approx(single_loss * expected_ratio)
