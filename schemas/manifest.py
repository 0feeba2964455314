"""The schema of `run.json`, which describes one release. docs/tables.md documents its keys."""

import datetime as dt
from typing import Annotated, Any, Self

from nightshelf.schemas.log_summary import LogSummary
from nightshelf.schemas.metrics import Metrics
from nightshelf.schemas.step_results import (
    CandidateRecall,
    ConfigValues,
    ListCounts,
    ListedItem,
    SplitMethod,
    StepResult,
    TrainResult,
)
from nightshelf.schemas.stored_document import StoredDocument, store_as

FORMAT_VERSION = 1  # of a workspace and of its manifests


class ReleaseReference(StoredDocument):
    """Identifies one scoring of one run."""

    run_id: str
    release: str


class PublishedModel(StoredDocument):
    name: str
    version: str
    reason: str  # why this model made the lists
    config_values: Annotated[ConfigValues, store_as("recipe")]


class ModelSelection(StoredDocument):
    """When a model config was selected, under which settings, and why."""

    date: dt.date
    settings: dict[str, Any]
    reason: str


class ListSummary(ListCounts):
    top_n: int
    candidates: Annotated[CandidateRecall | None, store_as("shortlist")]
    blocked: tuple[str, ...]
    unknown_blocked: tuple[str, ...]
    most_listed: tuple[ListedItem, ...]


class Comparison(StoredDocument):
    """The hold-out results of a run that compared models."""

    date: dt.date
    split: dict[str, SplitMethod]
    models: dict[str, TrainResult]
    popularity: Metrics

    def rank_models(self) -> list[tuple[str, Metrics]]:
        """Return the name and metrics of each model that finished, and of the popularity baseline, best first."""
        metrics = {name: result.metrics for name, result in self.models.items() if result.metrics}
        metrics["popularity"] = self.popularity
        return sorted(metrics.items(), key=lambda entry: -entry[1].ndcg)

    def get_top_n(self) -> int | None:
        """Return the list length that the metrics were measured at."""
        return next((result.top_n for result in self.models.values() if result.top_n), None)


class RunManifest(StoredDocument):
    format_version: Annotated[int, store_as("format")]
    program_version: Annotated[str, store_as("nightshelf")]
    name: str  # of the registered model
    run_id: str
    release: str
    date: dt.date
    published_at: str  # ISO 8601
    model: PublishedModel
    selection: Annotated[ModelSelection | None, store_as("chosen")]
    training_failure: Annotated[str | None, store_as("failed")]
    warnings: tuple[str, ...]
    lists: ListSummary
    input: LogSummary
    split: dict[str, SplitMethod]
    models: dict[str, TrainResult]
    popularity: Metrics | None
    checks_passed: int
    step_seconds: Annotated[dict[str, float], store_as("steps")]
    settings: dict[str, Any]  # with the keys of the nightshelf version that wrote them
    flags: tuple[str, ...]
    last_comparison: Comparison | None
    republishes: ReleaseReference | None
    previous: ReleaseReference | None = None  # set at publication

    @property
    def reference(self) -> ReleaseReference:
        return ReleaseReference(run_id=self.run_id, release=self.release)

    @property
    def comparison(self) -> Comparison | None:
        """The comparison that this run made, if any."""
        if self.popularity is None:
            return None
        return Comparison(date=self.date, split=self.split, models=self.models, popularity=self.popularity)

    @property
    def latest_comparison(self) -> Comparison | None:
        """This run's comparison, or else the last one before it."""
        return self.comparison or self.last_comparison

    @property
    def problems(self) -> list[str]:
        """The reasons why this release is unhealthy."""
        failures = [self.training_failure] if self.training_failure else []
        return [*failures, *self.warnings]

    def with_previous(self, previous: ReleaseReference | None) -> Self:
        return self.model_copy(update={"previous": previous})


class PublishResult(StepResult):
    step_name = "publish"

    is_latest: Annotated[bool, store_as("latest")]  # false for a backfill
    manifest: Annotated[RunManifest, store_as("summary")]


class VersionInfo(StoredDocument):
    """What a workspace stores about a registered version, so that reading it needs no MLflow."""

    model_name: Annotated[str, store_as("model")]
    date: dt.date  # of the run that trained it
