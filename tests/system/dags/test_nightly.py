"""The structure and the schedule of the DAGs, and the commands that their tasks render."""

import datetime as dt
import re
import shlex
from pathlib import Path
from typing import get_args

import pytest

from nightshelf.pipeline.step_specs import STEPS
from nightshelf.schemas.settings import CheckName, Settings

DESCRIBE_SCRIPT = """
import sys
import nightly

dags = [value for value in vars(nightly).values() if isinstance(value, type(dag))]
commands = [task for each_dag in dags for task in each_dag.tasks if task.task_type == "BashOperator"]
result = {
    "id": dag.dag_id,
    "cron": dag.timetable.expression,
    "time_zone": str(dag.timetable.timezone),
    "upstream": {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks},
    "without_callback": [task.task_id for task in commands if not task.on_failure_callback],
    "without_timeout": [task.task_id for task in commands if not task.execution_timeout],
    "without_retries": [task.task_id for task in commands if not task.retries],
    "on_gpu": sorted(task.task_id for task in commands if task.pool == "cards" and task.queue == "hosts"),
    "assets": {task.task_id: [asset.name for asset in task.outlets] for task in commands if task.outlets},
    "acceptable_checks": dag.params.get_param("accept").schema["examples"],
    "imports_nightshelf": "nightshelf" in sys.modules,
}
"""
MEMBER_TASKS = sorted(f"train_{name}" for name in Settings().list_compared_models() if name != "blend")
TRAINING_TASKS = sorted([*MEMBER_TASKS, "train_blend"])


@pytest.fixture(scope="module")
def default_dag(airflow, tmp_path_factory):
    directory = tmp_path_factory.mktemp("default")
    return airflow.run_script(DESCRIBE_SCRIPT, directory, NIGHTSHELF_GPU_POOL="cards", NIGHTSHELF_GPU_QUEUE="hosts")


def test_dag_has_the_dependencies_of_the_steps_with_a_task_for_each_model(default_dag):
    expected = {step.name: [dependency.name for dependency in step.dependencies] for step in STEPS}
    expected |= dict.fromkeys(MEMBER_TASKS, expected.pop("train"))
    # `trained` and `refitted` succeed however their upstream tasks end.
    expected |= {
        "train_blend": MEMBER_TASKS,
        "trained": TRAINING_TASKS,
        "gate": ["negatives", "trained"],
        "refitted": ["refit"],
        "shortlist": ["gate", "refitted"],
        "verdict": ["publish"],
    }
    assert default_dag["upstream"] == expected


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("id", "nightshelf_nightly"),
        ("cron", Settings().schedule),
        ("time_zone", "UTC"),
        ("without_callback", []),
        ("without_timeout", []),
        ("without_retries", ["verdict"]),
        ("on_gpu", ["refit", *TRAINING_TASKS]),
        ("assets", {"publish": ["nightshelf_top_n"]}),
        ("acceptable_checks", list(get_args(CheckName.__value__))),
        ("imports_nightshelf", False),
    ],
)
def test_dag_follows_each_policy(default_dag, key, expected):
    assert default_dag[key] == expected


@pytest.fixture(scope="module")
def configured_dag(airflow, tmp_path_factory):
    settings = 'name = "books"\nschedule = "30 3 * * *"\ntime_zone = "Asia/Tokyo"\ntrain = false'
    return airflow.run_script(DESCRIBE_SCRIPT, tmp_path_factory.mktemp("configured"), settings)


def test_dag_takes_its_id_from_the_settings(configured_dag):
    assert configured_dag["id"] == "books_nightly"


def test_dag_takes_its_schedule_from_the_settings(configured_dag):
    assert configured_dag["cron"] == "30 3 * * *"
    assert configured_dag["time_zone"] == "Asia/Tokyo"


def test_dag_has_no_model_tasks_if_training_is_off(configured_dag):
    assert configured_dag["upstream"]["trained"] == ["train"]


def test_dag_trains_buy_again_if_repeats_are_on(airflow, deployment_directory):
    dag = airflow.run_script(DESCRIBE_SCRIPT, deployment_directory, "repeats = true")
    assert "train_buy_again" in dag["upstream"]["trained"]


