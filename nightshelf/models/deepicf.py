"""DeepICF (Xue et al. 2019): item-based collaborative filtering that represents a user by their history."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import Histories, compute_dot_products
from nightshelf.models.mlp import Mlp
from nightshelf.models.network import Batch, EmbeddingTable, Network, UserScoreFunction
from nightshelf.models.network_defaults import (
    FACTORIZATION_TRAINING,
    NETWORK_SEARCH_SPACE,
    NETWORK_TRAINING,
    PAPER_TRAINING,
)
from nightshelf.models.search_space import get_exponent_range, get_half_and_double_choices
from nightshelf.models.spec import ModelSpec
from nightshelf.schemas.model_configs import HistoryNetworkConfig, bounded_field

# exp() of this is still a normal float32, so that a sum of such terms has a logarithm.
_MIN_EXPONENT = -80.0


@dataclass(frozen=True, kw_only=True)
class DeepIcfConfig(HistoryNetworkConfig):
    """The hyperparameters of DeepICF."""

    name = "deepicf"

    pooling: Literal["average", "attention"] = "average"
    average_alpha: float = bounded_field(0.5, ge=0, le=1)
    attention_alpha: float = bounded_field(0.0, ge=0, le=1)
    attention_beta: float = bounded_field(0.8, ge=0, le=1)
    attention_units: int = bounded_field(16, ge=1)
    recency: float = bounded_field(0.0, ge=0)  # a history item has the weight recency_rank ** -recency
    batch_norm: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_norm and self.start_as_dot:
            raise ValueError("batch_norm needs start_as_dot = false")


class Fism(Network[DeepIcfConfig]):
    """DeepICF without the MLP: `n^-α Σ q_j · p_i + b_u + b_i`."""

    pairs_per_tile = 1 << 23

    def __init__(self, config: DeepIcfConfig, user_count: int, item_count: int) -> None:
        super().__init__(config, user_count, item_count)
        self.p = EmbeddingTable(item_count, config.dimensions, config.embedding_std)  # an item as a target
        self.q = EmbeddingTable(item_count, config.dimensions, config.embedding_std)  # an item in a history
        self.user_bias = EmbeddingTable(user_count, 1, std=0)
        self.item_bias = EmbeddingTable(item_count, 1, std=0)

    def forward(self, batch: Batch) -> Tensor:
        if self.can_share_sums(batch):
            logits = compute_dot_products(self.pool_block_by_average(batch), self.p(batch.items))
            return self.add_biases(logits, batch.users, batch.items)
        score_items = self._create_average_function(batch.dataset, batch.users, batch.targets)
        return batch.append_shared_logits(score_items(batch.items), score_items)

    def create_score_function(self, users: Tensor) -> UserScoreFunction:
        return self._create_average_function(self.dataset, users)

    def get_factorization(self) -> Fism:
        return self

    def get_weighted_histories(
        self, alpha: float, dataset: InteractionDataset, users: Tensor, targets: Tensor | None = None
    ) -> tuple[Histories, Tensor]:
        """Return the histories of `users`, and each entry's weight `r (Σ r²)^-α`, where `r = age^-recency`.

        Args:
            alpha: The normalization exponent α. With a recency of 0, each weight is `n^-α`.
            targets: The item [B] to exclude from each history, in training.
        """
        config = self.config
        matrix = dataset.by_user
        histories = matrix.get_histories(users, config.history_cap, targets, config.history == "earlier")
        r = histories.fill_padding(
            matrix.compute_recency_ranks(histories).to(self.q.weight.dtype) ** -config.recency, 0
        )
        scales = histories.sum_by_history(r.square()).clamp(min=torch.finfo(r.dtype).tiny) ** -alpha
        return histories, r * scales.index_select(0, histories.batch_indices)

    def pool_by_average(self, dataset: InteractionDataset, users: Tensor, targets: Tensor | None = None) -> Tensor:
        """Return `n^-α Σ q_j` over each history: [B, K]."""
        histories, weights = self.get_weighted_histories(self.config.average_alpha, dataset, users, targets)
        return histories.pool_embeddings(self.q.weight, weights)

    def can_share_sums(self, batch: Batch) -> bool:
        """Return whether `batch` is a block of full histories, so that each user's sum is computed once."""
        config = self.config
        return (
            batch.is_block
            and config.history == "all"
            and not config.recency
            and int(batch.dataset.by_user.lengths.max()) <= config.history_cap
        )

    def pool_block_by_average(self, batch: Batch) -> Tensor:
        """Return `n^-α Σ q_j` [B, K] for a block, as each user's full sum minus the target."""
        by_user = batch.dataset.by_user
        users, rows = batch.users.unique(return_inverse=True)
        has_target = by_user.find_entries(batch.users, batch.targets)[1]
        summed = by_user.get_histories(users).pool_embeddings(self.q.weight).index_select(0, rows)
        without_target: Tensor = summed - has_target[:, None] * self.q(batch.targets)
        return without_target * self.compute_block_scales(batch, self.config.average_alpha, has_target)

    def compute_block_scales(self, batch: Batch, alpha: float, has_target: Tensor) -> Tensor:
        """Return `n^-α` [B, 1]. `has_target` [B] marks the histories that contain their target."""
        n = batch.dataset.by_user.lengths[batch.users] - has_target.long()
        return n.clamp(min=1).to(self.q.weight.dtype)[:, None] ** -alpha

    def add_biases(self, logits: Tensor, users: Tensor, items: Tensor) -> Tensor:
        """Add `b_u + b_i` to `logits` [B, C] in place, and return them."""
        return logits.to(self.q.weight.dtype).add_(self.user_bias(users)).add_(self.item_bias(items)[..., 0])

    def _create_average_function(
        self, dataset: InteractionDataset, users: Tensor, targets: Tensor | None = None
    ) -> UserScoreFunction:
        pooled = self.pool_by_average(dataset, users, targets)
        return lambda items: self.add_biases(compute_dot_products(pooled, self.p(items)), users, items)


