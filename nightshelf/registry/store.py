"""A workspace's experiment and registered model in MLflow."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version as get_package_version
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowException
from mlflow.entities import Metric
from torch import Tensor

from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.dataset import InteractionDataset
from nightshelf.registry import plugin_code, provisioning, pyfunc
from nightshelf.registry.aliases import CHAMPION, NOT_FOUND_ERROR_CODE
from nightshelf.schemas.settings import flatten_keys
from nightshelf.storage.location import Location
from nightshelf.storage.model_files import load_checkpoint, save_model
from nightshelf.storage.source_code import link_package
from nightshelf.storage.workspace import Workspace

_MODEL_DIRECTORY_NAME = "model"
CHECKPOINT_DIRECTORY = f"data/{_MODEL_DIRECTORY_NAME}"  # within a logged model
# A logged model includes nightshelf's code, which imports these when the model is loaded.
_REQUIREMENTS = ("mlflow", "numpy", "pandas", "pyarrow", "pydantic", "safetensors", "scipy", "torch", "tzdata")
_STORE_VARIABLES = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")


class Registry:
    """Logs runs to one experiment, and manages the versions of the registered model of the same name."""

    def __init__(self, workspace: Workspace, name: str, server: str | None) -> None:
        """Connect to the store, and create the experiment and the registered model unless they exist.

        Args:
            workspace: The workspace that owns them.
            name: The name of both.
            server: The URI of a tracking server or database, or None for the workspace's local store.
        """
        self.name = name
        with workspace.lock():
            self.client = provisioning.create_client(workspace, name, server)
            provisioning.ensure_registered_model(self.client, workspace, name, server)
            self.experiment_id = provisioning.ensure_experiment(self.client, workspace, name, server)

    @contextmanager
    def start_run(self, run_name: str, params: Mapping[str, Any], tags: Mapping[str, str]) -> Iterator[TrackedRun]:
        """Start an MLflow run, which ends with the block, as failed if the block raises.

        Args:
            run_name: The name that MLflow's UI shows.
            params: Hyperparameters. Nested mappings are flattened to dotted keys.
            tags: Tags of the run and of each model that it logs.
        """
        with (
            self.activate_store(),
            mlflow.start_run(experiment_id=self.experiment_id, run_name=run_name, tags=dict(tags)) as active_run,
        ):
            tracked_run = TrackedRun(active_run.info.run_id, tags)
            tracked_run.log_params(params)
            try:
                yield tracked_run
            finally:
                self.client.log_batch(tracked_run.id, tracked_run.metrics)

    def register_model(self, run: TrackedRun, model_uri: str, tags: Mapping[str, str]) -> str:
        """Register the model that `run.log_model` logged at `model_uri`, and return its version."""
        model_id = model_uri.removeprefix("models:/")
        model_version = self.client.create_model_version(
            self.name, model_uri, run.id, dict(tags), model_id=model_id
        )
        return str(model_version.version)

    def get_champion_version(self) -> str | None:
        """Return the version that has the champion alias, or None."""
        version = self.client.get_registered_model(self.name).aliases.get(CHAMPION)
        return None if version is None else str(version)

    def has_version(self, version: str) -> bool:
        """Return whether `version` is registered and not deleted."""
        try:
            self.client.get_model_version(self.name, version)
        except MlflowException as error:
            if error.error_code != NOT_FOUND_ERROR_CODE:
                raise
            return False
        return True

    def set_champion(self, version: str) -> None:
        self.client.set_registered_model_alias(self.name, CHAMPION, version)

    def load_checkpoint(self, version: str) -> Checkpoint:
        """Download a registered version, and load its checkpoint."""
        with self.activate_store(), tempfile.TemporaryDirectory() as directory:
            model_path = mlflow.artifacts.download_artifacts(f"models:/{self.name}/{version}", dst_path=directory)
            return load_checkpoint(Location.from_path(Path(model_path, CHECKPOINT_DIRECTORY)))

    @contextmanager
    def activate_store(self) -> Iterator[None]:
        """Make this the global store within the block, for the MLflow functions that take no client."""
        previous_values = {variable: os.environ.get(variable) for variable in _STORE_VARIABLES}
        os.environ.update(dict.fromkeys(_STORE_VARIABLES, self.client.tracking_uri))
        try:
            yield
        finally:
            for variable, value in previous_values.items():
                os.environ.pop(variable)
                if value is not None:
                    os.environ[variable] = value


class TrackedRun:
    """The active MLflow run. Its metrics are buffered, and sent in one batch when it ends."""

    def __init__(self, run_id: str, tags: Mapping[str, str]) -> None:
        self.id = run_id
        self.metrics: list[Metric] = []
        self._tags = tags

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Log `params`, with nested mappings flattened to dotted keys."""
        mlflow.log_params(flatten_keys(dict(params)))

    def log_metric(self, name: str, value: float, step: int = 0) -> None:
        timestamp_milliseconds = time.time_ns() // 1_000_000
        self.metrics.append(Metric(name, value, timestamp_milliseconds, step))

    def log_model(
        self,
        checkpoint: Checkpoint,
        dataset: InteractionDataset,
        top_n: int,
        rule_tensors: Mapping[str, Tensor] | None = None,
    ) -> str:
        """Log a model that `mlflow.pyfunc` loads, with the code of nightshelf and its plugins, and return its URI.

        Args:
            checkpoint: The fitted model.
            dataset: The interactions from which it answers requests.
            top_n: The default list length of a request.
            rule_tensors: The result of `ListRules.build_tensors`, or None for a model without business rules.
        """
        config = checkpoint.config
        requirements = [*map(_pin_requirement, _REQUIREMENTS), *plugin_code.list_plugin_requirements(config)]
        with tempfile.TemporaryDirectory() as temporary_directory:
            model_directory = Location.from_path(temporary_directory) / _MODEL_DIRECTORY_NAME
            save_model(checkpoint, dataset, model_directory, rule_tensors)
            code_paths = [str(link_package(Path(temporary_directory)))]
            code_paths += plugin_code.list_plugin_code_paths(config, Path(temporary_directory))
            model_info = mlflow.pyfunc.log_model(
                name=config.name,
                loader_module=pyfunc.__name__,
                data_path=model_directory.path,
                code_paths=code_paths,
                tags=dict(self._tags),
                signature=pyfunc.build_signature(top_n),
                pip_requirements=list(dict.fromkeys(requirements)),
            )
        return str(model_info.model_uri)


def _pin_requirement(distribution: str) -> str:
    """Pin the installed version without its local label, such as `+cpu`, which PyPI doesn't serve."""
    return f"{distribution}=={get_package_version(distribution).partition('+')[0]}"
