"""The top-N kernel, which evaluation, the Spark UDF and the MLflow model share."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.scorer import Scorer
from nightshelf.models.scorer_mixins import CandidateGenerator
from nightshelf.schemas.errors import NightshelfError
from nightshelf.scoring.policy import RankingPolicy

USERS_PER_BLOCK = 256
_PAIRS_PER_CHUNK = 3 << 21  # their scores stay below the allocator's mmap threshold
_MIN_GROUP_SIZE = 4
# Under a cap, a list is selected from a multiple of its length, and the multiple grows until the list is full.
_INITIAL_OVERSAMPLING = 4
_OVERSAMPLING_GROWTH_FACTOR = 8

# Maps user indices [B] and item indices [1, C] to a value for each pair [B, C].
type PairFunction = Callable[[Tensor, Tensor], Tensor]


class TopNLists(NamedTuple):
    """One row per user, best first. A list with too few eligible items is padded with scores of -inf."""

    items: Tensor  # [users, length]
    scores: Tensor  # [users, length]
    from_model: Tensor  # [users, length] false for the fallback's items


@torch.no_grad()
def compute_top_n(
    scorer: Scorer,
    dataset: InteractionDataset,
    users: Tensor,
    policy: RankingPolicy,
    candidate_count: int | None = None,
) -> TopNLists:
    """Return each user's best items under `policy`, on the CPU: first the model's, then the fallback's.

    The model contributes only the items for which it has evidence. The items of `dataset.excluded` are never
    listed. Memory is bounded by the chunk size, not by users × items.

    Args:
        scorer: The model, prepared for `dataset`.
        dataset: The users' histories.
        users: User indices [users].
        policy: The lists' length, rules and fallback.
        candidate_count: How many candidates to generate and rank per user. None leaves that to the model, and the
            number of items makes the ranking exact.
    """
    item_count = len(dataset.item_ids)
    policy = replace(policy, length=min(policy.length, item_count)).to(dataset.device)
    fallback = policy.create_fallback(dataset)
    if not candidate_count:
        generator = scorer.get_candidate_generator()
    elif candidate_count < item_count:
        generator = CandidateGenerator(scorer.get_retrieval_scorer(), candidate_count)
    else:
        generator = None
    blocks = [
        _rank_block(scorer, generator, fallback, dataset, block, policy)
        for block in users.to(dataset.device).split(USERS_PER_BLOCK)
    ]
    return TopNLists(*(torch.cat(tensors).cpu() for tensors in zip(*blocks, strict=True)))


def search_catalogue(
    score: PairFunction,
    users: Tensor,
    item_count: int,
    excluded_pairs: Tensor,
    policy: RankingPolicy,
    pair_filter: PairFunction | None = None,
) -> tuple[Tensor, Tensor]:
    """Score all items in chunks, and select each user's best under `policy`, without its fallback.

    Args:
        score: Returns the scores of a chunk of consecutive items.
        users: User indices [B].
        item_count: The size of the catalogue.
        excluded_pairs: [2, pairs]: indices into `users`, and item indices.
        policy: The lists' length and rules, on the device of `users`.
        pair_filter: Returns a mask that is false for further pairs to exclude.

    Returns:
        The scores and the item indices, both [B, min(`policy.length`, `item_count`)] and best first.
    """
    chunk_count = math.ceil(item_count * len(users) / _PAIRS_PER_CHUNK)
    _, excluded_items = excluded_pairs
    chunk_results = []
    for items in torch.arange(item_count, device=users.device).chunk(chunk_count):
        scores = _validate_scores(score(users, items[None]))
        rows, items_in_chunk = excluded_pairs[:, (excluded_items >= items[0]) & (excluded_items <= items[-1])]
        scores[rows, items_in_chunk - items[0]] = -torch.inf
        if policy.eligible is not None:
            is_eligible = policy.eligible[items]
            if not is_eligible.all():
                scores.masked_fill_(~is_eligible, -torch.inf)
        if pair_filter:
            scores.masked_fill_(~pair_filter(users, items[None]), -torch.inf)
        chunk_results.append(_select_from_chunk(scores, items, policy, _INITIAL_OVERSAMPLING))
    scores, items = (torch.cat(tensors, dim=1) for tensors in zip(*chunk_results, strict=True))
    return _select_best(scores, items, policy)


def _rank_block(
    scorer: Scorer,
    generator: CandidateGenerator | None,
    fallback: Scorer,
    dataset: InteractionDataset,
    users: Tensor,
    policy: RankingPolicy,
) -> TopNLists:
    items = users.new_zeros(len(users), policy.length)
    scores = dataset.trend.new_full(items.shape, -torch.inf)
    is_scorable = scorer.can_score(users) & (dataset.by_user.lengths[users] > 0)
    if is_scorable.any():
        scores[is_scorable], items[is_scorable] = _rank_with_evidence(
            scorer, generator, dataset, users[is_scorable], policy
        )
    from_model = scores.isfinite()
    is_short = ~from_model[:, -1]
    if is_short.any():
        scores[is_short], items[is_short] = _append_fallback(
            fallback, dataset, users[is_short], scores[is_short], items[is_short], policy
        )
    return TopNLists(items, scores, from_model)


def _rank_with_evidence(
    scorer: Scorer,
    generator: CandidateGenerator | None,
    dataset: InteractionDataset,
    users: Tensor,
    policy: RankingPolicy,
) -> tuple[Tensor, Tensor]:
    """Return the scores and indices of the best items for which `scorer` has evidence.

    Testing every pair costs as much as scoring it, so only users whose unfiltered list fails are ranked again.
    """
    scores, items = _rank_items(scorer, generator, dataset, users, policy)
    lacks_evidence = (scores.isfinite() & ~scorer.has_evidence(users, items)).any(1)
    if lacks_evidence.any():
        scores[lacks_evidence], items[lacks_evidence] = _rank_items(
            scorer, generator, dataset, users[lacks_evidence], policy, scorer.has_evidence
        )
    return scores, items


def _rank_items(
    scorer: Scorer,
    generator: CandidateGenerator | None,
    dataset: InteractionDataset,
    users: Tensor,
    policy: RankingPolicy,
    pair_filter: PairFunction | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the scores and indices of the model's best items. Candidates are generated after the exclusions."""
    item_count = len(dataset.item_ids)
    excluded_pairs = _get_excluded_pairs(dataset, users)
    policy = policy.restrict_to(scorer.get_item_mask())
    if generator is None:
        return search_catalogue(scorer.score, users, item_count, excluded_pairs, policy, pair_filter)
    candidate_policy = policy.scale_to(max(generator.size, 2 * policy.length))
    retrieval_scores, candidates = search_catalogue(
        generator.scorer.score, users, item_count, excluded_pairs, candidate_policy, pair_filter
    )
    scores = _validate_scores(scorer.score(users, candidates)).masked_fill_(retrieval_scores.isinf(), -torch.inf)
    return _select_best(scores, candidates, policy)


