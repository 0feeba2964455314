"""Losses over logits [B, C]. The first `positive_count` columns are positives, and the others are negatives.

A negative whose logit is -inf contributes nothing.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus


def compute_log_loss(logits: Tensor, positive_count: int) -> Tensor:
    """Return the mean binary cross-entropy over all logits."""
    signs = torch.where(torch.arange(logits.shape[1], device=logits.device) < positive_count, -1, 1)
    return softplus(signs * logits).mean()


def compute_bpr_loss(logits: Tensor, positive_count: int) -> Tensor:
    """Return the mean Bayesian personalized ranking loss over each row's pairs of a positive and a negative."""
    return softplus(logits[:, None, positive_count:] - logits[:, :positive_count, None]).mean()


def compute_softmax_loss(logits: Tensor, positive_count: int) -> Tensor:
    """Return the mean cross-entropy of each positive among itself and its row's negatives."""
    if positive_count == 1:  # one fused kernel, which halves the cost of a wide batch
        return cross_entropy(logits, logits.new_zeros(len(logits), dtype=torch.long))
    return softplus(logits[:, positive_count:].logsumexp(1, keepdim=True) - logits[:, :positive_count]).mean()


LOSSES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "log": compute_log_loss,
    "bpr": compute_bpr_loss,
    "softmax": compute_softmax_loss,
}
