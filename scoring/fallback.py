"""The fallback, which completes the lists that a model leaves short. It needs only torch."""

from torch import Tensor

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.scorer import Scorer
from nightshelf.models.trending import Trending, TrendingConfig

_MAX_HISTORY_LENGTH = 256


class TrendingWithContentFallback(Trending):
    """Ranks the items with events by their trend, and then the new items by their similarity to the history."""

    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        dataset = self.full_dataset
        scores = super().score(users, candidates)
        (shared_candidates,) = candidates
        is_new = dataset.popularity[shared_candidates] == 0
        if dataset.content is None or not is_new.any():
            return scores
        histories = dataset.by_user.get_histories(users, _MAX_HISTORY_LENGTH)
        similarities = dataset.content.compute_similarities(histories, shared_candidates[None, is_new])
        scores = scores.clone()
        # An item with events scores at least 1 / popularity.sum().
        scores[:, is_new] = similarities / (2 * dataset.popularity.sum())
        return scores


def create_default_fallback(dataset: InteractionDataset) -> Scorer:
    """Return the default fallback, prepared for `dataset`."""
    scorer = TrendingWithContentFallback(TrendingConfig(), 0, len(dataset.item_ids)).to(dataset.device)
    scorer.prepare(dataset)
    return scorer
