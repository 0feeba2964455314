import runpy
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"


def test_settings_page_matches_the_schema():
    render_page = runpy.run_path(str(DOCS_DIRECTORY / "generate_settings.py"))["render_page"]
    page = (DOCS_DIRECTORY / "settings.md").read_text(encoding="utf-8")
    assert page == render_page(page), "Run `make docs`."
