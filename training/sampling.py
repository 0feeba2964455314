"""Low-variance weighted sampling. Every function uses torch's global random generator."""

import torch
from torch import Tensor


def sample_with_replacement(weights: Tensor, sample_size: int) -> Tensor:
    """Draw `sample_size` indices in random order, each with a frequency proportional to its entry in `weights`."""
    cumulative_weights = weights.cumsum(0)
    points = _sample_stratified_uniform(sample_size, like=cumulative_weights) * cumulative_weights[-1]
    return torch.searchsorted(cumulative_weights[:-1], points)


def compute_inclusion_probabilities(weights: Tensor, sample_size: int) -> Tensor:
    """Return `min(1, scale * weights)`, with the scale at which the probabilities sum to `sample_size`."""
    # Entry k is the sum of all weights except the k largest, whose probabilities are clamped to 1.
    remaining_weights = weights.double().sort().values.cumsum(0).flip(0)[:sample_size]
    remaining_slots = torch.arange(sample_size, 0, -1, device=remaining_weights.device)
    # A one-dimensional scale promotes the product to float64; a zero-dimensional one would not.
    scale = (remaining_slots / remaining_weights).max()[None]
    return (weights * scale).clamp(max=1)


def sample_without_replacement(inclusion_probabilities: Tensor, sample_size: int, sample_count: int) -> Tensor:
    """Draw indices of shape [sample_count, sample_size] by systematic sampling. Each row's indices are distinct.

    Args:
        inclusion_probabilities: The probability that a sample contains each index. Each must be at most 1, and
            they must sum to `sample_size`.
    """
    device = inclusion_probabilities.device
    order = torch.randperm(len(inclusion_probabilities), device=device)
    starts = _sample_stratified_uniform(sample_count, like=inclusion_probabilities)
    points = starts[:, None] + torch.arange(sample_size, device=device)
    return order[torch.searchsorted(inclusion_probabilities[order].cumsum(0)[:-1], points)]


def _sample_stratified_uniform(count: int, like: Tensor) -> Tensor:
    """Draw one point from each of `count` equal intervals of [0, 1), shuffled. `like` sets dtype and device."""
    intervals = torch.randperm(count, device=like.device)
    return (intervals + like.new_empty(count).uniform_()) / count
