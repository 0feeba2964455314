"""Every relative link in the Markdown documentation resolves to a file, and every anchor to a heading."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

REPOSITORY_ROOT = Path(__file__).parents[3]
PAGES = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CHANGELOG.md",
    *sorted(REPOSITORY_ROOT.glob("docs/**/*.md")),
]

FENCED_CODE = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
INLINE_CODE = re.compile(r"`[^`\n]*`")
HEADING = re.compile(r"^#{1,6} +(.+?) *$", re.MULTILINE)
LINK_TARGET = re.compile(r"\]\(([^)\s]+)[^)]*\)")


def read_prose(page: Path) -> str:
    """Return the text of `page` without its fenced code blocks."""
    return FENCED_CODE.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page: Path) -> list[str]:
    """Return the anchors that GitHub generates for the headings of `page`."""
    anchors = []
    slug_counts: Counter[str] = Counter()
    for heading in HEADING.findall(read_prose(page)):
        slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        duplicate_count = slug_counts[slug]
        anchors.append(f"{slug}-{duplicate_count}" if duplicate_count else slug)
        slug_counts[slug] += 1
    return anchors


def is_broken_link(page: Path, link: str) -> bool:
    """Return whether `link` is relative to `page`, and names a missing file or heading."""
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return False
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return True
    if url.fragment and target.suffix == ".md":
        return unquote(url.fragment) not in list_anchors(target)
    return False


def find_broken_links(page: Path) -> list[str]:
    links = LINK_TARGET.findall(INLINE_CODE.sub("", read_prose(page)))
    return [link for link in links if is_broken_link(page, link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_has_no_broken_links(page):
    assert find_broken_links(page) == []


@pytest.mark.parametrize("link", ["missing.md", "#missing", "page.md#missing", "#comment"])
def test_find_broken_links_reports_a_missing_target(tmp_path, link):
    page = tmp_path / "page.md"
    page.write_text(f"# Title\n\n```sh\n# comment\n```\n\n[`text`]({link})\n")
    assert find_broken_links(page) == [link]


@pytest.mark.parametrize("link", ["page.md", "#runjson", "page.md#runjson-1", "https://example.com/missing.md"])
def test_find_broken_links_accepts_a_valid_link(tmp_path, link):
    page = tmp_path / "page.md"
    page.write_text(f"# `run.json`\n\n## `run.json`\n\n[text]({link}) and `[code](missing.md)`\n")
    assert find_broken_links(page) == []
