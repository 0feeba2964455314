"""The runner, with steps that do no work."""

import pytest

from nightshelf.pipeline.run_setup import begin_run
from nightshelf.pipeline.runner import TrainingError, run_step
from nightshelf.pipeline.step_specs import STEPS, TRAIN, StepSpec
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings
from tests.support.commands import DATE, write_generated_log

TABLE_STEP_NAMES = [step.name for step in STEPS if TRAIN.depends_on(step)]


@pytest.fixture
def errors(monkeypatch):
    """The exception that a step raises, by the name of the step or, for `train`, of the model."""
    errors = {}

    def load_function(step):
        def run_empty_step(context, model_name=None):
            if error := errors.get(model_name or step.name):
                raise error
            return step.result_type.model_construct()

        return run_empty_step

    monkeypatch.setattr(StepSpec, "load_function", load_function)
    return errors


@pytest.fixture
def context(tmp_path, errors):
    log = write_generated_log(tmp_path / "log.csv", 20, 10)
    settings = Settings(events=str(log), workspace=str(tmp_path / "workspace"), models=["ease", "comet"])
    context = begin_run(settings, DATE, None)
    for name in TABLE_STEP_NAMES:
        run_step(context, name)
    return context


def test_steps_are_listed_after_their_dependencies():
    for index, step in enumerate(STEPS):
        assert all(dependency in STEPS[:index] for dependency in step.dependencies)


def test_run_step_refuses_a_step_whose_dependency_is_unfinished(context):
    with pytest.raises(InputError, match="has not finished"):
        run_step(context, "score")


def test_run_step_deletes_the_results_that_depend_on_it(context):
    run_step(context, "train")
    run_step(context, "interactions")
    assert list(filter(context.run.has_result, TABLE_STEP_NAMES)) == ["ingest", "check_input", "interactions"]
    assert context.run.read_train_result("ease") is None


def test_run_step_stores_a_model_failure_and_trains_the_other_models(context, errors):
    errors["comet"] = MemoryError("8 GB")
    run_step(context, "train")
    assert context.run.read_train_result("comet").error == "MemoryError: 8 GB"
    assert context.run.read_train_result("ease").error is None
    assert context.run.read_failure() is None


def test_run_step_raises_if_its_only_model_fails(context, errors):
    errors["comet"] = MemoryError("8 GB")
    with pytest.raises(TrainingError, match="8 GB"):
        run_step(context, "train", "comet")


def test_run_step_records_a_failure_that_stops_the_run(context, errors):
    errors["negatives"] = OSError("disk full")
    with pytest.raises(OSError, match="disk full"):
        run_step(context, "negatives")
    assert context.run.read_failure().step == "negatives"
    assert not context.run.has_result("negatives")


def test_run_step_suggests_a_name_for_an_unknown_step(context):
    with pytest.raises(InputError, match="did you mean 'score'"):
        run_step(context, "scoer")
