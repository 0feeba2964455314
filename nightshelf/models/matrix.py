"""The sparse interaction matrix, with each row in time order, and batches of histories selected from it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from nightshelf.schemas.event_roles import DEFAULT_ROLES, EventRole

NEVER_RETURNED = torch.iinfo(torch.int64).max
_COLUMN_BITS = 32
_COLUMN_INDICES_KEY = "members"  # in stored files


def compute_offsets(lengths: Tensor) -> Tensor:
    """Return [N + 1]: where each of N consecutive segments starts, and then where the last one ends."""
    return functional.pad(lengths.cumsum(0), (1, 0))


def encode_pairs(rows: Tensor, column_indices: Tensor) -> Tensor:
    """Return one integer key per pair of indices. The keys sort by row, then by column."""
    return (rows << _COLUMN_BITS) + column_indices


def decode_pairs(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows and the column indices that `encode_pairs` made `keys` from."""
    return keys >> _COLUMN_BITS, keys & ((1 << _COLUMN_BITS) - 1)


def compute_dot_products(users: Tensor, items: Tensor) -> Tensor:
    """Return [B, C] for user vectors [B, K] and item vectors [B, C, K], or [1, C, K] if all users share them."""
    if len(items) == 1:
        return users @ items[0].T
    return (users[:, None] * items).sum(-1)


def prefers_sparse_gradient(table: Tensor, rows: Tensor) -> bool:
    """Return whether a sparse gradient is cheaper for a lookup of the indices `rows` in an embedding table.

    A GPU zeroes a dense gradient faster than it coalesces a sparse one, and DDP reduces dense gradients.
    """
    return table.is_cpu and len(table) > 2 * rows.numel() and not torch.distributed.is_initialized()


@dataclass(frozen=True)
class Histories:
    """A batch of B concatenated histories, each newest first, with T entries in total."""

    lengths: Tensor  # [B] including any padding
    column_indices: Tensor  # [T] the items of a user, or the users of an item
    batch_indices: Tensor  # [T] the index in the batch of each entry's history
    positions: Tensor  # [T] the index of each entry in its history, 0 for the newest
    entry_indices: Tensor  # [T] the index of each entry in the matrix
    is_valid: Tensor | None = None  # [T] false for padding; None if the matrix adds none

    @classmethod
    def from_single_items(cls, items: Tensor) -> Self:
        """Return one history for each of `items` [B], which holds only that item."""
        indices = torch.arange(len(items), device=items.device)
        return cls(torch.ones_like(items), items, indices, torch.zeros_like(items), indices)

    def fill_padding(self, values: Tensor, fill_value: float) -> Tensor:
        """Return per-entry `values` [T, …] with `fill_value` at the padding entries."""
        if self.is_valid is None:
            return values
        return values.where(self.is_valid.view(-1, *[1] * (values.dim() - 1)), fill_value)

    def pool_embeddings(self, table: Tensor, weights: Tensor | None = None, rows: Tensor | None = None) -> Tensor:
        """Sum rows of an embedding table over each history, and return [B, K].

        Args:
            table: Embeddings [rows, K].
            weights: A factor for each entry [T].
            rows: The row of `table` for each entry [T]. By default, `column_indices`.
        """
        return functional.embedding_bag(
            self.column_indices if rows is None else rows,
            table,
            compute_offsets(self.lengths)[:-1],
            mode="sum",
            sparse=table.is_leaf and prefers_sparse_gradient(table, self.column_indices),
            per_sample_weights=weights,
        )

    def to_padded(self, width: int) -> tuple[Tensor, Tensor]:
        """Return the zero-padded column indices [B, `width`], and a mask that is false for the padding."""
        size = len(self.lengths) * width
        # Padding entries are written to one extra element, which is then dropped.
        flat_indices = self.fill_padding(self.batch_indices * width + self.positions, size)
        flat_columns = self.column_indices.new_full((size + 1,), -1).index_copy_(
            0, flat_indices, self.column_indices
        )
        column_indices = flat_columns[:-1].view(-1, width)
        return column_indices.clamp(min=0), column_indices >= 0

    def sum_by_history(self, values: Tensor) -> Tensor:
        """Sum per-entry `values` [T, …] over each history, and return [B, …]."""
        return values.new_zeros(len(self.lengths), *values.shape[1:]).index_add(0, self.batch_indices, values)


