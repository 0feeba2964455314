"""Observes a deployment through the command line, the documented API and MLflow, and returns JSON values.

`generate.py` runs this file with the released code and stores the values. The tests call the same functions with
the current code, so this file imports nothing else of nightshelf, and nothing of `tests`.
"""

import dataclasses
import json
import re
import sys
from pathlib import Path

import pandas as pd
from typer.main import get_command
from typer.testing import CliRunner

from nightshelf import api
from nightshelf.cli.app import app

FIRST_DATE = "2011-05-30"
SECOND_DATE = "2011-05-31"
NEXT_DATE = "2011-06-01"  # not published, but its events are in the log
FORGOTTEN_USER = "10008"
BLOCKED_ITEM = "garden-03"
USERS = [str(number) for number in range(10010, 10040)]
USER_WITHOUT_EVENTS = "20001"
TABLES = ("top_n", "similar_items", "trending", "items", "outcomes", "runs", "metrics")
EXPORT_FLAGS = (
    "",
    "--verbatim",
    "--format jsonl",
    "--per user",
    "--per user --format jsonl",
    f"--date {FIRST_DATE} --format csv --per row",
)


def run_command(*arguments):
    """Run a command in this process, and return its standard output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def describe_commands():
    """Return each command's flags from its `--help`, each as `--switch`, `--flag VALUE` or `--flag CHOICE`."""
    commands = {}
    for name in get_command(app).commands:
        commands[name] = []
        options = run_command(name, "--help").partition("Options:")[2]
        for spellings, metavar in re.findall(r"^  (--[\w-]+(?: / --[\w-]+)?)(?: (\S+))?", options, re.MULTILINE):
            if not metavar:
                commands[name] += spellings.split(" / ")
            elif re.fullmatch(r"<?[a-z_]+(\|[a-z_]+)+>?", metavar):
                commands[name] += [f"{spellings} {choice}" for choice in metavar.strip("<>").split("|")]
            else:
                commands[name].append(f"{spellings} VALUE")
    return commands


def read_schemas(workspace):
    release = api.read(workspace)
    return {name: {field.name: str(field.type) for field in release.table(name).schema} for name in TABLES}


def read_release(workspace, date):
    """Return the result of each call of the Python API on the release of `date`."""
    release = api.read(workspace, date)
    lists = {user: release.list_for(user) for user in (*USERS, USER_WITHOUT_EVENTS, "unknown")}
    lists["similar_to"] = release.similar_to("toys-01")
    lists["trending"] = release.trending()
    return {
        "date": str(release.date),
        "summary": release.summary,
        "report": str(Path(release.report).relative_to(Path(workspace).resolve())),
        "lists": {key: [dataclasses.asdict(entry) for entry in entries] for key, entries in lists.items()},
        "row_counts": {name: release.table(name).num_rows for name in TABLES},
    }


def predict_lists(model):
    """Return the rows that a loaded MLflow model gives for each documented form of request."""
    users = pd.DataFrame({"user_id": [*USERS, "unknown"]})
    histories = pd.DataFrame({"user_id": [USERS[0], "unknown"], "history": [["toys-01"], ["books-01", "music-02"]]})
    results = {
        "default": model.predict(users),
        "history": model.predict(histories, params={"top_n": 3}),
        "blocked": model.predict(users[:5], params={"blocked": ["toys-01", "books-01"]}),
    }
    return {name: result.to_dict("list") for name, result in results.items()}


def _find_logged_models():
    """Return the directory of each workspace's logged models, keyed like `workspace/ease`."""
    import mlflow

    directories = {}
    for workspace, experiment in (("workspace", "nightshelf"), ("every-key", "every-key")):
        client = mlflow.MlflowClient(f"sqlite:///{Path(workspace).resolve()}/mlflow.db")
        for model in client.search_logged_models([client.get_experiment_by_name(experiment).experiment_id]):
            suffix = f"-{model.tags['nightshelf.date']}" if model.tags["nightshelf.step"] == "refit" else ""
            directory = Path.from_uri(model.artifact_location).relative_to(Path.cwd())
            directories[f"{workspace}/{model.name}{suffix}"] = str(directory)
    return directories


def _observe_deployment():
    import mlflow

    directories = _find_logged_models()
    return {
        "commands": describe_commands(),
        "api_options": sorted(api.Options.__annotations__),
        "schemas": read_schemas("workspace"),
        "nights": {date: read_release("workspace", date) for date in (FIRST_DATE, SECOND_DATE)},
        "exports": {flags: run_command("export", *flags.split()) for flags in EXPORT_FLAGS},
        "checks": {
            config: json.loads(run_command("check", "--json", "--config", config, "--date", NEXT_DATE))
            for config in ("nightshelf.toml", "every-key.toml")
        },
        "every_key_summary": api.read("every-key").summary,
        "model_directories": directories,
        "predictions": {name: predict_lists(mlflow.pyfunc.load_model(path)) for name, path in directories.items()},
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_observe_deployment()))
