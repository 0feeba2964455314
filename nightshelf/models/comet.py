"""COMET (Lin et al. 2023): convolutions over the stacked histories of the user and of the item."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.factorization import IdNetwork
from nightshelf.models.matrix import Histories, compute_dot_products, prefers_sparse_gradient
from nightshelf.models.mlp import Mlp
from nightshelf.models.network import Batch, UserScoreFunction
from nightshelf.models.network_defaults import (
    FACTORIZATION_TRAINING,
    NETWORK_SEARCH_SPACE,
    PAPER_TRAINING,
)
from nightshelf.models.search_space import get_half_and_double_choices
from nightshelf.models.spec import ModelSpec
from nightshelf.schemas.model_configs import (
    HistoryNetworkConfig,
    bounded_field,
)

_ITEMS_PER_BLOCK = 1024


@dataclass(frozen=True, kw_only=True)
class CometConfig(HistoryNetworkConfig):
    """The hyperparameters of COMET."""

    name = "comet"

    filters: int = bounded_field(8, ge=1)
    filter_widths: tuple[int, ...] = bounded_field((1, 8, 32, 128), min_length=1)
    user_pooling: Literal["max", "none"] = "max"
    dropout: float = bounded_field(0.0, ge=0, lt=1)
    item_history_cap: int | None = bounded_field(None, ge=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= min(self.filter_widths) <= self.dimensions:
            raise ValueError(
                f"filter_widths must be 1 or more, and one of them no wider than dimensions ({self.dimensions}), "
                f"but is {list(self.filter_widths)}"
            )


class Tower(nn.Module):
    """Encodes the H × K map of a history's embeddings as a vector of size K."""

    def __init__(self, config: CometConfig, height: int, pooled: bool) -> None:
        super().__init__()
        self.height = height
        self.pooled = pooled
        widths = [width for width in config.filter_widths if width <= config.dimensions]
        # A filter is as high as the map, so the rows are its channels and it slides along the embedding.
        banks = [nn.Conv1d(height, config.filters, width) for width in widths]
        self.filters = nn.ModuleList(banks)
        self._banks = banks
        self.dropout = nn.Dropout(config.dropout)
        position_count = sum(1 if pooled else config.dimensions - width + 1 for width in widths)
        self.mlp = Mlp(position_count * config.filters, config.layers, config.dimensions)
        if not pooled:
            # Each filter starts as a weighted average of the rows, with a faster decay than the previous one.
            decays = functional.normalize(
                torch.arange(1.0, height + 1) ** -torch.linspace(0, 3, config.filters)[:, None]
            )
            for bank, width in zip(banks, widths, strict=True):
                bank.weight.data.copy_(decays[..., None] / width)
                nn.init.zeros_(bank.get_parameter("bias"))
        if config.start_as_dot:
            for parameter in self.mlp.linears[-1].parameters():
                nn.init.zeros_(parameter)

    def forward(self, table: nn.Embedding, histories: Histories) -> Tensor:
        column_indices, is_present = histories.to_padded(self.height)  # [B, H], newest first
        convolve = _convolve_by_fft if any(bank.kernel_size[0] > 1 for bank in self._banks) else _convolve_pointwise
        feature_maps = convolve(self._banks, table, column_indices, is_present)  # each [B, filters, positions]
        if self.pooled:
            feature_maps = [features.max(-1).values.relu() for features in feature_maps]
        vector: Tensor = self.mlp(
            self.dropout(torch.cat([features.flatten(1) for features in feature_maps], dim=1))
        )
        return vector


def _convolve_pointwise(
    banks: list[nn.Conv1d], table: nn.Embedding, column_indices: Tensor, is_present: Tensor
) -> list[Tensor]:
    """Apply filters of width 1, which are weighted sums of the map's rows. Padding rows count as zeros."""
    maps = table(column_indices)
    return [
        torch.baddbmm(bank.get_parameter("bias")[:, None], bank.weight[..., 0] * is_present[:, None], maps)
        for bank in banks
    ]


