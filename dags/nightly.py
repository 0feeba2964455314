"""The Airflow DAGs: the nightly run, and retention. Each task runs the `nightshelf` command.

This file imports nothing of nightshelf, so it can be copied alone into Airflow 3.2 or later. The environment
variables that begin with `NIGHTSHELF_` configure it.
"""

import datetime as dt
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tomllib
import urllib.request
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, CronTriggerTimetable, Param, TriggerRule, chain, literal

TABLE_STEPS = ("ingest", "check_input", "interactions", "cooccurrence", "negatives")
BLEND = "blend"
# Used where nightshelf is not installed, and so cannot list its models. The values are `requires_repeats`.
FALLBACK_MODELS = {
    "trending": False,
    "buy_again": True,
    "item_knn": False,
    "ease": False,
    "deepicf": False,
    "conet": False,
    "convncf": False,
    "comet": False,
    "ranker": False,
    BLEND: False,
}
MODEL_LIST_TIMEOUT_SECONDS = 15
CHECK_NAMES = [
    "log_size",
    "volume",
    "unreadable",
    "freshness",
    "user_overlap",
    "id_spelling",
    "eligible",
    "fallback",
    "turnover",
    "collapse",
]
DATE_TEMPLATE = "{{ get_run_date(dag_run, params.date) }}"
ACCEPT_FLAGS_TEMPLATE = "{{ format_accept_flags(params.accept) }}"

config_path = Path(os.environ.get("NIGHTSHELF_CONFIG") or Path(__file__).with_name("nightshelf.toml")).absolute()
program = (
    os.environ.get("NIGHTSHELF_COMMAND")
    or shutil.which("nightshelf", path=Path(sys.executable).parent)
    or "nightshelf"
)
# Without the file the DAG still loads, and its first task reports the error.
settings = tomllib.loads(config_path.read_text(encoding="utf-8-sig")) if config_path.exists() else {}
deployment_name = settings.get("name", "nightshelf")
time_zone = settings.get("time_zone", "UTC")


def get_run_date(dag_run: Any, date_parameter: str | None) -> dt.date:
    """Return the date parameter, or else the DAG run's own date, so that a retry after midnight keeps its date."""
    if date_parameter:
        return dt.date.fromisoformat(date_parameter)
    run_time: dt.datetime = dag_run.logical_date or dag_run.run_after  # a manual run may have no logical date
    return run_time.astimezone(ZoneInfo(time_zone)).date()


def format_accept_flags(accept_parameter: list[str] | None) -> str:
    """Return the `--accept` flags. They override the setting `accept`, so they include its checks too."""
    accepted_checks = {*(accept_parameter or ()), *settings.get("accept", ())}
    return " ".join(f"--accept {check}" for check in CHECK_NAMES if check in accepted_checks)


def query_installed_models() -> dict[str, bool] | None:
    """Ask the Python beside the `nightshelf` command for its models, plugins included. That imports no torch.

    Returns:
        Whether each model requires repeats, by name, or None if that Python is missing or fails.
    """
    program_path = shutil.which(program)
    if not program_path:
        return None
    python = shutil.which("python", path=Path(program_path).resolve().parent)
    if not python:
        return None
    try:
        output = subprocess.check_output(
            [python, "-P", "-m", "nightshelf.models"], timeout=MODEL_LIST_TIMEOUT_SECONDS
        )
        return {model["name"]: model["requires_repeats"] for model in json.loads(output)}
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        logging.getLogger(__name__).warning("%s could not list nightshelf's models: %s", python, error)
        return None


def list_trained_models() -> list[str]:
    """Return the models that get a task, as `Settings.list_compared_models` does."""
    if not settings.get("train", True):
        return []
    known_models = query_installed_models() or FALLBACK_MODELS
    configured_models = settings.get("models", list(known_models))
    # An unknown name may be a plugin that only the workers have. If it is a typo, `ingest` reports it.
    names = dict.fromkeys([*known_models, *filter(is_valid_model_name, configured_models)])
    eligible_models = [model for model in names if settings.get("repeats") or not known_models.get(model)]
    selected_models = [model for model in eligible_models if model in configured_models]
    return eligible_models if selected_models == [BLEND] else selected_models


def is_valid_model_name(model: object) -> bool:
    """Return whether `model` can be part of a task id and of a shell command."""
    return isinstance(model, str) and re.fullmatch(r"[a-z][a-z0-9_]*", model) is not None


def get_gpu_options() -> dict[str, Any]:
    """Return the configured pool and queue. There is no default: a task in a missing one would wait forever."""
    options = {"pool": os.environ.get("NIGHTSHELF_GPU_POOL"), "queue": os.environ.get("NIGHTSHELF_GPU_QUEUE")}
    return {key: value for key, value in options.items() if value}


