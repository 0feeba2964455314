"""The buy-again baseline: each user's own items, by frequency and recency."""

from dataclasses import dataclass

from torch import Tensor

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.repeat_features import compute_pair_feature, get_basket_counts, is_repeat
from nightshelf.models.scorer import Estimator
from nightshelf.models.spec import ModelSpec
from nightshelf.schemas.model_configs import (
    ModelConfig,
    bounded_field,
)

_REPEAT_SCORE_SCALE = 0.3
_TREND_WEIGHT = 0.1


@dataclass(frozen=True, kw_only=True)
class BuyAgainConfig(ModelConfig):
    """The hyperparameters of the buy-again baseline."""

    name = "buy_again"

    half_life_days: float = bounded_field(120.0, gt=0)


class BuyAgain(Estimator):
    """Scores a user's item by its basket count, halved for every half-life since the last basket."""

    def __init__(self, config: BuyAgainConfig, user_count: int, item_count: int) -> None:
        super().__init__(user_count, item_count)
        self.config = config

    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        trend = self.full_dataset.trend  # it breaks ties between the items of one basket
        return self._compute_repeat_scores(users, candidates) + _TREND_WEIGHT * trend[candidates] / (
            trend.max() + 1
        )

    def compute_log_odds(self, users: Tensor, candidates: Tensor) -> Tensor:
        return ((self._compute_repeat_scores(users, candidates) - 1).relu() / _REPEAT_SCORE_SCALE).log1p()

    def can_score(self, users: Tensor) -> Tensor:
        return super().can_score(users) & self.full_dataset.has_basket_counts

    def has_evidence(self, users: Tensor, candidates: Tensor) -> Tensor:
        return is_repeat(self.full_dataset, users, candidates)

    def _compute_repeat_scores(self, users: Tensor, candidates: Tensor) -> Tensor:
        """Return [B, C]: at least 1 for the user's own items, so that they rank first, and 0 for the others."""
        if not self.full_dataset.has_basket_counts:
            return self.full_dataset.trend.new_zeros(len(users), candidates.shape[1])

        def score_entries(dataset: InteractionDataset, entries: Tensor) -> Tensor:
            return 1 + get_basket_counts(dataset, entries) * 0.5 ** (
                dataset.entry_age_days[entries] / self.config.half_life_days
            )

        return compute_pair_feature(score_entries, self.full_dataset, users, candidates)


SPEC = ModelSpec(
    name="buy_again",
    tie_break_rank=20,
    requires_repeats=True,
    is_baseline=True,
    config_class=BuyAgainConfig,
    presets={"default": BuyAgainConfig()},
    builder=BuyAgain,
)
