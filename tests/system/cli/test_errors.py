"""The exit status and the expected_message of the installed command for invalid input."""

import pytest

from nightshelf.jobs.session import PROJECT_JAVA
from tests.support.commands import DATE, run_program, write_generated_log


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["run"], "Pass --events"),
        (["run", "--events", "missing.csv"], "There is no file at missing.csv"),
        (["run", "--events", "log.csv", "--user-column", "who"], "has no column 'who'"),
        (["run", "--events", "log.csv", "--models", "comit"], "did you mean 'comet'"),
        (["run", "--events", "log.csv", "--date", "1 June"], "--date takes YYYY-MM-DD or today"),
        (["run", "--events", "log.csv", "--date", "2001-01-01"], "no usable event before 2001-01-01"),
        (["run", "--events", "log.csv", "--workspace", "log.csv"], "Can't make a workspace"),
        (["run", "--events", "log.csv", "--no-train"], "There is no champion"),
        (["run", "--config", "missing.toml"], "Can't read the settings file"),
        (["step", "scoer", "--date", DATE], "did you mean 'score'"),
        (["step", "score", "--date", DATE], "Start with the step ingest"),
        (["show", "c0001"], "There is no workspace"),
        (["benchmark"], "Name a public data set"),
        (["benchmark", "ml-1m"], "did you mean 'ml-1m-ncf'"),
        (["tune", "comet,conet"], "one model at a time"),
        (["tune", "trending", "--events", "log.csv"], "no settings to tune"),
        (["tune", "ease", "--events", "log.csv", "--output", "log.csv"], "Can't make a new file"),
    ],
)
def test_command_exits_with_2_and_one_line_on_invalid_input(tmp_path, arguments, expected_message):
    write_generated_log(tmp_path / "log.csv", 5)
    result = run_program(*arguments, cwd=tmp_path)
    assert result.returncode == 2, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert expected_message in result.stderr
    assert not (tmp_path / "workspace/latest").exists()


@pytest.mark.skipif(PROJECT_JAVA.exists(), reason="this environment includes Java")
def test_run_without_java_prints_the_install_command(tmp_path):
    result = run_program(
        "run", "--events", write_generated_log(tmp_path / "log.csv", 5), cwd=tmp_path, PATH="", JAVA_HOME=""
    )
    assert result.returncode == 2
    assert "apt install" in result.stderr
