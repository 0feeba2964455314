"""CoNet, the co-occurrence network: does user u have both item i and item j?"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from nightshelf.models.factorization import IdNetwork
from nightshelf.models.matrix import compute_dot_products
from nightshelf.models.mlp import Mlp
from nightshelf.models.network import Batch, UserScoreFunction
from nightshelf.models.network_defaults import (
    FACTORIZATION_TRAINING,
    FINE_TUNING,
    NETWORK_SEARCH_SPACE,
    PAPER_TRAINING,
)
from nightshelf.models.spec import ModelSpec
from nightshelf.schemas.model_configs import (
    NetworkConfig,
    TableRequirements,
    TrainingConfig,
    TripleSampling,
    bounded_field,
)


@dataclass(frozen=True, kw_only=True)
class CoNetConfig(NetworkConfig):
    """The hyperparameters of CoNet."""

    name = "conet"

    pooling: Literal["attention", "mean"] = "attention"
    interaction: Literal["concatenate", "product"] = "concatenate"
    partners: int = bounded_field(2, ge=1, le=16)
    partner_draw: Literal["uniform", "pair_counts"] = "uniform"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.interaction == "concatenate" and self.start_as_dot:
            raise ValueError('interaction = "concatenate" needs start_as_dot = false')
        if self.training.block_items:
            raise ValueError("training.block_items is for pairs, and CoNet learns from triples")

    def list_pair_stages(self) -> list[TrainingConfig]:
        return [self.warm_start] if self.warm_start else []

    def get_table_requirements(self) -> TableRequirements:
        triple_sampling = TripleSampling(
            partners=self.partners, negatives=self.training.negatives, partner_draw=self.partner_draw
        )
        return replace(super().get_table_requirements(), triple_sampling=triple_sampling)


class CoNet(IdNetwork[CoNetConfig]):
    """Pools the two items of a triple into a vector `v`, and scores it against the user with an MLP."""

    def __init__(self, config: CoNetConfig, user_count: int, item_count: int) -> None:
        super().__init__(config, user_count, item_count)
        self.mlp = Mlp(config.dimensions * (2 if config.interaction == "concatenate" else 1), config.layers)
        if config.start_as_dot:
            self.mlp.initialize_as_linear(torch.ones(config.dimensions))

    def forward(self, batch: Batch) -> Tensor:
        p = self.p(batch.users)  # [B, K]
        q_i = self.q(batch.items)  # [B, C, K]
        q_j = q_i if batch.partners is None else self.q(batch.partners)  # one item is the triple (u, i, i)
        difference = q_i - q_j
        alpha = (
            compute_dot_products(p, difference).sigmoid()[..., None]
            if self.config.pooling == "attention"
            else p.new_full((), 0.5)
        )
        v = q_j.addcmul(alpha, difference)  # α q_i + (1 − α) q_j
        return batch.append_shared_logits(
            self._create_interaction_function(p)(v), self.create_score_function(batch.users)
        )

    def create_score_function(self, users: Tensor) -> UserScoreFunction:
        """Score an item i as the triple (u, i, i), for which `v = q_i`."""
        p = self.p(users)
        if self.config.interaction == "product":
            return self.mlp.create_product_function(p, self.q)
        score_vectors = self._create_interaction_function(p)
        return lambda items: score_vectors(self.q(items))

    def _create_interaction_function(self, p: Tensor) -> Callable[[Tensor], Tensor]:
        """Return `v -> MLP(f_it(p_u, v))`. For a concatenation, the first layer's user half is precomputed."""
        if self.config.interaction == "product":
            return lambda v: self.mlp(p[:, None] * v)[..., 0]
        user_weights, item_weights = self.mlp.first.weight.chunk(2, dim=1)
        user_hidden = (p @ user_weights.T + self.mlp.first.bias)[:, None]
        return lambda v: self.mlp.apply_remaining_layers(user_hidden + v @ item_weights.T)[..., 0]


_PRESETS = {
    "paper": CoNetConfig(
        layers=(64, 64, 32),
        validation_negatives=99,
        training=replace(
            PAPER_TRAINING, negatives=16, batch_size=256, max_steps=2000, learning_rate=1e-3, weight_decay=1e-5
        ),
    ),
    "default": CoNetConfig(
        layers=(32, 16),
        interaction="product",
        start_as_dot=True,
        partners=1,
        partner_draw="pair_counts",
        trend_weight="auto",
        novelty_weight="auto",
        warm_start=FACTORIZATION_TRAINING,
        training=FINE_TUNING,
    ),
}

SPEC = ModelSpec(
    name="conet",
    tie_break_rank=50,
    example_kind="triples",
    config_class=CoNetConfig,
    presets=_PRESETS,
    builder=CoNet,
    search_space=NETWORK_SEARCH_SPACE,
)
