"""Converts a run's item filters and list constraints to the tensors in model files, and those to a policy."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from nightshelf.scoring.item_filters import BLOCKED
from nightshelf.scoring.list_constraints import LIST_CONSTRAINTS, ConstraintLimits
from nightshelf.scoring.policy import NO_GROUP, GroupCap, RankingPolicy
from nightshelf.storage.datasets import convert_to_tensor

_ELIGIBLE_KEY = "eligible"
_BLOCKED_KEY = "blocked"
_NO_LIMIT = 0


@dataclass(frozen=True)
class ListRules:
    """A run's business rules by item id, so that they apply to a model with any vocabulary.

    Attributes:
        items: The table `items`. Its column `barred` holds the result of the item filters.
        limits: The result of `get_constraint_limits`.
        blocked: The ids of items to block, in addition to those that `items` marks as blocked.
    """

    items: pa.Table
    limits: ConstraintLimits
    blocked: Collection[str]

    def compute_digest(self) -> str:
        """Return a hash that changes whenever the rules do."""
        items = self.items.sort_by("item_id")
        content = {
            "items": items.select(["item_id", "barred"]).to_pydict(),
            "groups": [constraint.get_groups(items).to_pylist() for constraint in LIST_CONSTRAINTS],
            "limits": dict(self.limits),
            "blocked": sorted(set(self.blocked)),
        }
        return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()

    def build_tensors(
        self, item_ids: Sequence[str], previous: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Return the rule tensors for a model's vocabulary.

        A constraint that is off has tensors too, because the code in an older logged model requires its keys.

        Args:
            item_ids: The vocabulary. An item that `items` lacks is in no group.
            previous: The model's current rule tensors. An item that `items` lacks keeps its eligibility there.
        """
        vocabulary = pa.array(item_ids, pa.string())
        rows = pc.index_in(vocabulary, self.items["item_id"])
        reasons = self.items["barred"].take(rows)

        eligible = convert_to_tensor(reasons.is_null())
        if previous and _ELIGIBLE_KEY in previous:
            eligible = eligible.where(convert_to_tensor(rows.is_valid()), previous[_ELIGIBLE_KEY])
        blocked = convert_to_tensor(pc.is_in(reasons, pa.array([BLOCKED.reason])))
        blocked |= convert_to_tensor(pc.is_in(vocabulary, pa.array(list(self.blocked), pa.string())))

        tensors = {_ELIGIBLE_KEY: eligible & ~blocked, _BLOCKED_KEY: blocked}
        for constraint in LIST_CONSTRAINTS:
            group_indices = constraint.get_groups(self.items).combine_chunks().dictionary_encode().indices
            tensors[constraint.groups_key] = convert_to_tensor(group_indices.take(rows).fill_null(NO_GROUP)).long()
            tensors[constraint.limit_key] = torch.tensor(self.limits.get(constraint.setting, _NO_LIMIT))
        return tensors


def build_policy(length: int, rule_tensors: Mapping[str, Tensor]) -> RankingPolicy:
    """Return the policy for lists of `length` items. A rule whose keys `rule_tensors` lacks is off."""
    caps = []
    for constraint in LIST_CONSTRAINTS:
        limit = int(rule_tensors.get(constraint.limit_key, _NO_LIMIT))
        if limit != _NO_LIMIT:
            caps.append(GroupCap(rule_tensors[constraint.groups_key], limit))
    return RankingPolicy(length, rule_tensors.get(_ELIGIBLE_KEY), rule_tensors.get(_BLOCKED_KEY), tuple(caps))
