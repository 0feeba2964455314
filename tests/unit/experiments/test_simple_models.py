import torch

from nightshelf.evaluation.metrics import Targets
from nightshelf.experiments.simple_models import tune_simple_models
from tests.support.event_datasets import VIEW, Event, build_event_dataset

USER_COUNT = 10


def get_ndcgs(events, target_items):
    dataset = build_event_dataset(events, 3 * USER_COUNT, 20)
    targets = Targets(torch.arange(USER_COUNT), torch.tensor(target_items))
    return {name: ndcg for name, (ndcg, _) in tune_simple_models(dataset, targets, 1).items()}


def test_tune_simple_models_finds_the_half_life_that_suits_the_targets():
    events = [Event(user, 0, 1) for user in range(USER_COUNT)]
    events += [Event(user, 1, 9) for user in range(USER_COUNT, 3 * USER_COUNT)]
    assert get_ndcgs([*events, Event(USER_COUNT, 2, 10)], [2] * USER_COUNT)["trending"] == 1


def test_tune_simple_models_ranks_a_users_own_views():
    ndcgs = get_ndcgs([Event(user, user, 1, VIEW) for user in range(USER_COUNT)], range(USER_COUNT))
    assert ndcgs["own history"] == 1
    assert ndcgs["trending"] <= 1 / USER_COUNT
