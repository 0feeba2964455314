"""The base class of the networks, and the batch that they train on."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from nightshelf.models.collaborative_scorer import CollaborativeScorer
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import prefers_sparse_gradient
from nightshelf.models.score_features import add_score_features
from nightshelf.models.scorer import Scorer
from nightshelf.schemas.model_configs import NetworkConfig

_MIN_GPU_PAIRS_PER_TILE = 1 << 18  # enough to saturate a GPU

type UserScoreFunction = Callable[[Tensor], Tensor]  # items [B or 1, C] to logits [B, C]


@dataclass(frozen=True)
class Batch:
    """B examples. Column 0 of `items` is each one's target, which its histories exclude."""

    dataset: InteractionDataset
    users: Tensor  # [B]
    items: Tensor  # [B, C]
    partners: Tensor | None = None  # [B, C] the j of each triple (u, i, j)
    shared_negatives: Tensor | None = None  # [1, S] negatives that all examples share
    is_block: bool = False  # whether C is 1 and the examples are pairs of a few users and a few items

    @property
    def targets(self) -> Tensor:
        return self.items[:, 0]

    def append_shared_logits(self, logits: Tensor, score_items: UserScoreFunction) -> Tensor:
        """Return [B, C + S]: `logits` [B, C], followed by the result of `score_items` for the shared items."""
        return (
            logits
            if self.shared_negatives is None
            else torch.cat([logits, score_items(self.shared_negatives)], dim=1)
        )


class Network[ConfigT: NetworkConfig](CollaborativeScorer):
    """A scorer that the training loop fits."""

    # The pairs in one call of the score function: few enough that its temporary tensors fit in the CPU cache.
    pairs_per_tile: ClassVar[int] = 1 << 14

    def __init__(self, config: ConfigT, user_count: int, item_count: int) -> None:
        super().__init__(user_count, item_count)
        self.config = config

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """Return the training logits [B, C + S], computed by the model's equations."""

    @abstractmethod
    def create_score_function(self, users: Tensor) -> UserScoreFunction:
        """Precompute what depends only on `users` [B], and return the function that scores items for them."""

    @abstractmethod
    def get_factorization(self) -> Network[ConfigT]:
        """Return the dot-product model that shares this one's embedding tables. The warm start trains it."""

    def get_retrieval_scorer(self) -> Scorer:
        factorization = self.get_factorization()
        factorization.prepare(self.full_dataset)
        return factorization

    @torch.no_grad()
    def compute_log_odds(self, users: Tensor, candidates: Tensor) -> Tensor:
        score_items = self.create_score_function(users)
        pair_count = self.pairs_per_tile if users.is_cpu else max(self.pairs_per_tile, _MIN_GPU_PAIRS_PER_TILE)
        tile_width = max(1, pair_count // len(users))
        tiles = [score_items(tile) for tile in candidates.split(tile_width, dim=1)]
        return torch.cat(tiles, dim=1) if len(tiles) > 1 else tiles[0]

    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        log_odds = self.compute_log_odds(users, candidates)
        return add_score_features(log_odds, self.config, self.full_dataset, users, candidates)

    @contextmanager
    def disable_features(self) -> Iterator[None]:
        """Omit the score features inside the block, in nested networks too. Call `prepare` inside it."""
        original_configs = {module: module.config for module in self.modules() if isinstance(module, Network)}
        for network, config in original_configs.items():
            network.config = config.without_features()
        try:
            yield
        finally:
            for network, config in original_configs.items():
                network.config = config


class EmbeddingTable(nn.Embedding):
    """An embedding with normal initialization, whose gradient is sparse where that is faster."""

    def __init__(self, row_count: int, dimensions: int, std: float) -> None:
        super().__init__(row_count, dimensions, _weight=torch.empty(row_count, dimensions).normal_(std=std))

    def forward(self, rows: Tensor) -> Tensor:
        if prefers_sparse_gradient(self.weight, rows):
            return functional.embedding(rows, self.weight, sparse=True)
        # The backward pass of `index_select` takes half the time of that of `embedding`.
        return self.weight.index_select(0, rows.flatten()).view(*rows.shape, self.embedding_dim)
