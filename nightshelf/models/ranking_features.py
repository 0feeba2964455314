"""The ranker's input features. Stored weights depend on their order and scale, so a change needs a migration."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from nightshelf.models.candidate_retriever import CandidateRetriever, RetrievalScores
from nightshelf.models.dataset import MICROSECONDS_PER_DAY, InteractionDataset
from nightshelf.models.item_content import ItemContent
from nightshelf.models.score_features import compute_novelty_feature

FEATURE_COUNT = 45
_CONTENT_FEATURE_COUNT = 6
_CONTENT_WEIGHTING_COUNT = 2  # the first of the history weightings
_MICROSECONDS_PER_HOUR = MICROSECONDS_PER_DAY // 24
# Each is about the smallest value that matters, below which `_compute_signed_log1p(value / scale)` is linear.
_EASE_SCALE = 0.02
_RELATIVE_SCORE_SCALE = 0.1
_HISTORY_COUNT_SCALE = 0.1
_COSINE_SCALE = 0.02


class RankingFeatures:
    """Computes the features of pairs from the prepared `retriever`. The first is its fused score."""

    def __init__(self, retriever: CandidateRetriever) -> None:
        self._retriever = retriever
        self._dataset: InteractionDataset = retriever.full_dataset

    def compute_features(self, users: Tensor, candidates: Tensor) -> Tensor:
        """Return [B, C, FEATURE_COUNT] for user indices [B] and item indices [B or 1, C]."""
        dataset = self._dataset
        scores = self._retriever.get_retrieval_scores(users)
        candidates = candidates.expand(len(users), -1).contiguous()
        last_event_times = dataset.by_user.last_times[users]
        groups = [
            self._retriever.score(users, candidates)[..., None],
            functional.embedding(candidates, self._item_features),
            self._user_features[users, None].expand(-1, candidates.shape[1], -1),
            (self._first_times[candidates] > last_event_times[:, None])[..., None],
            compute_novelty_feature(dataset, users, candidates)[..., None],
            self._compute_model_features(scores, candidates),
            _compute_signed_log1p(scores.history_counts.gather_values(candidates) / _HISTORY_COUNT_SCALE),
            _compute_content_features(dataset.content, scores, candidates),
        ]
        return torch.cat(groups, -1)

    @cached_property
    def _first_times(self) -> Tensor:
        events = self._dataset.event_history
        times = torch.full_like(self._dataset.popularity, self._dataset.last_event_time)
        return times.scatter_reduce_(0, events.column_indices, events.times, "amin")

    @cached_property
    def _item_features(self) -> Tensor:
        dataset = self._dataset
        events = dataset.event_history
        item_count = len(dataset.item_ids)
        event_counts = events.column_indices.bincount(minlength=item_count)
        return_counts = events.column_indices[events.is_returned].bincount(minlength=item_count)
        features = [
            self._compute_log_ages(self._first_times),
            self._compute_log_ages(dataset.by_item.last_times),
            ((event_counts + 5) / (dataset.popularity + 5)).log(),
            _compute_signed_log1p(100 * return_counts / (event_counts + 20)),
            (self._retriever.ease.slots > 0).float(),
        ]
        return torch.cat([self._retriever.trends.log1p(), torch.stack(features, 1)], 1)

    @cached_property
    def _user_features(self) -> Tensor:
        by_user = self._dataset.by_user
        events = self._dataset.event_history
        features = [
            by_user.lengths.log1p(),
            self._compute_log_ages(by_user.last_times),
            events.count_baskets().log1p(),
            _compute_signed_log1p(
                10 * (events.lengths - by_user.lengths) / (by_user.lengths + 5)
            ),  # the repeat rate
        ]
        return torch.stack(features, 1)

    def _compute_log_ages(self, times: Tensor) -> Tensor:
        return ((self._dataset.last_event_time - times).clamp(min=0) / _MICROSECONDS_PER_HOUR).log1p()

    def _compute_model_features(self, scores: RetrievalScores, candidates: Tensor) -> Tensor:
        """Return EASE's and the kNN's scores under each weighting: absolute, and relative to the user's best."""
        slots = self._retriever.ease.slots[candidates]
        ease = scores.ease_scores.gather(2, slots.expand(len(scores.ease_scores), -1, -1)).permute(1, 2, 0)
        best_ease = scores.ease_scores.amax(2).T[:, None].clamp(min=1e-6)
        knn = scores.knn_scores.gather_values(candidates)
        best_knn = scores.knn_scores.compute_row_maxima()[:, None].clamp(min=1e-6)
        scaled = [
            ease / _EASE_SCALE,
            (ease / best_ease).clamp(min=-1) / _RELATIVE_SCORE_SCALE,
            knn / _RELATIVE_SCORE_SCALE,
            knn / best_knn / _RELATIVE_SCORE_SCALE,
        ]
        return _compute_signed_log1p(torch.cat(scaled, -1))


def _compute_content_features(content: ItemContent | None, scores: RetrievalScores, candidates: Tensor) -> Tensor:
    """Return the candidates' text and attribute similarity to the history, their price, and its deviation."""
    if content is None:
        return scores.entry_weights.new_zeros(*candidates.shape, _CONTENT_FEATURE_COUNT)
    histories = scores.histories
    cosines = [
        vectors.compute_similarities(vectors.compute_profiles(histories, weights), candidates)
        for vectors in (content.words, content.attributes)
        for weights in scores.entry_weights.T[:_CONTENT_WEIGHTING_COUNT]
    ]
    log_prices = content.log_prices[candidates]
    mean_log_prices = histories.sum_by_history(
        content.log_prices[histories.column_indices]
    ) / histories.lengths.clamp(min=1)
    price_features = torch.stack([log_prices, (log_prices - mean_log_prices[:, None]).abs()], -1)
    return torch.cat([_compute_signed_log1p(torch.stack(cosines, -1) / _COSINE_SCALE), price_features], -1)


def _compute_signed_log1p(values: Tensor) -> Tensor:
    """Return the signed `log1p`, which is linear near zero and several times as fast as `asinh`."""
    return values.abs().log1p_().copysign_(values)
