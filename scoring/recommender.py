"""Converts the kernel's indices into rows of ids."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import encode_pairs
from nightshelf.models.scorer import Scorer
from nightshelf.schemas.published import FALLBACK, MODEL
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.reasons import NO_REASON, ReasonFinder
from nightshelf.scoring.similarity import ItemSimilarity
from nightshelf.scoring.top_n import compute_top_n


class Recommender:
    """Makes the rows of `top_n`.

    Args:
        scorer: A prepared model. The lists are for the users of its dataset.
        item_vectors: The result of `compute_item_vectors`. Without it, the rows have no `because_item_id`.
    """

    def __init__(self, scorer: Scorer, item_vectors: Tensor | None = None) -> None:
        self._scorer = scorer
        self._dataset = scorer.full_dataset
        self._reason_finder = None if item_vectors is None else ReasonFinder(self._dataset, item_vectors)
        self._user_ids = pa.array(self._dataset.user_ids, pa.string())
        self._item_ids = pa.array(self._dataset.item_ids, pa.string())

    @cached_property
    def users(self) -> Tensor:
        """All user indices, sorted by id, so that Parquet's statistics narrow a lookup to one row group."""
        return _argsort_ids(self._user_ids)

    def compute_list_rows(
        self, users: Tensor, policy: RankingPolicy, candidate_count: int | None = None
    ) -> pa.RecordBatch:
        """Return the lists of `users` in that order, without the columns that are constant in a release.

        The arguments are those of `compute_top_n`.
        """
        lists = compute_top_n(self._scorer, self._dataset, users, policy, candidate_count)
        is_listed = lists.scores.isfinite()
        rows, rank_indices = is_listed.nonzero(as_tuple=True)
        items = lists.items[is_listed]
        from_model = lists.from_model[is_listed].numpy()
        device_users = users.to(self._dataset.device)
        is_repeat = torch.zeros_like(items, dtype=torch.bool)
        if self._dataset.allows_repeats:
            histories = self._dataset.seen.get_histories(device_users)
            seen_keys = encode_pairs(histories.batch_indices, histories.column_indices).cpu()
            is_repeat = torch.isin(encode_pairs(rows, items), seen_keys)
        columns = {
            "user_id": self._user_ids.take(users[rows].numpy()),
            "item_id": self._item_ids.take(items.numpy()),
            "rank": pa.array(rank_indices.numpy() + 1, pa.int32()),
            "score": pa.array(lists.scores[is_listed].numpy()),
            "source": pa.array(np.where(from_model, MODEL, FALLBACK), pa.string()),
            "is_repeat": pa.array(is_repeat.numpy()),
        }
        if self._reason_finder is not None:
            reasons = self._reason_finder.find_reasons(device_users, lists.items, lists.from_model, policy)
            reasons = items.where(is_repeat, reasons.cpu()[is_listed])
            is_null = ~from_model | (reasons == NO_REASON).numpy()
            columns["because_item_id"] = self._item_ids.take(pa.array(reasons.numpy(), pa.int64(), mask=is_null))
        return pa.RecordBatch.from_pydict(columns)


class SimilarItemFinder:
    """Makes the rows of `similar_items`.

    Args:
        dataset: The interactions.
        item_vectors: The result of `compute_item_vectors`.
    """

    def __init__(self, dataset: InteractionDataset, item_vectors: Tensor) -> None:
        self._similarity = ItemSimilarity(dataset, item_vectors)
        self._item_ids = pa.array(dataset.item_ids, pa.string())

    @cached_property
    def items(self) -> Tensor:
        """All item indices, sorted by id."""
        return _argsort_ids(self._item_ids)

    def find_similar_items(self, items: Tensor, policy: RankingPolicy) -> pa.RecordBatch:
        """Return the lists of `items` in that order, without the columns that are constant in a release."""
        scores, similar_items = self._similarity.find_nearest(items, policy)
        is_listed = scores.isfinite()
        rows, rank_indices = is_listed.nonzero(as_tuple=True)
        return pa.RecordBatch.from_pydict(
            {
                "item_id": self._item_ids.take(items[rows].numpy()),
                "rank": pa.array(rank_indices.numpy() + 1, pa.int32()),
                "similar_item_id": self._item_ids.take(similar_items[is_listed].numpy()),
                "score": pa.array(scores[is_listed].numpy()),
            }
        )


def _argsort_ids(ids: pa.StringArray) -> Tensor:
    return torch.tensor(pc.sort_indices(ids).cast(pa.int64()).to_numpy())
