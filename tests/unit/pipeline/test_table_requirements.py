from dataclasses import replace

import pytest

from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.run_setup import begin_run
from nightshelf.pipeline.table_requirements import get_sampling_plan
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.step_results import IngestResult
from tests.support.commands import DATE, write_generated_log


@pytest.fixture
def context(tmp_path):
    """A run whose step `ingest` stored the sampling plan of EASE alone."""
    log = write_generated_log(tmp_path / "log.csv", 20, 10)
    context = begin_run(Settings(events=str(log), workspace=str(tmp_path / "shop"), models=["ease"]), DATE, None)
    context.run.save_result(IngestResult(settings={}, flags=(), sampling_plan=get_sampling_plan(context)))
    return context


def test_get_sampling_plan_loads_no_model_config_under_the_same_settings(context, monkeypatch):
    monkeypatch.delattr(RunContext, "list_trained_configs")
    plan = get_sampling_plan(context)
    assert plan.triples is None
    assert plan.negative_count == 0


def test_get_sampling_plan_follows_changed_settings(context):
    settings = context.settings.model_copy(update={"models": ("conet",)})
    plan = get_sampling_plan(replace(context, settings=settings))
    assert plan.triples.partner_count == settings.get_model_config("conet").partners
