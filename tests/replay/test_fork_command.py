"""`lash-py fork`."""

import shlex
from pathlib import Path

import pytest

from tests.support.cli import STORE, command_line


@pytest.fixture
def lash(tmp_path, monkeypatch, capsys):
    lash = command_line(tmp_path, monkeypatch, capsys)
    for prompt in "2 + 3?", "Bye?":
        done = lash("run", "agents.py", prompt, "--session", "s", "--record", "r.jsonl", *STORE)
        assert done.code == 0
    return lash


def test_the_command_that_it_prints_goes_on_with_the_fork(lash):
    before = lash("export", "s", *STORE).out
    made = lash("fork", "s", "--turn", "1", "--agent", "agents.py:careful", "--id", "a b", *STORE)
    assert (made.code, made.out) == (0, "a b\n")
    resumed = lash(*shlex.split(made.err.partition("lash-py")[2]), stdin="y\n")
    assert resumed.code == 0 and Path("shipped").read_text() == "1\n"
    assert lash("export", "s", *STORE).out == before
    lash("export", "a b", "-o", "fork.jsonl", *STORE)
    assert lash("replay", "fork.jsonl", "--agent", "agents.py:careful").code == 0


@pytest.mark.parametrize(
    ("point", "status", "messages"),
    [((), "idle", 6), (("--after-turn", "-2"), "idle", 4), (("--at", "2"), "waiting", 2)],
)
def test_a_session_and_its_recording_fork_alike(lash, point, status, messages):
    for source in ("s", *STORE), ("r.jsonl", "--file", "--store", "new.db"):
        made = lash("fork", *source, *point, "--id", "twin", "--json")
        assert made.json == {"id": "twin", "status": status, "messages": messages}


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["s", "--turn", "9"], "choose from 1 to 2"),
        (["s", "--turn", "1", "--at", "1"], "name one point"),
        (["s", "--id", "s"], "'s'"),
        (["nobody"], "nobody"),
        (["r.jsonl"], "--file"),
        (["s", "--model", "nonsense"], "nonsense"),
    ],
)
def test_what_cannot_be_forked_is_refused(lash, words, complaint):
    before = lash("sessions", "--json", *STORE).json
    refused = lash("fork", *words, *STORE)
    assert refused.code == 2 and complaint in refused.err
    assert lash("sessions", "--json", *STORE).json == before
