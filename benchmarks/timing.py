"""Measures training and scoring throughput, and that of a naive training loop. It needs only torch and numpy."""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.logs import generate_examples
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.model_registry import build_model
from nightshelf.models.network import Batch, Network
from nightshelf.schemas.model_configs import NetworkConfig
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import compute_top_n
from nightshelf.training.examples import Examples, ExampleSource
from nightshelf.training.loop import TrainingCallback, train_network
from nightshelf.training.losses import LOSSES


def measure_rate(run_workload: Callable[[int], int], seconds: float) -> float:
    """Return units per second, after one warm-up call.

    Args:
        run_workload: Takes a workload size and returns the number of units that it processed.
        seconds: The size grows until a call takes at least half of this.
    """
    size = 1
    run_workload(size)
    while True:
        start_time = time.perf_counter()
        unit_count = run_workload(size)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        elapsed_seconds = time.perf_counter() - start_time
        if elapsed_seconds > seconds / 2:
            return unit_count / elapsed_seconds
        size = int(size * min(16, seconds / elapsed_seconds)) + 1


def build_network(config: NetworkConfig, dataset: InteractionDataset) -> Network[Any]:
    """Build an untrained network for `dataset`, on its device."""
    network = build_model(config, len(dataset.user_ids), len(dataset.item_ids)).to(dataset.device)
    assert isinstance(network, Network)
    return network


def measure_training_rate(network: Network[Any], dataset: InteractionDataset, seconds: float) -> float:
    """Return samples per second over whole epochs. A sample is a positive or a sampled negative."""
    training = replace(network.config.training, epochs=1, epoch_share=1, max_examples=None)

    def train_epoch(size: int) -> int:
        examples = _generate_examples_for(network.config, dataset, 16 * size * training.batch_size)
        source = ExampleSource.from_function(lambda _: examples)
        train_network(network, dataset, source, training, seed=0, stage="", callback=TrainingCallback())
        return examples.items.numel()

    return measure_rate(train_epoch, seconds)


def measure_naive_training_rate(
    network: Network[Any], dataset: InteractionDataset, seconds: float, batch_size: int
) -> float:
    """Return samples per second of the same `forward` and loss, with a `DataLoader` and torch's Adam."""
    config: NetworkConfig = network.config
    device = dataset.device
    examples = _generate_examples_for(config, dataset, 64 * batch_size)
    columns = [column.cpu() for column in (examples.users, examples.items, examples.partners) if column is not None]
    loader = DataLoader(TensorDataset(*columns), batch_size, shuffle=True, pin_memory=device.type == "cuda")
    optimizer = torch.optim.Adam(network.parameters(), config.training.learning_rate)
    endless_batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def train_batches(batch_count: int) -> int:
        for batch in itertools.islice(endless_batches, batch_count):
            optimizer.zero_grad()
            logits = network(Batch(dataset, *(column.to(device, non_blocking=True) for column in batch)))
            torch.autograd.backward(LOSSES[config.training.loss](logits, examples.positive_count))
            for parameter in network.parameters():
                if parameter.grad is not None:
                    parameter.grad = parameter.grad.to_dense()
            optimizer.step()
        return batch_count * batch_size * examples.items.shape[1]

    network.train()
    return measure_rate(train_batches, seconds)


def measure_scoring_rate(network: Network[Any], dataset: InteractionDataset, seconds: float) -> float:
    """Return user-item pairs per second, each scored by the whole network."""
    network.prepare(dataset)
    all_items = torch.arange(len(dataset.item_ids), device=dataset.device)[None]

    def score_users(user_count: int) -> int:
        for users in _sample_users(dataset, user_count).split(256):
            network.score(users, all_items)
        return user_count * all_items.numel()

    return measure_rate(score_users, seconds)


def measure_top_n_rate(network: Network[Any], dataset: InteractionDataset, seconds: float) -> float:
    """Return top-10 lists per second."""
    network.prepare(dataset)

    def compute_lists(size: int) -> int:
        users = _sample_users(dataset, 64 * size)
        return len(compute_top_n(network, dataset, users, RankingPolicy(10)).items)

    return measure_rate(compute_lists, seconds)


def _sample_users(dataset: InteractionDataset, user_count: int) -> torch.Tensor:
    return torch.randint(len(dataset.user_ids), (user_count,), device=dataset.device)


def _generate_examples_for(config: NetworkConfig, dataset: InteractionDataset, example_count: int) -> Examples:
    triple_sampling = config.get_table_requirements().triple_sampling
    partner_count = triple_sampling.partners if triple_sampling else None
    return generate_examples(dataset, example_count, config.training.negatives, partner_count)
