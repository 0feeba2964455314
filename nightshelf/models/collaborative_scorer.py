"""The evidence rule that the networks and the ranker share."""

from abc import ABC

from torch import Tensor

from nightshelf.models.repeat_features import is_repeat
from nightshelf.models.scorer import Scorer


class CollaborativeScorer(Scorer, ABC):
    """Has evidence for every item if another user has one of the user's items, and otherwise only for repeats."""

    def has_user_evidence(self, users: Tensor) -> Tensor:
        return self.full_dataset.shares_an_item(users)

    def has_evidence(self, users: Tensor, candidates: Tensor) -> Tensor:
        evidence = super().has_evidence(users, candidates)
        return evidence if evidence.all() else evidence | is_repeat(self.full_dataset, users, candidates)
