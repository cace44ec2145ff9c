"""Every scenario shows what the machine does. `pytest tests/golden --rewrite` makes that so."""

from pathlib import Path

import pytest

from tests.golden.harness import play

SCENARIOS = sorted(Path(__file__).with_name("scenarios").glob("*.txt"))


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_the_machine_does_what_its_transcript_shows(path, request):
    expected = path.read_text(encoding="utf-8")
    actual = play(expected, path.name)
    if request.config.getoption("--rewrite", default=False):
        path.write_text(actual, encoding="utf-8", newline="\n")
    else:
        assert actual == expected, "if this is meant, run `pytest tests/golden --rewrite`"


def test_a_transcript_s_output_comes_from_the_machine_alone():
    stale = '> start()\n> Prompted("Hi")\n    #1 CallTool made_up()\n'
    assert play(stale, "stale").splitlines()[2:] == [
        '    Publish UserMessage("Hi")',
        "    #1 CallModel turn 1, call 1",
        '        + UserMessage("Hi")',
    ]