@dataclass(frozen=True)
class InteractionMatrix:
    """A matrix in compressed sparse row format, with each row's entries oldest first.

    The entries of a row that have the same time form a basket. A matrix of events may repeat a column in a row.
    """

    offsets: Tensor  # [rows + 1]
    column_indices: Tensor  # [entries] the items of a user, or the users of an item
    times: Tensor  # [entries] microseconds; all zero in a log without times
    strengths: Tensor | None = None  # [entries] weights with a mean of 1, if events are weighted
    counts: Tensor | None = None  # [entries] the number of baskets with the pair, if history items may be listed
    padded_length: int | None = None  # see `with_padding`
    roles: Tensor | None = None  # [entries] `EventRole` bits, unless all have `DEFAULT_ROLES`
    return_times: Tensor | None = None  # [entries] when a return cancelled the event, or `NEVER_RETURNED`

    @classmethod
    def from_entries(
        cls, row_count: int, rows: Tensor, column_indices: Tensor, times: Tensor, **attributes: Any
    ) -> Self:
        """Build a matrix from unordered entries. The entries of one basket keep their order.

        Args:
            row_count: The number of rows.
            rows: The row of each entry.
            column_indices: The column of each entry.
            times: The time of each entry.
            attributes: The optional per-entry tensors, by field name.
        """
        order = times.argsort(stable=True)
        order = order[rows[order].argsort(stable=True)]
        offsets = compute_offsets(rows.bincount(minlength=row_count))
        return cls(offsets, column_indices, times, **attributes)._select_entries(order, offsets)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Any]) -> Self:
        """Build a matrix from the result of `get_tensors`."""
        fields = {key: tensor for key, tensor in tensors.items() if key != _COLUMN_INDICES_KEY}
        return cls(column_indices=tensors[_COLUMN_INDICES_KEY], **fields)

    @property
    def entry_attributes(self) -> dict[str, Tensor]:
        """The optional per-entry tensors that are set, by field name."""
        attributes = {
            "strengths": self.strengths,
            "counts": self.counts,
            "roles": self.roles,
            "return_times": self.return_times,
        }
        return {name: tensor for name, tensor in attributes.items() if tensor is not None}

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that are set, by their keys in stored files."""
        return {
            "offsets": self.offsets,
            _COLUMN_INDICES_KEY: self.column_indices,
            "times": self.times,
        } | self.entry_attributes

    @cached_property
    def lengths(self) -> Tensor:
        """[rows]: the number of entries in each row."""
        return self.offsets.diff()

    def get_row_indices(self) -> Tensor:
        """Return [entries]: the row index of each entry."""
        return torch.repeat_interleave(self.lengths)

    @cached_property
    def last_times(self) -> Tensor:
        """[rows]: the time of each row's newest entry, or 0 for an empty row."""
        return functional.pad(self.times, (1, 0))[self.offsets[1:]].where(self.lengths > 0, 0)

    def has_role(self, role: EventRole, entries: Tensor | slice = slice(None)) -> Tensor:
        """Return whether each of `entries`, by default all, has `role`."""
        if self.roles is None:
            return torch.full_like(self.times[entries], role in DEFAULT_ROLES, dtype=torch.bool)
        return (self.roles[entries] & int(role)) != 0

    @cached_property
    def is_returned(self) -> Tensor:
        """[entries]: whether a return cancelled each event."""
        if self.return_times is None:
            return torch.zeros_like(self.times, dtype=torch.bool)
        return self.return_times != NEVER_RETURNED

    def without_returns_after(self, time: int | Tensor) -> Self:
        """Return a copy in which the returns later than `time` have not happened. It may be one for each entry."""
        if self.return_times is None:
            return self
        return replace(self, return_times=self.return_times.where(self.return_times <= time, NEVER_RETURNED))

    def count_baskets(self) -> Tensor:
        """Return [rows]: the number of distinct times in each row."""
        return compute_offsets(self._find_basket_starts().long())[self.offsets].diff()

    def with_row_count(self, row_count: int) -> Self:
        """Return a copy with empty rows appended."""
        return replace(
            self, offsets=compute_offsets(functional.pad(self.lengths, (0, row_count - len(self.lengths))))
        )

    def append_entries(
        self, row_count: int, rows: Tensor, column_indices: Tensor, times: Tensor, **attributes: Tensor
    ) -> Self:
        """Return a copy with more entries. The arguments are those of `from_entries`, with every attribute."""
        return self.from_entries(
            row_count,
            torch.cat([self.get_row_indices(), rows]),
            torch.cat([self.column_indices, column_indices]),
            torch.cat([self.times, times]),
            **{
                name: torch.cat([values, attributes[name].to(values)])
                for name, values in self.entry_attributes.items()
            },
        )

    def to(self, device: torch.device) -> Self:
        """Return a copy on `device`, without padding."""
        return self.from_tensors({name: tensor.to(device) for name, tensor in self.get_tensors().items()})

    def with_padding(self, padded_length: int) -> Self:
        """Return a copy whose `get_histories` pads B histories to B × min(`padded_length`, `cap`) entries.

        The histories must fit in that size. A fixed size avoids a synchronization of the GPU with the host.
        """
        matrix = copy.copy(self)
        # The cached indices are computed here, so that all padded copies share them.
        vars(matrix).update(
            padded_length=padded_length, _basket_bounds=self._basket_bounds, _sorted_keys=self._sorted_keys
        )
        return matrix

    def restrict_to(self, column_mask: Tensor) -> Self:
        """Return the same rows with only the columns for which `column_mask` [columns] is true."""
        return self.filter_entries(column_mask[self.column_indices])

    def filter_entries(self, entry_mask: Tensor) -> Self:
        """Return the same rows with only the entries for which `entry_mask` [entries] is true."""
        return self._select_entries(entry_mask, compute_offsets(entry_mask.long())[self.offsets])

    def get_histories(
        self, rows: Tensor, cap: int | None = None, targets: Tensor | None = None, earlier_only: bool = False
    ) -> Histories:
        """Return the newest entries of each of `rows`.

        Args:
            rows: Row indices [B].
            cap: The maximum length of a history, or None for no limit.
            targets: A column [B] to remove from each history.
            earlier_only: Also remove the target's basket and all later entries. If that basket is the row's first,
                as in a log without times, its other entries remain, because nothing else is known of the row.
        """
        starts = self.offsets[rows]
        ends = self.offsets[rows + 1]
        skipped_entries = torch.full_like(rows, -1)
        if targets is not None and len(self.column_indices):
            target_entries, is_found = self.find_entries(rows, targets)
            if earlier_only:
                basket_starts, basket_ends = (bounds[target_entries] for bounds in self._basket_bounds)
                ends = torch.where(is_found, torch.where(basket_starts > starts, basket_starts, basket_ends), ends)
            skipped_entries = torch.where(is_found & (target_entries < ends), target_entries, skipped_entries)
        lengths = ends - starts - (skipped_entries >= 0).long()
        if cap is not None:
            lengths = lengths.clamp(max=cap)

        padded_lengths = lengths
        padded_size = None
        if self.padded_length is not None:
            padded_size = len(rows) * min(self.padded_length, cap or self.padded_length)
            padding_size = padded_size - lengths.sum()  # spread evenly over the histories
            padded_lengths = lengths + (padding_size + torch.arange(len(rows), device=rows.device)) // len(rows)

        # On a CPU, `index_select` is several times as fast as indexing.
        batch_indices = torch.repeat_interleave(padded_lengths, output_size=padded_size)
        history_starts = compute_offsets(padded_lengths).index_select(0, batch_indices)
        positions = torch.arange(len(batch_indices), device=rows.device) - history_starts
        entries = (ends - 1).index_select(0, batch_indices) - positions
        if targets is not None:
            entries -= (entries <= skipped_entries.index_select(0, batch_indices)).long()
        is_valid = None
        if padded_size is not None:
            is_valid = positions < lengths.index_select(0, batch_indices)
            entries = entries % len(self.column_indices)
        column_indices = self.column_indices.index_select(0, entries)
        return Histories(padded_lengths, column_indices, batch_indices, positions, entries, is_valid)

    def get_histories_excluding(self, rows: Tensor, cap: int, excluded: Tensor, column_count: int) -> Histories:
        """Return the newest `cap` entries of each of `rows` whose columns are not in `excluded`.

        Args:
            rows: Row indices [B].
            cap: The maximum length of a history.
            excluded: The columns to remove from every history.
            column_count: The size of the columns' vocabulary.
        """
        unfiltered = self.get_histories(rows, cap + len(excluded))
        column_mask = excluded.new_ones(column_count, dtype=torch.bool).index_fill_(0, excluded, False)
        entry_mask = column_mask.index_select(0, unfiltered.column_indices)
        filtered_indices = compute_offsets(entry_mask.long())
        history_starts = filtered_indices.index_select(0, compute_offsets(unfiltered.lengths))
        positions = filtered_indices[:-1] - history_starts.index_select(0, unfiltered.batch_indices)
        selected = (entry_mask & (positions < cap)).nonzero()[:, 0]
        return Histories(
            history_starts.diff().clamp(max=cap),
            unfiltered.column_indices.index_select(0, selected),
            unfiltered.batch_indices.index_select(0, selected),
            positions.index_select(0, selected),
            unfiltered.entry_indices.index_select(0, selected),
        )

    def compute_recency_ranks(self, histories: Histories) -> Tensor:
        """Return [T]: each entry's rank by recency in its history, from 1. A basket's entries get their mean."""
        basket_starts, basket_ends = (
            bounds.index_select(0, histories.entry_indices) for bounds in self._basket_bounds
        )
        newest_indices = torch.arange(len(basket_ends), device=basket_ends.device) - histories.positions
        return (2 * basket_ends.index_select(0, newest_indices) - basket_starts - basket_ends + 1) / 2

    def compute_row_recency_ranks(self, rows: Tensor, entries: Tensor) -> Tensor:
        """Return the rank by recency of each of `entries` in its whole row, with the same rule for baskets."""
        basket_starts, basket_ends = self._basket_bounds
        return (2 * self.offsets[rows + 1] - basket_starts[entries] - basket_ends[entries] + 1) / 2

    def find_entries(self, rows: Tensor, column_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Look up pairs of row and column.

        Returns:
            Each pair's entry index, which is arbitrary for a missing pair, and whether the pair exists.
        """
        keys, entries = self._sorted_keys
        query_keys = encode_pairs(rows, column_indices)
        indices = torch.searchsorted(keys, query_keys).clamp(max=len(keys) - 1)
        return entries[indices], keys[indices] == query_keys

    def _find_basket_starts(self) -> Tensor:
        starts_basket = torch.ones_like(self.column_indices, dtype=torch.bool)
        starts_basket[1:] = (self.times.diff() != 0) | (self.get_row_indices().diff() != 0)
        return starts_basket

    def _select_entries(self, selection: Tensor, offsets: Tensor) -> Self:
        tensors = {name: tensor[selection] for name, tensor in self.get_tensors().items() if name != "offsets"}
        return self.from_tensors(tensors | {"offsets": offsets})

    @cached_property
    def _basket_bounds(self) -> tuple[Tensor, Tensor]:
        """For each entry, the index of its basket's first entry, and that of the next basket's."""
        basket_indices = self._find_basket_starts().cumsum(0) - 1
        basket_offsets = compute_offsets(basket_indices.bincount())
        return basket_offsets[basket_indices], basket_offsets[basket_indices + 1]

    @cached_property
    def _sorted_keys(self) -> tuple[Tensor, Tensor]:
        """The entries' keys in ascending order, and the entry index of each."""
        keys, entries = encode_pairs(self.get_row_indices(), self.column_indices).sort()
        return keys, entries