def call_webhook(context: Any) -> None:
    """Post to `NIGHTSHELF_WEBHOOK`, if it is set. Airflow calls this when a task has failed its last retry."""
    url = os.environ.get("NIGHTSHELF_WEBHOOK")
    if not url:
        return
    task = context["ti"]
    payload = {"dag": task.dag_id, "run": task.run_id, "task": task.task_id}
    payload["text"] = "{dag}: the task {task} failed in {run}. `nightshelf status` says why.".format(**payload)
    try:
        request = urllib.request.Request(url, json.dumps(payload).encode(), {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=30).close()
    except Exception as error:  # noqa: BLE001 - its message may contain the URL, which is a secret
        raise RuntimeError(f"The webhook failed with {type(error).__name__}") from None


def create_command_task(task_id: str, arguments: str, **options: Any) -> BashOperator:
    """Create a task that runs `nightshelf` with `arguments`. `options` override those of the operator."""
    # The paths are passed in the environment, where neither Jinja nor the shell interprets them.
    environment: dict[str, Any] = {"PROGRAM": literal(program), "CONFIG": literal(str(config_path))}
    default_options: dict[str, Any] = {"retries": 2, "execution_timeout": dt.timedelta(hours=2)}
    return BashOperator(
        task_id=task_id,
        bash_command=f'exec "$PROGRAM" {arguments} --config "$CONFIG"',
        env=environment,
        append_env=True,
        retry_delay=dt.timedelta(minutes=5),
        on_failure_callback=call_webhook,
        do_xcom_push=False,
        **default_options | options,
    )


def create_step_task(step: str, model: str | None = None, **options: Any) -> BashOperator:
    """Create the task of a pipeline step, or of one `model` in the step `train`."""
    arguments = f"step {step} --date {DATE_TEMPLATE} {ACCEPT_FLAGS_TEMPLATE}"
    if model:
        arguments += f" --model {model}"
    if step in ("train", "refit"):
        options |= get_gpu_options() | {"execution_timeout": dt.timedelta(hours=8)}
    return create_command_task(f"{step}_{model}" if model else step, arguments, **options)


def create_training_tasks(upstream_task: BashOperator) -> list[BashOperator]:
    """Create a task for each model, after `upstream_task`. The blend's task follows all the others."""
    models = list_trained_models()
    tasks = [create_step_task("train", model) for model in models if model != BLEND] or [create_step_task("train")]
    chain(upstream_task, tasks)
    if BLEND not in models:
        return tasks
    blend_task = create_step_task("train", BLEND, trigger_rule=TriggerRule.ALL_DONE_MIN_ONE_SUCCESS)
    chain(tasks, blend_task)
    return [*tasks, blend_task]


def create_barrier_task(task_id: str, *upstream_tasks: BashOperator) -> EmptyOperator:
    """Create a task that succeeds once `upstream_tasks` have ended, even if they failed."""
    barrier = EmptyOperator(task_id=task_id, trigger_rule=TriggerRule.ALL_DONE)
    chain(upstream_tasks, barrier)
    return barrier


with DAG(
    dag_id=f"{deployment_name}_nightly",
    description="From the event log to a checked top-N list for every user",
    schedule=CronTriggerTimetable(settings.get("schedule", "0 2 * * *"), timezone=time_zone),
    catchup=False,
    max_active_runs=1,
    params={
        "date": Param(None, type=["null", "string"], format="date", description="The date to process"),
        "accept": Param([], type=["null", "array"], examples=CHECK_NAMES, description="Checks that only warn"),
    },
    user_defined_macros={"get_run_date": get_run_date, "format_accept_flags": format_accept_flags},
    tags={"nightshelf"},
) as dag:
    table_tasks = [create_step_task(step) for step in TABLE_STEPS]
    chain(*table_tasks)
    training_tasks = create_training_tasks(table_tasks[-1])
    gate_task = create_step_task("gate")
    refit_task = create_step_task("refit")
    # After a failure in training, the run continues with the other models or with the champion.
    chain([table_tasks[-1], create_barrier_task("trained", *training_tasks)], gate_task, refit_task)
    chain(
        [gate_task, create_barrier_task("refitted", refit_task)],
        create_step_task("shortlist"),
        create_step_task("score"),
        create_step_task("similar_items"),
        create_step_task("digest"),
        create_step_task("check_output"),
        create_step_task("publish", outlets=[Asset(f"{deployment_name}_top_n")]),
        # A run that fell back to the champion, or has an unaccepted warning, is published and still fails.
        create_command_task("verdict", f"status --check {DATE_TEMPLATE} {ACCEPT_FLAGS_TEMPLATE}", retries=0),
    )

with DAG(
    dag_id=f"{deployment_name}_upkeep",
    description="Delete the releases beyond the setting keep_nights",
    schedule=CronTriggerTimetable("0 14 * * *", timezone=time_zone),
    catchup=False,
    max_active_runs=1,
    tags={"nightshelf"},
) as upkeep:
    create_command_task("prune", "prune")
