"""Chooses how many candidates to generate, so that ranking them nearly always gives the model's exact lists."""

from dataclasses import dataclass

import torch

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.scorer import Scorer
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import TopNLists, compute_top_n

_MAX_EXACT_PAIRS = 100_000_000  # a few seconds of scoring
_SAMPLE_USER_COUNT = 200
_INITIAL_CANDIDATE_COUNT = 50
_MIN_RECALL = 0.99


@dataclass(frozen=True)
class CandidateSizing:
    """A candidate count with its measured recall."""

    size: int  # candidates per user
    recall: float  # the fraction of the exact lists' items that ranking only the candidates also lists
    user_count: int  # the sample size of that measurement


def needs_candidates(scorer: Scorer, dataset: InteractionDataset, user_count: int) -> bool:
    """Return whether to generate candidates for `user_count` users instead of scoring every item for each."""
    if scorer.get_candidate_generator():
        return True
    return user_count * len(dataset.item_ids) > _MAX_EXACT_PAIRS and scorer.get_retrieval_scorer() is not scorer


def choose_candidate_count(
    scorer: Scorer, dataset: InteractionDataset, policy: RankingPolicy, seed: int
) -> CandidateSizing | None:
    """Double the candidate count until its recall on a sample of users is at least 0.99.

    Args:
        scorer: The model, prepared for `dataset`.
        dataset: The users to sample from.
        policy: The policy that the lists will be made with.
        seed: Determines the sample.

    Returns:
        None if every pair can be scored, or if the model has a fixed count. The count is the number of items if no
        smaller one reaches the recall.
    """
    all_users = torch.arange(len(dataset.user_ids), device=dataset.device)
    generator = scorer.get_candidate_generator()
    if (generator and generator.is_fixed) or not needs_candidates(scorer, dataset, len(all_users)):
        return None
    scorable_users = all_users[scorer.can_score(all_users) & (dataset.by_user.lengths > 0)]
    order = torch.randperm(len(scorable_users), generator=torch.Generator().manual_seed(seed))
    users = scorable_users[order[:_SAMPLE_USER_COUNT]]

    item_count = len(dataset.item_ids)
    exact_lists = compute_top_n(scorer, dataset, users, policy, item_count)
    candidate_count = max(generator.size if generator else _INITIAL_CANDIDATE_COUNT, 2 * policy.length)
    while candidate_count < item_count:
        recall = _compute_recall(compute_top_n(scorer, dataset, users, policy, candidate_count), exact_lists)
        if recall >= _MIN_RECALL:
            return CandidateSizing(candidate_count, round(recall, 4), len(users))
        candidate_count *= 2
    return CandidateSizing(item_count, 1.0, len(users))


def _compute_recall(lists: TopNLists, exact_lists: TopNLists) -> float:
    sorted_items = lists.items.sort().values
    columns = torch.searchsorted(sorted_items, exact_lists.items).clamp(max=sorted_items.shape[1] - 1)
    is_found = sorted_items.gather(1, columns) == exact_lists.items
    return float(is_found[exact_lists.from_model].float().mean())
