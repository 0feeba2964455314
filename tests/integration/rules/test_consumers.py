"""Exports, `show` and the documented queries, on lists whose ids and titles look like spreadsheet formulas."""

import csv
import io
import json
import re
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

from nightshelf import api
from nightshelf.schemas.errors import InputError
from tests.support.commands import invoke_command, run_query
from tests.support.rules_deployment import EARLIER_DATE, FORMULA_TITLE, LIST_LENGTH, NEW_USER

pytestmark = pytest.mark.usefixtures("rules_deployment")
QUERIES_PAGE = Path(__file__).parents[3] / "docs/queries.md"


@pytest.fixture
def entries():
    """The list of `NEW_USER`, whose id sorts first."""
    return api.read().list_for(NEW_USER)


def read_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", QUERIES_PAGE.read_text(), re.DOTALL)


def test_export_escapes_formulas_in_csv(entries, tmp_path):
    invoke_command("export", "--output", tmp_path / "rows.csv")
    rows = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    titles = [row["title"] for row in rows if row["user_id"] == f"'{NEW_USER}"]
    assert titles == [entry.title.replace(FORMULA_TITLE, f"'{FORMULA_TITLE}") for entry in entries]
    assert f"'{FORMULA_TITLE}" in titles


def test_export_per_user_has_a_column_for_each_rank(entries):
    row = next(csv.DictReader(io.StringIO(invoke_command("export", "--per", "user"))))
    assert [row[f"item_{entry.rank}"] for entry in entries] == [entry.item_id for entry in entries]


def test_export_does_not_escape_formulas_in_json(entries):
    row = json.loads(invoke_command("export", "--per", "user", "--format", "jsonl").splitlines()[0])
    assert row["user_id"] == NEW_USER
    assert [item["title"] for item in row["items"]] == [entry.title for entry in entries]


def test_export_writes_the_lists_of_an_earlier_date(tmp_path):
    invoke_command("export", "--date", EARLIER_DATE, "--output", tmp_path / "rows.jsonl.gz")
    expected_row_count = api.read(date=EARLIER_DATE).summary["lists"]["rows"]
    assert len(pd.read_json(tmp_path / "rows.jsonl.gz", lines=True)) == expected_row_count


def test_export_refuses_to_overwrite_the_log(rules_deployment_copy):
    with pytest.raises(InputError, match="--output"):
        invoke_command("export", "--output", "log.csv")


def test_show_does_not_escape_formulas():
    assert FORMULA_TITLE in invoke_command("show", NEW_USER)


def test_documented_duckdb_queries_return_rows(monkeypatch):
    monkeypatch.chdir("workspace")
    duckdb_sql, _ = read_code_blocks("sql")
    for statement in duckdb.extract_statements(duckdb_sql):
        assert run_query(statement.query), statement.query


def test_documented_athena_table_has_the_published_columns():
    _, athena_sql = read_code_blocks("sql")
    columns = re.findall(r"(\w+)`? (?:date|string|int|float|boolean)\b", athena_sql)
    assert columns == pq.read_table("workspace/latest/top_n").column_names


def test_documented_python_queries_return_a_list(spark, monkeypatch):
    monkeypatch.chdir("workspace")
    for code in read_code_blocks("python"):
        scope = {"spark": spark}
        exec(code, scope)
        assert len(scope["result"]) >= LIST_LENGTH
