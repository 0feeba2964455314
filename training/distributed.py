"""Data-parallel training under `torchrun`. Each rank processes one shard of every batch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from nightshelf.scoring.cuda_devices import is_cuda_usable


@contextmanager
def join_process_group() -> Iterator[bool]:
    """Join the process group, on the GPU `LOCAL_RANK` if CUDA is available, and yield whether this is rank 0."""
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if is_cuda_usable() else "gloo")
    try:
        yield distributed.get_rank() == 0
    finally:
        distributed.destroy_process_group()


def get_world_size() -> int:
    """Return the number of ranks, which is 1 outside a process group."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def get_local_shard(batches: Tensor) -> Tensor:
    """Return this rank's columns of `batches` [steps, B]. B must be a multiple of the world size."""
    return batches[:, distributed.get_rank() :: get_world_size()] if get_world_size() > 1 else batches


def wrap_ddp(network: nn.Module) -> nn.Module:
    """Wrap `network` so that its gradients are averaged over all ranks. With one rank, return it unchanged."""
    return DistributedDataParallel(network) if get_world_size() > 1 else network


def all_reduce_mean(value: float, device: torch.device) -> float:
    """Return the mean of `value` over all ranks. A shared value makes all ranks stop at the same epoch."""
    if get_world_size() == 1:
        return value
    total = torch.tensor(value, dtype=torch.float64, device=device)
    distributed.all_reduce(total)
    return float(total) / get_world_size()
