"""The Spark UDFs that compute the lists and the similar items. Only their workers import torch."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark import SparkFiles, TaskContext

from nightshelf.models.allocator import retain_freed_memory

if TYPE_CHECKING:
    from nightshelf.scoring.bundle_scorer import BundleScorer

# Users and items are always scored in the same groups, so that rounding doesn't depend on the number of tasks.
ROWS_PER_GROUP = 1024


@dataclass(frozen=True)
class ScoringKernel:
    """Maps Arrow batches of group indices, in the column `id`, to batches of rows.

    Attributes:
        bundle_name: The scoring bundle's name among the files that Spark distributed.
        top_n: The length of each list.
        candidate_count: As in `compute_top_n`.
    """

    bundle_name: str
    top_n: int
    candidate_count: int | None = None

    def compute_list_rows(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `top_n` for each group of users."""
        scorer = self._get_scorer()
        for user_range in _iterate_ranges(batches):
            yield scorer.compute_list_rows(self.candidate_count, user_range)

    def compute_similar_item_rows(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `similar_items` for each group of items."""
        scorer = self._get_scorer()
        for item_range in _iterate_ranges(batches):
            yield scorer.compute_similar_item_rows(item_range)

    def _get_scorer(self) -> BundleScorer:
        return _load_scorer(SparkFiles.get(self.bundle_name), self.top_n, _select_task_device())


def get_task_gpu_address() -> str | None:
    """Return the address of the first GPU that Spark assigned to this task, or None without one."""
    task = TaskContext.get()
    gpus = task.resources().get("gpu") if task else None
    return gpus.addresses[0] if gpus and gpus.addresses else None


def _select_task_device() -> str:
    """Return the GPU that Spark assigned to this task, or else the CPU: a visible GPU may be another task's."""
    from nightshelf.scoring.cuda_devices import select_device

    address = get_task_gpu_address()
    return "cpu" if address is None else str(select_device(address))


def _iterate_ranges(batches: Iterable[pa.RecordBatch]) -> Iterator[slice]:
    for batch in batches:
        for group_index in batch["id"].to_numpy():
            yield slice(group_index * ROWS_PER_GROUP, (group_index + 1) * ROWS_PER_GROUP)


@lru_cache(maxsize=1)
def _load_scorer(path: str, top_n: int, device: str) -> BundleScorer:
    """Load a bundle once per Python worker, which Spark reuses across tasks."""
    import torch

    from nightshelf.scoring.bundle_scorer import BundleScorer

    retain_freed_memory()
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", "1")))  # Spark sets it to the task's cores
    return BundleScorer(path, top_n, device)
