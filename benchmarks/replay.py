"""`python -m benchmarks.replay SETTINGS DATE`: compares incremental training with training from scratch.

It selects a champion on DATE. On each following date, one copy trains incrementally and another from scratch, and
both are evaluated on the days after that date.
"""

import datetime as dt
import tempfile
import time
from pathlib import Path

import pandas as pd
import typer

from nightshelf.datasets.splits import Split
from nightshelf.evaluation.experiment import FittedModel
from nightshelf.evaluation.metrics import evaluate_scorer
from nightshelf.experiments.benchmark import index_targets
from nightshelf.experiments.benchmark_tasks import create_log_task
from nightshelf.experiments.tables import TABLE_STEPS
from nightshelf.models.allocator import retain_freed_memory
from nightshelf.pipeline.context import RunContext, save_run_inputs
from nightshelf.pipeline.run_setup import begin_run
from nightshelf.pipeline.runner import run_pipeline, run_step
from nightshelf.pipeline.trainers import create_experiment
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import load_settings

_TOP_N = 10


def compute_ndcg(model: FittedModel, split: Split) -> float:
    """Return the NDCG@10 of `model` on the targets of `split`."""
    scorer = model.checkpoint.create_scorer(model.dataset)
    return evaluate_scorer(scorer, model.dataset, index_targets(split, model.dataset), _TOP_N).ndcg


def build_run_tables(settings: Settings, date: dt.date) -> RunContext:
    """Build the tables for `date`, with all the draws of negatives that training from scratch reads."""
    planned = begin_run(settings, date, None)
    save_run_inputs(planned.run, planned.profile, planned.plan.model_copy(update={"base_version": None}))
    context = RunContext(planned.settings, planned.workspace, planned.run)
    for step in TABLE_STEPS:
        run_step(context, step.name)
    return context


def main(config: Path, date: str, run_count: int = 14) -> None:
    retain_freed_memory()
    first_date = dt.date.fromisoformat(date)
    rows = {}
    with tempfile.TemporaryDirectory() as workspace:
        settings = load_settings(config, workspace=workspace, compare_every_days=run_count + 1)
        task = create_log_task(settings, [first_date + dt.timedelta(day + 1) for day in range(run_count)])
        first_context = begin_run(settings, first_date, None)
        run_pipeline(first_context)
        checkpoint = first_context.registry.load_checkpoint(first_context.require_champion())
        for split in task.splits.values():
            experiment = create_experiment(build_run_tables(settings, split.date))
            start_time = time.process_time()
            incremental = experiment.refit(checkpoint.config, previous=checkpoint)
            incremental_end_time = time.process_time()
            from_scratch = experiment.refit(checkpoint.config)
            rows[split.date] = {
                "CPU s, incremental": incremental_end_time - start_time,
                "CPU s, from scratch": time.process_time() - incremental_end_time,
                "NDCG@10, incremental": compute_ndcg(incremental, split),
                "NDCG@10, from scratch": compute_ndcg(from_scratch, split),
            }
            print(split.date, rows[split.date], flush=True)
            checkpoint = incremental.checkpoint
    print(f"\nMeans for {checkpoint.config.name}\n{pd.DataFrame(rows).mean(axis=1).round(4).to_string()}")


if __name__ == "__main__":
    typer.run(main)
