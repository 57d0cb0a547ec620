"""Every relative link in the spec leads to a file, and to a heading if it names one."""

import re

import pytest

from tests.support.spec_pages import PAGES, SPEC, prose


def relative_links(page):
    return re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page))


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in relative_links(page):
        path, _, anchor = link.partition("#")
        target = SPEC / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_index_links_to_every_chapter():
    index = SPEC / "README.md"
    assert {page.name for page in PAGES if page != index} <= set(relative_links(index))
