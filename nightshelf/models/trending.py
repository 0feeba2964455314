"""The trending baseline, and the other scorers that give all users the same scores."""

from dataclasses import dataclass

from torch import Tensor

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.scorer import Estimator
from nightshelf.models.spec import ModelSpec
from nightshelf.schemas.model_configs import (
    ModelConfig,
)


@dataclass(frozen=True, kw_only=True)
class TrendingConfig(ModelConfig):
    """The model has no hyperparameters: the half-life is the setting `tables.trend_half_life_days`."""

    name = "trending"


class Popularity(Estimator):
    """Scores an item by its distinct users over all time. It is the reference row of every run's results."""

    @staticmethod
    def from_dataset(dataset: InteractionDataset) -> "Popularity":
        """Return the scorer, prepared for `dataset`."""
        popularity = Popularity(len(dataset.user_ids), len(dataset.item_ids)).to(dataset.device)
        popularity.prepare(dataset)
        return popularity

    def prepare(self, dataset: InteractionDataset) -> None:
        super().prepare(dataset)
        self._scores = self.compute_item_scores(dataset)

    def compute_item_scores(self, dataset: InteractionDataset) -> Tensor:
        """Return the score of each item: [item_count]."""
        return dataset.popularity.float()

    def get_item_mask(self) -> Tensor:
        return self.full_dataset.popularity > 0

    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        return self._scores[candidates].expand(len(users), -1)


class Trending(Popularity):
    """Scores an item by its time-decayed user count. It has no weights, because the dataset has that count."""

    def __init__(self, config: TrendingConfig, user_count: int, item_count: int) -> None:
        super().__init__(user_count, item_count)

    def compute_item_scores(self, dataset: InteractionDataset) -> Tensor:
        return dataset.break_trend_ties(dataset.trend)

    def compute_log_odds(self, users: Tensor, candidates: Tensor) -> Tensor:
        return self.score(users, candidates).log1p()


class TrendLogRatioScorer(Popularity):
    """Scores an item by the networks' trend feature alone. It is a reference row of the benchmark."""

    def compute_item_scores(self, dataset: InteractionDataset) -> Tensor:
        return dataset.trend_log_ratio


SPEC = ModelSpec(
    name="trending",
    tie_break_rank=10,
    is_baseline=True,
    is_personalized=False,
    config_class=TrendingConfig,
    presets={"default": TrendingConfig()},
    builder=Trending,
)
