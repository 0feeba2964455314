from dataclasses import replace

import torch

from nightshelf.models.trending import Trending, TrendingConfig
from nightshelf.testing.datasets import build_dataset


def test_trending_ranks_by_trend_for_all_users():
    dataset = replace(build_dataset([[3, 0, 1], [3]], 4), trend=torch.tensor([1.0, 8, 3, 0]))
    trending = Trending(TrendingConfig(), 2, 4)
    trending.prepare(dataset)
    scores = trending.score(torch.arange(2), torch.arange(4)[None])
    assert scores.argsort(descending=True).tolist() == [[1, 2, 0, 3]] * 2
