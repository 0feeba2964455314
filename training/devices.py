"""Device selection, mixed precision and CUDA graphs for training."""

from collections.abc import Callable, Iterator
from functools import cache

import torch

from nightshelf.scoring.cuda_devices import is_cuda_usable
from nightshelf.training import distributed

_MAX_FREE_MEMORY_FRACTION = 0.25


def select_training_device() -> torch.device:
    """Return the current CUDA device if it is usable, and the CPU otherwise."""
    return torch.device("cuda" if is_cuda_usable() else "cpu")


def fits_on_device(device: torch.device, byte_count: int) -> bool:
    """Return whether `byte_count` bytes can stay on `device` and leave enough memory for training."""
    if device.type != "cuda":
        return True
    free_byte_count, _ = torch.cuda.mem_get_info(device)
    return byte_count < _MAX_FREE_MEMORY_FRACTION * free_byte_count


def create_autocast(device: torch.device) -> torch.autocast:
    """Create a bfloat16 context for CUDA only. bfloat16 has float32's range, so it needs no loss scaling."""
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda", cache_enabled=False)


def repeat_step(
    run_step: Callable[[], None], step_count: int, device: torch.device, has_static_shapes: bool
) -> Iterator[int]:
    """Call `run_step` `step_count` times, and yield the number of completed steps after each call.

    Launching a step's small kernels takes much longer than running them, so they are captured as a CUDA graph
    where possible. Distributed steps are not captured, because DDP rebuilds its gradient buckets.

    Args:
        has_static_shapes: Whether all steps have the same shapes, keep their state on the device, and never
            synchronize with it. A CUDA graph requires this.
    """
    can_capture = has_static_shapes and device.type == "cuda" and distributed.get_world_size() == 1
    for completed_steps in range(1, step_count + 1):
        if can_capture and completed_steps == 1:
            run_step = _run_and_capture(run_step, _get_capture_stream(device))
        else:
            run_step()
        yield completed_steps


def _run_and_capture(run_step: Callable[[], None], stream: torch.cuda.Stream) -> Callable[[], None]:
    """Run the step once as a warm-up, capture it as a CUDA graph, and return the graph's replay function."""
    graph = torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run_step()
    with torch.cuda.graph(graph, stream=stream):
        run_step()
    return graph.replay


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
