"""Chooses `because_item_id`: the item in a user's history that best explains a listed item."""

import torch
from torch import Tensor
from torch.nn import functional

from nightshelf.models.dataset import InteractionDataset
from nightshelf.scoring.cooccurrence import CooccurrenceIndex
from nightshelf.scoring.policy import RankingPolicy

NO_REASON = -1

_RECENT_ITEM_COUNT = 128
_USERS_PER_CHUNK = 128
_COSINES_PER_BLOCK = 1 << 22
_CANDIDATE_GROWTH_FACTOR = 6


class ReasonFinder:
    """Finds reasons: unblocked items of the user's history that co-occur with the listed item.

    Args:
        dataset: The users' histories.
        item_vectors: The unit vectors [items, D] whose cosine ranks the possible reasons.
    """

    def __init__(self, dataset: InteractionDataset, item_vectors: Tensor) -> None:
        self._by_user = dataset.by_user
        self._item_vectors = item_vectors
        self._cooccurrence = CooccurrenceIndex(dataset)

    def find_reasons(self, users: Tensor, items: Tensor, mask: Tensor, policy: RankingPolicy) -> Tensor:
        """Return [B, n]: the reason with the largest cosine for each listed item, or `NO_REASON`.

        Older items count only if none of the user's newest 128 is a reason. A tie goes to the newer item.

        Args:
            users: User indices [B], on the dataset's device.
            items: Each user's listed items [B, n].
            mask: [B, n], true for the items to explain.
            policy: Names the blocked items.
        """
        items = items.to(users.device)
        mask = mask.to(users.device)
        blocked = policy.to(users.device).blocked
        reasons = torch.full_like(items, NO_REASON)
        lengths = self._by_user.lengths[users]
        block_size = max(1, _COSINES_PER_BLOCK // (_RECENT_ITEM_COUNT * items.shape[1]))
        rows = mask.any(1).nonzero()[:, 0]
        for block in rows[lengths[rows].argsort()].split(block_size) if len(rows) else ():
            reasons[block] = self._search_histories(
                users[block], items[block], mask[block], blocked, _RECENT_ITEM_COUNT
            )
        unexplained = mask & (reasons == NO_REASON)
        for row in (unexplained.any(1) & (lengths > _RECENT_ITEM_COUNT)).nonzero()[:, 0].tolist():
            length = int(lengths[row])
            for columns in unexplained[row].nonzero().T.split(max(1, _COSINES_PER_BLOCK // length), dim=1):
                reasons[row, columns] = self._search_histories(
                    users[row, None], items[row, columns], unexplained[row, columns], blocked, length
                )
        return reasons

    def _search_histories(
        self, users: Tensor, items: Tensor, mask: Tensor, blocked: Tensor | None, history_cap: int
    ) -> Tensor:
        """Test each history's newest `history_cap` items by descending cosine, until one co-occurs."""
        histories = self._by_user.get_histories(users, history_cap)
        history_items, is_candidate = histories.to_padded(max(1, int(histories.lengths.max())))
        if blocked is not None:
            is_candidate &= ~blocked[history_items]
        cosines = self._compute_cosines(items, history_items, histories.lengths)
        cosines.masked_fill_(~is_candidate[:, None], -torch.inf)

        reasons = torch.full_like(items, NO_REASON)
        rows, columns = mask.nonzero(as_tuple=True)
        ranked_cosines, ranked_indices = (values[rows, columns] for values in cosines.max(2, keepdim=True))
        start = 0
        end = 1
        while len(rows) and start < history_items.shape[1]:
            if start == 1:  # the first candidate nearly always co-occurs, so only the remainder is sorted
                ranked_cosines, ranked_indices = cosines[rows, columns].sort(dim=1, descending=True, stable=True)
            candidates = history_items[rows[:, None], ranked_indices[:, start:end]]
            is_valid = ranked_cosines[:, start:end].isfinite()
            listed_items = items[rows, columns, None].expand_as(candidates)
            cooccurs = torch.zeros_like(is_valid)
            cooccurs[is_valid] = self._cooccurrence.have_common_user(listed_items[is_valid], candidates[is_valid])
            is_found, first_indices = cooccurs.max(1)
            reasons[rows, columns] = candidates.gather(1, first_indices[:, None])[:, 0].where(is_found, NO_REASON)
            is_pending = ~is_found & is_valid[:, -1]
            rows = rows[is_pending]
            columns = columns[is_pending]
            ranked_cosines = ranked_cosines[is_pending]
            ranked_indices = ranked_indices[is_pending]
            start = end
            end *= _CANDIDATE_GROWTH_FACTOR
        return reasons

    def _compute_cosines(self, items: Tensor, history_items: Tensor, lengths: Tensor) -> Tensor:
        """Return [B, n, H] for `items` [B, n] and `history_items` [B, H]. Sorted `lengths` skip padding."""
        cosines = self._item_vectors.new_empty(*items.shape, history_items.shape[1])
        for start in range(0, len(items), _USERS_PER_CHUNK):
            chunk = slice(start, start + _USERS_PER_CHUNK)
            width = int(lengths[chunk].max())
            history_vectors = functional.embedding(history_items[chunk, :width], self._item_vectors)
            cosines[chunk, :, :width] = functional.embedding(items[chunk], self._item_vectors) @ history_vectors.mT
        return cosines
