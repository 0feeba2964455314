"""EASE (Steck 2019): a closed-form item-to-item regression."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import Histories, InteractionMatrix
from nightshelf.models.scorer import Estimator
from nightshelf.models.search_space import create_log_range_rule
from nightshelf.models.spec import ModelSpec
from nightshelf.schemas.model_configs import (
    ModelConfig,
    bounded_field,
)

_USERS_PER_BLOCK = 2048
_MIN_PROBABILITY = 0.02
# One shared user gives a weight of about 1 / (the history item's users + l2). A weight below this fraction of
# that is rounding error of the inversion, or the effect of a long chain of users.
_MIN_EVIDENCE_FRACTION = 0.01
_WEIGHTS_PER_CHUNK = 1 << 22


@dataclass(frozen=True, kw_only=True)
class EaseConfig(ModelConfig):
    """The hyperparameters of EASE. Validation selects one value of `l2`."""

    name = "ease"

    l2: tuple[float, ...] = bounded_field((300.0, 30.0, 100.0, 1000.0, 3000.0), min_length=1)
    max_items: int = bounded_field(8192, ge=1)

    def __post_init__(self) -> None:
        if min(self.l2) <= 0:
            raise ValueError(f"each l2 must be above zero, not {min(self.l2)}")

    def list_variants(self) -> list[Self]:
        return [replace(self, l2=(l2,)) for l2 in self.l2]


class Ease(Estimator):
    """EASE on the `max_items` most popular items, because fitting takes time cubic in their number."""

    item_tables = ("slots",)

    slots: Tensor
    weights: Tensor

    def __init__(self, config: EaseConfig, user_count: int, item_count: int) -> None:
        super().__init__(user_count, item_count)
        self.config = config
        kept_count = min(item_count, config.max_items)
        self.slots = nn.Buffer(torch.zeros(item_count, dtype=torch.long))  # row in `weights` + 1; 0 if omitted
        self.weights = nn.Buffer(torch.zeros(kept_count, kept_count))

    def fit(self, dataset: InteractionDataset) -> None:
        """Compute `B = I − P / diag(P)`, with `P = (XᵀX + λI)⁻¹`."""
        kept_count = len(self.weights)
        kept_items = self.compute_item_priorities(dataset).argsort(descending=True, stable=True)[:kept_count]
        self.slots.zero_()
        self.slots[kept_items] = torch.arange(1, kept_count + 1, device=kept_items.device)
        gram = self._compute_gram_matrix(dataset.by_user.restrict_to(self.get_item_mask()))
        gram.diagonal().add_(self.config.l2[0])
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        self.weights.copy_(inverse / -inverse.diagonal()).fill_diagonal_(0)

    def compute_item_priorities(self, dataset: InteractionDataset) -> Tensor:
        """Return [items]: the values by which the largest `max_items` are kept."""
        return dataset.popularity

    def prepare(self, dataset: InteractionDataset) -> None:
        super().prepare(dataset)
        self._by_user = dataset.by_user.restrict_to(self.get_item_mask())
        self._min_weights = _MIN_EVIDENCE_FRACTION / (dataset.popularity + self.config.l2[0])  # [items]
        self._has_neighbor = self.weights.amax(1)[self.slots - 1] > self._min_weights  # [items]

    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        histories = self._by_user.get_histories(users)
        scores = histories.pool_embeddings(
            self.weights, _get_strengths(self._by_user, histories), self.slots[histories.column_indices] - 1
        )
        return scores.gather(1, (self.slots[candidates] - 1).clamp(min=0).expand(len(users), -1))

    def compute_log_odds(self, users: Tensor, candidates: Tensor) -> Tensor:
        """Return the log of the score, which estimates a probability but may be negative."""
        return (self.score(users, candidates).relu() * self.get_item_mask()[candidates] + _MIN_PROBABILITY).log()

    def can_score(self, users: Tensor) -> Tensor:
        return self._by_user.lengths[users] > 0

    def get_item_mask(self) -> Tensor:
        return self.slots > 0

    def has_user_evidence(self, users: Tensor) -> Tensor:
        histories = self._by_user.get_histories(users)
        return histories.sum_by_history(self._has_neighbor[histories.column_indices].long()) > 0

    def has_evidence(self, users: Tensor, candidates: Tensor) -> Tensor:
        """Return [B, C]: whether an item of the history has a positive weight for the candidate."""
        histories = self._by_user.get_histories(users)
        rows = self.slots[histories.column_indices, None] - 1  # [T, 1]
        min_weights = self._min_weights[histories.column_indices, None]
        chunk_width = max(1, _WEIGHTS_PER_CHUNK // max(1, len(rows)))
        chunks = []
        for columns in (self.slots[candidates] - 1).split(chunk_width, dim=1):
            weights = self.weights[rows, columns if len(columns) == 1 else columns[histories.batch_indices]]
            chunks.append(histories.sum_by_history((weights > min_weights).float()) > 0)
        return torch.cat(chunks, dim=1) & self.get_item_mask()[candidates]

    def _compute_gram_matrix(self, by_user: InteractionMatrix) -> Tensor:
        """Compute `XᵀX`, as a sparse matrix times a dense one for each block of users."""
        gram = torch.zeros_like(self.weights)
        # In a sparse log most users have one item, and add only to the diagonal.
        single_entries = by_user.offsets[:-1][by_user.lengths == 1]
        values = (
            gram.new_ones(len(single_entries)) if by_user.strengths is None else by_user.strengths[single_entries]
        )
        gram.diagonal().index_add_(0, self.slots[by_user.column_indices[single_entries]] - 1, values.square())
        for users in (by_user.lengths > 1).nonzero()[:, 0].split(_USERS_PER_BLOCK):
            histories = by_user.get_histories(users)
            slots = self.slots[histories.column_indices] - 1
            dense = gram.new_zeros(len(users), len(gram))
            strengths = _get_strengths(by_user, histories)
            dense[histories.batch_indices, slots] = 1 if strengths is None else strengths
            transposed = InteractionMatrix.from_entries(
                len(gram), slots, histories.batch_indices, torch.zeros_like(slots), strengths=strengths
            )
            columns = transposed.get_histories(torch.arange(len(gram), device=gram.device))
            gram += columns.pool_embeddings(dense, _get_strengths(transposed, columns))
        return gram


def _get_strengths(matrix: InteractionMatrix, histories: Histories) -> Tensor | None:
    return None if matrix.strengths is None else matrix.strengths[histories.entry_indices]


def _describe_item_limit(config: EaseConfig, item_count: int) -> str | None:
    if item_count <= config.max_items:
        return None
    return f"limited to the {config.max_items:,} most popular items"


SPEC = ModelSpec(
    name="ease",
    tie_break_rank=30,
    is_baseline=True,
    config_class=EaseConfig,
    presets={"default": EaseConfig()},
    builder=Ease,
    search_space={"l2": create_log_range_rule(30)},
    describe_limitation=_describe_item_limit,
)