def _convolve_by_fft(
    banks: list[nn.Conv1d], table: nn.Embedding, column_indices: Tensor, is_present: Tensor
) -> list[Tensor]:
    """Apply filters of any width by FFT. At the paper's size, that takes an eighth of the direct operations."""
    size = table.embedding_dim
    if prefers_sparse_gradient(table.weight, column_indices):
        maps = torch.fft.rfft(table(column_indices))
    else:
        maps = (
            torch.fft.rfft(table.weight)
            .index_select(0, column_indices.flatten())
            .view(*column_indices.shape, size // 2 + 1)
        )
    filters = torch.cat([torch.fft.rfft(bank.weight, size) for bank in banks]).conj()
    circular = torch.fft.irfft(torch.einsum("bhk,fhk->bfk", maps * is_present[..., None], filters), size)
    return [
        features[..., : size - bank.kernel_size[0] + 1] + bank.get_parameter("bias")[:, None]
        for bank, features in zip(banks, circular.chunk(len(banks), dim=1), strict=True)
    ]


class Comet(IdNetwork[CometConfig]):
    """Adds a tower's encoding of the history to each of the two embeddings, and takes their weighted product."""

    pairs_per_tile = 1 << 23

    def __init__(self, config: CometConfig, user_count: int, item_count: int) -> None:
        super().__init__(config, user_count, item_count)
        self.user_tower = Tower(config, config.history_cap, pooled=config.user_pooling == "max")
        self.item_tower = Tower(config, config.item_history_cap or config.history_cap, pooled=True)
        self.w = nn.Parameter(torch.ones(config.dimensions))

    def forward(self, batch: Batch) -> Tensor:
        """Compute `wᵀ[(p_u + u) ⊙ (q_i + v)]`."""
        if batch.is_block:
            return self._forward_block(batch.dataset, batch.users, batch.targets)
        dataset = batch.dataset
        user = self.w * self._encode_users(dataset, batch.users, batch.targets)
        item = self._encode_items(dataset, batch.items, batch.users[:, None].expand_as(batch.items))
        return batch.append_shared_logits(
            compute_dot_products(user, item),
            lambda items: compute_dot_products(user, self._encode_items(dataset, items)),
        )

    @torch.no_grad()
    def prepare(self, dataset: InteractionDataset) -> None:
        super().prepare(dataset)
        blocks = torch.arange(len(dataset.item_ids), device=dataset.device).split(_ITEMS_PER_BLOCK)
        self._item_vectors = torch.cat([self._encode_items(self.dataset, block) for block in blocks])

    def create_score_function(self, users: Tensor) -> UserScoreFunction:
        """Run the user tower once. An unseen pair is in neither history, so scoring is then a matrix product."""
        user = self.w * self._encode_users(self.dataset, users)
        return lambda items: compute_dot_products(user, functional.embedding(items, self._item_vectors))

    def get_retrieval_scorer(self) -> Self:
        return self

    def _forward_block(self, dataset: InteractionDataset, users: Tensor, items: Tensor) -> Tensor:
        """Run each tower once for a block, on histories that exclude all of the block's users and items.

        If each example excluded only its own pair, a changed history would leak a positive label.
        """
        users, rows = users.unique(return_inverse=True)
        items, columns = items.unique(return_inverse=True)
        user_histories = dataset.by_user.get_histories_excluding(
            users, self.user_tower.height, items, len(dataset.item_ids)
        )
        item_histories = dataset.by_item.get_histories_excluding(
            items, self.item_tower.height, users, len(dataset.user_ids)
        )
        user = self.w * (self.p(users) + self.user_tower(self.q, user_histories))
        item = self.q(items) + self.item_tower(self.p, item_histories)
        logits: Tensor = (user @ item.T)[rows, columns, None]
        return logits

    def _encode_users(self, dataset: InteractionDataset, users: Tensor, targets: Tensor | None = None) -> Tensor:
        config = self.config
        histories = dataset.by_user.get_histories(users, config.history_cap, targets, config.history == "earlier")
        vector: Tensor = self.p(users) + self.user_tower(self.q, histories)
        return vector

    def _encode_items(self, dataset: InteractionDataset, items: Tensor, users: Tensor | None = None) -> Tensor:
        # Do not truncate at the example's time: only a positive has one, so that would leak the label.
        excluded_users = None if users is None else users.flatten()
        histories = dataset.by_item.get_histories(items.flatten(), self.item_tower.height, excluded_users)
        vector: Tensor = self.q(items) + self.item_tower(self.p, histories).unflatten(0, items.shape)
        return vector


_PRESETS = {
    "paper": CometConfig(
        dimensions=128,
        layers=(128,),
        embedding_std=0.1,
        start_as_dot=True,
        validation_negatives=99,
        # An L2 penalty does not regularize here: the embeddings shrink, and w grows to compensate.
        training=replace(
            PAPER_TRAINING,
            negatives=8,
            batch_size=8192,
            block_items=256,
            learning_rate=0.01,
            layer_pace=0.05,  # at the full learning rate, noise dominates the updates of the filters
            weight_decay=0.3,
            decoupled_decay=True,
        ),
    ),
    "default": CometConfig(
        layers=(256,),
        start_as_dot=True,
        history="earlier",
        history_cap=32,
        item_history_cap=2,
        filters=4,
        filter_widths=(1,),
        user_pooling="none",
        dropout=0.25,
        trend_weight="auto",
        novelty_weight="auto",
        # After a longer warm start, the user's embedding has memorized what the tower should predict.
        warm_start=replace(FACTORIZATION_TRAINING, epochs=3, max_steps=192, decay_steps=2560),
        training=replace(
            FACTORIZATION_TRAINING,
            shared_negatives=256,
            seen="earlier",
            epochs=14,
            patience=4,
            max_examples=300_000,
            recency=0.15,
            max_steps=320,
            learning_rate=0.007,
            weight_decay=0.12,
            decay_steps=None,
        ),
    ),
}

SPEC = ModelSpec(
    name="comet",
    tie_break_rank=70,
    example_kind="pairs",
    config_class=CometConfig,
    presets=_PRESETS,
    builder=Comet,
    search_space={**NETWORK_SEARCH_SPACE, "history_cap": get_half_and_double_choices},
)