def _append_fallback(
    fallback: Scorer,
    dataset: InteractionDataset,
    users: Tensor,
    scores: Tensor,
    items: Tensor,
    policy: RankingPolicy,
) -> tuple[Tensor, Tensor]:
    """Return the lists `scores` and `items` [B, length] with the fallback's best items in their empty ranks."""
    is_listed = scores.isfinite()
    listed_pairs = torch.stack([is_listed.nonzero()[:, 0], items[is_listed]])
    excluded_pairs = torch.cat([_get_excluded_pairs(dataset, users), listed_pairs], dim=1)
    fallback_scores, fallback_items = search_catalogue(
        fallback.score, users, len(dataset.item_ids), excluded_pairs, policy
    )
    items = torch.cat([items, fallback_items], dim=1)
    scores = policy.apply_caps(torch.cat([scores, fallback_scores], dim=1), items)
    columns = scores.isinf().byte().argsort(dim=1, stable=True)[:, : policy.length]
    return scores.gather(1, columns), items.gather(1, columns)


def _select_from_chunk(
    scores: Tensor, items: Tensor, policy: RankingPolicy, oversampling: int
) -> tuple[Tensor, Tensor]:
    """Return the best scores and items of a chunk, given `scores` [B, C] for the shared `items` [C]."""
    width = min(len(items), policy.length * oversampling if policy.caps else policy.length)
    top_scores, columns = _find_top_k(scores, width)
    best_scores, best_items = _select_best(top_scores, items[columns], policy)
    if width < len(items):
        needs_more = best_scores[:, -1].isinf() & top_scores.isfinite().all(1)
        if needs_more.any():
            best_scores[needs_more], best_items[needs_more] = _select_from_chunk(
                scores[needs_more], items, policy, oversampling * _OVERSAMPLING_GROWTH_FACTOR
            )
    return best_scores, best_items


def _select_best(scores: Tensor, items: Tensor, policy: RankingPolicy) -> tuple[Tensor, Tensor]:
    """Return the best of each row of `scores` and `items` [B, C] that the caps allow, best first."""
    if policy.caps:
        scores, order = scores.sort(dim=1, descending=True)
        items = items.gather(1, order)
        scores = policy.apply_caps(scores, items)
    best = scores.topk(min(policy.length, scores.shape[1]))
    return best.values, items.gather(1, best.indices)


def _find_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the unsorted `topk` of each row, searching only the `k` groups of columns with the largest maxima."""
    column_count = scores.shape[1]
    group_size = math.isqrt(column_count // k)
    if group_size < _MIN_GROUP_SIZE:
        return scores.topk(k, sorted=False)
    group_count = column_count // group_size
    grouped_count = group_size * group_count
    group_maxima = scores[:, :grouped_count].unflatten(1, (group_size, group_count)).amax(1)
    best_groups = group_maxima.topk(k, sorted=False).indices
    group_columns = best_groups[:, None] + group_count * torch.arange(group_size, device=scores.device)[:, None]
    ungrouped_columns = torch.arange(grouped_count, column_count, device=scores.device).expand(len(scores), -1)
    columns = torch.cat([group_columns.flatten(1), ungrouped_columns], dim=1)
    best = scores.gather(1, columns).topk(k, sorted=False)
    return best.values, columns.gather(1, best.indices)


def _validate_scores(scores: Tensor) -> Tensor:
    """Raise unless `scores` are finite, and return them contiguous, so that they can be modified in place."""
    if not scores.sum().isfinite():
        raise NightshelfError("the model returned a score that is not a finite number")
    return scores.contiguous()


def _get_excluded_pairs(dataset: InteractionDataset, users: Tensor) -> Tensor:
    """Return [2, pairs]: the indices into `users`, and the items that their lists must not hold."""
    histories = dataset.excluded.get_histories(users)
    return torch.stack([histories.batch_indices, histories.column_indices])
