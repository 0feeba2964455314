"""The optional capabilities of a `Scorer`. Each has defaults, so a model overrides only those that it needs.

In every method, `users` holds user indices [B], and `candidates` item indices [B, C], or [1, C] if shared.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from nightshelf.models.scorer import Scorer


class IdRemappingMixin(nn.Module):
    """Lets a trained model score a later dataset, in which ids have other indices.

    Attributes:
        user_tables: The `state_dict` keys of the tensors with a row for each user. Erasure also uses them.
        item_tables: The keys of the tensors with a row for each item.
        known_users: [user_count] whether the model was trained on each user.
        known_items: [item_count] whether the model was trained on each item.
    """

    user_tables: ClassVar[tuple[str, ...]] = ()
    item_tables: ClassVar[tuple[str, ...]] = ()

    known_users: Tensor
    known_items: Tensor

    def __init__(self, user_count: int, item_count: int) -> None:
        super().__init__()
        self.known_users = nn.Buffer(torch.ones(user_count, dtype=torch.bool), persistent=False)
        self.known_items = nn.Buffer(torch.ones(item_count, dtype=torch.bool), persistent=False)

    @property
    def has_id_tables(self) -> bool:
        return bool(self.user_tables or self.item_tables)

    def reindex_tables(self, user_rows: Tensor, item_rows: Tensor) -> None:
        """Reorder the tables for new vocabularies. The rows of new ids are zero.

        Args:
            user_rows: The old index of each user of the new vocabulary, or -1 for a new user.
            item_rows: The same for items.
        """
        tensors = self.state_dict(keep_vars=True)
        for names, rows in ((self.user_tables, user_rows), (self.item_tables, item_rows)):
            for name in names:
                reordered = tensors[name].data[rows]
                reordered[rows < 0] = 0
                tensors[name].data = reordered
        self.known_users = (user_rows >= 0) | (not self.user_tables)
        self.known_items = (item_rows >= 0) | (not self.item_tables)


class EvidenceMixin:
    """Says which scores are supported by data. The top-N kernel fills the other ranks from the fallback."""

    known_users: Tensor
    known_items: Tensor

    def can_score(self, users: Tensor) -> Tensor:
        """Return [B]: whether the model can score each user."""
        return self.known_users[users]

    def get_item_mask(self) -> Tensor:
        """Return [item_count]: whether the model can score each item."""
        return self.known_items

    def has_user_evidence(self, users: Tensor) -> Tensor:
        """Return [B]: whether the model learned anything that links each user's history to other items."""
        return torch.ones_like(users, dtype=torch.bool)

    def has_evidence(self, users: Tensor, candidates: Tensor) -> Tensor:
        """Return [B, C]: whether each pair's score is supported by data. By default, this depends on the user."""
        return self.has_user_evidence(users)[:, None].expand(-1, candidates.shape[1])


class BlendingMixin:
    """Provides the scores that validation weights in a blend."""

    def compute_log_odds(self, users: Tensor, candidates: Tensor) -> Tensor:
        """Return [B, C]: scores on an additive scale, without score features. By default, the scores."""
        return cast("Scorer", self).score(users, candidates)

    def compute_component_scores(self, users: Tensor, candidates: Tensor) -> list[Tensor]:
        """Return the parts of the score, each [B, C], that get separate weights. By default, there is one."""
        return [cast("Scorer", self).score(users, candidates)]


class CandidateGenerator(NamedTuple):
    """A fast scorer whose best `size` items for a user are the only ones that a slow scorer ranks.

    Attributes:
        is_fixed: Whether the slow scorer was trained on such candidates, so that more would not improve its lists.
    """

    scorer: Scorer
    size: int
    is_fixed: bool = False


class CandidateGenerationMixin:
    """Lets a slow model rank only the items that a faster one retrieves. By default, every pair is scored."""

    def get_retrieval_scorer(self) -> Scorer:
        """Return a prepared scorer that approximates this one's ranking at the cost of a matrix product."""
        return cast("Scorer", self)

    def get_candidate_generator(self) -> CandidateGenerator | None:
        """Return a generator if the model is too slow to score every pair even of a small catalogue."""
        return None
