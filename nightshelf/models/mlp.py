"""The ReLU MLP that is the last stage of each network."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from nightshelf.models.network import UserScoreFunction


class Mlp(nn.Module):
    """Hidden ReLU layers, then a linear output layer. With no hidden layers it is linear."""

    def __init__(
        self, input_size: int, hidden_sizes: Sequence[int], output_size: int = 1, batch_norm: bool = False
    ) -> None:
        super().__init__()
        self.linears = [nn.Linear(*sizes) for sizes in pairwise([input_size, *hidden_sizes, output_size])]
        for linear in self.linears:
            nn.init.xavier_uniform_(linear.weight)
            nn.init.zeros_(linear.bias)
        self.first = self.linears[0]
        self.rest = nn.Sequential()
        for linear in self.linears[1:]:
            if batch_norm:
                self.rest.append(nn.BatchNorm1d(linear.in_features))
            self.rest.extend([nn.ReLU(inplace=True), linear])

    def forward(self, inputs: Tensor) -> Tensor:
        return self.apply_remaining_layers(self.first(inputs))

    def apply_remaining_layers(self, hidden: Tensor) -> Tensor:
        """Return the MLP's output, given `hidden` [..., H]: the first layer's output before its activation."""
        outputs: Tensor = self.rest(hidden.flatten(end_dim=-2))
        return outputs.view(*hidden.shape[:-1], outputs.shape[1])

    def create_product_function(self, user_vectors: Tensor, item_table: nn.Embedding) -> UserScoreFunction:
        """Return a function that computes `MLP(u ⊙ v)` by one matrix product, as `W(u ⊙ v) = (W diag u) v`.

        Args:
            user_vectors: The vectors u [B, K].
            item_table: The table of the vectors v.
        """
        user_weights = self.first.weight * user_vectors[:, None]  # [B, H, K]

        def score_items(candidates: Tensor) -> Tensor:
            hidden = torch.einsum("bck,bhk->cbh", item_table(candidates), user_weights)
            return self.apply_remaining_layers(hidden.add_(self.first.bias))[..., 0].T

        return score_items

    def initialize_as_linear(self, weights: Tensor) -> None:
        """Make the output equal `weights · input`. The units that this does not need keep their random weights."""
        for linear in self.linears:
            weights = initialize_passthrough(linear, weights)


@torch.no_grad()
def initialize_passthrough(layer: nn.Linear | nn.Conv2d, input_weights: Tensor) -> Tensor:
    """Set the first two units of `layer` to plus and minus `input_weights · input`.

    Returns:
        The weights with which the next layer recovers that value after a ReLU, as ReLU(x) − ReLU(−x).
    """
    assert layer.bias is not None
    unit_count = len(layer.weight)
    for unit, sign in enumerate((1, -1)[:unit_count]):
        layer.weight[unit] = sign * input_weights
        layer.bias[unit] = 0
    return torch.tensor([1.0, -1.0, *[0.0] * (unit_count - 2)])
