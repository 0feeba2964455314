import pyarrow as pa
import pytest
import torch

from nightshelf.schemas.published import ITEM_ELIGIBILITY
from nightshelf.schemas.settings import Settings
from nightshelf.scoring import list_rules
from nightshelf.scoring.list_constraints import LIST_CONSTRAINTS, ListConstraint, get_constraint_limits
from nightshelf.scoring.list_rules import ListRules, build_policy

ITEMS = pa.table(
    {
        "item_id": ["a", "b", "c", "d"],
        "title": ["Mug", "Mug", "Cup", None],
        "category": ["x", "y", None, "x"],
        "barred": [None, "blocked", "unavailable", None],
        "users": [4, 3, 2, 1],
        "last_event": [0, 0, 0, 0],
    }
).cast(ITEM_ELIGIBILITY.schema)
ITEM_IDS = ITEMS["item_id"].to_pylist()


def test_build_tensors_writes_the_keys_that_older_logged_models_read():
    tensors = ListRules(ITEMS, {}, blocked=["d"]).build_tensors(ITEM_IDS)
    assert tensors["eligible"].tolist() == [True, False, False, False]
    assert tensors["blocked"].tolist() == [False, True, False, True]
    assert tensors["categories"].tolist() == [0, 1, -1, 0]
    assert tensors["cap"].item() == 0


def test_build_tensors_follows_the_order_of_the_vocabulary():
    tensors = ListRules(ITEMS, {}, blocked=[]).build_tensors(["b", "new", "a"])
    assert tensors["eligible"].tolist() == [False, True, True]
    assert tensors["categories"].tolist() == [1, -1, 0]


def test_build_tensors_keeps_the_eligibility_of_an_item_that_the_rules_lack():
    previous = {"eligible": torch.tensor([False, False, True])}
    tensors = ListRules(ITEMS, {}, blocked=[]).build_tensors(["a", "old", "older"], previous)
    assert tensors["eligible"].tolist() == [True, False, True]


@pytest.mark.parametrize(
    "changed_rules",
    [
        ListRules(ITEMS, {"category_cap": 1}, []),
        ListRules(ITEMS, {}, ["a"]),
        ListRules(ITEMS.set_column(2, "category", [["x", "x", None, "x"]]), {}, []),
        ListRules(ITEMS.set_column(3, "barred", [[None, "blocked", None, None]]), {}, []),
    ],
)
def test_compute_digest_changes_with_each_rule(changed_rules):
    assert changed_rules.compute_digest() != ListRules(ITEMS, {}, []).compute_digest()


def test_compute_digest_ignores_the_order_of_the_items():
    assert ListRules(ITEMS.take([3, 1, 0, 2]), {}, []).compute_digest() == ListRules(ITEMS, {}, []).compute_digest()


def test_build_policy_has_no_rules_for_a_model_without_rule_tensors():
    policy = build_policy(5, {})
    assert policy.eligible is None
    assert policy.caps == ()


def test_build_policy_applies_a_newly_defined_constraint(monkeypatch):
    constraint = ListConstraint("example_cap", lambda items: items["title"], "example_groups", "example_limit")
    monkeypatch.setattr(list_rules, "LIST_CONSTRAINTS", (*LIST_CONSTRAINTS, constraint))
    (cap,) = build_policy(5, ListRules(ITEMS, {"example_cap": 2}, []).build_tensors(ITEM_IDS)).caps
    assert cap.groups.tolist() == [0, 0, 1, -1]
    assert cap.limit == 2


def test_list_constraints_name_existing_settings():
    assert {constraint.setting for constraint in LIST_CONSTRAINTS} <= Settings.model_fields.keys()


def test_list_constraints_have_unique_tensor_keys():
    keys = ["eligible", "blocked"]
    keys += [key for constraint in LIST_CONSTRAINTS for key in (constraint.groups_key, constraint.limit_key)]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, {}), ({"category_cap": None}, {}), ({"category_cap": 3}, {"category_cap": 3})]
)
def test_get_constraint_limits_omits_constraints_that_are_off(settings, expected):
    assert get_constraint_limits(settings) == expected
