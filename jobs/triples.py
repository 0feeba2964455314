"""Samples the co-occurrence table: triples (u, i, j), with y = 1 if user u has both items i and j."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from nightshelf.jobs.sampling import Indices, InteractionBatch, RandomStream, encode_pairs
from nightshelf.schemas.tables import Y_UIJ, Cutoff
from nightshelf.storage.parquet import group_by_cutoff

# A partner is chosen in proportion to its pair count, among this many uniform samples of the user's history.
_CANDIDATES_PER_PARTNER = 4


class PairCountIndex:
    """A sorted index over rows of the table `pair_counts`."""

    def __init__(self, table: pa.Table) -> None:
        keys = encode_pairs(table["i"].to_numpy().astype(np.int64), table["j"].to_numpy())
        order = keys.argsort()
        # The final sentinel keeps the result of `searchsorted` in bounds.
        self._keys = np.append(keys[order], np.iinfo(np.int64).max)
        self._user_counts = np.append(table["users"].to_numpy()[order], np.int32(1))

    def get_counts(self, first_items: Indices, second_items: Indices) -> Indices:
        """Return the number of users who have both items of each pair, or 1 for a pair that is not indexed."""
        keys = encode_pairs(np.minimum(first_items, second_items), np.maximum(first_items, second_items))
        positions = np.searchsorted(self._keys, keys)
        user_counts: Indices = np.where(self._keys[positions] == keys, self._user_counts[positions], 1)
        return user_counts


@dataclass(frozen=True)
class TripleSampler:
    """Maps Arrow batches of `by_user` to batches of `y_uij`.

    Each interaction (u, i) yields consecutive rows: first its positive triples, then its negative triples.

    Attributes:
        item_counts: The size of the item vocabulary at each cutoff.
        partner_count: The number of positive triples (u, i, j), where j is another item of u's history.
        negative_count: The number of negative triples, of an item that u has not seen and a uniformly random item.
        draw_count: The number of independent samples of the whole table.
        seed: The random seed.
        read_pair_counts: Returns a cutoff's rows of `pair_counts`. Without it, partners are sampled uniformly.
    """

    item_counts: Mapping[Cutoff, int]
    partner_count: int
    negative_count: int
    draw_count: int
    seed: int
    read_pair_counts: Callable[[Cutoff], pa.Table] | None = None

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        load_pair_counts = lru_cache(maxsize=1)(self._load_pair_counts)
        for cutoff, user_rows in group_by_cutoff(batches):
            pair_counts = load_pair_counts(cutoff)
            for interactions in InteractionBatch.split_rows(user_rows, self.item_counts[cutoff]):
                for draw in range(self.draw_count):
                    yield self._sample_batch(cutoff, draw, interactions, pair_counts)

    def _load_pair_counts(self, cutoff: Cutoff) -> PairCountIndex | None:
        return PairCountIndex(self.read_pair_counts(cutoff)) if self.read_pair_counts else None

    def _sample_batch(
        self, cutoff: Cutoff, draw: int, interactions: InteractionBatch, pair_counts: PairCountIndex | None
    ) -> pa.RecordBatch:
        triple_count = self.partner_count + self.negative_count  # for each interaction
        uniforms = interactions.draw_uniforms(self.seed, RandomStream.TRIPLE_UNSEEN, draw, self.negative_count)
        unseen_items = interactions.sample_unseen_items(uniforms)
        uniforms = interactions.draw_uniforms(self.seed, RandomStream.TRIPLE_RANDOM_ITEM, draw, self.negative_count)
        random_items = (uniforms * interactions.item_count).astype(np.int64)
        i = np.hstack([interactions.items.repeat(self.partner_count, axis=1), unseen_items])
        j = np.hstack([self._sample_partners(draw, interactions, pair_counts), random_items])
        return Y_UIJ.build_batch(
            cut=np.full(i.size, cutoff),
            draw=np.full(i.size, draw),
            user_index=interactions.users.repeat(triple_count),
            item_index=interactions.items.repeat(triple_count),
            i=i.ravel(),
            j=j.ravel(),
            y=np.tile(np.arange(triple_count) < self.partner_count, len(i)),
        )

    def _sample_partners(
        self, draw: int, interactions: InteractionBatch, pair_counts: PairCountIndex | None
    ) -> Indices:
        """Return item indices of shape [interaction count, partner_count]."""
        if pair_counts is None:
            uniforms = interactions.draw_uniforms(self.seed, RandomStream.PARTNER, draw, self.partner_count)
            return interactions.sample_other_items(uniforms)
        candidate_count = self.partner_count * _CANDIDATES_PER_PARTNER
        uniforms = interactions.draw_uniforms(self.seed, RandomStream.PARTNER, draw, candidate_count)
        candidates = interactions.sample_other_items(uniforms)
        shape = (len(candidates), self.partner_count, _CANDIDATES_PER_PARTNER)
        cumulative_counts = pair_counts.get_counts(interactions.items, candidates).reshape(shape).cumsum(axis=2)
        uniforms = interactions.draw_uniforms(self.seed, RandomStream.PARTNER_CHOICE, draw, self.partner_count)
        thresholds = uniforms * cumulative_counts[..., -1]
        choices = (cumulative_counts <= thresholds[..., None]).sum(axis=2, keepdims=True)
        return np.take_along_axis(candidates.reshape(shape), choices, axis=2)[..., 0]
