"""Averages a network's weights over an epoch, which cancels the noise of a constant learning rate."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import Tensor


class WeightAverage:
    """The running mean of `parameters`. With no parameters, every method does nothing."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._weights = [parameter.detach() for parameter in parameters]
        self._means = [weight.clone() for weight in self._weights]
        self._update_count = 0

    def update(self) -> None:
        """Add the current weights to the mean."""
        self._update_count += 1
        for mean, weight in zip(self._means, self._weights, strict=True):
            mean.lerp_(weight, 1 / self._update_count)

    @contextmanager
    def swap_in_means(self) -> Iterator[None]:
        """Set the parameters to their means inside the block, and restore them afterwards."""
        original_weights = [weight.clone() for weight in self._weights]
        self._load_weights(self._means)
        yield
        self._load_weights(original_weights)

    def _load_weights(self, values: list[Tensor]) -> None:
        for weight, value in zip(self._weights, values, strict=True):
            weight.copy_(value)
