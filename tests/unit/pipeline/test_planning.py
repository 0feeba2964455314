import datetime as dt

import pytest

from nightshelf.models.model_registry import dump_model_config, get_model_spec
from nightshelf.pipeline.planning import RunMode, create_comparison_plan, plan_run
from nightshelf.schemas.log_summary import TimeScales
from nightshelf.schemas.manifest import PublishedModel
from nightshelf.schemas.settings import Settings
from nightshelf.storage.pin_state import PinState
from tests.support.commands import DATE
from tests.support.manifests import build_manifest

COMET = get_model_spec("comet").default_config
PINS = PinState(champion_version="3")
LATEST = build_manifest(
    DATE + dt.timedelta(2),
    selection=create_comparison_plan(Settings(), DATE).selection,
    model=PublishedModel(name="comet", version="3", reason="", config_values=dump_model_config(COMET)),
)


@pytest.mark.parametrize(
    ("day", "changes"),
    [
        (3, {}),
        (6, {"events": "today's export.csv", "top_n": 5, "models": list(reversed(Settings().models))}),
        (400, {"compare_every_days": "never"}),
    ],
)
def test_plan_run_trains_incrementally_between_comparisons(day, changes):
    settings = Settings(**changes)
    plan = plan_run(settings, DATE + dt.timedelta(day), 1000, LATEST, PINS)
    assert plan.get_mode(settings) is RunMode.INCREMENTAL
    assert plan.config == COMET
    assert plan.base_version == "3"
    assert plan.selection.date == DATE


@pytest.mark.parametrize(
    ("day", "changes"),
    [
        (7, {}),
        (3, {"compare_every_days": 1}),
        (2, {}),  # the same date again
        (1, {}),  # a backfill
        (3, {"models": ["ease"]}),
        (3, {"recipes": {"comet": {"dimensions": 32}}}),
        (3, {"item_column": "category"}),
        (3, {"weight_column": "price"}),
        (3, {"type_column": "action"}),
    ],
)
def test_plan_run_compares_when_due_or_when_the_selection_is_outdated(day, changes):
    settings = Settings(**changes)
    plan = plan_run(settings, DATE + dt.timedelta(day), 1000, LATEST, PINS)
    assert plan.get_mode(settings) is RunMode.COMPARE
    assert plan.base_version is None
    assert plan.selection.date == DATE + dt.timedelta(day)


@pytest.mark.parametrize(("models", "config"), [(["comet"], COMET), (["comet", "ease"], None), (["blend"], None)])
def test_plan_run_fits_a_single_model_as_configured_without_comparisons(models, config):
    plan = plan_run(Settings(models=models, compare_every_days="never"), DATE, 1000, None, PinState())
    assert plan.config == config
    assert plan.base_version is None


def test_plan_run_fits_from_scratch_after_the_log_has_doubled():
    plan = plan_run(Settings(), DATE + dt.timedelta(3), 2000, LATEST, PINS)
    assert plan.get_mode(Settings()) is RunMode.FULL_FIT
    assert plan.config == COMET


def test_plan_run_takes_a_key_that_the_selection_lacks_from_the_latest_settings():
    settings = Settings(weight_column="quantity")
    compared = {key: value for key, value in LATEST.selection.settings.items() if key != "weight_column"}
    selection = LATEST.selection.model_copy(update={"settings": compared})
    latest = LATEST.model_copy(update={"selection": selection, "settings": settings.dump_for_manifest()})
    assert plan_run(settings, DATE + dt.timedelta(3), 1000, latest, PINS).base_version == "3"


@pytest.mark.parametrize(("day", "expected"), [(3, RunMode.SCORE_ONLY), (1, RunMode.COMPARE)])
def test_plan_run_applies_a_pinned_version_except_to_a_backfill(day, expected):
    pins = PinState(champion_version="3", pinned_version="3")
    assert plan_run(Settings(), DATE + dt.timedelta(day), 1000, LATEST, pins).get_mode(Settings()) is expected


def test_plan_run_compares_once_the_log_has_both_views_and_purchases():
    latest = LATEST.model_copy(update={"input": LATEST.input.model_copy(update={"time_scales": TimeScales()})})
    plan = plan_run(Settings(), DATE + dt.timedelta(3), 1000, latest, PINS, has_event_roles=True)
    assert plan.get_mode(Settings()) is RunMode.COMPARE
