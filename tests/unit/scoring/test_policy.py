"""Compares the kernel's lists under a policy with a greedy loop over the items."""

from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import torch
from hypothesis import given
from hypothesis import strategies as st

from nightshelf.models.scorer_mixins import CandidateGenerator
from nightshelf.scoring.policy import NO_GROUP, GroupCap, RankingPolicy, create_default_fallback
from nightshelf.scoring.top_n import compute_top_n
from tests.support.datasets import FixedScorer, build_dataset

USER_COUNT = 4


def select_greedily(ranked_items, policy):
    listed_items = []
    group_counts = Counter()
    for item in dict.fromkeys(ranked_items):
        groups = [(index, int(cap.groups[item])) for index, cap in enumerate(policy.caps)]
        groups = [(index, group) for index, group in groups if group != NO_GROUP]
        has_capacity = all(group_counts[index, group] < policy.caps[index].limit for index, group in groups)
        if policy.eligible[item] and has_capacity:
            group_counts.update(groups)
            listed_items.append(item)
    return listed_items[: policy.length]


def draw_groups(item_count):
    """Most items are in group 0, so that a cap removes items far down the ranking."""
    groups = (torch.rand(item_count) ** 6 * 6).long()
    return groups.masked_fill(torch.rand(item_count) < 0.03, NO_GROUP)


def get_listed_items(lists, user):
    return lists.items[user][lists.scores[user].isfinite()].tolist()


@given(
    seed=st.integers(0, 1 << 30),
    item_count=st.integers(1, 150),
    length=st.integers(1, 8),
    limit=st.integers(0, 3),
    repeats=st.booleans(),
    generates_candidates=st.booleans(),
)
def test_policy_gives_the_best_and_longest_allowed_lists(
    seed, item_count, length, limit, repeats, generates_candidates
):
    torch.manual_seed(seed)
    histories = [torch.randperm(item_count)[: user * 3].tolist() for user in range(USER_COUNT)]
    caps = (GroupCap(draw_groups(item_count), limit),) if limit else ()
    policy = RankingPolicy(length, eligible=torch.rand(item_count) < 0.7, caps=caps)
    dataset = replace(build_dataset(histories, item_count), trend=torch.randperm(item_count).float() * 2)
    if repeats:
        counts = torch.ones(len(dataset.by_user.column_indices))
        dataset = replace(dataset, by_user=replace(dataset.by_user, counts=counts))
    scores = torch.rand(USER_COUNT, item_count)
    generator = CandidateGenerator(FixedScorer(dataset, scores), 2 * length) if generates_candidates else None
    scorer = FixedScorer(dataset, scores, generator)
    scorer.known_items = torch.rand(item_count) < torch.rand(1)
    with patch("nightshelf.scoring.top_n._PAIRS_PER_CHUNK", 200):
        lists = compute_top_n(scorer, dataset, torch.arange(USER_COUNT), policy)

    trending_items = create_default_fallback(dataset).compute_item_scores(dataset).argsort(descending=True).tolist()
    for user, history in enumerate(histories):
        ranked_items = scores[user].argsort(descending=True).tolist() if history else []
        model_items = [item for item in ranked_items if scorer.known_items[item]]
        candidates = [item for item in model_items + trending_items if repeats or item not in history]
        expected = select_greedily(candidates, policy)
        assert get_listed_items(lists, user) == expected
        assert lists.from_model[user].sum() == len(set(model_items) & set(expected))


@given(seed=st.integers(0, 1 << 30), length=st.integers(1, 8), limit=st.integers(1, 3))
def test_policy_with_two_caps_gives_non_empty_lists_that_satisfy_both(seed, length, limit):
    torch.manual_seed(seed)
    caps = (GroupCap(draw_groups(60), limit), GroupCap(torch.randint(5, (60,)), 1))
    policy = RankingPolicy(length, eligible=torch.ones(60, dtype=torch.bool), caps=caps)
    dataset = build_dataset([[0]], 60)
    lists = compute_top_n(FixedScorer(dataset, torch.rand(1, 60)), dataset, torch.arange(1), policy)
    listed_items = get_listed_items(lists, 0)
    assert listed_items
    assert select_greedily(listed_items, policy) == listed_items


def test_policy_fills_a_capped_list_when_retrieval_disagrees_with_the_model():
    policy = RankingPolicy(4, caps=(GroupCap(torch.arange(60) // 10, 1),))
    dataset = build_dataset([[59]], 60)
    scores = torch.arange(60.0)[None]
    scorer = FixedScorer(dataset, scores, CandidateGenerator(FixedScorer(dataset, -scores), 8))
    lists = compute_top_n(scorer, dataset, torch.arange(1), policy)
    assert lists.items.tolist() == [[31, 21, 11, 1]]
    assert lists.from_model.all()


def test_policy_uses_its_fallback_for_a_user_without_history():
    dataset = build_dataset([[], [0]], 3)
    policy = RankingPolicy(2, create_fallback=lambda dataset: FixedScorer(dataset, [[1, 2, 3]] * 2))
    lists = compute_top_n(FixedScorer(dataset, torch.zeros(2, 3)), dataset, torch.arange(1), policy)
    assert lists.items.tolist() == [[2, 1]]


def test_with_blocked_items_adds_to_the_existing_rules():
    policy = RankingPolicy(
        2, eligible=torch.tensor([False, False, True, True]), blocked=torch.tensor([True, False, False, False])
    )
    policy = policy.with_blocked_items(torch.tensor([False, False, True, False]))
    assert policy.eligible.tolist() == [False, False, False, True]
    assert policy.blocked.tolist() == [True, False, True, False]
