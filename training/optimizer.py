"""The optimizer: Adam, with optional sparse row updates for embedding tables."""

from typing import Any

import torch
from torch import Tensor, nn

from nightshelf.schemas.model_configs import TrainingConfig

_EPSILON = 1e-8


class Optimizer(nn.Module):
    """Updates a network's parameters. It is a module so that `state_dict` holds its whole state.

    With `config.row_updates`, a step updates only the embedding rows in its batch, so its cost does not grow with
    the tables. Those rows follow Adam without momentum, because momentum would update every row at every step.
    Their weight decay is deferred until `apply_deferred_decay`.
    """

    step_count: Tensor

    def __init__(self, network: nn.Module, config: TrainingConfig, device: torch.device) -> None:
        super().__init__()
        self._config = config
        self._network_parameters = list(network.parameters())
        row_updated = set()
        if config.row_updates:
            row_updated = {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
        self._embedding_tables = [parameter for parameter in self._network_parameters if parameter in row_updated]
        self._adam_parameters = [
            parameter for parameter in self._network_parameters if parameter not in row_updated
        ]

        layers = (module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d))
        layer_parameters = dict.fromkeys(parameter for layer in layers for parameter in layer.parameters())
        parameter_groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in self._adam_parameters if parameter not in layer_parameters]},
            {"params": list(layer_parameters), "lr": config.learning_rate * config.layer_pace},
        ]
        self._adam = torch.optim.Adam(
            parameter_groups,
            lr=config.learning_rate,
            weight_decay=config.weight_decay,
            decoupled_weight_decay=config.decoupled_decay,
            fused=True,
            capturable=device.type == "cuda",
        )
        self.step_count = nn.Buffer(torch.zeros((), device=device))
        self.squared_gradient_sums = nn.ParameterList(
            nn.Parameter(torch.zeros_like(table), requires_grad=False) for table in self._embedding_tables
        )

    def step(self, loss: Tensor) -> None:
        """Backpropagate the scalar `loss` and update the parameters."""
        for parameter in self._network_parameters:
            parameter.grad = None
        torch.autograd.backward(loss)
        with torch.no_grad():
            for parameter in self._adam_parameters:
                if parameter.grad is not None:
                    parameter.grad = parameter.grad.to_dense()
            self._adam.step()
            self.step_count.add_(1)
            # With this rate, Adagrad divides by the root of a mean square, as Adam does.
            learning_rate = self._config.learning_rate * self.step_count.sqrt()
            for table, squared_gradient_sum in zip(self._embedding_tables, self.squared_gradient_sums, strict=True):
                _apply_adagrad_update(table, squared_gradient_sum, learning_rate)

    @torch.no_grad()
    def apply_deferred_decay(self, step_count: int) -> None:
        """Apply the weight decay of the last `step_count` steps to the row-updated embedding tables."""
        for table in self._embedding_tables:
            table.mul_((1 - self._config.learning_rate * self._config.weight_decay) ** step_count)

    def get_extra_state(self) -> Any:
        return self._adam.state_dict()["state"]

    def set_extra_state(self, state: Any) -> None:
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state})


def _apply_adagrad_update(table: Tensor, squared_gradient_sum: Tensor, learning_rate: Tensor) -> None:
    """Update `table` and `squared_gradient_sum` in place, from a dense or sparse `table.grad`."""
    gradient = table.grad
    assert gradient is not None
    if not gradient.is_sparse:
        squared_gradient_sum.addcmul_(gradient, gradient)
        table.addcdiv_(gradient, squared_gradient_sum.sqrt().add_(_EPSILON).div_(learning_rate), value=-1)
        return
    rows, inverse_indices = gradient._indices()[0].unique(return_inverse=True)
    row_gradients = table.new_zeros(len(rows), table.shape[1]).index_add_(0, inverse_indices, gradient._values())
    row_sums = squared_gradient_sum.index_select(0, rows).addcmul_(row_gradients, row_gradients)
    squared_gradient_sum.index_copy_(0, rows, row_sums)
    table.index_add_(0, rows, row_gradients.div_(row_sums.sqrt_().add_(_EPSILON)), alpha=-float(learning_rate))
