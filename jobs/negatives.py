"""Negative sampling: for each interaction and draw, items that the user has not seen."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nightshelf.jobs.sampling import InteractionBatch, RandomStream
from nightshelf.schemas.tables import NEGATIVES, Cutoff
from nightshelf.storage.parquet import group_by_cutoff


@dataclass(frozen=True)
class NegativeSampler:
    """Maps Arrow batches of `by_user` to batches of `negatives`.

    A negative is unseen at its own cutoff. Excluding the user's later items as well would leak them.

    Attributes:
        item_counts: The size of the item vocabulary at each cutoff.
        negative_count: The number of negatives for each interaction and draw.
        draw_count: The number of independent samples of the whole table.
        seed: The random seed.
    """

    item_counts: Mapping[Cutoff, int]
    negative_count: int
    draw_count: int
    seed: int

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for cutoff, user_rows in group_by_cutoff(batches):
            for interactions in InteractionBatch.split_rows(user_rows, self.item_counts[cutoff]):
                for draw in range(self.draw_count):
                    yield self._sample_batch(cutoff, draw, interactions)

    def _sample_batch(self, cutoff: Cutoff, draw: int, interactions: InteractionBatch) -> pa.RecordBatch:
        uniforms = interactions.draw_uniforms(self.seed, RandomStream.NEGATIVE, draw, self.negative_count)
        negatives = interactions.sample_unseen_items(uniforms)
        row_count = len(interactions.users)
        return NEGATIVES.build_batch(
            cut=np.full(row_count, cutoff),
            draw=np.full(row_count, draw),
            user_index=interactions.users.ravel(),
            item_index=interactions.items.ravel(),
            negatives=pa.FixedSizeListArray.from_arrays(pa.array(negatives.ravel()), self.negative_count),
        )
