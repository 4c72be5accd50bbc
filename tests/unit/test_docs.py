"""The manual's links lead somewhere, and the words that it quotes from findings are still the product's."""

import ast
import re

import pytest

from ci_gpu.model.findings import Code
from tests.sim import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
FINDINGS = (CHECKOUT / "docs/findings.md").read_text()


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_quoted_findings():
    nodes = (node for path in CHECKOUT.glob("ci_gpu/**/*.py") for node in ast.walk(ast.parse(path.read_text())))
    said = "\n".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    rows = re.findall(r"^\| (?!the finding says)(.*?) \|", FINDINGS.partition("## Other codes")[0], re.MULTILINE)
    quotes = [quote for row in rows for quote in re.split(r"; | …,? ?", row) if quote]
    assert quotes
    assert [quote for quote in quotes if quote not in said] == []


def test_each_code_can_be_looked_up():
    assert [code for code in Code if f"`{code}`" not in FINDINGS] == []
