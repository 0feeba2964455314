"""Fits the weights of a blend's members and of the score features on validation data.

The weights maximize the likelihood of the targets among each user's top candidates. That objective is smooth and
convex, whereas a direct search for the best NDCG would overfit a few hundred users.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from nightshelf.evaluation.metrics import Targets
from nightshelf.models.blend import BlendConfig
from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.score_features import get_score_features
from nightshelf.models.scorer import Scorer
from nightshelf.schemas.model_configs import ScoreFeatureConfig
from nightshelf.scoring.candidates import needs_candidates
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import compute_top_n

_MAX_USERS = 4096
_USERS_PER_BATCH = 256
_CANDIDATES_PER_USER = 100
# A member with a smaller fraction of the weight is dropped, which saves its refit.
_MIN_MEMBER_WEIGHT = 0.03
# The lower bound of the members' total weight before normalization. It bounds the score features' weights.
_MIN_TOTAL_MEMBER_WEIGHT = 0.1


@dataclass(frozen=True)
class _FittedWeights:
    component_weights: list[float]  # they sum to 1
    feature_weights: dict[str, float]  # one for each "auto" field of the config


@dataclass(frozen=True)
class _Candidates:
    users: Tensor  # [users]
    items: Tensor  # [users, C]
    is_target: Tensor  # [users, C]
    is_from_model: Tensor  # [users, C] false for fallback items and padding


def fit_blend_weights(
    members: Sequence[Checkpoint], dataset: InteractionDataset, targets: Targets, seed: int
) -> BlendConfig:
    """Fit the weights of a blend of `members`, and of its score features.

    Args:
        members: Models that were trained on `dataset`.
        targets: Validation interactions that follow the cutoff of `dataset`.
        seed: Selects the sample of validation users.

    Returns:
        The blend's config, without the members whose weight is negligible.
    """
    uniform_config = BlendConfig.from_weights({member.config: 1 / len(members) for member in members})
    fitted = _fit_weights(Checkpoint.from_members(uniform_config, members), len(members), dataset, targets, seed)
    member_weights = {
        member.config: weight
        for member, weight in zip(members, fitted.component_weights, strict=True)
        if weight >= _MIN_MEMBER_WEIGHT
    }
    return _replace_feature_weights(BlendConfig.from_weights(member_weights), fitted.feature_weights)


def fit_feature_weights(
    checkpoint: Checkpoint, dataset: InteractionDataset, targets: Targets, seed: int
) -> Checkpoint:
    """Return `checkpoint` with a fitted value for each score feature weight that its config sets to "auto".

    Args:
        checkpoint: A model that was trained on `dataset`.
        targets: Validation interactions that follow the cutoff of `dataset`.
        seed: Selects the sample of validation users.
    """
    config = checkpoint.config
    if not isinstance(config, ScoreFeatureConfig) or not config.list_auto_features():
        return checkpoint
    fitted = _fit_weights(checkpoint, 1, dataset, targets, seed)
    return replace(checkpoint, config=_replace_feature_weights(config, fitted.feature_weights))


def _replace_feature_weights[Config: ScoreFeatureConfig](config: Config, weights: dict[str, Any]) -> Config:
    return replace(config, **weights)


def _fit_weights(
    checkpoint: Checkpoint, component_count: int, dataset: InteractionDataset, targets: Targets, seed: int
) -> _FittedWeights:
    config = checkpoint.config
    assert isinstance(config, ScoreFeatureConfig)
    feature_keys = [key for key in config.list_auto_features() if key in get_score_features(dataset)]
    initial_feature_weights = [config.get_feature_weights()[key] for key in feature_keys]
    weights = torch.tensor([1 / component_count] * component_count + initial_feature_weights).double()

    targets = targets.sample_users(_MAX_USERS, seed)
    if len(targets.users) and len(weights) > 1:
        candidates = _retrieve_candidates(checkpoint.create_scorer(dataset), dataset, targets)
        if len(candidates.users):
            base_config = _replace_feature_weights(config, dict.fromkeys(feature_keys, 0.0))
            base_scorer = replace(checkpoint, config=base_config).create_scorer(dataset)
            regressors = _compute_regressors(base_scorer, dataset, feature_keys, candidates)
            weights = _fit_softmax_regression(regressors, candidates, weights)

    weights[:component_count] *= max(1, _MIN_TOTAL_MEMBER_WEIGHT / float(weights[:component_count].sum()))
    normalized_weights = [round(weight, 3) for weight in (weights / weights[:component_count].sum()).tolist()]
    # A feature that the dataset cannot provide gets the weight 0.
    feature_weights = dict.fromkeys(config.list_auto_features(), 0.0)
    feature_weights.update(zip(feature_keys, normalized_weights[component_count:], strict=True))
    return _FittedWeights(normalized_weights[:component_count], feature_weights)


def _retrieve_candidates(scorer: Scorer, dataset: InteractionDataset, targets: Targets) -> _Candidates:
    """Return the top items of the users who have at least one target among them."""
    users = targets.users.unique()
    if needs_candidates(scorer, dataset, len(users)):
        scorer = scorer.get_retrieval_scorer()
    lists = compute_top_n(scorer, dataset, users, RankingPolicy(_CANDIDATES_PER_USER))
    is_target = targets.contains_pairs(users, lists.items) & lists.from_model
    has_target = is_target.any(1)
    return _Candidates(
        users[has_target], lists.items[has_target], is_target[has_target], lists.from_model[has_target]
    )


def _compute_regressors(
    scorer: Scorer, dataset: InteractionDataset, feature_keys: Sequence[str], candidates: _Candidates
) -> Tensor:
    """Return [users, C, components + features]: the component scores, followed by the score features."""
    features = [get_score_features(dataset)[key] for key in feature_keys]
    user_batches = candidates.users.to(dataset.device).split(_USERS_PER_BATCH)
    item_batches = candidates.items.to(dataset.device).split(_USERS_PER_BATCH)
    batches = []
    for users, items in zip(user_batches, item_batches, strict=True):
        component_scores = scorer.compute_component_scores(users, items)
        feature_values = [compute_feature(dataset, users, items) for compute_feature in features]
        batches.append(torch.stack([*component_scores, *feature_values], -1))
    return torch.cat(batches).cpu().double()


def _fit_softmax_regression(regressors: Tensor, candidates: _Candidates, initial_weights: Tensor) -> Tensor:
    """Return positive weights for `regressors` [users, C, weights]. They are parameterized as squares."""
    square_roots = initial_weights.sqrt().requires_grad_()
    optimizer = torch.optim.LBFGS([square_roots], max_iter=40, line_search_fn="strong_wolfe")
    target_distribution = candidates.is_target / candidates.is_target.sum(1, keepdim=True)

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = (regressors @ square_roots.square()).masked_fill(~candidates.is_from_model, -1e9)
        # A prior with the weight of one user regularizes the fit when there are few users.
        penalty = (square_roots.square() - initial_weights).square().mean()
        log_likelihood = (logits.log_softmax(1) * target_distribution).sum()
        loss = (penalty - log_likelihood) / len(candidates.users)
        torch.autograd.backward(loss)
        return loss

    optimizer.step(compute_loss)  # type: ignore[no-untyped-call]
    return square_roots.detach().square() + 1e-12
