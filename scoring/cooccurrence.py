"""An exact test of whether two items have a user in common, without an items × items matrix."""

import torch
from torch import Tensor

from nightshelf.models.dataset import InteractionDataset

_INITIAL_SCAN_DEPTH = 4
_SCAN_GROWTH_FACTOR = 4
_LOOKUPS_PER_CHUNK = 1 << 20
_CACHE_BYTES = 1 << 27
# Costs are in lookups of one pair of user and item.
_ROW_COST_PER_ENTRY = 0.5
_ROW_COST_PER_ITEM = 0.01
_ROW_FIXED_COST = 3000


class CooccurrenceIndex:
    """Tests pairs of items in two ways, which give the same result at different costs.

    A scan looks up the rarer item's users in the other item, and stops at a match. Its cost does not depend on
    the length of a user's history, but is high for two popular items with no user in common. So once an item's
    scans would cost more than its row of the co-occurrence matrix, the row is computed and cached.
    """

    def __init__(self, dataset: InteractionDataset) -> None:
        self._by_user = dataset.by_user
        self._by_item = dataset.by_item
        item_count = len(dataset.item_ids)
        entry_counts = self._by_user.column_indices.bincount(
            self._by_user.lengths[self._by_user.get_row_indices()], item_count
        )
        self._row_costs = _ROW_COST_PER_ENTRY * entry_counts + _ROW_COST_PER_ITEM * item_count + _ROW_FIXED_COST
        self._scan_costs = torch.zeros_like(dataset.popularity)
        capacity = min(item_count, max(1, _CACHE_BYTES // item_count))
        self._rows = torch.empty(capacity, item_count, dtype=torch.bool, device=dataset.device)
        self._row_indices = torch.full_like(dataset.popularity, -1)  # by item; -1 if not cached
        self._row_count = 0

    def have_common_user(self, items: Tensor, other_items: Tensor) -> Tensor:
        """Return [P]: whether some user has both `items[p]` and `other_items[p]`.

        Rows are cached for `items`, so pass the side with fewer distinct values first.
        """
        item_count = len(self._row_indices)
        # Distinct pairs are fewer, and their sorted order keeps the lookups in the CPU's cache.
        keys, inverse = (items * item_count + other_items).unique(return_inverse=True)
        result: Tensor = self._test_pairs(keys // item_count, keys % item_count)[inverse]
        return result

    def _test_pairs(self, items: Tensor, other_items: Tensor) -> Tensor:
        popularity = self._by_item.lengths
        scan_lengths = torch.minimum(popularity[items], popularity[other_items])
        result = torch.zeros_like(items, dtype=torch.bool)
        pending = torch.arange(len(items), device=items.device)
        depth = _INITIAL_SCAN_DEPTH
        while len(pending):
            self._scan_costs.index_add_(0, items[pending], scan_lengths[pending].clamp(max=depth))
            self._cache_rows(items[pending])
            row_indices = self._row_indices[items[pending]]
            is_cached = row_indices >= 0
            result[pending[is_cached]] = self._rows[row_indices[is_cached], other_items[pending[is_cached]]]
            pending = pending[~is_cached]
            for chunk in pending.split(max(1, _LOOKUPS_PER_CHUNK // depth)):
                result[chunk] = self._scan_users(items[chunk], other_items[chunk], depth)
            pending = pending[~result[pending] & (scan_lengths[pending] > depth)]
            depth *= _SCAN_GROWTH_FACTOR
        return result

    def _scan_users(self, items: Tensor, other_items: Tensor, depth: int) -> Tensor:
        """Return [P]: whether one of the rarer item's newest `depth` users has the other item."""
        is_rarer = self._by_item.lengths[items] <= self._by_item.lengths[other_items]
        users = self._by_item.get_histories(items.where(is_rarer, other_items), depth)
        commoner_items = other_items.where(is_rarer, items)
        _, found = self._by_item.find_entries(
            commoner_items.index_select(0, users.batch_indices), users.column_indices
        )
        return users.sum_by_history(found.long()) > 0

    def _cache_rows(self, items: Tensor) -> None:
        """Cache the row of each of `items` whose scans cost more than its row. A full cache is cleared first."""
        is_due = (self._scan_costs[items] > self._row_costs[items]) & (self._row_indices[items] < 0)
        due_items = items[is_due].unique()[: len(self._rows)]
        if self._row_count + len(due_items) > len(self._rows):
            self._scan_costs[self._row_indices >= 0] = 0
            self._row_indices.fill_(-1)
            self._row_count = 0
        for item in due_items[:, None]:
            row = self._rows[self._row_count].zero_()
            users = self._by_item.get_histories(item).column_indices
            chunk_indices = self._by_user.lengths[users].cumsum(0) // _LOOKUPS_PER_CHUNK
            for chunk in users.split(chunk_indices.unique_consecutive(return_counts=True)[1].tolist()):
                row.index_fill_(0, self._by_user.get_histories(chunk).column_indices, True)
            self._row_indices[item] = self._row_count
            self._row_count += 1
