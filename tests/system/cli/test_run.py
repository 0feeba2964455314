"""One run of the installed command, and the commands that read its results."""

import duckdb
import pytest

from tests.support.commands import (
    DATE,
    assert_every_user_has_new_items,
    read_lists,
    run_program,
    write_generated_log,
)

USER_ID_WITH_MARKUP = "[red]o'neil\x1b[2J:smile:"
WORKSPACE_NAME = "bob's shop [1]"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cli")
    with write_generated_log(directory / "log.csv").open("a") as log:
        log.write(f"{USER_ID_WITH_MARKUP},toys-01,2011-05-01 09:00:00,1\n")
    (directory / "nightshelf.toml").write_text(f'events = "log.csv"\nworkspace = "{WORKSPACE_NAME}"\ntop_n = 3\n')
    return directory


@pytest.fixture(scope="module", autouse=True)
def run_result(directory):
    result = run_program("run", "--models", "deepicf, ease", "--top-n", 5, cwd=directory)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(autouse=True)
def _enter_directory(directory, monkeypatch):
    monkeypatch.chdir(directory)


def test_run_publishes_lists_of_the_length_that_the_flag_sets():
    assert_every_user_has_new_items("*/latest/top_n", "log.csv", 5)


@pytest.mark.parametrize("model_name", ["deepicf", "ease", "popularity"])
def test_run_prints_a_row_for_each_model(run_result, model_name):
    assert f"\n{model_name} " in run_result.stdout


def test_run_prints_a_working_query_last(run_result):
    assert len(duckdb.sql(run_result.stdout.splitlines()[-1]).fetchall()) == 20


def test_run_redirects_the_output_of_libraries_to_the_log(run_result, directory):
    assert len(run_result.stderr.splitlines()) == 15  # one line per step, with `train` once for each model
    (log_path,) = directory.glob("*/logs/*.log")
    assert "Spark" in log_path.read_text()


def test_run_creates_no_directory_beside_the_workspace(directory):
    assert [path.name for path in directory.iterdir() if path.is_dir()] == [WORKSPACE_NAME]


def test_show_prints_the_history_and_the_list_of_an_id_with_markup():
    output = run_program("show", USER_ID_WITH_MARKUP).stdout
    assert r"[red]o'neil\x1b[2J:smile: has 1 item" in output
    for item_id in ("toys-01", *read_lists("*/latest/top_n")[USER_ID_WITH_MARKUP]):
        assert item_id in output


def test_status_prints_the_published_date_and_the_reason_for_the_model():
    output = run_program("status").stdout
    assert f"The latest lists are for {DATE}" in output
    assert "best hold-out NDCG" in output


def test_status_path_prints_the_release_directory(directory):
    assert run_program("status", "--path").stdout == f"{(directory / WORKSPACE_NAME / 'latest').resolve()}\n"
