"""The HTML report, in a real browser."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from nightshelf import api
from tests.support.commands import DATE, invoke_command
from tests.support.rules_deployment import EARLIER_DATE, FORMULA_TITLE, SCRIPT_TITLE, read_latest_table


@pytest.fixture(scope="module")
def requested_urls():
    return []


@pytest.fixture(scope="module")
def page(rules_directory, requested_urls):
    """The latest report with every section expanded, and with its content security policy disabled."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(bypass_csp=True)
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto((rules_directory / "workspace/latest/report.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
        yield page


@pytest.mark.parametrize("width", [1280, 340])
def test_report_fits_the_viewport(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_report_requests_no_other_resource(page, requested_urls):
    assert requested_urls == [page.url]


def test_report_shows_item_titles_as_text(page):
    assert page.locator("script").count() == 0
    assert page.title() == f"nightshelf: the run for {DATE}"
    assert SCRIPT_TITLE in page.inner_text("main")
    assert FORMULA_TITLE in page.inner_text("main")


def test_report_begins_with_the_health_and_the_reason_for_the_model(page):
    beginning = page.inner_text("main")[:400]
    assert "The run is healthy" in beginning
    assert "is live because" in beginning


def test_report_has_every_section(page):
    assert page.locator("h2").count() == 9
    assert "prediction, not uplift" in page.inner_text("main")
    assert f"Compared on {EARLIER_DATE}" in page.inner_text("main")


@pytest.mark.usefixtures("rules_deployment_copy")
def test_forget_erases_a_user_from_every_report():
    user_id = re.search(r"User <bdi>(\w+)", Path(api.read().report).read_text())[1]
    invoke_command("forget", user_id)
    assert [path for path in Path("workspace/runs").rglob("*.html") if user_id in path.read_text()] == []
    assert user_id not in set(read_latest_table("panel").user_id)
