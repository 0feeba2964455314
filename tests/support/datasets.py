"""Small datasets with known answers, built without Spark."""

import numpy as np
import torch

from nightshelf.evaluation.metrics import Targets
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import InteractionMatrix
from nightshelf.models.scorer import Estimator
from nightshelf.training.examples import Examples, ExampleSource, TrainingData


def build_dataset(histories, item_count, user_ids=None, item_ids=None):
    """Build a dataset from each user's item indices, oldest first. A tuple in a history is a basket."""
    entries = [
        (user, item, time)
        for user, history in enumerate(histories)
        for time, basket in enumerate(history, start=1)
        for item in (basket if isinstance(basket, tuple) else (basket,))
    ]
    users, items, times = torch.tensor(entries, dtype=torch.long).view(-1, 3).T
    trend = torch.zeros(item_count)
    if entries:
        trend = trend.index_add(0, items, 0.5 ** ((times.max() - times) / 4))
    return InteractionDataset(
        user_ids or [f"u{user}" for user in range(len(histories))],
        item_ids or [f"i{item}" for item in range(item_count)],
        InteractionMatrix.from_entries(len(histories), users, items, times),
        InteractionMatrix.from_entries(item_count, items, users, times),
        trend,
    )


def build_training_data(dataset, negative_count=16):
    """Sample pairs and triples from a dense matrix, independently of the Spark jobs' samplers."""
    users = dataset.by_user.get_row_indices()
    targets = dataset.by_user.column_indices
    unseen = torch.ones(len(dataset.user_ids), len(dataset.item_ids))
    unseen[users, targets] = 0

    def sample_pairs(epoch_index):
        generator = torch.Generator().manual_seed(epoch_index)
        negatives = unseen[users].multinomial(negative_count, replacement=True, generator=generator)
        return Examples(users, torch.cat([targets[:, None], negatives], dim=1))

    def sample_triples(epoch_index):
        generator = torch.Generator().manual_seed(epoch_index)
        items = sample_pairs(epoch_index).items
        partners = torch.randint(len(dataset.item_ids), items.shape, generator=generator)
        partners[:, :1] = (1 - unseen)[users].multinomial(1, generator=generator)
        return Examples(users, items, partners)

    return TrainingData(
        dataset, ExampleSource.from_function(sample_pairs), ExampleSource.from_function(sample_triples)
    )


def build_clustered_dataset(clusters=4, users=96, cluster_size=12, history_length=8):
    """Return a dataset in which each user has seen part of one item cluster, and the rest of it as targets."""
    generator = np.random.default_rng(0)
    sequences = [
        (user % clusters + clusters * generator.permutation(cluster_size)).tolist() for user in range(users)
    ]
    dataset = build_dataset([items[:history_length] for items in sequences], clusters * cluster_size)
    pairs = torch.tensor([(user, item) for user, items in enumerate(sequences) for item in items[history_length:]])
    return dataset, Targets(*pairs.T)


def split_cluster_targets():
    """Split the default clusters' targets by user, into validation targets and test targets."""
    _, targets = build_clustered_dataset()
    return [Targets(*half) for half in zip(targets.users.chunk(2), targets.items.chunk(2), strict=True)]


class FixedScorer(Estimator):
    """A prepared scorer that looks its scores up in a [users, items] table."""

    def __init__(self, dataset, scores, candidate_generator=None):
        super().__init__(len(dataset.user_ids), len(dataset.item_ids))
        self.table = torch.as_tensor(scores, dtype=torch.float32)
        self._candidate_generator = candidate_generator
        self.prepare(dataset)

    def score(self, users, candidates):
        return self.table[users].gather(1, candidates.expand(len(users), -1))

    def get_candidate_generator(self):
        return self._candidate_generator
