"""Loads training examples and evaluation targets from a run's Parquet tables."""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from operator import or_

import pyarrow.compute as pc
import torch

from nightshelf.evaluation.metrics import Targets
from nightshelf.models.dataset import InteractionDataset
from nightshelf.schemas.tables import NEGATIVES, TARGETS, Y_UIJ, Cutoff
from nightshelf.storage.datasets import convert_to_tensor, load_dataset
from nightshelf.storage.runs import RunDirectory
from nightshelf.training.devices import fits_on_device, select_training_device
from nightshelf.training.examples import Examples, ExampleSource, TrainingData

# More users would take longer to evaluate without changing the gate's decision.
_MAX_HOLDOUT_USERS = 20_000
_PAIRS_PER_PARTITION = 2_000_000
# A partition consists of several user ranges, so that none contains only the oldest or only the newest users.
_RANGES_PER_PARTITION = 4
_EMPTY_EXAMPLES = Examples(torch.zeros(0, dtype=torch.int32), torch.zeros(0, 0, dtype=torch.int32))


def load_training_data(run: RunDirectory, cutoff: Cutoff, draw_count: int) -> TrainingData:
    """Load the dataset at `cutoff` onto the training device. Examples are read when an epoch requests them.

    Args:
        draw_count: The number of independent samples in the example tables. Epochs cycle through them.
    """
    dataset = load_dataset(run, cutoff).to(select_training_device())
    return TrainingData(
        dataset,
        pairs=_create_example_source(partial(_read_pairs, run, cutoff), dataset, draw_count),
        triples=_create_example_source(partial(_read_triples, run, cutoff), dataset, draw_count),
    )


def load_targets(run: RunDirectory, cutoff: Cutoff) -> Targets:
    """Load the interactions between `cutoff` and the next cutoff."""
    rows = run.get_table(TARGETS).read(cutoff)
    return Targets(convert_to_tensor(rows["user_index"]).long(), convert_to_tensor(rows["item_index"]).long())


def load_holdout(run: RunDirectory, seed: int) -> Targets:
    """Load the hold-out targets of a sample of users. The same `seed` selects the same users for every model."""
    return load_targets(run, Cutoff.BEFORE_HOLDOUT).sample_users(_MAX_HOLDOUT_USERS, seed)


def _create_example_source(
    read_examples: Callable[[pc.Expression], Examples], dataset: InteractionDataset, draw_count: int
) -> ExampleSource:
    """Create a source that caches a partition only if it is the only one, or if all of them fit on the GPU."""
    device = dataset.device
    pair_count = len(dataset.by_user.column_indices)
    partition_count = math.ceil(pair_count / _PAIRS_PER_PARTITION)
    # The ranges hold equally many pairs. The files are sorted by user, so Parquet statistics skip other ranges.
    pair_bounds = torch.linspace(0, pair_count, partition_count * _RANGES_PER_PARTITION + 1, dtype=torch.float64)
    user_ranges = list(pairwise(torch.searchsorted(dataset.by_user.offsets.cpu(), pair_bounds.long()).tolist()))
    cache: dict[tuple[int, int], Examples] = {}

    def load_partition(epoch_index: int, partition_index: int) -> Examples:
        draw_index = epoch_index % draw_count
        cache_key = (draw_index, partition_index)
        if cache_key in cache:
            return cache[cache_key]
        user = pc.field("user_index")
        ranges = user_ranges[partition_index::partition_count]
        is_in_partition = reduce(or_, ((user >= start) & (user < end) for start, end in ranges))
        examples = read_examples((pc.field("draw") == draw_index) & is_in_partition)
        uncached_count = partition_count * draw_count - len(cache)
        if device.type == "cuda" and fits_on_device(device, examples.nbytes * uncached_count):
            examples = examples.map_tensors(lambda tensor: tensor.to(device))
            cache[cache_key] = examples
        elif partition_count == 1:
            cache[cache_key] = examples
        return examples

    return ExampleSource(load_partition, partition_count)


def _read_pairs(run: RunDirectory, cutoff: Cutoff, row_filter: pc.Expression) -> Examples:
    rows = run.get_table(NEGATIVES).read(cutoff, ["user_index", "item_index", "negatives"], row_filter)
    # Sorting makes training independent of how Spark partitioned the table.
    rows = rows.sort_by([("user_index", "ascending"), ("item_index", "ascending")])
    if not len(rows):
        return _EMPTY_EXAMPLES
    positives = convert_to_tensor(rows["item_index"])[:, None]
    negatives = convert_to_tensor(pc.list_flatten(rows["negatives"])).view(len(rows), -1)
    return Examples(convert_to_tensor(rows["user_index"]), torch.cat([positives, negatives], dim=1))


def _read_triples(run: RunDirectory, cutoff: Cutoff, row_filter: pc.Expression) -> Examples:
    rows = run.get_table(Y_UIJ).read(cutoff, ["user_index", "item_index", "i", "j", "y"], row_filter)
    if not len(rows):
        return _EMPTY_EXAMPLES
    users = convert_to_tensor(rows["user_index"])
    targets = convert_to_tensor(rows["item_index"])
    # The triples of one interaction are adjacent, and every interaction has the same number of them.
    triple_count = int(((users == users[0]) & (targets == targets[0])).sum())
    users = users[::triple_count]
    targets = targets[::triple_count]
    order = ((users.long() << 32) + targets).argsort()
    return Examples(
        users=users[order],
        items=convert_to_tensor(rows["i"]).view(-1, triple_count)[order],
        partners=convert_to_tensor(rows["j"]).view(-1, triple_count)[order],
        positive_count=int(convert_to_tensor(rows["y"])[:triple_count].sum()),
    )
