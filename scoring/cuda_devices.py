"""Maps Spark's GPU addresses to torch devices, and tests that a CUDA device runs this build of torch."""

import logging
import os
from collections.abc import Sequence
from functools import cache

import torch

_VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
_MIG_PREFIX = "MIG-"
_UUID_PREFIXES = ("GPU-", _MIG_PREFIX)

_logger = logging.getLogger(__name__)


def is_cuda_usable() -> bool:
    """Return whether there is a current CUDA device and it runs an operation."""
    return torch.cuda.is_available() and probe_device(torch.device("cuda"))


@cache
def probe_device(device: torch.device) -> bool:
    """Run one operation on `device` and return whether it succeeded.

    `torch.cuda.is_available()` is also true for a GPU that this build of torch has no kernels for.
    """
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:  # a CPU build asserts
        _logger.warning("Using the CPU, because an operation on device %s failed: %s", device, error)
        return False
    return True


@cache
def select_device(address: str) -> torch.device:
    """Return the CUDA device at a Spark resource address, or the CPU if it is not visible or not usable.

    Call it before anything else initializes CUDA: it may set `CUDA_VISIBLE_DEVICES` or `CUDA_DEVICE_ORDER`.

    Args:
        address: A GPU index, or a UUID that starts with `GPU-` or `MIG-`.
    """
    ordinal = _find_ordinal(address, _get_initial_visible_devices())
    if ordinal is None:
        _logger.warning(
            "Using the CPU, because GPU address %r is not visible to this process (%s=%r).",
            address,
            _VISIBLE_DEVICES,
            os.environ.get(_VISIBLE_DEVICES),
        )
        return torch.device("cpu")
    device = torch.device("cuda", ordinal)
    return device if probe_device(device) else torch.device("cpu")


@cache
def _get_initial_visible_devices() -> tuple[str, ...] | None:
    """Return the entries of `CUDA_VISIBLE_DEVICES` before this module changed it, or None if it was unset."""
    value = os.environ.get(_VISIBLE_DEVICES)
    if value is None:
        return None
    return tuple(entry.strip() for entry in value.split(",") if entry.strip())


def _find_ordinal(address: str, visible_devices: Sequence[str] | None) -> int | None:
    """Spark leaves an address's meaning to the discovery script, so both conventions for an index are read.

    Spark's example script reports `nvidia-smi` indices, which ignore `CUDA_VISIBLE_DEVICES`. Spark's
    TorchDistributor reads an address as an index into that variable. An entry equal to `address` takes precedence.
    """
    if visible_devices is None:
        if address.startswith(_MIG_PREFIX):
            return _bind_mig_instance(address)
        if not address.isdecimal():
            return _find_ordinal_by_uuid(address)
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # the order of nvidia-smi; CUDA's is by speed
        return int(address)
    if address in visible_devices:
        index = visible_devices.index(address)
    elif address.isdecimal() and int(address) < len(visible_devices):
        index = int(address)
    else:
        return _find_ordinal_by_uuid(address)
    identifier = visible_devices[index]
    return _bind_mig_instance(identifier) if identifier.startswith(_MIG_PREFIX) else index


def _find_ordinal_by_uuid(address: str) -> int | None:
    if not address.startswith(_UUID_PREFIXES) or not torch.cuda.is_available():
        return None
    _, _, uuid_prefix = address.partition("-")
    for ordinal in range(torch.cuda.device_count()):
        if str(torch.cuda.get_device_properties(ordinal).uuid).startswith(uuid_prefix):
            return ordinal
    return None


def _bind_mig_instance(identifier: str) -> int | None:
    """Make `identifier` the only visible device, because CUDA enumerates only one MIG instance of a GPU.

    Returns:
        Its ordinal, or None if CUDA is already initialized with another device, as in a reused Python worker.
    """
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        os.environ[_VISIBLE_DEVICES] = identifier
    return 0 if os.environ.get(_VISIBLE_DEVICES) == identifier else None
