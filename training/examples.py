"""Training examples, and the sources that supply them for each epoch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from nightshelf.models.dataset import InteractionDataset


@dataclass(frozen=True)
class Examples:
    """One row per interaction: its positive items, followed by its sampled negatives."""

    users: Tensor  # [n]
    items: Tensor  # [n, positive_count + negative count]
    partners: Tensor | None = None  # the shape of `items`: the j of each triple (u, i, j), or None for pairs
    positive_count: int = 1

    def get_interactions(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return the user indices [n] and the target item indices [n], as int64 on `device`."""
        return self.users.to(device, torch.long), self.items[:, 0].to(device, torch.long)

    def map_tensors(self, transform: Callable[[Tensor], Tensor]) -> Self:
        """Return a copy with `transform` applied to `users`, `items` and `partners`."""
        partners = None if self.partners is None else transform(self.partners)
        return replace(self, users=transform(self.users), items=transform(self.items), partners=partners)

    @property
    def nbytes(self) -> int:
        """The size of all tensors, in bytes."""
        partner_bytes = 0 if self.partners is None else self.partners.nbytes
        return self.users.nbytes + self.items.nbytes + partner_bytes


@dataclass(frozen=True)
class ExampleSource:
    """Supplies each epoch's examples. A large log is partitioned, so that one partition is in memory at a time.

    Attributes:
        load_partition: Takes a zero-based epoch index and a partition index, and returns that partition.
    """

    load_partition: Callable[[int, int], Examples]
    partition_count: int = 1

    @classmethod
    def from_function(cls, load_examples: Callable[[int], Examples]) -> Self:
        """Create a source with one partition.

        Args:
            load_examples: Takes a zero-based epoch index and returns all examples of that epoch.
        """
        return cls(lambda epoch_index, _: load_examples(epoch_index))


@dataclass(frozen=True)
class TrainingData:
    """The dataset at one cutoff, and the examples sampled from it."""

    dataset: InteractionDataset
    pairs: ExampleSource
    triples: ExampleSource
