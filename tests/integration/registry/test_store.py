"""`Registry` with a real MLflow server on loopback."""

import os
from dataclasses import dataclass

import pytest
import torch

from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.ease import EaseConfig
from nightshelf.registry.store import Registry
from nightshelf.schemas.errors import InputError
from nightshelf.storage.workspace import Workspace
from nightshelf.training.trainer import Trainer
from tests.support.datasets import build_clustered_dataset, build_training_data
from tests.support.services import run_mlflow_server


@dataclass
class RegisteredVersion:
    workspace: Workspace
    registry: Registry
    checkpoint: Checkpoint
    version: str


def create_workspace(directory):
    workspace = Workspace.open(directory)
    workspace.create()
    return workspace


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    with run_mlflow_server(tmp_path_factory.mktemp("mlflow")) as url:
        yield url


@pytest.fixture(scope="module")
def registered(server_url, tmp_path_factory):
    dataset, _ = build_clustered_dataset()
    checkpoint = Trainer(build_training_data(dataset), 0).fit(EaseConfig())
    workspace = create_workspace(tmp_path_factory.mktemp("workspace"))
    registry = Registry(workspace, "round-trip", server_url)
    with registry.start_run("ease", {}, {}) as run:
        version = registry.register_model(run, run.log_model(checkpoint, dataset, 10), {})
    return RegisteredVersion(workspace, registry, checkpoint, version)


def test_registry_loads_the_weights_that_it_registered(registered):
    loaded_checkpoint = registered.registry.load_checkpoint(registered.version)
    torch.testing.assert_close(loaded_checkpoint.weights, registered.checkpoint.weights)


def test_registry_has_no_champion_until_the_alias_is_set(registered):
    assert registered.registry.get_champion_version() is None
    registered.registry.set_champion(registered.version)
    assert registered.registry.get_champion_version() == registered.version


def test_registry_on_a_server_writes_no_store_to_the_workspace(registered):
    assert [file.name for file in registered.workspace.root.list_files()] == ["workspace.json"]


@pytest.mark.usefixtures("registered")
def test_registry_restores_the_environment_after_a_run():
    assert "MLFLOW_TRACKING_URI" not in os.environ


def test_registry_refuses_the_model_of_another_workspace(server_url, tmp_path):
    Registry(create_workspace(tmp_path / "first"), "shared", server_url)
    with pytest.raises(InputError, match="belongs to another workspace"):
        Registry(create_workspace(tmp_path / "second"), "shared", server_url)
