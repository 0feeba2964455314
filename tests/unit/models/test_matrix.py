import torch
from hypothesis import given
from hypothesis import strategies as st

from nightshelf.testing.datasets import build_dataset

ITEM_COUNT = 9
item_indices = st.integers(0, ITEM_COUNT - 1)
history_caps = st.integers(1, 10)


@st.composite
def generate_baskets(draw):
    times = draw(st.dictionaries(item_indices, st.integers(0, 3)))
    return [tuple(item for item in times if times[item] == time) for time in sorted(set(times.values()))]


basket_rows = st.lists(generate_baskets(), min_size=1, max_size=4)


def compute_expected_history(row, target, cap, earlier):
    target_indices = [index for index, basket in enumerate(row) if target in basket]
    if earlier and target_indices:
        row = row[: max(1, target_indices[0])]
    return [item for basket in row for item in basket if item != target][::-1][:cap]


def list_members(histories):
    return [members.tolist() for members in histories.column_indices.split(histories.lengths.tolist())]


@given(basket_rows, item_indices, history_caps, st.booleans())
def test_get_histories_returns_newest_items_without_target(rows, target, cap, earlier):
    users = torch.arange(len(rows))
    matrix = build_dataset(rows, ITEM_COUNT).by_user
    histories = matrix.get_histories(users, cap, torch.full_like(users, target), earlier)
    assert list_members(histories) == [compute_expected_history(row, target, cap, earlier) for row in rows]


@given(basket_rows, st.sets(item_indices), history_caps)
def test_get_histories_excluding_returns_newest_remaining_items(rows, excluded_items, cap):
    matrix = build_dataset(rows, ITEM_COUNT).by_user
    excluded_indices = torch.tensor([*excluded_items], dtype=torch.long)
    histories = matrix.get_histories_excluding(torch.arange(len(rows)), cap, excluded_indices, ITEM_COUNT)
    full_histories = [compute_expected_history(row, None, ITEM_COUNT, False) for row in rows]
    expected = [[item for item in history if item not in excluded_items][:cap] for history in full_histories]
    assert list_members(histories) == expected


def test_ages_are_equal_within_a_basket():
    matrix = build_dataset([[0, (1, 2, 3), 4]], 5).by_user
    assert matrix.compute_recency_ranks(matrix.get_histories(torch.tensor([0]))).tolist() == [1, 3, 3, 3, 5]


def test_with_histories_appends_items_without_duplicates():
    histories = {"u0": ["i3", "unknown", "i0"], "guest": ["i2", "i2"]}
    dataset = build_dataset([[0, 1], [2]], 4).with_histories(histories)
    assert dataset.user_ids == ["u0", "u1", "guest"]
    assert dataset.by_user.column_indices.tolist() == [1, 3, 0, 2, 2]
    assert dataset.by_user.lengths.tolist() == [3, 1, 1]
