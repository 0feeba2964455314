"""The interface through which evaluation, the Spark UDFs and the MLflow model score."""

from __future__ import annotations

from abc import ABC, abstractmethod

from torch import Tensor

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.scorer_mixins import BlendingMixin, CandidateGenerationMixin, EvidenceMixin, IdRemappingMixin


class Scorer(CandidateGenerationMixin, BlendingMixin, EvidenceMixin, IdRemappingMixin, ABC):
    """A model that scores pairs of user and item: call `prepare` with a dataset, then `score` blocks of its users.

    A subclass must implement only `score`. Each mixin is one optional capability, with a working default.
    A checkpoint stores the `state_dict`, so learned values must be parameters or buffers.

    Attributes:
        full_dataset: The dataset that was passed to `prepare`.
        dataset: The same, with histories restricted to the users and items that the model was trained on.
    """

    full_dataset: InteractionDataset
    dataset: InteractionDataset

    def prepare(self, dataset: InteractionDataset) -> None:
        """Precompute what `score` needs from `dataset`. Call it again after the weights change."""
        self.eval()
        self.full_dataset = dataset
        self.dataset = dataset.restrict_to(self.known_users, self.known_items)

    @abstractmethod
    def score(self, users: Tensor, candidates: Tensor) -> Tensor:
        """Score items for users. A higher score ranks first.

        Args:
            users: User indices [B].
            candidates: Item indices [B, C], or [1, C] if all users share them.

        Returns:
            Finite float32 scores [B, C], in a new tensor that the caller may modify.
        """


class Estimator(Scorer):
    """A scorer that fits itself to a dataset in one call, without the training loop."""

    def fit(self, dataset: InteractionDataset) -> None:
        """Learn the weights from `dataset`. Draw random numbers from torch's generator, which is seeded."""
