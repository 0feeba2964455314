"""Plans a run: whether it compares models, trains one, or only scores."""

import datetime as dt
from enum import Enum, auto
from typing import Annotated

from pydantic import Field

from nightshelf.models.model_registry import dump_model_config, parse_model_config
from nightshelf.models.spec import BLEND_NAME
from nightshelf.schemas.log_summary import TimeScales
from nightshelf.schemas.manifest import ModelSelection, RunManifest
from nightshelf.schemas.model_configs import ModelConfig
from nightshelf.schemas.settings import Settings, SettingScope, list_setting_keys
from nightshelf.schemas.step_results import ConfigValues
from nightshelf.schemas.stored_document import StoredDocument, store_as
from nightshelf.storage.pin_state import PinState

_COMPARISON_KEYS = list_setting_keys(SettingScope.COMPARISON)
# A log that has grown by more than this factor gets a full fit, whatever the times of its new events.
_MAX_INCREMENTAL_GROWTH = 1.1
_NO_COMPARISON_REASON = "it was the only model, and the settings ask for no comparison"


class RunMode(Enum):
    COMPARE = auto()  # tune and evaluate every candidate model, then fit the winner on all events
    FULL_FIT = auto()  # fit one model config from scratch
    INCREMENTAL = auto()  # continue training from the champion's weights
    SCORE_ONLY = auto()  # score new events with a registered version
    REPUBLISH = auto()  # score a release's stored events again, under the present rules
    ROLLBACK = auto()  # score the rollback target again, without newly blocked items


class RunPlan(StoredDocument):
    """The decisions that are made when a run begins, and hold for all of its steps."""

    selection: Annotated[ModelSelection, store_as("chosen")]
    pins: Annotated[PinState, store_as("control")] = PinState()
    model_name: Annotated[str | None, store_as("model")] = None  # the one model to train; None compares them all
    config_values: Annotated[ConfigValues, store_as("values")] = Field(default_factory=dict)  # of that model
    base_version: Annotated[str | None, store_as("version")] = None  # the version whose training continues
    source_manifest: Annotated[RunManifest | None, store_as("republishes")] = None  # of the release to rescore
    # Of the settings `catalogue` and `users`: those whose content is copied from that release.
    reused_input_keys: Annotated[tuple[str, ...], store_as("reused_files")] = ()
    withdrawn: Annotated[RunManifest | None, store_as("rolls_back")] = None  # the release that a rollback withdraws
    fingerprint: Annotated[str | None, store_as("stamp")] = None  # of the inputs: a run resumes only if it matches

    @property
    def config(self) -> ModelConfig | None:
        return parse_model_config(self.model_name, self.config_values) if self.model_name else None

    @property
    def reason(self) -> str:
        return f"it was chosen on {self.selection.date}, when {self.selection.reason}"

    def get_mode(self, settings: Settings) -> RunMode:
        """Return the run's mode. Each step has its own `settings`, whose `train` may turn training off."""
        if self.source_manifest:
            return RunMode.ROLLBACK if self.withdrawn else RunMode.REPUBLISH
        if self.pins.pinned_version or not settings.train:
            return RunMode.SCORE_ONLY
        if self.model_name is None:
            return RunMode.COMPARE
        return RunMode.INCREMENTAL if self.base_version else RunMode.FULL_FIT


def apply_pins(settings: Settings, pins: PinState) -> Settings:
    """Return `settings` with training off for a pinned version, or with no other candidates for a pinned model."""
    if pins.pinned_version:
        return settings.model_copy(update={"train": False})
    if pins.pinned_model is None:
        return settings
    members = settings.models if pins.pinned_model == BLEND_NAME else ()
    return settings.model_copy(update={"models": (*members, pins.pinned_model)})


def create_comparison_plan(settings: Settings, date: dt.date, pinned_model: str | None = None) -> RunPlan:
    compared_settings = settings.model_dump(mode="json", include=set(_COMPARISON_KEYS))
    compared_settings |= {"models": settings.list_selectable_models(), "pin": pinned_model}
    return RunPlan(selection=ModelSelection(date=date, settings=compared_settings, reason=_NO_COMPARISON_REASON))


def plan_run(
    settings: Settings,
    date: dt.date,
    event_count: int,
    latest: RunManifest | None,
    pins: PinState,
    has_event_roles: bool = False,
) -> RunPlan:
    """Decide what the run for `date` trains.

    Args:
        settings: The settings, without pins applied.
        date: The run's date.
        event_count: The number of events in its log.
        latest: The latest release. Only a later date continues to train its model, which has seen its events.
        pins: The operators' pins.
        has_event_roles: The log's `LogSummary.has_event_roles`. A change of it changes what the models predict.
    """
    if latest and date < latest.date:  # a backfill needs a model that has seen no later event
        pins = pins.model_copy(update={"pinned_version": None})
    settings = apply_pins(settings, pins)
    plan = create_comparison_plan(settings, date, pins.pinned_model).model_copy(update={"pins": pins})
    # 0.1.0 recorded neither roles nor time scales, and its model trains on until a comparison is due.
    has_new_roles = latest and latest.input.time_scales and latest.input.has_event_roles != has_event_roles
    if latest and not has_new_roles and _is_selection_current(latest, plan, settings):
        is_small_change = event_count <= _MAX_INCREMENTAL_GROWTH * latest.input.rows_kept
        return RunPlan(
            selection=latest.selection or plan.selection,
            pins=pins,
            model_name=latest.model.name,
            config_values=latest.model.config_values,
            base_version=latest.model.version if is_small_change else None,
        )
    candidate_names = settings.list_compared_models()
    if settings.compare_every_days == "never" and len(candidate_names) == 1:
        (name,) = candidate_names
        config_values = dump_model_config(settings.get_model_config(name))
        return RunPlan(selection=plan.selection, pins=pins, model_name=name, config_values=config_values)
    return plan


def _is_selection_current(latest: RunManifest, comparison_plan: RunPlan, settings: Settings) -> bool:
    """Return whether the model config of `latest` may be used without the comparison in `comparison_plan`."""
    date = comparison_plan.selection.date
    if latest.selection is None or date <= latest.date:
        return False
    interval_days = settings.compare_every_days
    if interval_days != "never" and (date - latest.selection.date).days >= interval_days:
        return False
    # A comparison that didn't record a key ran with the latest release's value of it.
    compared_settings = {key: latest.settings.get(key) for key in _COMPARISON_KEYS} | latest.selection.settings
    # 0.1.0 had no "auto", and recorded its fixed defaults. They hold until the next comparison is due.
    tables = comparison_plan.selection.settings["tables"]
    compared_tables = latest.selection.settings.get("tables", latest.settings["tables"])
    compared_settings["tables"] = compared_tables | {
        key: "auto" for key, default in TimeScales() if tables[key] == "auto" and compared_tables[key] == default
    }
    return (
        compared_settings == comparison_plan.selection.settings
        and latest.model.version == comparison_plan.pins.champion_version
        and latest.model.name in settings.models
    )