class DeepIcf(Network[DeepIcfConfig]):
    """Pools the products of the history's items with the target, and scores the result with an MLP."""

    user_tables = ("fism.user_bias.weight",)
    item_tables = ("fism.p.weight", "fism.q.weight", "fism.item_bias.weight")

    def __init__(self, config: DeepIcfConfig, user_count: int, item_count: int) -> None:
        super().__init__(config, user_count, item_count)
        self.fism = Fism(config, user_count, item_count)
        self.mlp = Mlp(config.dimensions, config.layers, batch_norm=config.batch_norm)
        if config.pooling == "attention":
            self.attention = Mlp(config.dimensions, [config.attention_units])
            # s = hᵀ ReLU(W v + b) has no outer bias, and the smoothed softmax would not cancel one.
            self.attention.linears[-1].register_parameter("bias", None)
        if config.start_as_dot:
            self.mlp.initialize_as_linear(torch.ones(config.dimensions))

    def forward(self, batch: Batch) -> Tensor:
        pool_history: UserScoreFunction  # items to e: [B, C, K]
        if self.fism.can_share_sums(batch):
            pool_history = partial(self._multiply_by_targets, self._pool_block(batch))
        elif self.config.pooling == "attention":
            alpha = self.config.attention_alpha
            histories, weights = self.fism.get_weighted_histories(alpha, batch.dataset, batch.users, batch.targets)
            pool_history = partial(self._pool_by_attention, histories, weights)
        else:
            pooled = self.fism.pool_by_average(batch.dataset, batch.users, batch.targets)
            pool_history = partial(self._multiply_by_targets, pooled)
        score_items = self._create_output_function(batch.users, pool_history)
        return batch.append_shared_logits(score_items(batch.items), score_items)

    def create_score_function(self, users: Tensor) -> UserScoreFunction:
        if self.config.pooling == "attention":
            histories, weights = self.fism.get_weighted_histories(self.config.attention_alpha, self.dataset, users)
            return self._create_output_function(users, self._create_shared_attention_function(histories, weights))
        apply_mlp = self.mlp.create_product_function(self.fism.pool_by_average(self.dataset, users), self.fism.p)
        return lambda items: self.fism.add_biases(apply_mlp(items), users, items)

    def can_score(self, users: Tensor) -> Tensor:
        return self.dataset.by_user.lengths[users] > 0

    def get_factorization(self) -> Fism:
        return self.fism

    def reindex_tables(self, user_rows: Tensor, item_rows: Tensor) -> None:
        super().reindex_tables(user_rows, item_rows)
        self.fism.known_users = torch.ones_like(self.known_users)
        self.fism.known_items = self.known_items

    def _create_output_function(self, users: Tensor, pool_history: UserScoreFunction) -> UserScoreFunction:
        """Return the function that computes `zᵀ MLP(e) + b_u + b_i`."""
        return lambda items: self.fism.add_biases(self.mlp(pool_history(items))[..., 0], users, items)

    def _multiply_by_targets(self, pooled: Tensor, items: Tensor) -> Tensor:
        """Return `n^-α Σ q_j ⊙ p_i`, with `p_i` factored out of the sum."""
        e: Tensor = pooled[:, None] * self.fism.p(items)
        return e

    def _pool_by_attention(self, histories: Histories, weights: Tensor, items: Tensor) -> Tensor:
        """Return `n^-α Σ a_j v_j`, with `a_j = exp(s_j − β logsumexp(s))`."""
        batch_indices = histories.batch_indices
        user_count = len(histories.lengths)
        p = self.fism.p(items).expand(user_count, -1, -1).index_select(0, batch_indices)
        v: Tensor = self.fism.q(histories.column_indices)[:, None] * p  # [T, C, K]
        s = histories.fill_padding(self.attention(v)[..., 0].to(v.dtype), _MIN_EXPONENT)  # [T, C]
        max_s = s.new_zeros(user_count, s.shape[1]).scatter_reduce(
            0, batch_indices[:, None].expand_as(s), s.detach(), "amax", include_self=False
        )[batch_indices]
        logsumexp = max_s + histories.sum_by_history((s - max_s).exp()).index_select(0, batch_indices).log()
        a = (s - self.config.attention_beta * logsumexp).exp()
        return histories.sum_by_history((weights[:, None] * a)[..., None] * v)

    def _pool_block(self, batch: Batch) -> Tensor:
        """Return `n^-α Σ a_j q_j` for each example, from the sums for all of the block's users and items."""
        if self.config.pooling == "average":
            return self.fism.pool_block_by_average(batch)
        by_user = batch.dataset.by_user
        q = self.fism.q.weight
        users, rows = batch.users.unique(return_inverse=True)
        items, columns = batch.targets.unique(return_inverse=True)
        all_items = torch.arange(len(q), device=q.device)[None]
        s = self.attention.create_product_function(self.fism.p(items), self.fism.q)(all_items).T  # [J, C]
        max_s = s.detach().amax(0)
        # No item attends to itself.
        shifted = (s - max_s).to(q.dtype).clamp(min=_MIN_EXPONENT).exp().scatter(0, items[None], 0)
        table = shifted[..., None] * functional.pad(q, (0, 1), value=1)[:, None]  # the last column sums the weights
        sums = by_user.get_histories(users).pool_embeddings(table.flatten(1)).view(-1, table.shape[2])
        summed, total = sums.index_select(0, rows * len(items) + columns).split([q.shape[1], 1], dim=1)
        beta = self.config.attention_beta
        has_target = by_user.find_entries(batch.users, batch.targets)[1]
        scale = ((1 - beta) * max_s[columns, None] - beta * total.where(total > 0, 1).log()).exp()
        pooled: Tensor = (
            summed * scale * self.fism.compute_block_scales(batch, self.config.attention_alpha, has_target)
        )
        return pooled

    def _create_shared_attention_function(self, histories: Histories, weights: Tensor) -> UserScoreFunction:
        """Return a pooling function that computes `s_j` once for all users: it depends only on the two items."""
        unique_items, rows = histories.column_indices.unique(return_inverse=True)
        q = self.fism.q(unique_items)  # [J, K]
        attention = self.attention.create_product_function(q, self.fism.p)
        beta = self.config.attention_beta

        def pool_history(items: Tensor) -> Tensor:
            if len(items) > 1 or not len(unique_items):
                return self._pool_by_attention(histories, weights, items)
            s = attention(items)  # [J, C]
            max_s = s.amax(0)
            shifted = (s - max_s).clamp(min=_MIN_EXPONENT).exp().contiguous()
            total = histories.pool_embeddings(shifted, rows=rows).clamp(min=torch.finfo(s.dtype).tiny)  # [B, C]
            summed = histories.pool_embeddings((shifted[..., None] * q[:, None]).flatten(1), weights, rows)
            scale = ((1 - beta) * max_s).exp() * total**-beta
            e: Tensor = summed.unflatten(1, (items.shape[1], -1)) * scale[..., None] * self.fism.p(items)
            return e

        return pool_history


