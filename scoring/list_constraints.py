"""The list constraints, which limit how many items of one group a list may have.

To add one, add its setting to `Settings` and an entry to `LIST_CONSTRAINTS`. Scoring, the logged model,
`republish`, `rollback` and `check_output` all derive from that entry. This module must not import torch, which
would slow down `check_output`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

type ConstraintLimits = Mapping[str, int]  # by setting; a constraint that is off has no entry


@dataclass(frozen=True)
class ListConstraint:
    """The definition of a list constraint. It applies to `top_n` and `trending`.

    Attributes:
        setting: The field of `Settings` that holds the limit per group: a positive integer, or None for no limit.
        get_groups: Returns the group of each item, or null for an item that the limit doesn't apply to. Its
            argument has the columns of the table `items`, except `lists`.
        groups_key: The key of the items' group indices in model files. It must be unique and never change.
        limit_key: The key of the limit in model files, likewise.
    """

    setting: str
    get_groups: Callable[[pa.Table], pa.ChunkedArray[Any]]
    groups_key: str
    limit_key: str


LIST_CONSTRAINTS = (
    ListConstraint("category_cap", lambda items: items["category"], groups_key="categories", limit_key="cap"),
)


def get_constraint_limits(settings: Mapping[str, Any]) -> dict[str, int]:
    """Return the limits of the constraints that are on.

    Args:
        settings: `dict(settings)`, or the `settings` of a `run.json`, which may lack newer settings.
    """
    return {
        constraint.setting: settings[constraint.setting]
        for constraint in LIST_CONSTRAINTS
        if settings.get(constraint.setting)
    }
