"""Reads and writes one run's directory: its tables, and the result of each step that has finished."""

import datetime as dt
import secrets
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from nightshelf.schemas.manifest import PublishResult, RunManifest
from nightshelf.schemas.published import TOP_N
from nightshelf.schemas.step_results import RunFailure, StepResult, TrainResult
from nightshelf.schemas.table_schema import Table
from nightshelf.schemas.tables import CATALOGUE, EVENTS, REJECTED, RETURNS, TITLES
from nightshelf.storage.layout import MANIFEST_FILE, RUN_ID_PATTERN, RunLayout
from nightshelf.storage.location import Location
from nightshelf.storage.parquet import StoredTable

LOG_TABLES = (EVENTS, REJECTED, RETURNS, TITLES)  # the tables that hold the log as it was read
_FAILURE = "failure"


def get_result_name(step_name: str, model_name: str | None = None) -> str:
    """Return the name under which a step's result is stored. The step `train` has one for each model."""
    return f"{step_name}/{model_name}" if model_name else step_name


def create_release_name() -> str:
    """Name one scoring of a run. A release's files are written once, so that readers are never disturbed."""
    return secrets.token_hex(4)


@dataclass(frozen=True)
class RunDirectory(RunLayout):
    @classmethod
    def create(cls, runs_directory: Location, date: dt.date) -> Self:
        """Choose the directory of a new run for `date`. Nothing is written yet."""
        return cls(runs_directory / f"{date}_{dt.datetime.now(dt.UTC):%Y%m%dT%H%M%S}_{secrets.token_hex(2)}")

    @property
    def id(self) -> str:
        return self.directory.name

    @property
    def date(self) -> dt.date:
        return dt.date.fromisoformat(self.id.partition("_")[0])

    @property
    def start_timestamp(self) -> str:
        """The time at which the run began, in a form that sorts as text."""
        return self.id.split("_")[1]

    @property
    def is_experiment(self) -> bool:
        return not RUN_ID_PATTERN.fullmatch(self.id)

    def get_table(self, table: Table) -> StoredTable:
        return StoredTable(table, self.get_table_directory(table))

    def get_release_table(self, release: str, table: Table = TOP_N) -> StoredTable:
        return StoredTable(table, self.get_release_directory(release) / table.name, f"{self.id}-{release}")

    def read_manifest(self, release: str) -> RunManifest | None:
        """Return a release's `run.json`, or None if it was never published or has been deleted."""
        content = (self.get_release_directory(release) / MANIFEST_FILE).read_json_or_none()
        return None if content is None else RunManifest.model_validate(content)

    def list_manifests(self) -> list[RunManifest]:
        manifests = (self.read_manifest(release.name) for release in self.releases_directory.list_children())
        return [manifest for manifest in manifests if manifest]

    def read_document[T: BaseModel](self, name: str, document_type: type[T]) -> T | None:
        """Return the JSON document that is stored under `name` beside the steps' results, if there is one."""
        content = self.get_result_file(name).read_json_or_none()
        return None if content is None else document_type.model_validate(content)

    def read_result[R: StepResult](self, result_type: type[R]) -> R | None:
        """Return the result of a step, or None if it hasn't finished."""
        return self.read_document(result_type.step_name, result_type)

    def read_train_result(self, model_name: str) -> TrainResult | None:
        return self.read_document(get_result_name(TrainResult.step_name, model_name), TrainResult)

    def has_result(self, step_name: str) -> bool:
        return self.get_result_file(step_name).exists()

    def save_result(self, result: StepResult, model_name: str | None = None) -> None:
        self.get_result_file(get_result_name(result.step_name, model_name)).write_json(result.to_json())

    def delete_result(self, step_name: str, model_name: str | None = None) -> None:
        """Delete a step's result. Without `model_name`, the results of all of its models go too."""
        name = get_result_name(step_name, model_name)
        self.get_result_file(name).delete()
        (self.results_directory / name).delete()

    def read_failure(self) -> RunFailure | None:
        return self.read_document(_FAILURE, RunFailure)

    def save_failure(self, failure: RunFailure) -> None:
        self.get_result_file(_FAILURE).write_json(failure.to_json())

    def delete_failure(self) -> None:
        self.get_result_file(_FAILURE).delete()

    def delete_working_files(self) -> None:
        """Delete all that was derived from the events but the releases, so that the run can't be resumed."""
        retained = {self.get_table_directory(table) for table in (*LOG_TABLES, CATALOGUE)}
        retained.add(self.get_result_file(PublishResult.step_name))
        locations = [
            *self.results_directory.list_children(),
            *self.tables_directory.list_children(),
            self.bundles_directory,
            self.checkpoints_directory,
            self.holdout_results_directory,
        ]
        for location in locations:
            if location not in retained:
                location.delete()
