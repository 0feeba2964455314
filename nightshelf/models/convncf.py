"""ConvNCF (He et al. 2018): convolutions over the outer product of a user and an item."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from nightshelf.models.factorization import IdNetwork
from nightshelf.models.mlp import Mlp, initialize_passthrough
from nightshelf.models.network import Batch, UserScoreFunction
from nightshelf.models.network_defaults import (
    FACTORIZATION_TRAINING,
    FINE_TUNING,
    NETWORK_SEARCH_SPACE,
    PAPER_TRAINING,
)
from nightshelf.models.scorer_mixins import CandidateGenerator
from nightshelf.models.spec import ModelSpec
from nightshelf.schemas.model_configs import (
    NetworkConfig,
    bounded_field,
)

# The maximum number of the first layer's output cells that are computed in one operation.
_MAX_CPU_CELLS = 3 << 19
_MAX_GPU_CELLS = 1 << 27


@dataclass(frozen=True, kw_only=True)
class ConvNcfConfig(NetworkConfig):
    """The hyperparameters of ConvNCF. `shortlist` is the number of candidates that it ranks in validation."""

    name = "convncf"

    filters: int = bounded_field(32, ge=2)
    shortlist: int = bounded_field(50, ge=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dimensions.bit_count() != 1:
            raise ValueError(f"dimensions must be a power of two, not {self.dimensions}")


class ConvNcf(IdNetwork[ConvNcfConfig]):
    """Reduces the K × K outer product to one cell by 2 × 2 convolutions, and scores that with an MLP."""

    bit_reversed: Tensor

    def __init__(self, config: ConvNcfConfig, user_count: int, item_count: int) -> None:
        super().__init__(config, user_count, item_count)
        layer_count = config.dimensions.bit_length() - 1
        self.convolutions = [
            nn.Conv2d(config.filters if level else 1, config.filters, kernel_size=2, stride=2)
            for level in range(layer_count)
        ]
        self.tower = nn.ModuleList(self.convolutions)
        order = torch.arange(config.dimensions).view([2] * layer_count).permute(*reversed(range(layer_count)))
        self.bit_reversed = nn.Buffer(order.flatten(), persistent=False)
        for convolution in self.convolutions:
            # The default initialization shrinks the activations at each layer, so they vanish after six.
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            nn.init.zeros_(convolution.get_parameter("bias"))
        self.mlp = Mlp(config.filters, config.layers)
        if config.start_as_dot:
            # The dot product is the map's trace, which each layer sums along its 2 × 2 diagonal.
            passthrough_weights = torch.ones(1)
            for convolution in self.convolutions:
                passthrough_weights = initialize_passthrough(
                    convolution, passthrough_weights[:, None, None] * torch.eye(2)
                )
            self.mlp.initialize_as_linear(passthrough_weights)

    def forward(self, batch: Batch) -> Tensor:
        score_items = self.create_score_function(batch.users)
        return batch.append_shared_logits(score_items(batch.items), score_items)

    def create_score_function(self, users: Tensor) -> UserScoreFunction:
        """Compute `wᵀ MLP(tower(p_u ⊗ q_i))` by a matrix product for each layer, without forming the K × K map.

        A user's cells have the shape [rows, filters, columns, items]. With the columns in bit-reversed order, the
        cells of a 2 × 2 window are always adjacent on those axes, so a view groups them without a copy.
        """
        first_layer, *other_layers = self.convolutions
        # The first layer is Σ_b (Σ_a W_ab p_a) q_b + bias, and the inner sum depends only on the user.
        user_factors = torch.einsum("uxa,fab->uxfb", self.p(users).unflatten(1, (-1, 2)), first_layer.weight[:, 0])
        bias = first_layer.get_parameter("bias")[:, None].expand(*user_factors.shape[:-1], 1)
        user_factors = torch.cat([user_factors, bias.to(user_factors.dtype)], dim=-1)
        user_factors = user_factors.flatten(1, 2)  # [B, K/2 × filters, 3]
        layers = [
            (layer.weight.transpose(1, 2).flatten(1), layer.get_parameter("bias")[:, None])
            for layer in other_layers
        ]
        cells_per_pair = user_factors.shape[1] * self.config.dimensions // 2
        pairs_per_call = max(1, (_MAX_CPU_CELLS if users.is_cpu else _MAX_GPU_CELLS) // cells_per_pair)

        def apply_tower(user_factors: Tensor, q: Tensor) -> Tensor:
            cells = (user_factors @ functional.pad(q.reshape(len(q), 2, -1), (0, 0, 0, 1), value=1)).relu_()
            for weight, bias in layers:
                windows = cells.view(-1, weight.shape[1], cells.shape[-1] // 2)
                cells = torch.baddbmm(bias, weight.expand(len(windows), -1, -1), windows).relu_()
            return cells  # [users, filters, items]

        def score_items(items: Tensor) -> Tensor:
            q = self.q(items).index_select(2, self.bit_reversed).mT.expand(len(users), -1, -1)  # [B, K, C]
            users_per_block = max(1, pairs_per_call // items.shape[1])
            blocks = zip(user_factors.split(users_per_block), q.split(users_per_block), strict=True)
            outputs = []
            for user_block, q_block in blocks:
                tiles = [apply_tower(user_block, tile) for tile in q_block.split(pairs_per_call, 2)]
                outputs.append(torch.cat(tiles, 2))
            logits: Tensor = self.mlp(torch.cat(outputs).mT)[..., 0]
            return logits

        return score_items

    def get_candidate_generator(self) -> CandidateGenerator:
        """Retrieve candidates by the embeddings' dot product, because the tower is too slow for every pair."""
        return CandidateGenerator(self.get_retrieval_scorer(), self.config.shortlist)


_PRESETS = {
    "paper": ConvNcfConfig(
        layers=(64,),
        validation_negatives=99,
        warm_start=replace(PAPER_TRAINING, loss="bpr", negatives=1, learning_rate=0.005),
        training=replace(PAPER_TRAINING, batch_size=1024, epoch_share=0.5, patience=4),
    ),
    "default": ConvNcfConfig(
        layers=(16,),
        filters=8,
        start_as_dot=True,
        trend_weight="auto",
        novelty_weight="auto",
        warm_start=FACTORIZATION_TRAINING,
        training=replace(FINE_TUNING, shared_negatives=8, epoch_share=0.05, max_examples=1 << 12, batch_size=64),
    ),
}

SPEC = ModelSpec(
    name="convncf",
    tie_break_rank=60,
    example_kind="pairs",
    config_class=ConvNcfConfig,
    presets=_PRESETS,
    builder=ConvNcf,
    search_space=NETWORK_SEARCH_SPACE,
)
