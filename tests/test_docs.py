"""Every `python` example runs against a fresh daemon, and prints the `text` block that follows it."""

import re

import pytest

from conjugated.service.reference import reference_page
from tests.harness import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n?```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run_as_printed(page, client, monkeypatch, capsys):
    monkeypatch.setenv("CONJUGATED_ENDPOINT", client.endpoint)
    names = {"client": client}
    for code, printed in EXAMPLE.findall(page.read_text()):
        exec(compile(code, page.name, "exec"), names)
        assert capsys.readouterr().out == printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_list_of_operations_is_current():
    assert (ROOT / "docs" / "operations.md").read_text() == reference_page()
