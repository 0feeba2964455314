"""The table definitions, and the page that is generated from them."""

import runpy
from pathlib import Path

import pyarrow as pa
import pytest

from nightshelf.schemas.manifest import ListSummary, RunManifest
from nightshelf.schemas.published import PUBLISHED_TABLES, RELEASE_TABLES
from nightshelf.schemas.table_schema import Column, Table
from nightshelf.schemas.tables import WORKING_TABLES

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"


@pytest.fixture(scope="module")
def render_page():
    return runpy.run_path(str(DOCS_DIRECTORY / "generate_tables.py"))["render_page"]


@pytest.fixture(scope="module")
def page():
    return (DOCS_DIRECTORY / "tables.md").read_text(encoding="utf-8")


def test_tables_page_is_up_to_date(render_page, page):
    assert page == render_page(page), "Run `make docs`."


def test_tables_page_gains_a_section_for_a_new_table(render_page, page, monkeypatch):
    table = Table("example", (Column("value", pa.int64(), description="A value"),), description="An example")
    monkeypatch.setitem(PUBLISHED_TABLES, table.name, table)
    assert "## `example`" in render_page(page)


@pytest.mark.parametrize("model", [RunManifest, ListSummary])
def test_tables_page_documents_every_key_of_the_manifest(page, model):
    section = page.partition("## `run.json`")[2].partition("\n## ")[0]
    keys = [field.serialization_alias or name for name, field in model.model_fields.items()]
    assert [key for key in keys if f"`{key}`" not in section] == []


@pytest.mark.parametrize("table", PUBLISHED_TABLES.values(), ids=PUBLISHED_TABLES)
def test_published_table_describes_itself_and_every_column(table):
    assert table.description
    assert [column.name for column in table.columns if not column.description] == []


@pytest.mark.parametrize("table", [*RELEASE_TABLES, *WORKING_TABLES])
def test_table_with_user_ids_declares_its_user_column(table):
    has_user_ids = any(name.endswith("user_id") for name in table.schema.names)
    assert table.user_column is not None or not has_user_ids


def test_table_rejects_an_unknown_user_column():
    with pytest.raises(ValueError, match="customer_id"):
        Table("example", (Column("value", pa.int64()),), user_column="customer_id")
