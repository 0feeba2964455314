"""Ranking metrics, computed on the lists of the same top-N kernel that a run publishes with."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.scorer import Scorer
from nightshelf.models.trending import Popularity
from nightshelf.schemas.metrics import Metrics
from nightshelf.scoring.candidates import choose_candidate_count, needs_candidates
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import compute_top_n

_USERS_PER_BATCH = 256
_Z_SCORE_95 = 1.96


@dataclass(frozen=True)
class Targets:
    """The distinct user-item pairs after a cutoff that the lists should predict.

    Attributes:
        users: User indices [n].
        items: Item indices [n]. An item outside the vocabulary is -1 and always counts as a miss.
    """

    users: Tensor
    items: Tensor

    def sample_users(self, max_user_count: int, seed: int) -> Self:
        """Return all targets of at most `max_user_count` randomly selected users."""
        users = self.users.unique()
        order = torch.randperm(len(users), generator=torch.Generator().manual_seed(seed))
        is_selected = torch.isin(self.users, users[order[:max_user_count]])
        return type(self)(self.users[is_selected], self.items[is_selected])

    def contains_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """Return [B, C]: whether each of `items` [B, C] is a target of its row's user in `users` [B]."""
        return torch.isin((users[:, None] << 32) + items, (self.users << 32) + self.items)


@dataclass(frozen=True)
class UserMetrics:
    """Ranking metrics for each of `users`. All tensors have the shape [users]."""

    users: Tensor
    hit_rate: Tensor
    recall: Tensor
    ndcg: Tensor

    @classmethod
    def from_hits(cls, users: Tensor, hits: Tensor, target_counts: Tensor, top_n: int) -> Self:
        """Compute the metrics of ranked lists.

        Args:
            hits: [users, at most `top_n`], true where a list holds a target.
            target_counts: [users], each user's number of targets.
        """
        gains = hits.double()
        discounts = 1 / torch.arange(2, top_n + 2, dtype=torch.float64).log2()
        ideal_dcg = discounts.cumsum(0)[target_counts.clamp(max=top_n) - 1]
        return cls(
            users,
            hit_rate=gains.amax(1),
            recall=gains.sum(1) / target_counts,
            ndcg=gains @ discounts[: gains.shape[1]] / ideal_dcg,
        )


@dataclass(frozen=True)
class HoldoutResult:
    """One model's input to the gate.

    Attributes:
        ndcg_by_user: Each evaluated user's NDCG, ordered by user index.
        relative_coverage: The coverage divided by the maximum that this many lists could reach.
    """

    metrics: Metrics
    ndcg_by_user: list[float]
    relative_coverage: float


def evaluate_holdout(scorer: Scorer, dataset: InteractionDataset, targets: Targets, top_n: int) -> HoldoutResult:
    """Evaluate lists of `top_n` items against `targets`. `scorer` must be prepared with `dataset`."""
    if not len(targets.users):
        return HoldoutResult(Metrics(), [], 0)
    user_metrics, coverage = evaluate_full_ranking(scorer, dataset, targets, top_n)
    user_count = len(user_metrics.users)
    history_lengths = dataset.by_user.lengths.cpu()[user_metrics.users]
    sorted_ndcg = user_metrics.ndcg[history_lengths.argsort(stable=True)]
    half_count = (user_count + 1) // 2
    metrics = Metrics(
        users=user_count,
        hit_rate=float(user_metrics.hit_rate.mean()),
        recall=float(user_metrics.recall.mean()),
        ndcg=float(user_metrics.ndcg.mean()),
        coverage=coverage,
        ndcg_margin=float(_Z_SCORE_95 * sorted_ndcg.std(correction=0) / user_count**0.5),
        ndcg_light=float(sorted_ndcg[:half_count].mean()),
        ndcg_heavy=float(sorted_ndcg[-half_count:].mean()),
    )
    max_coverage = min(1, user_count * top_n / len(dataset.item_ids))
    return HoldoutResult(metrics, user_metrics.ndcg.tolist(), coverage / max_coverage)


def evaluate_scorer(scorer: Scorer, dataset: InteractionDataset, targets: Targets, top_n: int) -> Metrics:
    """Return the mean metrics of lists of `top_n` items. `scorer` must be prepared with `dataset`."""
    return evaluate_holdout(scorer, dataset, targets, top_n).metrics


