"""The status diagrams in the docs are those of the machine's tables."""

import re

import pytest

from docs.diagrams import PAGES, TABLES, fill


def test_every_diagram_in_the_docs_is_up_to_date():
    pages = {path.name: path.read_text(encoding="utf-8") for path in PAGES}
    assert "<!-- diagram: goals -->" in pages["goals.md"]
    assert "<!-- diagram: tasks -->" in pages["tasks.md"]
    stale = [name for name, text in pages.items() if fill(text) != text]
    assert not stale, "run `python docs/diagrams.py`"


@pytest.mark.parametrize("name", TABLES)
def test_a_diagram_has_exactly_the_changes_of_its_table(name):
    page = fill(f"before\n<!-- diagram: {name} -->\nold --> stale\n<!-- /diagram -->\nafter\n")
    drawn = set()
    for left, back, right in re.findall(r"(\w+) (<?)--> (\w+)", page):
        drawn |= {(left, right), (right, left)} if back else {(left, right)}
    assert drawn == {(status, to) for status, allowed in TABLES[name].items() for to in allowed}
    assert page.startswith("before\n") and page.endswith("\nafter\n")
