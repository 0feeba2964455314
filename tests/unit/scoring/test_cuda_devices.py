"""Needs only torch and numpy. The tests of a real device skip without one."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from nightshelf.scoring import cuda_devices
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.reasons import ReasonFinder
from nightshelf.training.devices import select_training_device
from tests.support.datasets import build_clustered_dataset

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def clear_caches():
    functions = (cuda_devices.probe_device, cuda_devices.select_device, cuda_devices._get_initial_visible_devices)
    for function in functions:
        function.cache_clear()
    yield
    for function in functions:
        function.cache_clear()


@pytest.fixture
def environment(monkeypatch):
    """Simulate two working GPUs before CUDA is initialized, and return the process's environment."""
    variables = {key: value for key, value in os.environ.items() if not key.startswith("CUDA_")}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(cuda_devices, "probe_device", lambda device: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid=["aa", "bb"][index])
    )
    return variables


@pytest.mark.parametrize(
    ("visible_devices", "address", "expected"),
    [
        (None, "1", "cuda:1"),
        (None, "GPU-bb", "cuda:1"),
        (None, "GPU-cc", "cpu"),
        (None, "accelerator", "cpu"),
        ("3", "3", "cuda:0"),
        ("2, 3", "3", "cuda:1"),
        ("2,3", "1", "cuda:1"),
        ("2,3", "5", "cpu"),
        ("2,3", "GPU-bb", "cuda:1"),
        ("GPU-aa,GPU-bb", "GPU-bb", "cuda:1"),
        ("GPU-aa,GPU-bb", "1", "cuda:1"),
        ("", "0", "cpu"),
    ],
)
def test_select_device_maps_an_address_to_its_ordinal(environment, visible_devices, address, expected):
    if visible_devices is not None:
        environment["CUDA_VISIBLE_DEVICES"] = visible_devices
    assert cuda_devices.select_device(address) == torch.device(expected)


def test_select_device_orders_devices_as_nvidia_smi_does(environment):
    cuda_devices.select_device("1")
    assert environment["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"


@pytest.mark.parametrize(
    ("visible_devices", "address"), [(None, "MIG-b"), ("MIG-a,MIG-b", "MIG-b"), ("MIG-a,MIG-b", "1")]
)
def test_select_device_makes_a_mig_instance_the_only_visible_device(environment, visible_devices, address):
    if visible_devices is not None:
        environment["CUDA_VISIBLE_DEVICES"] = visible_devices
    assert cuda_devices.select_device(address) == torch.device("cuda:0")
    assert environment["CUDA_VISIBLE_DEVICES"] == "MIG-b"


def test_select_device_does_not_use_another_tasks_mig_instance(environment, monkeypatch):
    cuda_devices.select_device("MIG-a")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert cuda_devices.select_device("MIG-b") == torch.device("cpu")


def test_select_device_returns_the_cpu_when_the_operation_fails(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    assert cuda_devices.select_device("63") == torch.device("cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which CUDA operations fail")
def test_select_training_device_returns_the_cpu_when_an_available_device_fails(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert select_training_device() == torch.device("cpu")


@requires_cuda
def test_select_training_device_returns_a_working_cuda_device():
    assert select_training_device().type == "cuda"


@requires_cuda
@pytest.mark.parametrize(
    ("visible_devices", "address", "expected"),
    [(None, "GPU-{uuid}", "cuda:0"), ("GPU-{uuid}", "0", "cuda:0"), ("GPU-{uuid}", "1", "cpu"), ("", "0", "cpu")],
)
def test_select_device_finds_a_real_device_in_a_new_process(visible_devices, address, expected):
    uuid = torch.cuda.get_device_properties(0).uuid
    variables = dict(os.environ)
    if visible_devices is not None:
        variables["CUDA_VISIBLE_DEVICES"] = visible_devices.format(uuid=uuid)
    script = (
        "import sys; from nightshelf.scoring.cuda_devices import select_device; print(select_device(sys.argv[1]))"
    )
    command = [sys.executable, "-c", script, address.format(uuid=uuid)]
    assert subprocess.check_output(command, env=variables, text=True, timeout=120).strip() == expected


@requires_cuda
def test_find_reasons_on_cuda_matches_the_cpu():
    dataset, _ = build_clustered_dataset()
    vectors = torch.randn(48, 8, generator=torch.Generator().manual_seed(0))
    users = torch.arange(96)
    items = torch.arange(48).expand(96, -1)
    expected = ReasonFinder(dataset, vectors).find_reasons(users, items, items >= 0, RankingPolicy(48))
    finder = ReasonFinder(dataset.to(torch.device("cuda")), vectors.cuda())
    assert torch.equal(finder.find_reasons(users.cuda(), items, items >= 0, RankingPolicy(48)).cpu(), expected)
