"""Sparse values for the pairs of a block's users and items. Their cost does not depend on the catalogue's size."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from nightshelf.models.matrix import decode_pairs, encode_pairs


@dataclass(frozen=True)
class PairValues:
    """F non-negative values for each of n distinct pairs. All other pairs have zeros."""

    row_count: int  # the number of users in the block, B
    keys: Tensor  # [n] from `encode_pairs`, ascending
    values: Tensor  # [n, F]

    @classmethod
    def from_entries(cls, row_count: int, rows: Tensor, items: Tensor, values: Tensor) -> Self:
        """Sum `values` [T, F] by pair. `rows` [T] are indices into the block, and `items` [T] item indices."""
        keys, pair_indices = encode_pairs(rows, items).unique(return_inverse=True)
        return cls(
            row_count, keys, values.new_zeros(len(keys), values.shape[1]).index_add_(0, pair_indices, values)
        )

    def exclude_pairs(self, keys: Tensor) -> Self:
        """Return a copy without the pairs that have one of `keys`."""
        if not len(self.keys):
            return self
        indices, is_found = self._find_keys(keys)
        is_kept = torch.ones_like(self.keys, dtype=torch.bool).index_fill_(0, indices[is_found], False)
        return type(self)(self.row_count, self.keys[is_kept], self.values[is_kept])

    def gather_values(self, candidates: Tensor) -> Tensor:
        """Return [B, C, F] for item indices [B, C], or [1, C] if all users share them."""
        if not len(self.keys):
            return self.values.new_zeros(self.row_count, candidates.shape[1], self.values.shape[1])
        if len(candidates) == 1 and bool((candidates.diff() == 1).all()):
            return self._scatter_into_range(int(candidates[0, 0]), candidates.shape[1])
        rows = torch.arange(self.row_count, device=candidates.device)[:, None]
        indices, is_found = self._find_keys(encode_pairs(rows, candidates))
        return functional.embedding(indices, self.values) * is_found[..., None]

    def compute_row_maxima(self) -> Tensor:
        """Return [B, F]: each user's largest values."""
        rows, _ = decode_pairs(self.keys)
        maxima = self.values.new_zeros(self.row_count, self.values.shape[1])
        return maxima.scatter_reduce_(0, rows[:, None].expand_as(self.values), self.values, "amax")

    def compute_ranks(self, value_index: int) -> Tensor:
        """Return [n]: how many pairs of the same user have a larger value than each pair."""
        rows, _ = decode_pairs(self.keys)
        # The bits of a non-negative float sort as the float does.
        descending_bits = torch.iinfo(torch.int32).max - self.values[:, value_index].contiguous().view(torch.int32)
        _, value_indices, counts = encode_pairs(rows, descending_bits).unique(
            return_inverse=True, return_counts=True
        )
        row_lengths = rows.bincount()
        ranks: Tensor = (counts.cumsum(0) - counts)[value_indices] - (row_lengths.cumsum(0) - row_lengths)[rows]
        return ranks

    def _find_keys(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        indices = torch.searchsorted(self.keys, keys).clamp_(max=len(self.keys) - 1)
        return indices, self.keys[indices] == keys

    def _scatter_into_range(self, first_item: int, item_count: int) -> Tensor:
        rows, items = decode_pairs(self.keys)
        is_in_range = (items >= first_item) & (items < first_item + item_count)
        dense = self.values.new_zeros(self.row_count, item_count, self.values.shape[1])
        dense[rows[is_in_range], items[is_in_range] - first_item] = self.values[is_in_range]
        return dense
