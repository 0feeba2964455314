"""The paths of a workspace and of a run. No other module spells them. docs/tables.md shows the tree."""

import datetime as dt
import re
from dataclasses import dataclass

from nightshelf.schemas.published import TOP_N
from nightshelf.schemas.table_schema import Table
from nightshelf.schemas.tables import Cutoff
from nightshelf.storage.location import Location

MANIFEST_FILE = "run.json"
REPORT_FILE = "report.html"
DATE_POINTER_PREFIX = "date="
# The suffix of a directory that stood in a pointer's place, in a copy that followed symlinks.
REPLACED_POINTER_SUFFIX = ".replaced"

# A run's id is its date, its start time in UTC, and a random suffix.
RUN_ID_PATTERN = re.compile(r"\d{4}-\d\d-\d\d_\d{8}T\d{6}_[0-9a-f]{4}")
_RELEASE_PATTERN = "[0-9a-f]{8}"
# The files that a run writes, relative to its directory.
RUN_FILE_PATTERN = re.compile(
    rf"""
    tables/\w+(/\w+)?/part-\d+-\d+\.parquet
    | releases/{_RELEASE_PATTERN}/(run\.json | report\.html)
    | releases/{_RELEASE_PATTERN}/\w+/{RUN_ID_PATTERN.pattern}-{_RELEASE_PATTERN}-\d+-\d+\.parquet
    | (steps|steps/train|checks|judged)/\w+\.json
    | report\.html
    | packs/[0-9a-f]{{32}}\.safetensors
    | candidates/\w+/\w+/(checkpoint\.json | weights\.safetensors)
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class WorkspaceLayout:
    root: Location

    @property
    def marker_file(self) -> Location:
        """The format version and the workspace's id."""
        return self.root / "workspace.json"

    @property
    def pin_file(self) -> Location:
        return self.root / "control.json"

    @property
    def blocked_items_file(self) -> Location:
        return self.root / "blocked.json"

    @property
    def forgotten_users_file(self) -> Location:
        return self.root / "forgotten.json"

    @property
    def undo_stack_file(self) -> Location:
        return self.root / "undo.json"

    @property
    def intent_file(self) -> Location:
        """The publication that is in progress, or was interrupted."""
        return self.root / "publishing.json"

    @property
    def runs_directory(self) -> Location:
        return self.root / "runs"

    @property
    def experiments_directory(self) -> Location:
        return self.root / "studies"

    @property
    def history_directory(self) -> Location:
        return self.root / "history"

    @property
    def date_pointers_directory(self) -> Location:
        return self.root / TOP_N.name

    @property
    def latest_pointer(self) -> Location:
        return self.root / "latest"

    @property
    def mlflow_database_file(self) -> Location:
        return self.root / "mlflow.db"

    @property
    def mlflow_artifacts_directory(self) -> Location:
        return self.root / "mlartifacts"

    @property
    def benchmark_results_file(self) -> Location:
        return self.root / "results.json"

    def get_date_pointer(self, date: dt.date) -> Location:
        return self.date_pointers_directory / f"{DATE_POINTER_PREFIX}{date}"

    def get_last_run_file(self, date: dt.date) -> Location:
        """Return the file that names the run which single steps for `date` continue."""
        return self.root / "open" / f"{date}.json"

    def get_version_file(self, version: str) -> Location:
        return self.root / "versions" / f"{version}.json"

    def get_log_location(self, name: str) -> Location:
        """Return a log file. S3 can't append, so there it is a directory with a file for each command."""
        return self.root / "logs" / (name if self.root.on_s3 else f"{name}.log")


@dataclass(frozen=True)
class RunLayout:
    directory: Location

    @property
    def tables_directory(self) -> Location:
        return self.directory / "tables"

    @property
    def results_directory(self) -> Location:
        return self.directory / "steps"

    @property
    def checks_directory(self) -> Location:
        return self.directory / "checks"

    @property
    def holdout_results_directory(self) -> Location:
        return self.directory / "judged"

    @property
    def checkpoints_directory(self) -> Location:
        """The checkpoints that the blend reads. Publishing deletes them."""
        return self.directory / "candidates"

    @property
    def bundles_directory(self) -> Location:
        """The scoring bundle, which Spark's workers read without MLflow. Publishing deletes it."""
        return self.directory / "packs"

    @property
    def releases_directory(self) -> Location:
        return self.directory / "releases"

    @property
    def failure_report_file(self) -> Location:
        return self.directory / REPORT_FILE

    @property
    def experiment_events_file(self) -> Location:
        """The training events of a benchmark's split."""
        return self.directory / "events.parquet"

    def get_table_directory(self, table: Table) -> Location:
        return self.tables_directory / table.name

    def get_result_file(self, name: str) -> Location:
        return self.results_directory / f"{name}.json"

    def get_holdout_result_file(self, model_name: str) -> Location:
        """Return the file with each hold-out user's NDCG under a model, which the gate reads."""
        return self.holdout_results_directory / f"{model_name}.json"

    def get_checkpoint_directory(self, model_name: str, cutoff: Cutoff) -> Location:
        return self.checkpoints_directory / model_name / cutoff.name.lower()

    def get_release_directory(self, release: str) -> Location:
        return self.releases_directory / release
