"""The commands `benchmark` and `tune`, which publish nothing."""

import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from rich.table import Table

from nightshelf.cli.flags import (
    Flags,
    load_settings_from_flags,
    open_local_workspace,
    parse_date_flag,
    parse_new_output_flag,
)
from nightshelf.cli.formatting import escape_control_characters, format_command, format_path
from nightshelf.cli.monitoring import monitor_steps
from nightshelf.cli.summaries import create_console, create_table, print_log_summary
from nightshelf.experiments import measurements, tuning
from nightshelf.experiments.benchmark import Benchmark, open_split
from nightshelf.experiments.benchmark_tasks import BenchmarkTask, create_log_task, create_public_task
from nightshelf.experiments.labels import BEST_SIMPLE_LABEL, format_data_label
from nightshelf.experiments.measurements import Measurement
from nightshelf.experiments.tables import build_tables, get_experiment_run
from nightshelf.models.model_registry import get_model_spec
from nightshelf.pipeline.environment import get_tracking_uri
from nightshelf.pipeline.run_setup import open_workspace
from nightshelf.readers.log_profile import profile_log
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.messages import format_count
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import save_settings, validate_model_configs
from nightshelf.storage.erasure import read_forgotten_users
from nightshelf.storage.workspace import Workspace

_FILE_OUTPUT_WIDTH = 200  # so that rows don't wrap when the output is redirected


def handle_benchmark(flags: Flags) -> None:
    settings = _apply_preset(load_settings_from_flags(flags | {"train": True}), flags["preset"])
    tasks = _create_tasks(settings, flags)
    workspace = open_local_workspace(settings, "benchmark")
    workspace.create()
    results = [result for task in tasks for result in _run_task(task, workspace, flags["gate"])]
    if flags["json"]:
        print(measurements.MEASUREMENTS_ADAPTER.dump_json(results).decode())
        return
    console = create_console()
    if not console.is_terminal:
        console.width = _FILE_OUTPUT_WIDTH
    for data_label in dict.fromkeys(result.data for result in results):
        rows = [result for result in results if result.data == data_label]
        user_count = format_count(rows[0].users, "user")
        console.print(escape_control_characters(f"\n{data_label}: {user_count}, with 95% intervals.\n"))
        console.print(_build_results_table(rows), soft_wrap=False)
    results_path = format_path(workspace.benchmark_results_file)
    console.print(escape_control_characters(f"\nEvery figure is in {results_path}."))


def handle_tune(flags: Flags) -> None:
    deadline = time.monotonic() + 60 * flags["minutes"]
    settings = validate_model_configs(load_settings_from_flags(flags))
    trial_settings = load_settings_from_flags(flags | {"models": flags["model"], "train": True})
    model_name, *other_names = trial_settings.models
    if other_names:
        raise InputError("tune takes one model at a time.")
    tuning.get_search_space(trial_settings, model_name)  # it raises for a model with nothing to tune
    output_file = parse_new_output_flag(flags)

    workspace = open_workspace(settings, get_tracking_uri())
    profile = profile_log(settings, parse_date_flag(flags, settings), read_forgotten_users(workspace))
    console = create_console()
    print_log_summary(console, profile.summary, settings)
    workspace.create()
    run = get_experiment_run(workspace, profile.date, f"tune_{secrets.token_hex(4)}")
    try:
        with monitor_steps(workspace.get_log_location(run.id)) as callback:
            context = build_tables(trial_settings, run, profile, get_tracking_uri(), callback)
            results = tuning.tune_model(context, model_name, deadline, flags["trials"])
    finally:
        run.directory.delete()

    best = max(results, key=lambda result: result.ndcg)
    save_settings(settings.with_model_overrides(model_name, best.changes), output_file)
    console.print(
        f"\nThe best of {format_count(len(results), 'trial')} has a validation NDCG@{settings.top_n} of "
        f"{best.ndcg:.4f}, against {results[0].ndcg:.4f} for the present settings."
    )
    for key, value in best.changes.items():
        console.print(f"  {key} = {value}")
    run_command = format_command("run", "--config", str(output_file))
    console.print(escape_control_characters(f"\nTo use it:\n  {run_command}"))


def _apply_preset(settings: Settings, preset: str | None) -> Settings:
    """Apply `preset` to each candidate model that has it among several."""
    presets_by_model = {name: get_model_spec(name).presets for name in settings.list_compared_models()}
    preset_names = sorted({"default", "paper"}.union(*presets_by_model.values()))
    if preset and preset not in preset_names:
        raise InputError(f"--preset takes {' or '.join(preset_names)}, not {preset!r}.")
    model_names = [name for name, presets in presets_by_model.items() if preset in presets and len(presets) > 1]
    for name in model_names:
        settings = settings.with_model_overrides(name, {"preset": preset})
    return validate_model_configs(settings)


def _create_tasks(settings: Settings, flags: Flags) -> list[BenchmarkTask]:
    data_directory = Path(flags["data"])
    tasks = [create_public_task(settings, name, data_directory, flags["download"]) for name in flags["sets"] or ()]
    if flags["dates"]:
        dates = [settings.parse_date(text) for text in flags["dates"].split(",")]
        tasks.append(create_log_task(settings, dates, flags["days"]))
    elif flags["events"] or not tasks:
        raise InputError("Name a public data set, or pass --events with --dates.")
    return tasks


def _run_task(task: BenchmarkTask, workspace: Workspace, gate: bool) -> list[Measurement]:
    """Evaluate the models on each split, and store each measurement as soon as it is known."""
    results: list[Measurement] = []
    user_metrics_by_model: dict[str, list[pd.DataFrame]] = defaultdict(list)

    def record_results(data_name: str, model_label: str, user_metrics: Sequence[pd.DataFrame]) -> None:
        summaries = measurements.summarize_user_metrics(
            format_data_label(data_name, task.settings), model_label, user_metrics
        )
        results.extend(summaries)
        with workspace.lock():
            measurements.save_measurements(workspace.benchmark_results_file, summaries)

    with monitor_steps(workspace.get_log_location("benchmark")) as callback:
        for split_name, split in task.splits.items():
            callback.bars.console.print(escape_control_characters(split_name))
            with open_split(task.settings, split, callback) as context:
                for model_label, user_metrics in Benchmark(context, split).evaluate_models(gate):
                    user_metrics_by_model[model_label].append(user_metrics)
                    record_results(split_name, model_label, [user_metrics])
    if len(task.splits) > 1:
        for model_label, frames in user_metrics_by_model.items():
            record_results(f"{task.name}, mean of {len(frames)} dates", model_label, frames)
    return results


def _build_results_table(rows: Sequence[Measurement]) -> Table:
    cells_by_model: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        cells_by_model[row.model][f"{row.protocol} {row.measure}"] = f"{row.mean:.4f} ±{row.margin:.4f}"
    ndcg_by_model = {
        row.model: row.mean for row in rows if row.protocol == "full" and row.measure.startswith("NDCG")
    }
    if simple_ndcg := ndcg_by_model.get(BEST_SIMPLE_LABEL):
        for model_label, ndcg in ndcg_by_model.items():
            cells_by_model[model_label]["NDCG ratio"] = f"{ndcg / simple_ndcg:.2f}"
    headings = tuple(cells_by_model[rows[0].model])
    table = create_table("Model", *headings, right=headings)
    for model_label, cells in cells_by_model.items():
        table.add_row(model_label, *cells.values())
    return table
