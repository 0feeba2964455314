"""Item features from titles and catalogue columns, and their similarity to a user's history."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from nightshelf.models.matrix import Histories


@dataclass(frozen=True)
class TokenVectors:
    """A sparse TF-IDF vector of unit length for each item. An item with no tokens has zeros."""

    tokens: Tensor  # [items, T] indices into the token vocabulary
    weights: Tensor  # [items, T] 0 for padding

    @cached_property
    def token_count(self) -> int:
        return int(self.tokens.max()) + 1

    def compute_profiles(self, histories: Histories, entry_weights: Tensor) -> Tensor:
        """Return [B, tokens]: the mean of each history's vectors, weighted by `entry_weights` [T]."""
        totals = histories.sum_by_history(entry_weights)[histories.batch_indices]
        flat_indices = histories.batch_indices[:, None] * self.token_count + self.tokens[histories.column_indices]
        values = self.weights[histories.column_indices] * (entry_weights / totals)[:, None]
        profiles = self.weights.new_zeros(len(histories.lengths) * self.token_count)
        return profiles.index_add_(0, flat_indices.flatten(), values.flatten()).view(-1, self.token_count)

    def compute_similarities(self, profiles: Tensor, candidates: Tensor) -> Tensor:
        """Return [B, C]: the dot products of `profiles` with the vectors of `candidates` [B or 1, C]."""
        tokens = functional.embedding(candidates, self.tokens).long()
        weights = functional.embedding(candidates, self.weights)
        if len(candidates) == 1:
            table = profiles.T.contiguous()
            return functional.embedding_bag(tokens[0], table, mode="sum", per_sample_weights=weights[0]).T
        return (profiles.gather(1, tokens.flatten(1)).view_as(weights) * weights).sum(-1)


@dataclass(frozen=True)
class ItemContent:
    """What is known of each item apart from its events."""

    words: TokenVectors  # of the title
    attributes: TokenVectors  # the category, and the values of the catalogue's other columns
    log_prices: Tensor  # [items] relative to the median; 0 for an item with no price

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Build the content from the result of `get_tensors`."""
        return cls(
            TokenVectors(tensors["word_tokens"], tensors["word_weights"]),
            TokenVectors(tensors["attribute_tokens"], tensors["attribute_weights"]),
            tensors["log_prices"],
        )

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the tensors by their keys in stored files."""
        return {
            "word_tokens": self.words.tokens,
            "word_weights": self.words.weights,
            "attribute_tokens": self.attributes.tokens,
            "attribute_weights": self.attributes.weights,
            "log_prices": self.log_prices,
        }

    def to(self, device: torch.device) -> Self:
        """Return a copy on `device`."""
        return self.from_tensors({key: tensor.to(device) for key, tensor in self.get_tensors().items()})

    def compute_similarities(self, histories: Histories, candidates: Tensor) -> Tensor:
        """Return [B, C]: the mean cosine, from 0 to 1, of each history's items with `candidates` [B or 1, C]."""
        entry_weights = self.log_prices.new_ones(len(histories.column_indices))
        by_words, by_attributes = (
            vectors.compute_similarities(vectors.compute_profiles(histories, entry_weights), candidates)
            for vectors in (self.words, self.attributes)
        )
        return (by_words + by_attributes) / 2
