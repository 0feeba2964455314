"""The simple models that a benchmark compares with. Each is tuned on the test targets, which favors it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from torch import Tensor

from nightshelf.evaluation.metrics import Targets, evaluate_scorer
from nightshelf.models.dataset import MICROSECONDS_PER_DAY, InteractionDataset
from nightshelf.models.ease import Ease, EaseConfig
from nightshelf.models.pair_values import PairValues
from nightshelf.models.scorer import Estimator, Scorer
from nightshelf.models.trending import Popularity

_TREND_HALF_LIFE_DAYS = (0.1, 0.25, 0.5, 1, 2, 4, 7, 14, 28)
_HISTORY_HALF_LIFE_DAYS = (1, 4, 14, 30, 60, 120, 365)
_TREND_WEIGHT = 1e-4  # it only breaks ties
# EASE is slow, and its `l2` changes the NDCG by far less than this factor.
_MIN_EASE_FRACTION = 0.6

type EvaluatedScorer = tuple[float, Scorer]  # with its NDCG


class _DecayedPopularity(Popularity):
    def __init__(self, half_life_days: float, user_count: int, item_count: int) -> None:
        super().__init__(user_count, item_count)
        self._half_life_days = half_life_days

    def compute_item_scores(self, dataset: InteractionDataset) -> Tensor:
        weights = 0.5 ** (dataset.entry_age_days / self._half_life_days)
        trend = dataset.by_user.column_indices.bincount(weights, len(dataset.item_ids))
        return dataset.break_trend_ties(trend).float()


class _DecayedHistory(Estimator):
    """Scores an item by the decayed count of the user's own events with it."""

    def __init__(self, half_life_days: float, user_count: int, item_count: int) -> None:
        super().__init__(user_count, item_count)
        self._half_life_days = half_life_days

    def prepare(self, dataset: InteractionDataset) -> None:
        super().prepare(dataset)
        self._events = dataset.event_history.filter_entries(~dataset.event_history.is_returned)

    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        trend = self.dataset.trend
        return self._compute_counts(users, candidates) * (1 + _TREND_WEIGHT * trend[candidates] / (trend.max() + 1))

    def has_evidence(self, users: Tensor, candidates: Tensor) -> Tensor:
        return self._compute_counts(users, candidates) > 0

    def _compute_counts(self, users: Tensor, candidates: Tensor) -> Tensor:
        histories = self._events.get_histories(users)
        times = self._events.times[histories.entry_indices]
        # Ages count from the user's last event, so that the weights of an inactive user don't underflow.
        age_days = (self._events.last_times[users][histories.batch_indices] - times) / MICROSECONDS_PER_DAY
        weights = 0.5 ** (age_days / self._half_life_days).clamp(max=100)
        counts = PairValues.from_entries(
            len(users), histories.batch_indices, histories.column_indices, weights[:, None]
        )
        return counts.gather_values(candidates)[..., 0]


def tune_simple_models(dataset: InteractionDataset, targets: Targets, top_n: int) -> dict[str, EvaluatedScorer]:
    """Return the trending, own-history and EASE scorers with the best NDCG on `targets`, by label."""
    sizes = (len(dataset.user_ids), len(dataset.item_ids))

    def evaluate_on_targets(scorer: Scorer) -> EvaluatedScorer:
        scorer.prepare(dataset)
        return evaluate_scorer(scorer, dataset, targets, top_n).ndcg, scorer

    best = {
        "trending": _select_best(
            evaluate_on_targets(_DecayedPopularity(days, *sizes)) for days in _TREND_HALF_LIFE_DAYS
        )
    }
    if dataset.has_basket_counts:
        best["own history"] = _select_best(
            evaluate_on_targets(_DecayedHistory(days, *sizes)) for days in _HISTORY_HALF_LIFE_DAYS
        )
    min_ndcg = _MIN_EASE_FRACTION * _select_best(best.values())[0]
    return best | {"ease": _select_best(_evaluate_ease_variants(dataset, evaluate_on_targets, min_ndcg))}


def _evaluate_ease_variants(
    dataset: InteractionDataset, evaluate_on_targets: Callable[[Scorer], EvaluatedScorer], min_ndcg: float
) -> Iterator[EvaluatedScorer]:
    """Yield EASE with each default `l2`, unless the first has less than `min_ndcg`."""
    for index, l2 in enumerate(EaseConfig().l2):
        ease = Ease(replace(EaseConfig(), l2=(l2,)), len(dataset.user_ids), len(dataset.item_ids))
        ease.fit(dataset)
        ndcg, scorer = evaluate_on_targets(ease)
        yield ndcg, scorer
        if index == 0 and ndcg < min_ndcg:
            return


def _select_best(evaluated_scorers: Iterable[EvaluatedScorer]) -> EvaluatedScorer:
    return max(evaluated_scorers, key=lambda evaluated: evaluated[0])
