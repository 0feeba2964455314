"""Item-based nearest neighbors on co-occurrence counts. Its cost is linear in the number of items."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import Histories, compute_offsets
from nightshelf.models.pair_values import PairValues
from nightshelf.models.scorer import Estimator
from nightshelf.models.search_space import FloatRange, get_exponent_range, get_half_and_double_choices
from nightshelf.models.spec import ModelSpec
from nightshelf.schemas.model_configs import ModelConfig, bounded_field

_PRODUCTS_PER_BLOCK = 1 << 23
_MIN_SCORE_FRACTION = 0.02  # of the user's best score; it bounds the log-odds


@dataclass(frozen=True, kw_only=True)
class ItemKnnConfig(ModelConfig):
    """The hyperparameters of item-based nearest neighbors."""

    name = "item_knn"

    neighbors: int = bounded_field(50, ge=1, le=1000)
    history_cap: int = bounded_field(50, ge=2)
    popularity_exponent: float = bounded_field(0.3, ge=0, le=1)
    recency: float = bounded_field(0.5, ge=0)  # a history item has the weight recency_rank ** -recency


class ItemKnn(Estimator):
    """Scores an item by its similarity to the user's newest items, if it is among their nearest neighbors."""

    item_tables = ("slots", "neighbor_slots", "similarities")

    slots: Tensor
    neighbor_slots: Tensor
    similarities: Tensor

    def __init__(self, config: ItemKnnConfig, user_count: int, item_count: int) -> None:
        super().__init__(user_count, item_count)
        self.config = config
        # A slot is an item's index at training time + 1, which survives remapping. The slot 0 is padding.
        self.slots = nn.Buffer(torch.arange(1, item_count + 1))
        self.neighbor_slots = nn.Buffer(torch.zeros(item_count, config.neighbors, dtype=torch.int32))
        self.similarities = nn.Buffer(torch.zeros(item_count, config.neighbors))

    def fit(self, dataset: InteractionDataset) -> None:
        """Keep each item i's largest `count(i, j) / (count(i)^0.5 count(j)^popularity_exponent)`.

        A user adds `1 / sqrt(history length)` to the counts of their newest `history_cap` items.
        """
        from scipy.sparse import csr_array  # only training needs it

        users = torch.arange(len(dataset.user_ids), device=dataset.device)
        histories = dataset.by_user.get_histories(users, self.config.history_cap)
        values = histories.lengths[histories.batch_indices] ** -0.25
        arrays = (values, histories.column_indices, compute_offsets(histories.lengths))
        by_user = csr_array(tuple(array.cpu().numpy() for array in arrays), shape=(len(users), len(self.slots)))
        by_item = by_user.T.tocsr()
        counts = (by_item * by_item).sum(1).clip(min=1e-6)
        row_factors = counts**-0.5
        column_factors = counts**-self.config.popularity_exponent

        product_counts = (by_item > 0) @ np.diff(by_user.indptr).astype(np.int64)
        block_indices = product_counts.cumsum() // _PRODUCTS_PER_BLOCK
        block_starts = np.unique(block_indices, return_index=True)[1]
        self.neighbor_slots.zero_()
        self.similarities.zero_()
        for start, end in pairwise([*block_starts, len(self.slots)]):
            block = (by_item[start:end] @ by_user).tocoo()
            is_other = block.row + start != block.col
            items = block.row[is_other].astype(np.int64) + start
            neighbors = block.col[is_other]
            similarities = block.data[is_other] * row_factors[items] * column_factors[neighbors]
            self._store_nearest(items, neighbors, similarities.astype(np.float32))

    def prepare(self, dataset: InteractionDataset) -> None:
        super().prepare(dataset)
        slot_count = int(max(self.slots.max(), self.neighbor_slots.max())) + 1
        self._item_by_slot = self.slots.new_full((slot_count,), -1)
        self._item_by_slot[self.slots] = torch.arange(len(self.slots), device=self.slots.device)
        self._item_by_slot[0] = -1

    def sum_similarities(self, histories: Histories, entry_weights: Tensor) -> PairValues:
        """Return the scores of the neighbors of `histories`, under each column of `entry_weights` [T, F]."""
        neighbors = self._item_by_slot[self.neighbor_slots[histories.column_indices]]
        entries, ranks = (neighbors >= 0).nonzero(as_tuple=True)
        values = self.similarities[histories.column_indices[entries], ranks, None] * entry_weights[entries]
        rows = histories.batch_indices[entries]
        return PairValues.from_entries(len(histories.lengths), rows, neighbors[entries, ranks], values)

    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        return self._score_neighbors(users).gather_values(candidates)[..., 0]

    def compute_log_odds(self, users: Tensor, candidates: Tensor) -> Tensor:
        scores = self._score_neighbors(users)
        fractions = scores.gather_values(candidates)[..., 0] / scores.compute_row_maxima().clamp(min=1e-9)
        return fractions.add_(_MIN_SCORE_FRACTION).log_()

    def has_user_evidence(self, users: Tensor) -> Tensor:
        histories = self.dataset.by_user.get_histories(users, self.config.history_cap)
        return histories.sum_by_history(self.similarities[histories.column_indices, 0]) > 0

    def has_evidence(self, users: Tensor, candidates: Tensor) -> Tensor:
        return self.score(users, candidates) > 0

    def _score_neighbors(self, users: Tensor) -> PairValues:
        by_user = self.dataset.by_user
        histories = by_user.get_histories(users, self.config.history_cap)
        return self.sum_similarities(
            histories, by_user.compute_recency_ranks(histories)[:, None] ** -self.config.recency
        )

    def _store_nearest(self, items: Any, neighbors: Any, similarities: Any) -> None:
        """Store the best of the pairs in these three arrays, which are sorted by item."""
        order = np.argsort((items << 32) - similarities.view(np.int32), kind="stable")
        ranks = np.arange(len(items)) - np.searchsorted(items, np.arange(len(self.slots)))[items]
        is_nearest = ranks < self.config.neighbors
        indices = (torch.from_numpy(items[is_nearest]), torch.from_numpy(ranks[is_nearest]))
        self.neighbor_slots[indices] = torch.from_numpy(neighbors[order[is_nearest]] + 1).to(self.neighbor_slots)
        self.similarities[indices] = torch.from_numpy(similarities[order[is_nearest]]).to(self.similarities)


SPEC = ModelSpec(
    name="item_knn",
    tie_break_rank=25,
    is_baseline=True,
    config_class=ItemKnnConfig,
    presets={"default": ItemKnnConfig()},
    builder=ItemKnn,
    search_space={
        "neighbors": get_half_and_double_choices,
        "history_cap": get_half_and_double_choices,
        "popularity_exponent": FloatRange(0, 1),
        "recency": get_exponent_range,
    },
)
