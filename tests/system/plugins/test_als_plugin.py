"""The example plugin, built as a wheel and installed into a temporary directory."""

import json
import os
import random
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from zipfile import ZipFile

import duckdb
import pytest

EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "examples/implicit_als"
TIMEOUT_SECONDS = 900
SETTINGS = """
events = "events.csv"
models = ["trending", "als", "blend"]
top_n = 4
spark.master = "local[1]"
recipes.als.factors = 8
"""
PREDICT_SCRIPT = """
import json, sys, mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
lists = model.predict(pandas.DataFrame({"user_id": sys.argv[2:]}))
assert "mlartifacts" in sys.modules["nightshelf_als"].__file__, "the model must run on the plugin that it carries"
print(json.dumps(lists.groupby("user_id").item_id.agg(list).to_dict()))
"""
DESCRIBE_DAG_SCRIPT = """
import json
from nightly import dag
print(json.dumps({task.task_id: sorted(task.downstream_task_ids) for task in dag.tasks}))
"""


def run_python(*arguments, directory, import_directory=None, **variables):
    """Run Python in `directory`, with `import_directory` on its path, and return the last line of its output."""
    search_path = [import_directory, os.environ.get("PYTHONPATH")]
    variables["PYTHONPATH"] = os.pathsep.join(str(path) for path in search_path if path)
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=directory,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip().rpartition("\n")[2]


def write_clustered_events(path):
    """Write 240 users who each take 10 of their cluster's 12 items, on random days of May 2011."""
    generator = random.Random(0)
    lines = ["user_id,item_id,timestamp"]
    for user in range(240):
        items = generator.sample(range(user % 6, 72, 6), 10)
        lines += [f"u{user},i{item},2011-05-{generator.randint(1, 31):02}T12:00:00" for item in items]
    path.write_text("\n".join(lines))


@pytest.fixture(scope="module")
def plugin_directory(tmp_path_factory):
    source_directory = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path_factory.mktemp("source") / "example")
    run_python(
        "-c", "from setuptools import build_meta; build_meta.build_wheel('dist')", directory=source_directory
    )
    target_directory = tmp_path_factory.mktemp("site-packages")
    (wheel_path,) = source_directory.glob("dist/*.whl")
    with ZipFile(wheel_path) as wheel:
        wheel.extractall(target_directory)
    return target_directory


@pytest.fixture(scope="module")
def workspace(plugin_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    write_clustered_events(directory / "events.csv")
    (directory / "nightshelf.toml").write_text(SETTINGS)
    program = Path(sys.executable).with_name("nightshelf")
    run_python(program, "run", "--date", "2011-06-01", directory=directory, import_directory=plugin_directory)
    return directory / "workspace"


@pytest.fixture(scope="module")
def manifest(workspace):
    return json.loads((workspace / "latest/run.json").read_text())


@pytest.fixture(scope="module")
def logged_model_directories(workspace):
    """The directories of the logged models, by model name. Of those of `als`, it has the refit's."""
    paths = sorted(workspace.rglob("mlartifacts/**/checkpoint.json"), key=lambda path: path.stat().st_mtime_ns)
    return {json.loads(path.read_text())["model"]: path.parents[2] for path in paths}


def test_plugin_passes_contract_tests(plugin_directory, tmp_path):
    test_file = shutil.copy(EXAMPLE_DIRECTORY / "test_als.py", tmp_path)
    summary = run_python("-m", "pytest", "-q", test_file, directory=tmp_path, import_directory=plugin_directory)
    assert "passed" in summary
    assert "skipped" not in summary


def test_plugin_wins_the_gate_with_its_configured_values(manifest):
    assert manifest["model"]["name"] == "als"
    assert manifest["model"]["recipe"]["factors"] == 8


def test_plugin_is_a_blend_member(manifest):
    blend_config = manifest["models"]["blend"]["recipe"]
    assert blend_config["weights"]["als"] > 0.5
    assert blend_config["als"]["factors"] == 8


def test_logged_plugin_predicts_published_lists_without_installation(workspace, logged_model_directories, tmp_path):
    sql = "SELECT user_id, list(item_id ORDER BY rank) FROM read_parquet(?) GROUP BY ALL"
    with duckdb.connect() as connection:
        published_lists = dict(connection.execute(sql, [f"{workspace}/latest/top_n/*.parquet"]).fetchall())
    output = run_python("-c", PREDICT_SCRIPT, logged_model_directories["als"], *published_lists, directory=tmp_path)
    assert json.loads(output) == published_lists


@pytest.mark.parametrize("model", ["als", "blend"])
def test_logged_model_requires_dependencies_of_its_plugin(logged_model_directories, model):
    requirements = (logged_model_directories[model] / "requirements.txt").read_text().split()
    assert f"implicit=={version('implicit')}" in requirements


@pytest.mark.parametrize(
    ("settings", "variables"),
    [("", {}), ('models = ["als", "blend"]', {"NIGHTSHELF_COMMAND": "/nonexistent/nightshelf"})],
    ids=["default_models", "installed_only_on_workers"],
)
def test_dag_has_task_for_plugin(plugin_directory, tmp_path, settings, variables):
    shutil.copy(files("nightshelf.dags") / "nightly.py", tmp_path)
    (tmp_path / "nightshelf.toml").write_text(settings)
    output = run_python(
        "-c",
        DESCRIBE_DAG_SCRIPT,
        directory=tmp_path,
        import_directory=plugin_directory,
        AIRFLOW_HOME=str(tmp_path),
        **variables,
    )
    assert json.loads(output)["train_als"] == ["train_blend", "trained"]
