"""The manual leads only to pages and headings that exist, and the README leads to every page."""

import re

import pytest

from support import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
SOURCE_FOLDERS = ("models", "service", "kit", "benchmarks", "deploy", "docker", "scripts")


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def links(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))


def anchors(page):
    """Return the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(README)}
    assert set(PAGES) - linked == {README}


def test_the_source_names_only_pages_that_exist():
    files = [file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*") if file.is_file()]
    named = {
        name.decode()
        for file in files
        if file.suffix != ".pyc"
        for name in re.findall(rb"(?<![\w/])docs/[\w/-]+\.md", file.read_bytes())
    }
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