_PRESETS = {
    "paper": DeepIcfConfig(
        dimensions=16,
        layers=(64, 32, 16),
        batch_norm=True,
        history_cap=4096,
        validation_negatives=99,
        warm_start=replace(PAPER_TRAINING, learning_rate=0.01, block_items=256, average_weights=False),
        training=replace(PAPER_TRAINING, block_items=32, average_weights=False),
    ),
    "default": DeepIcfConfig(
        layers=(32, 16),
        start_as_dot=True,
        history="earlier",
        history_cap=64,
        recency=0.7,
        trend_weight="auto",
        novelty_weight="auto",
        # The histories already encode recency, so old examples are nearly as useful as new ones.
        warm_start=replace(
            FACTORIZATION_TRAINING,
            recency=0.2,
            shared_negatives=768,
            seen="earlier",
            epochs=7,
            patience=2,
            epoch_share=1,
        ),
        training=replace(NETWORK_TRAINING, recency=0.2, seen="earlier"),
    ),
}

SPEC = ModelSpec(
    name="deepicf",
    tie_break_rank=40,
    example_kind="pairs",
    config_class=DeepIcfConfig,
    presets=_PRESETS,
    builder=DeepIcf,
    search_space={
        **NETWORK_SEARCH_SPACE,
        "history_cap": get_half_and_double_choices,
        "recency": get_exponent_range,
    },
)
