"""The ranker's first stage: fast models, and the reciprocal rank fusion of their lists into candidates."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn

from nightshelf.models.dataset import MICROSECONDS_PER_DAY, InteractionDataset
from nightshelf.models.ease import Ease, EaseConfig
from nightshelf.models.item_knn import ItemKnn, ItemKnnConfig
from nightshelf.models.matrix import Histories, decode_pairs, encode_pairs
from nightshelf.models.pair_values import PairValues
from nightshelf.models.scorer import Estimator
from nightshelf.schemas.event_roles import EventRole

# A history is scored once for each exponent, with the weight recency_rank ** -exponent for each of its items.
RECENCY_EXPONENTS = (0.0, 0.7, 2.0)
TREND_HALF_LIFE_DAYS = (0.1, 0.5, 2.0, 7.0, 28.0, 365.0)
_TARGET_TREND_HALF_LIFE_DAYS = (2.0, 28.0)
_HISTORY_HALF_LIFE_DAYS = (120.0, 30.0, 7.0, 1.0)
_MAX_HISTORY_LENGTH = 256
_MAX_EVENTS_PER_USER = 2048
_ITEMS_PER_EASE_LIST = 100
_RANK_OFFSET = 20
# The weights of two lists in the fusion, relative to the others.
_TREND_WEIGHT = 2.0  # the trend at the log's own half-life
_HISTORY_WEIGHT = 4.0
_MIN_FUSED_SCORE = 1e-4


class _TrendingItemEase(Ease):
    def compute_item_priorities(self, dataset: InteractionDataset) -> Tensor:
        return dataset.break_trend_ties(dataset.trend)


class CandidateRetriever(Estimator):
    """Scores an item by the log of its reciprocal ranks in EASE, item kNN, the trends and the user's own items.

    Attributes:
        trends: [items, half-lives] the decayed user counts, followed by the decayed counts of target events.
        trend_scores: [items] the part of the fused score that is the same for all users.
    """

    def __init__(self, ease_config: EaseConfig, user_count: int, item_count: int) -> None:
        super().__init__(user_count, item_count)
        self.ease = _TrendingItemEase(ease_config, user_count, item_count)
        self.knn = ItemKnn(ItemKnnConfig(neighbors=30, history_cap=30), user_count, item_count)

    def fit(self, dataset: InteractionDataset) -> None:
        # A label window has no strengths, and the final fit must give scores on the same scale.
        unweighted = replace(dataset, by_user=replace(dataset.by_user, strengths=None))
        self.ease.fit(unweighted)
        self.knn.fit(unweighted)

    def reindex_tables(self, user_rows: Tensor, item_rows: Tensor) -> None:
        super().reindex_tables(user_rows, item_rows)
        self.ease.reindex_tables(user_rows, item_rows)
        self.knn.reindex_tables(user_rows, item_rows)

    def prepare(self, dataset: InteractionDataset) -> None:
        super().prepare(dataset)
        self.knn.prepare(dataset)
        self.trends = _compute_trends(dataset)
        other_scores = _compute_trend_scores(self.trends.T.contiguous()).mean(0)
        self.trend_scores = _TREND_WEIGHT * _compute_trend_scores(dataset.trend) + other_scores
        self._last_block: RetrievalScores | None = None

    def get_retrieval_scores(self, users: Tensor) -> "RetrievalScores":
        """Return the scores for `users`. Retrieval and ranking pass the same tensor, and so share the work."""
        block = self._last_block
        if block is None or block.users is not users:
            block = RetrievalScores(self, users)
            self._last_block = block
        return block

    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        personal_scores = self.get_retrieval_scores(users).fused_scores.gather_values(candidates)[..., 0]
        return personal_scores.add_(self.trend_scores[candidates] + _MIN_FUSED_SCORE).log_()


class RetrievalScores:
    """The retriever's scores for a block of B users. Excluded items have none. W is `len(RECENCY_EXPONENTS)`.

    Attributes:
        histories: The users' newest items, with T entries.
        entry_weights: [T, W] the weight of each of those.
    """

    def __init__(self, retriever: CandidateRetriever, users: Tensor) -> None:
        self.users = users
        self._dataset = retriever.full_dataset
        self._ease = retriever.ease
        self._knn = retriever.knn
        self._excluded = self._dataset.excluded.get_histories(users)
        self._excluded_keys = encode_pairs(self._excluded.batch_indices, self._excluded.column_indices)
        self.histories = self._dataset.by_user.get_histories(users, _MAX_HISTORY_LENGTH)
        self.entry_weights = self._compute_entry_weights(self.histories)

    @cached_property
    def ease_scores(self) -> Tensor:
        """[W, B, 1 + EASE's items], indexed by slot. The slot 0, of the items that EASE omits, has zeros."""
        slots = self._ease.slots[self.histories.column_indices]
        entry_weights = self.entry_weights.where(slots[:, None] > 0, 0)
        rows = (slots - 1).clamp(min=0)
        scores = [self.histories.pool_embeddings(self._ease.weights, weights, rows) for weights in entry_weights.T]
        padded = nn.functional.pad(torch.stack(scores), (1, 0))
        padded[:, self._excluded.batch_indices, self._ease.slots[self._excluded.column_indices]] = 0
        return padded

    @cached_property
    def knn_scores(self) -> PairValues:
        """W scores for each neighbor of the users' newest items."""
        histories = self._dataset.by_user.get_histories(self.users, self._knn.config.history_cap)
        scores = self._knn.sum_similarities(histories, self._compute_entry_weights(histories))
        return scores.exclude_pairs(self._excluded_keys)

    @cached_property
    def history_counts(self) -> PairValues:
        """For each item with the user's own events: their decayed counts, and then the counts of three roles."""
        events = self._dataset.event_history
        histories = events.get_histories(self.users, _MAX_EVENTS_PER_USER)
        entries = histories.entry_indices
        decays = _compute_decays(self._dataset, events.times[entries], _HISTORY_HALF_LIFE_DAYS)
        is_intent = events.has_role(EventRole.INTENT, entries)
        is_consumed = events.has_role(EventRole.CONSUMED, entries)
        role_counts = torch.stack([is_intent, is_consumed, ~is_intent & ~is_consumed], 1)
        values = torch.cat([decays, role_counts], 1).masked_fill_(events.is_returned[entries, None], 0)
        counts = PairValues.from_entries(len(self.users), histories.batch_indices, histories.column_indices, values)
        return counts.exclude_pairs(self._excluded_keys)

    @cached_property
    def fused_scores(self) -> PairValues:
        """The sum of each pair's reciprocal ranks in the personalized lists."""
        keys = [self.knn_scores.keys, self.history_counts.keys]
        scores = [
            _compute_reciprocal_ranks(self.knn_scores.compute_ranks(1)),
            _HISTORY_WEIGHT * _compute_reciprocal_ranks(self.history_counts.compute_ranks(0)),
        ]
        best = self.ease_scores[:2].topk(min(_ITEMS_PER_EASE_LIST, self.ease_scores.shape[2]))
        item_by_slot = self._ease.slots.new_full(self.ease_scores.shape[2:], -1)
        item_by_slot[self._ease.slots] = torch.arange(len(self._ease.slots), device=self.users.device)
        items = item_by_slot[best.indices]
        is_listed = (best.values > 0) & (items >= 0)
        _, rows, ranks = is_listed.nonzero(as_tuple=True)
        keys.append(encode_pairs(rows, items[is_listed]))
        scores.append(_compute_reciprocal_ranks(ranks))
        return PairValues.from_entries(len(self.users), *decode_pairs(torch.cat(keys)), torch.cat(scores)[:, None])

    def _compute_entry_weights(self, histories: Histories) -> Tensor:
        ranks = self._dataset.by_user.compute_recency_ranks(histories)
        return ranks[:, None] ** -ranks.new_tensor(RECENCY_EXPONENTS)


def _compute_reciprocal_ranks(ranks: Tensor) -> Tensor:
    return _RANK_OFFSET / (_RANK_OFFSET + ranks.float())


def _compute_trend_scores(trends: Tensor) -> Tensor:
    """Return the reciprocal ranks of `trends` [..., items]. Equal trends have the same rank."""
    ranks = trends.shape[-1] - torch.searchsorted(trends.sort().values, trends, right=True)
    return _compute_reciprocal_ranks(ranks).where(trends > 0, 0)


def _compute_decays(dataset: InteractionDataset, times: Tensor, half_life_days: tuple[float, ...]) -> Tensor:
    """Return [times, half-lives]: the weight of each of `times`, relative to the dataset's newest event."""
    age_days = ((dataset.last_event_time - times) / MICROSECONDS_PER_DAY).clamp(min=0)
    # The bound avoids subnormal numbers, which are slow.
    return (-age_days[:, None] / age_days.new_tensor(half_life_days)).clamp_(min=-60).exp2_()


def _compute_trends(dataset: InteractionDataset) -> Tensor:
    events = dataset.event_history
    is_target = events.has_role(EventRole.TARGET) & ~events.is_returned
    groups = (
        (dataset.by_item.get_row_indices(), dataset.by_item.times, TREND_HALF_LIFE_DAYS),
        (events.column_indices[is_target], events.times[is_target], _TARGET_TREND_HALF_LIFE_DAYS),
    )
    trends = [
        items.bincount(_compute_decays(dataset, times, (half_life,))[:, 0], len(dataset.item_ids))
        for items, times, half_lives in groups
        for half_life in half_lives
    ]
    return torch.stack(trends, 1).float()