def evaluate_popularity(dataset: InteractionDataset, targets: Targets, top_n: int) -> Metrics:
    """Return the mean metrics of the popularity baseline's lists of `top_n` items."""
    return evaluate_scorer(Popularity.from_dataset(dataset), dataset, targets, top_n)


def evaluate_full_ranking(
    scorer: Scorer, dataset: InteractionDataset, targets: Targets, top_n: int
) -> tuple[UserMetrics, float]:
    """Evaluate lists of `top_n` items from the whole catalogue. A target ranks last among equal scores.

    Returns:
        The metrics of each user in `targets`, and the fraction of the catalogue on their lists.
    """
    users, target_counts = targets.users.unique(return_counts=True)
    candidate_count = None
    # A model with its own candidate generator is too slow to calibrate the candidate count at every epoch.
    if not scorer.get_candidate_generator() and needs_candidates(scorer, dataset, len(users)):
        sizing = choose_candidate_count(scorer, dataset, RankingPolicy(top_n), seed=0)
        candidate_count = sizing.size if sizing else None
    # The extra item reveals a tie at the end of a list.
    lists = compute_top_n(scorer, dataset, users, RankingPolicy(top_n + 1), candidate_count)
    is_listed = lists.scores.isfinite()
    hits = is_listed & targets.contains_pairs(users, lists.items)

    score_changes = lists.scores[:, 1:] != lists.scores[:, :-1]
    source_changes = lists.from_model[:, 1:] != lists.from_model[:, :-1]
    tie_groups = torch.nn.functional.pad((score_changes | source_changes).cumsum(1), (1, 0))
    if lists.items.shape[1] > top_n:
        hits &= tie_groups != tie_groups[:, -1:]  # a tie that extends past the list may hold any number of items
    hits_last_order = (2 * tie_groups + hits.long()).argsort(dim=1, stable=True)
    hits = hits.gather(1, hits_last_order)[:, :top_n]
    listed_items = lists.items[:, :top_n][is_listed[:, :top_n]]
    coverage = len(listed_items.unique()) / len(dataset.item_ids)
    return UserMetrics.from_hits(users, hits, target_counts, top_n), coverage


def sample_candidates(dataset: InteractionDataset, targets: Targets, negative_count: int, seed: int) -> Tensor:
    """Return [targets, 1 + negative_count]: each target item, followed by uniformly sampled negatives.

    A sampled item that the user has seen is replaced by the target, which `evaluate_sampled_ranking` ignores.
    """
    generator = torch.Generator().manual_seed(seed)
    negatives = torch.randint(len(dataset.item_ids), (len(targets.users), negative_count), generator=generator)
    _, is_seen = dataset.by_user.find_entries(
        targets.users[:, None].to(dataset.device), negatives.to(dataset.device)
    )
    target_items = targets.items[:, None]
    return torch.cat([target_items, target_items.where(is_seen.cpu(), negatives)], dim=1)


@torch.no_grad()
def evaluate_sampled_ranking(scorer: Scorer, users: Tensor, candidates: Tensor, top_n: int) -> UserMetrics:
    """Rank each target among sampled negatives, as the papers do. A target ranks last among equal scores.

    Args:
        scorer: A prepared scorer.
        users: User indices [B].
        candidates: Item indices [B, C], with the target in column 0. The index -1 ranks last.
    """
    device = scorer.dataset.device
    user_batches = users.to(device).split(_USERS_PER_BATCH)
    item_batches = candidates.to(device).split(_USERS_PER_BATCH)
    batches = zip(user_batches, item_batches, strict=True)
    scores = torch.cat([scorer.score(batch_users, items.clamp(min=0)) for batch_users, items in batches]).cpu()
    scores = scores.masked_fill((candidates < 0) | ~scorer.get_item_mask().cpu()[candidates], -torch.inf)
    # The negated comparison also counts a NaN against the target.
    outranks_target = ~(scores[:, 1:] < scores[:, :1]) & (candidates[:, 1:] != candidates[:, :1])
    hits = (outranks_target.sum(1, keepdim=True) == torch.arange(top_n)) & scores[:, :1].isfinite()
    return UserMetrics.from_hits(users, hits, torch.ones_like(users), top_n)
