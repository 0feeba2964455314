"""The immutable resources that the steps of one run share."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import pyarrow as pa
from pydantic import BaseModel

from nightshelf.models.allocator import release_freed_memory
from nightshelf.pipeline.callbacks import PipelineCallback
from nightshelf.pipeline.planning import RunMode, RunPlan, apply_pins
from nightshelf.readers.convention_detection import PROFILE_DOCUMENT_NAME
from nightshelf.readers.log_profile import LogProfile
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.model_configs import ModelConfig
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.step_results import IngestResult, StepResult
from nightshelf.storage.blocked_items import read_blocked_items
from nightshelf.storage.runs import RunDirectory
from nightshelf.storage.workspace import Workspace

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from nightshelf.registry.store import Registry

_PLAN_DOCUMENT_NAME = "plan"


class _ProfileTiming(BaseModel):
    seconds: float = 0


class UnfinishedStepError(InputError):
    def __init__(self, step_name: str, run: RunDirectory) -> None:
        super().__init__(f"The step {step_name} has not finished for {run.date}. Run it first.")


def save_run_inputs(run: RunDirectory, profile: LogProfile, plan: RunPlan, profile_seconds: float = 0) -> None:
    """Store what every step of `run` reads first, with the seconds that profiling the log took."""
    run.get_result_file(PROFILE_DOCUMENT_NAME).write_json(
        profile.model_dump(mode="json") | {"seconds": profile_seconds}
    )
    run.get_result_file(_PLAN_DOCUMENT_NAME).write_json(plan.to_json())


def read_plan(run: RunDirectory) -> RunPlan | None:
    return run.read_document(_PLAN_DOCUMENT_NAME, RunPlan)


@dataclass(frozen=True)
class RunContext:
    """Spark and MLflow are loaded by the first step that needs them, so that training needs no JVM."""

    settings: Settings
    workspace: Workspace
    run: RunDirectory
    tracking_uri: str | None = None  # None for the workspace's own MLflow store
    callback: PipelineCallback = field(default_factory=PipelineCallback)

    def with_callback(self, callback: PipelineCallback) -> Self:
        return replace(self, callback=callback)

    @cached_property
    def profile(self) -> LogProfile:
        return self._require_input(PROFILE_DOCUMENT_NAME, LogProfile)

    @cached_property
    def profile_seconds(self) -> float:
        return self._require_input(PROFILE_DOCUMENT_NAME, _ProfileTiming).seconds

    @cached_property
    def plan(self) -> RunPlan:
        return self._require_input(_PLAN_DOCUMENT_NAME, RunPlan)

    @property
    def mode(self) -> RunMode:
        return self.plan.get_mode(self.settings)

    @property
    def is_training(self) -> bool:
        return self.mode in (RunMode.COMPARE, RunMode.FULL_FIT, RunMode.INCREMENTAL)

    @property
    def draw_count(self) -> int:
        """The number of independent draws of negative samples. Incremental training takes one epoch."""
        return 1 if self.plan.base_version else self.settings.tables.draws

    def list_compared_models(self) -> list[str]:
        """Return the names of `list_compared_configs`, without importing the models."""
        if self.mode is not RunMode.COMPARE:
            return []
        return apply_pins(self.settings, self.plan.pins).list_compared_models()

    def list_selectable_models(self) -> list[str]:
        """Return the models that the gate may select."""
        pinned_model = self.plan.pins.pinned_model
        return [pinned_model] if pinned_model else self.settings.list_selectable_models()

    def list_compared_configs(self) -> list[ModelConfig]:
        """Return the configs that the step `train` evaluates, which are none unless the run compares models."""
        if self.mode is not RunMode.COMPARE:
            return []
        return apply_pins(self.settings, self.plan.pins).list_compared_configs()

    def list_trained_configs(self) -> list[ModelConfig]:
        """Return the configs whose training tables this run needs."""
        config = self.plan.config if self.is_training else None
        return config.list_members() if config else self.list_compared_configs()

    def require_result[R: StepResult](self, result_type: type[R]) -> R:
        """Return the result of an earlier step, or raise `InputError` if it hasn't finished."""
        result = self.run.read_result(result_type)
        if result is None:
            raise UnfinishedStepError(result_type.step_name, self.run)
        return result

    @property
    def spark(self) -> SparkSession:
        return self.spark_future.result()

    @cached_property
    def spark_future(self) -> Future[SparkSession]:
        """The session, which starts in the background at the first access, because the JVM takes seconds."""
        from nightshelf.jobs.cluster import check_executors
        from nightshelf.jobs.session import start_spark

        def start_session(profile: LogProfile) -> SparkSession:
            spark = start_spark(self.settings.spark, self.settings.name, profile.summary.rows_kept)
            if not self.settings.spark.in_process:
                log_paths = [] if self.run.has_result(IngestResult.step_name) else profile.files[-1:]
                check_executors(spark.sparkContext, [self.run.directory.path, *log_paths], self.settings.models)
            return spark

        executor = ThreadPoolExecutor(1)
        future = executor.submit(start_session, self.profile)
        executor.shutdown(wait=False)
        return future

    def release_memory(self) -> None:
        """Free the memory that a step held, in this process and in Spark's cache."""
        pa.default_memory_pool().release_unused()
        release_freed_memory()
        future = vars(self).get("spark_future")  # without starting it
        if future and future.done() and not future.exception():
            self.spark.catalog.clearCache()

    @cached_property
    def registry(self) -> Registry:
        from nightshelf.registry.store import Registry

        return Registry(self.workspace, self.settings.name, self.tracking_uri)

    def find_pinned_version(self) -> str | None:
        """Return the version that must score this run, if any. A pin may be newer than the plan."""
        from nightshelf.registry.pins import ChampionAliasManager

        source = self.plan.source_manifest
        if source and (self.mode is RunMode.ROLLBACK or self._is_champion_too_new()):
            return source.model.version
        if self.is_backfill():
            return None
        return ChampionAliasManager(self.workspace, self.registry).synchronize_with_alias().pinned_version

    def list_blocked_items(self) -> list[str]:
        """Return the items that are blocked now. One may be blocked while the run is in progress."""
        item_ids = {*self.settings.blocked, *read_blocked_items(self.workspace)}
        if self.plan.source_manifest and self.mode is RunMode.ROLLBACK:
            item_ids.update(self.plan.source_manifest.lists.blocked)
        return sorted(item_ids)

    def is_backfill(self) -> bool:
        latest = self.workspace.read_latest_manifest()
        return latest is not None and self.run.date < latest.date

    def require_champion(self) -> str:
        """Return the version that scores a run which trains nothing, or raise `InputError`."""
        version = self.registry.get_champion_version()
        if version is None:
            raise InputError("There is no champion to score with yet. Run without --no-train first.")
        return version

    def _is_champion_too_new(self) -> bool:
        """An operator may promote a withdrawn release's version, which can't score an earlier date."""
        info = self.workspace.read_version_info(self.registry.get_champion_version())
        return info is not None and info.date > self.run.date

    def _require_input[T: BaseModel](self, name: str, document_type: type[T]) -> T:
        document = self.run.read_document(name, document_type)
        if document is None:
            raise UnfinishedStepError(IngestResult.step_name, self.run)
        return document
