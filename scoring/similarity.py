"""Item-to-item similarity from co-occurrence. It uses no model, so it is stable when the champion changes."""

from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import Histories, InteractionMatrix
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import USERS_PER_BLOCK, search_catalogue

_DIMENSION_COUNT = 64
_POWER_ITERATION_COUNT = 3
_MIN_RELATIVE_EIGENVALUE = 1e-4
_POPULARITY_WEIGHT = 1e-6  # small enough to only break ties
# Only the newest entries count, which bounds the work per item.
_MAX_USERS_PER_ITEM = 256
_MAX_ITEMS_PER_USER = 128


def compute_item_vectors(dataset: InteractionDataset) -> Tensor:
    """Return unit vectors [items, D] from a truncated SVD. An item that co-occurs with no other gets zeros."""
    lengths = dataset.by_user.lengths
    user_weights = torch.where(lengths > 1, 1 / lengths, 0)[:, None]  # each user's weights sum to 1
    item_weights = _multiply_sparse(dataset.by_item, user_weights).clamp(min=1e-9) ** -0.25

    def multiply_by_gram_matrix(vectors: Tensor) -> Tensor:
        user_vectors = _multiply_sparse(dataset.by_user, vectors * item_weights) * user_weights
        return _multiply_sparse(dataset.by_item, user_vectors) * item_weights

    item_count = len(dataset.item_ids)
    generator = torch.Generator().manual_seed(0)
    basis = torch.randn(item_count, min(item_count, _DIMENSION_COUNT), generator=generator).to(dataset.device)
    for _ in range(_POWER_ITERATION_COUNT):
        basis = torch.linalg.qr(multiply_by_gram_matrix(basis)).Q
    projections = multiply_by_gram_matrix(basis)
    eigenvalues, eigenvectors = torch.linalg.eigh(basis.T @ projections)
    scales = torch.where(eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues.max(), eigenvalues.rsqrt(), 0)
    return functional.normalize(projections @ eigenvectors * scales, dim=1)


def _multiply_sparse(matrix: InteractionMatrix, dense: Tensor) -> Tensor:
    return functional.embedding_bag(matrix.column_indices, dense, matrix.offsets[:-1], mode="sum")


def _label_components(dataset: InteractionDataset) -> Tensor:
    """Return [items]: each item's connected component in the graph of users and items."""
    by_item = dataset.by_item.to(torch.device("cpu"))
    item_count = len(dataset.item_ids)
    node_count = item_count + len(dataset.user_ids)  # items first
    offsets = np.pad(by_item.offsets.numpy(), (0, node_count - item_count), mode="edge")
    user_nodes = by_item.column_indices.numpy() + item_count
    graph = csr_array((np.ones(len(user_nodes)), user_nodes, offsets), shape=(node_count, node_count))
    _, labels = connected_components(graph, directed=False)
    return torch.from_numpy(labels[:item_count]).to(dataset.device)


class ItemSimilarity:
    """Scores a pair of items by the mean of two cosines: that of their user sets, and that of their vectors.

    The first is specific but noisy for rare items, and 0 for most pairs. The second is smooth. Both are 0 for items
    in different connected components. An item with no events is compared by its content instead.

    Args:
        dataset: The interactions.
        item_vectors: The result of `compute_item_vectors`, on the dataset's device.
    """

    def __init__(self, dataset: InteractionDataset, item_vectors: Tensor) -> None:
        self._dataset = dataset
        popularity = dataset.popularity
        # An extra dimension adds the tie-breaker to each dot product of a query and a key.
        tie_breakers = _POPULARITY_WEIGHT * popularity[:, None] / popularity.max()
        self._queries = functional.pad(item_vectors / 2, (0, 1), value=1)
        self._keys = torch.cat([item_vectors, tie_breakers], dim=1)
        self._user_set_norms = popularity.sqrt()
        self._components = _label_components(dataset)
        self._is_connected = len(self._components[popularity > 0].unique()) == 1

    def find_nearest(self, items: Tensor, policy: RankingPolicy) -> tuple[Tensor, Tensor]:
        """Return the scores and indices of the most similar eligible items to each of `items`, on the CPU.

        The policy's caps don't apply, because similar items tend to be in one group.
        """
        device = self._dataset.device
        policy = replace(policy, caps=()).to(device)
        blocks = []
        for block in items.to(device).split(USERS_PER_BLOCK):
            self_pairs = torch.stack([torch.arange(len(block), device=device), block])
            blocks.append(search_catalogue(self._score_chunk, block, len(self._keys), self_pairs, policy))
        scores, similar_items = (torch.cat(tensors).cpu() for tensors in zip(*blocks, strict=True))
        return scores, similar_items

    def _score_chunk(self, items: Tensor, candidates: Tensor) -> Tensor:
        """Return [B, C] for `items` [B] and `candidates` [1, C], which must be consecutive."""
        start = int(candidates[0, 0])
        width = candidates.shape[1]
        keys = self._keys[start : start + width]
        scores = self._queries[items] @ keys.T
        if not self._is_connected:
            # Between components the vectors' cosine is only truncation error, which normalization magnifies.
            same_component = self._components[items, None] == self._components[start : start + width]
            torch.where(same_component, scores, keys[:, -1], out=scores)

        # Each path from an item through one of its users to a candidate adds one term to the user sets' cosine.
        users = self._dataset.by_item.get_histories(items, _MAX_USERS_PER_ITEM)
        paths = self._dataset.by_user.get_histories(users.column_indices, _MAX_ITEMS_PER_USER)
        rows = users.batch_indices.index_select(0, paths.batch_indices)
        columns = paths.column_indices - start
        row_factors = self._user_set_norms[items] / users.lengths / 2
        increments = row_factors.index_select(0, rows) / self._user_set_norms.index_select(0, paths.column_indices)
        increments.masked_fill_((columns < 0) | (columns >= width), 0)
        scores.view(-1).scatter_add_(0, columns.clamp_(0, width - 1).add_(rows, alpha=width), increments)

        is_new = self._dataset.popularity[items] == 0
        if self._dataset.content is not None and is_new.any():
            queries = Histories.from_single_items(items[is_new])
            scores[is_new] += self._dataset.content.compute_similarities(queries, candidates)
        return scores
