"""Regenerates the marked regions of docs/tables.md from the table definitions: `make docs`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from nightshelf.schemas.published import ITEM_ELIGIBILITY, PUBLISHED_TABLES
from nightshelf.schemas.table_schema import Table
from nightshelf.schemas.tables import WORKING_TABLES
from nightshelf.scoring.item_filters import ITEM_FILTERS

PAGE_PATH = Path(__file__).with_name("tables.md")

_REGION_PATTERN = re.compile(r"<!-- generated: (?P<name>[\w ]+) -->\n.*?<!-- end generated -->", re.DOTALL)
_TYPE_NAMES = {"bool": "boolean", "date32[day]": "date", "timestamp[us, tz=UTC]": "timestamp"}


def render_page(page: str) -> str:
    """Return `page` with the content of each region regenerated.

    A published table without a region of its own gets a section in the region "other published tables".
    """
    region_names = {match["name"] for match in _REGION_PATTERN.finditer(page)}
    regions = {name: _render_columns(table) for name, table in PUBLISHED_TABLES.items()}
    regions["other published tables"] = "\n\n".join(
        f"## `{name}`\n\n{regions[name]}" for name in PUBLISHED_TABLES if name not in region_names
    )
    regions["item filters"] = _render_markdown_table(
        ["`barred`", "An item is excluded if"],
        ([f"`{item_filter.reason}`", item_filter.description] for item_filter in ITEM_FILTERS),
    )
    regions["working tables"] = _render_markdown_table(
        ["Table", "Columns", "Each row"],
        (
            [f"`{table.name}`", ", ".join(f"`{name}`" for name in table.schema.names), table.description]
            for table in (ITEM_ELIGIBILITY, *WORKING_TABLES)
        ),
    )

    def render_region(match: re.Match[str]) -> str:
        parts = [f"<!-- generated: {match['name']} -->", regions[match["name"]], "<!-- end generated -->"]
        return "\n\n".join(part for part in parts if part)

    return _REGION_PATTERN.sub(render_region, page)


def _render_columns(table: Table) -> str:
    rows = []
    for column in table.columns:
        type_name = _TYPE_NAMES.get(str(column.type), str(column.type))
        rows.append(
            [f"`{column.name}`", f"{type_name} or null" if column.nullable else type_name, column.description]
        )
    columns = _render_markdown_table(["Column", "Type", "Meaning"], rows)
    return f"Each row of `{table.name}`: {table.description[:1].lower()}{table.description[1:]}.\n\n{columns}"


def _render_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(header)} |", "|" + "---|" * len(header)]
    lines += [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(PAGE_PATH.read_text(encoding="utf-8")), encoding="utf-8")