# It gives the --date of each run that `airflow ARGUMENTS` would create.
BACKFILL_SCRIPT = """
from types import SimpleNamespace
from airflow.cli.cli_parser import get_parser
from airflow.serialization.serialized_objects import DagSerialization

scheduled_dag = DagSerialization.from_dict(DagSerialization.to_dict(dag))
arguments = get_parser().parse_args({arguments!r})
template = dag.get_template_env().from_string(dag.get_task("ingest").bash_command)
result = []
for run in scheduled_dag.iter_dagrun_infos_between(arguments.from_date, arguments.to_date):
    dag_run = SimpleNamespace(logical_date=run.logical_date)
    command = template.render(dag_run=dag_run, params=dict(date=None, accept=None))
    result.append(command.partition("--date ")[2].split()[0])
"""


def test_documented_backfill_runs_each_date_that_it_names(airflow, deployment_directory):
    page = (Path(__file__).parents[3] / "docs/scheduling.md").read_text().replace("\\\n", "")
    arguments = shlex.split(re.search(r"(?m)^airflow (backfill create .*)", page)[1])
    dates = airflow.run_script(BACKFILL_SCRIPT.format(arguments=arguments), deployment_directory)
    assert dates == ["2011-12-01", "2011-12-02", "2011-12-03", "2011-12-04"]


def test_schedule_runs_each_date_once_across_daylight_saving_changes(airflow, deployment_directory):
    """In Berlin the default 02:00 doesn't exist on 30 March 2025, and occurs twice on 26 October."""
    arguments = ["backfill", "create", "--dag-id", "nightshelf_nightly"]
    arguments += ["--from-date", "2025-01-01T00:00+01:00", "--to-date", "2025-12-31T23:59+01:00"]
    script = BACKFILL_SCRIPT.format(arguments=arguments)
    dates = airflow.run_script(script, deployment_directory, 'time_zone = "Europe/Berlin"')
    assert dates == [str(dt.date(2025, 1, 1) + dt.timedelta(day)) for day in range(365)]


# A stub for `nightshelf` that records its arguments, and fails on the first call.
STUB_PROGRAM = """#!/bin/sh
echo "$*" >>"$0.calls"
[ "$(wc -l <"$0.calls")" -gt 1 ]
"""
RUN_BEFORE_MIDNIGHT_SCRIPT = """
dag.get_task("ingest").retry_delay = dt.timedelta(0)
run = dag.test(
    run_after=dt.datetime(2011, 6, 2, 3, 59, tzinfo=dt.UTC),
    logical_date=None,
    run_conf={"accept": ["collapse"]},
    mark_success_pattern="(?!ingest|verdict).*",
)
result = run.state
"""


@pytest.fixture(scope="module")
def recorded_calls(airflow, tmp_path_factory):
    """The arguments of `ingest`, its retry and `verdict`, in a run triggered on 2011-06-01 at 23:59 in New York."""
    directory = tmp_path_factory.mktemp("recorded")
    program = directory / "program"
    program.write_text(STUB_PROGRAM)
    program.chmod(0o755)
    settings = 'time_zone = "America/New_York"\nmodels = ["ease"]\naccept = ["volume"]'
    state = airflow.run_script(RUN_BEFORE_MIDNIGHT_SCRIPT, directory, settings, NIGHTSHELF_COMMAND=str(program))
    assert state == "success"
    lines = (directory / "program.calls").read_text().splitlines()
    return [line.partition(" --config")[0].split() for line in lines]


def test_retry_after_midnight_keeps_the_date_of_the_run(recorded_calls):
    assert [arguments[:4] for arguments in recorded_calls[:2]] == [["step", "ingest", "--date", "2011-06-01"]] * 2


def test_verdict_accepts_the_checks_of_the_run_and_of_the_settings(recorded_calls):
    assert recorded_calls[-1] == ["status", "--check", "2011-06-01", "--accept", "volume", "--accept", "collapse"]
