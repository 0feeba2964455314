from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nightshelf.evaluation.metrics import Targets, evaluate_scorer
from nightshelf.models.label_windows import iterate_label_windows
from nightshelf.models.ranker import Ranker, RankerConfig
from tests.support.event_datasets import PURCHASE, VIEW, Event, build_content, build_event_dataset

USER_COUNT = 120
ITEM_COUNT = 60
DAY_COUNT = 8
CONFIG = RankerConfig(candidates=ITEM_COUNT, windows=3, max_steps=60, l2=1.0)
CONTENT = build_content([f"color{item % 6} shape{item % 5}" for item in range(ITEM_COUNT)])


def create_random_events(generator, days):
    return [
        Event(
            user,
            int(generator.integers(ITEM_COUNT)),
            day,
            int(generator.choice([VIEW, PURCHASE, PURCHASE])),
            day + 1 if generator.random() < 0.1 and day < DAY_COUNT else None,
        )
        for day in days
        for user in range(USER_COUNT)
    ]


def build_daily_dataset(events, **fields):
    return build_event_dataset(events, USER_COUNT, ITEM_COUNT, horizon_days=1, **fields)


def fit_ranker(dataset):
    torch.manual_seed(0)
    ranker = Ranker(CONFIG, USER_COUNT, ITEM_COUNT)
    ranker.fit(dataset)
    ranker.prepare(dataset)
    return ranker


def compute_window_features(events, window_index):
    """Return the features of every pair, as the ranker computes them for one of its windows."""
    windows = list(iterate_label_windows(build_daily_dataset(events, content=CONTENT), CONFIG.windows))
    ranker = Ranker(CONFIG, USER_COUNT, ITEM_COUNT)
    # Without the windows' targets, the selected users and candidates are the same for any later events.
    users = torch.arange(USER_COUNT).repeat_interleave(ITEM_COUNT)
    window = replace(windows[window_index], users=users, items=torch.arange(ITEM_COUNT).repeat(USER_COUNT))
    torch.manual_seed(0)
    (lists,) = ranker.build_training_lists(window)
    return lists.features


@settings(max_examples=6)
@given(st.integers(0, CONFIG.windows - 1), st.integers(1, 1000))
def test_window_features_depend_on_no_event_or_return_after_the_windows_start(window_index, seed):
    last_history_day = DAY_COUNT - window_index - 1
    events = create_random_events(np.random.default_rng(0), range(1, DAY_COUNT + 1))
    history = [
        event._replace(return_day=None) if event.day == last_history_day else event
        for event in events
        if event.day <= last_history_day
    ]
    other_future = create_random_events(np.random.default_rng(seed), range(last_history_day + 1, DAY_COUNT + 1))
    expected = compute_window_features(events, window_index)
    assert torch.equal(compute_window_features(history + other_future, window_index), expected)


def test_label_windows_hold_the_listable_purchases_of_each_period():
    events = create_random_events(np.random.default_rng(0), range(1, DAY_COUNT + 1))
    windows = list(iterate_label_windows(build_daily_dataset(events), CONFIG.windows))
    assert len(windows) == CONFIG.windows
    for day, window in zip(range(DAY_COUNT, 0, -1), windows, strict=False):
        purchases = [event for event in events if event.roles == PURCHASE]
        consumed = {event[:2] for event in purchases if event.day < day}
        kept = {event[:2] for event in purchases if event.day == day and event.return_day is None}
        assert set(zip(window.users.tolist(), window.items.tolist(), strict=True)) == kept - consumed


@pytest.mark.parametrize("day_step", [0, 0.001])
def test_label_windows_hide_their_targets_in_a_log_without_periods(day_step):
    events = [
        Event(user, (user + step) % ITEM_COUNT, step * day_step) for user in range(USER_COUNT) for step in range(6)
    ]
    torch.manual_seed(0)
    windows = list(iterate_label_windows(build_daily_dataset(events), CONFIG.windows))
    assert windows
    for window in windows:
        assert len(window.users) > USER_COUNT / 4
        assert not window.dataset.by_user.find_entries(window.users, window.items)[1].any()


def test_label_windows_hold_out_the_views_of_a_purchases_session():
    events = []
    for user in range(USER_COUNT):
        item = user % ITEM_COUNT
        events += [Event(user, (item + 1) % ITEM_COUNT, 0), Event(user, item, 1.99, VIEW), Event(user, item, 2)]
    window = next(iterate_label_windows(build_daily_dataset(events), CONFIG.windows))
    assert len(window.users) == USER_COUNT
    assert not window.dataset.by_user.find_entries(window.users, window.items)[1].any()


def test_ranker_learns_that_users_buy_what_they_viewed_the_day_before():
    items = np.array([np.random.default_rng(user).permutation(ITEM_COUNT) for user in range(USER_COUNT)]).tolist()
    events = []
    for user in range(USER_COUNT):
        for day in range(1, DAY_COUNT + 1):
            events += [Event(user, items[user][day], day, VIEW), Event(user, items[user][day - 1], day)]
            # The item that is viewed most is never bought, though the fusion ranks it first.
            events += [Event(user, items[user][-1], day - 0.5, VIEW)]
    dataset = build_daily_dataset(events)
    ranker = fit_ranker(dataset)
    targets = Targets(torch.arange(USER_COUNT), torch.tensor(items)[:, DAY_COUNT])
    assert evaluate_scorer(ranker.retriever, dataset, targets, 1).hit_rate < 0.5
    assert evaluate_scorer(ranker, dataset, targets, 1).hit_rate > 0.95


def test_ranker_gains_from_titles_that_tell_what_events_do_not():
    """Every day has ten items of its own, which others buy on the day before each user buys that of their color."""
    colors = range(10)
    titles = [f"color{item % 10}" for item in range(100)]
    events = [Event(user, 10 * day + user % 10, day) for day in range(1, 9) for user in range(100)]
    events += [Event(100, 10 * (day + 1) + color, day) for day in range(9) for color in colors]
    targets = Targets(torch.arange(100), 90 + torch.arange(100) % 10)
    hit_rates = []
    for content in (None, build_content(titles)):
        dataset = build_event_dataset(events, 101, 100, horizon_days=1, content=content)
        torch.manual_seed(0)
        ranker = Ranker(replace(CONFIG, candidates=100), 101, 100)
        ranker.fit(dataset)
        ranker.prepare(dataset)
        hit_rates.append(evaluate_scorer(ranker, dataset, targets, 1).hit_rate)
    assert hit_rates[0] < 0.5
    assert hit_rates[1] > 0.95
