"""The ranking policy: all that determines a list apart from the model's scores. It needs only torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.scorer import Scorer
from nightshelf.scoring.fallback import create_default_fallback

NO_GROUP = -1


@dataclass(frozen=True)
class GroupCap:
    """A list constraint as the kernel applies it: a list has at most `limit` items of each group."""

    groups: Tensor  # [items] each item's group index; negative for an item that the cap doesn't apply to
    limit: int  # at least 1

    def find_violations(self, items: Tensor, is_listed: Tensor) -> Tensor:
        """Return [B, C]: whether `limit` listed items of the same group precede each listed item.

        Args:
            items: Item indices [B, C], best first.
            is_listed: [B, C], false for the items to ignore.
        """
        sorted_groups, order = self.groups[items].where(is_listed, NO_GROUP).sort(dim=1, stable=True)
        exceeds_limit = torch.zeros_like(is_listed)
        exceeds_limit[:, self.limit :] = sorted_groups[:, self.limit :] == sorted_groups[:, : -self.limit]
        return torch.empty_like(exceeds_limit).scatter_(1, order, exceeds_limit & (sorted_groups >= 0))


@dataclass(frozen=True)
class RankingPolicy:
    """The rules for making lists from scores. `RankingPolicy(10)` gives lists of 10 with no business rules.

    Attributes:
        length: The maximum number of items in a list.
        eligible: [items], true for the items that pass every item filter. None allows all items.
        blocked: [items], true for the ineligible items that must not be named as a reason either.
        caps: The list constraints, applied in order. With at most one, each list is the best and the longest that
            it allows. With several, each list satisfies all, but may be shorter than the longest such list.
        create_fallback: Returns the prepared scorer whose best items complete a list that the model leaves short.
    """

    length: int
    eligible: Tensor | None = None
    blocked: Tensor | None = None
    caps: tuple[GroupCap, ...] = ()
    create_fallback: Callable[[InteractionDataset], Scorer] = create_default_fallback

    def to(self, device: torch.device) -> Self:
        """Return a copy on `device`."""
        return replace(
            self,
            eligible=None if self.eligible is None else self.eligible.to(device),
            blocked=None if self.blocked is None else self.blocked.to(device),
            caps=tuple(replace(cap, groups=cap.groups.to(device)) for cap in self.caps),
        )

    def restrict_to(self, item_mask: Tensor) -> Self:
        """Return a copy in which only the items that are true in `item_mask` [items] remain eligible."""
        return replace(self, eligible=item_mask if self.eligible is None else self.eligible & item_mask)

    def with_blocked_items(self, is_blocked: Tensor) -> Self:
        """Return a copy that also blocks the items that are true in `is_blocked` [items]."""
        blocked = is_blocked if self.blocked is None else self.blocked | is_blocked
        return replace(self.restrict_to(~blocked), blocked=blocked)

    def scale_to(self, candidate_count: int) -> Self:
        """Return the policy for generating `candidate_count` candidates.

        Each cap grows in proportion to the length, so that a full set of candidates contains a full list.
        """
        factor = candidate_count / self.length
        caps = tuple(replace(cap, limit=int(cap.limit * factor)) for cap in self.caps)
        return replace(self, length=candidate_count, caps=caps)

    def apply_caps(self, scores: Tensor, items: Tensor) -> Tensor:
        """Return `scores` with -inf for the items that exceed a cap. Both are [B, C], best first."""
        for cap in self.caps:
            scores = scores.masked_fill(cap.find_violations(items, scores.isfinite()), -torch.inf)
        return scores
