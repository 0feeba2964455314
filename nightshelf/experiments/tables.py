"""Builds a run's tables for an experiment, in a directory that is never published."""

import datetime as dt

from nightshelf.pipeline.callbacks import PipelineCallback
from nightshelf.pipeline.context import RunContext, save_run_inputs
from nightshelf.pipeline.planning import create_comparison_plan
from nightshelf.pipeline.runner import run_step
from nightshelf.pipeline.step_specs import STEPS, TRAIN
from nightshelf.pipeline.table_requirements import find_outdated_step
from nightshelf.readers.log_profile import LogProfile
from nightshelf.schemas.settings import Settings
from nightshelf.storage.runs import RunDirectory
from nightshelf.storage.workspace import Workspace

TABLE_STEPS = [step for step in STEPS if TRAIN.depends_on(step)]


def get_experiment_run(workspace: Workspace, date: dt.date, name: str) -> RunDirectory:
    """Return the directory of the experiment `name` on the events before `date`. Nothing is written yet."""
    return RunDirectory(workspace.experiments_directory / f"{date}_{name}")


def build_tables(
    settings: Settings, run: RunDirectory, profile: LogProfile, tracking_uri: str | None, callback: PipelineCallback
) -> RunContext:
    """Run the steps that `train` depends on, except those whose stored tables suit the candidate models.

    Args:
        tracking_uri: The MLflow server, or None for the workspace's own store.
    """
    save_run_inputs(run, profile, create_comparison_plan(settings, run.date))
    context = RunContext(settings, Workspace.open(settings.workspace), run, tracking_uri, callback)
    if all(run.has_result(step.name) for step in TABLE_STEPS):
        outdated_step = find_outdated_step(context, settings.list_compared_configs())
        if outdated_step:
            run.delete_result(outdated_step.name)
    for step in TABLE_STEPS:
        if not run.has_result(step.name):
            run_step(context, step.name)
    return context
