"""Splits the log into periods with equal numbers of interactions, and counts each item's in each period."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from nightshelf.models.matrix import InteractionMatrix

_MAX_PERIOD_COUNT = 64


@dataclass(frozen=True)
class Periods:
    """Consecutive time intervals that cover the log."""

    ends: Tensor  # [periods] the time of each period's last interaction
    counts: Tensor  # [periods, items] interactions

    @classmethod
    def from_matrix(cls, by_item: InteractionMatrix) -> Self:
        """Split at the quantiles of `by_item.times`. Equal quantiles merge, so an untimed log has one period."""
        times = by_item.times
        item_count = len(by_item.lengths)
        period_numbers = torch.arange(1, _MAX_PERIOD_COUNT + 1, device=times.device)
        end_indices = period_numbers * (len(times) - 1) // _MAX_PERIOD_COUNT
        ends = times.sort().values[end_indices].unique()
        flat_indices = torch.searchsorted(ends, times) * item_count + by_item.get_row_indices()
        counts = flat_indices.bincount(minlength=len(ends) * item_count).view(-1, item_count)
        return cls(ends, counts.float())

    def find_indices(self, times: Tensor) -> Tensor:
        """Return the period index of each of `times`. A time after the last period maps to the last period."""
        return torch.searchsorted(self.ends[:-1], times)

    @cached_property
    def item_fractions(self) -> Tensor:
        """[items, periods + 2]: an item's fraction of each period's interactions, a 1, and its overall fraction."""
        period_fractions = self.counts / self.counts.sum(1, keepdim=True)
        totals = self.counts.double().sum(0, keepdim=True)
        return torch.cat([period_fractions, torch.ones_like(totals), totals / totals.sum()]).float().T.contiguous()
