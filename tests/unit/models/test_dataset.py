import pytest
import torch

from nightshelf.models.trending import Popularity
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.recommender import Recommender
from tests.support.event_datasets import VIEW, Event, build_event_dataset

# User 0 viewed item 0, bought 1, returned 2, and bought 3 twice and returned it once.
EVENTS = [
    Event(0, 0, 1, VIEW),
    Event(0, 1, 1),
    Event(0, 2, 1, return_day=2),
    Event(0, 3, 1),
    Event(0, 3, 2, return_day=3),
    *(Event(1, item, 3) for item in range(5)),
]


def list_items(dataset):
    """Return whether each item of user 0's list is marked as a repeat."""
    rows = Recommender(Popularity.from_dataset(dataset)).compute_list_rows(torch.tensor([0]), RankingPolicy(5))
    return {row["item_id"]: row["is_repeat"] for row in rows.to_pylist()}


@pytest.mark.parametrize(
    ("repeats", "expected"),
    [(False, {"i0": False, "i4": False}), (True, {"i0": False, "i1": True, "i3": True, "i4": False})],
)
def test_lists_hold_viewed_items_and_never_returned_ones(repeats, expected):
    assert list_items(build_event_dataset(EVENTS, 2, 5, repeats)) == expected


def test_with_events_counts_no_returned_purchase_as_evidence():
    assert build_event_dataset(EVENTS, 2, 5).popularity.tolist() == [2, 2, 1, 2, 1]


def test_with_histories_reads_a_requested_item_as_a_purchase():
    dataset = build_event_dataset(EVENTS, 2, 5).with_histories({"u0": ["i0"], "new": ["i4"]})
    assert list_items(dataset) == {"i4": False}
