"""Deterministic sampling from a batch of user histories.

Every random number is a hash of the seed and a key, so a retried task or another partitioning writes the same rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

type Indices = NDArray[np.int64]

_INTERACTIONS_PER_BATCH = 1 << 15
_ITEM_INDEX_BITS = 32


class RandomStream(IntEnum):
    """Identifies an independent random stream. The values are hashed, so changing one changes the samples."""

    NEGATIVE = 1
    PARTNER = 2
    PARTNER_CHOICE = 3
    TRIPLE_UNSEEN = 4
    TRIPLE_RANDOM_ITEM = 5


def hash_to_uniform(*keys: ArrayLike) -> NDArray[np.float64]:
    """Hash integer `keys`, which are broadcast together, to numbers in [0, 1) by chaining SplitMix64's mixer."""
    state = np.zeros(1, np.uint64)
    for key in keys:
        state = state + np.asarray(key).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(30)
        state *= np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(27)
        state *= np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)) / float(1 << 53)


def encode_pairs(first: Indices, second: Indices) -> Indices:
    """Pack each pair of indices into one integer that sorts by `first`, and then by `second`."""
    return (first << _ITEM_INDEX_BITS) + second


@dataclass(frozen=True)
class InteractionBatch:
    """A batch of n interactions, with the complete histories of their users.

    Attributes:
        item_count: The size of the item vocabulary.
        users: Each interaction's user index, of shape [n, 1].
        items: Each interaction's item index, of shape [n, 1].
    """

    item_count: int
    users: Indices
    items: Indices
    _positions: Indices  # [n, 1]: each interaction's index in `_history_items`
    _history_starts: Indices  # [n, 1]
    _history_lengths: Indices  # [n, 1]
    _history_items: Indices  # the concatenated histories, each sorted by item index
    _unseen_rank_keys: (
        Indices  # for each of those: its history's start, packed with the count of lower unseen items
    )

    @classmethod
    def split_rows(cls, user_rows: pa.RecordBatch, item_count: int) -> Iterator[Self]:
        """Split rows of `by_user` into batches. A user who has seen all `item_count` items is skipped."""
        histories: Any = user_rows["item_indices"]
        row_lengths = pc.list_value_length(histories).to_numpy().astype(np.int64)
        users = np.repeat(user_rows["user_index"].to_numpy().astype(np.int64), row_lengths)
        starts = np.repeat(row_lengths.cumsum() - row_lengths, row_lengths)
        lengths = np.repeat(row_lengths, row_lengths)
        sorted_keys = np.sort(encode_pairs(starts, pc.list_flatten(histories).to_numpy()))
        items = sorted_keys - (starts << _ITEM_INDEX_BITS)
        unseen_rank_keys = encode_pairs(starts, items - (np.arange(len(items)) - starts))
        usable_positions = np.flatnonzero(lengths < item_count)
        for offset in range(0, len(usable_positions), _INTERACTIONS_PER_BATCH):
            positions = usable_positions[offset : offset + _INTERACTIONS_PER_BATCH, None]
            yield cls(
                item_count=item_count,
                users=users[positions],
                items=items[positions],
                _positions=positions,
                _history_starts=starts[positions],
                _history_lengths=lengths[positions],
                _history_items=items,
                _unseen_rank_keys=unseen_rank_keys,
            )

    def draw_uniforms(self, seed: int, stream: RandomStream, draw: int, count: int) -> NDArray[np.float64]:
        """Return uniform random numbers of shape [n, count]. A larger `count` only appends columns."""
        return hash_to_uniform(seed, stream, draw, self.users, self.items, np.arange(count))

    def sample_unseen_items(self, uniforms: NDArray[np.float64]) -> Indices:
        """Map each of `uniforms` to an item that the user has not seen, by its rank and without rejection."""
        ranks = (uniforms * (self.item_count - self._history_lengths)).astype(np.int64)
        ends = np.searchsorted(self._unseen_rank_keys, encode_pairs(self._history_starts, ranks), side="right")
        return ranks + ends - self._history_starts

    def sample_other_items(self, uniforms: NDArray[np.float64]) -> Indices:
        """Map each of `uniforms` to another item of the user's history, or to the item itself if there is none."""
        shifts = 1 + (uniforms * (self._history_lengths - 1)).astype(np.int64)
        offsets = (self._positions - self._history_starts + shifts) % self._history_lengths
        return self._history_items[self._history_starts + offsets]
