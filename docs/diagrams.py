"""Draws the machine's status tables into the docs: `python docs/diagrams.py`.

A page asks for a diagram with the line `<!-- diagram: NAME -->`, and `<!-- /diagram -->` below it.
"""

import re
from pathlib import Path

from lash_py.machine import transitions

TABLES = {"calls": transitions.CALLS, "tasks": transitions.TASKS, "goals": transitions.GOALS}
PAGES = sorted(Path(__file__).parent.rglob("*.md"))

_BLOCK = re.compile(r"^<!-- diagram: (\w+) -->\n.*?^<!-- /diagram -->", re.DOTALL | re.MULTILINE)


def draw(table) -> str:
    """Give a table as Mermaid. Its first status is where things start."""
    statuses = list(table)
    lines = ["flowchart LR", f"    start(( )) --> {statuses[0]}"]
    for index, status in enumerate(statuses):
        for other in statuses[index + 1 :]:
            there, back = other in table[status], status in table[other]
            if there:
                lines.append(f"    {status} {'<-->' if back else '-->'} {other}")
            elif back:
                lines.append(f"    {other} --> {status}")
    return "\n".join(["```mermaid", *lines, "```"])


def fill(page: str) -> str:
    """Give a page's text with every marked block drawn afresh."""
    return _BLOCK.sub(
        lambda block: f"<!-- diagram: {block[1]} -->\n{draw(TABLES[block[1]])}\n<!-- /diagram -->",
        page,
    )


if __name__ == "__main__":
    for path in PAGES:
        text = path.read_text(encoding="utf-8")
        if (filled := fill(text)) != text:
            path.write_text(filled, encoding="utf-8", newline="\n")
            print(f"redrew {path.name}")
