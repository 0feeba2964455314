"""The time and repeat features that the networks and the blend add to their log-odds.

Each feature maps a dataset, user indices [B] and item indices [B or 1, C] to values [B, C].
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import compute_dot_products
from nightshelf.models.repeat_features import REPEAT_FEATURES, compute_pair_feature
from nightshelf.schemas.model_configs import ScoreFeatureConfig

# Added to both exposures of the novelty feature, which keeps their ratio finite.
_EXPOSURE_SMOOTHING = 0.02

type ScoreFeature = Callable[[InteractionDataset, Tensor, Tensor], Tensor]


def compute_trend_feature(dataset: InteractionDataset, users: Tensor, candidates: Tensor) -> Tensor:
    """Return each candidate's `trend_log_ratio`, which is the same for all users."""
    return dataset.trend_log_ratio[candidates].expand(len(users), -1)


def compute_novelty_feature(dataset: InteractionDataset, users: Tensor, candidates: Tensor) -> Tensor:
    """Return the log ratio of each user's expected exposure to each item over their actual exposure.

    The expected exposure is the user's event count times the item's fraction of all events. The actual exposure
    uses the item's fractions in the periods when the user was active. A user who was often exposed to an item
    and did not take it is less likely to take it later.
    """
    periods = dataset.periods
    period_count = len(periods.ends)
    histories = dataset.by_user.get_histories(users)
    cells = histories.batch_indices * period_count + periods.find_indices(
        dataset.by_user.times[histories.entry_indices]
    )
    event_counts = torch.bincount(cells, minlength=len(users) * period_count).view(len(users), -1).float()
    # The smoothing term is one more column of each product, which saves two passes over the pairs.
    smoothing = event_counts.new_full((len(users), 1), _EXPOSURE_SMOOTHING)
    fractions = functional.embedding(candidates, periods.item_fractions)
    total_counts = event_counts.sum(1, keepdim=True)
    expected_exposure = compute_dot_products(torch.cat([smoothing, total_counts], dim=1), fractions[..., -2:])
    actual_exposure = compute_dot_products(torch.cat([event_counts, smoothing], dim=1), fractions[..., :-1])
    return expected_exposure.div_(actual_exposure).log_()


def get_score_features(dataset: InteractionDataset) -> dict[str, ScoreFeature]:
    """Return the features that apply to `dataset`, by the config field that holds each one's weight."""
    features: dict[str, ScoreFeature] = {}
    if dataset.has_times:
        features["trend_weight"] = compute_trend_feature
        features["novelty_weight"] = compute_novelty_feature
    if dataset.has_basket_counts:
        features |= {key: partial(compute_pair_feature, feature) for key, feature in REPEAT_FEATURES.items()}
    return features


def add_score_features(
    scores: Tensor, config: ScoreFeatureConfig, dataset: InteractionDataset, users: Tensor, candidates: Tensor
) -> Tensor:
    """Add each feature, times its weight in `config`, to `scores` [B, C] in place, and return `scores`."""
    weights = config.get_feature_weights()
    for key, compute_feature in get_score_features(dataset).items():
        if weights[key]:
            scores.add_(compute_feature(dataset, users, candidates), alpha=weights[key])
    return scores
