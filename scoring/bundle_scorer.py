"""Computes a release's lists and similar items from a scoring bundle, without Spark."""

from functools import cached_property

import pyarrow as pa
import torch

from nightshelf.scoring.list_rules import build_policy
from nightshelf.scoring.recommender import Recommender, SimilarItemFinder
from nightshelf.storage.model_files import load_bundle

_ALL = slice(None)


class BundleScorer:
    """Makes the rows of `top_n` and `similar_items`, without the columns that are constant in a release.

    Args:
        path: The local path of a bundle file.
        top_n: The length of each list.
        device: The torch device to score on.
    """

    def __init__(self, path: str, top_n: int, device: str = "cpu") -> None:
        bundle = load_bundle(path)
        self._checkpoint = bundle.checkpoint
        self._dataset = bundle.dataset.to(torch.device(device))
        self._item_vectors = bundle.item_vectors.to(device)
        self._policy = build_policy(top_n, bundle.rule_tensors).to(torch.device(device))

    def compute_list_rows(self, candidate_count: int | None = None, user_range: slice = _ALL) -> pa.RecordBatch:
        """Return rows of `top_n`.

        Args:
            candidate_count: As in `compute_top_n`.
            user_range: A range of the users, in the order of their ids. By default, all.
        """
        return self._recommender.compute_list_rows(
            self._recommender.users[user_range], self._policy, candidate_count
        )

    def compute_similar_item_rows(self, item_range: slice = _ALL) -> pa.RecordBatch:
        """Return the rows of `similar_items` for a range of the items, in the order of their ids."""
        finder = self._similar_item_finder
        return finder.find_similar_items(finder.items[item_range], self._policy)

    @cached_property
    def _recommender(self) -> Recommender:
        return Recommender(self._checkpoint.create_scorer(self._dataset), self._item_vectors)

    @cached_property
    def _similar_item_finder(self) -> SimilarItemFinder:
        return SimilarItemFinder(self._dataset, self._item_vectors)
