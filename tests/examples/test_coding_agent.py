"""The coding agent stays in its folder, and asks before it writes or runs anything."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from examples.coding_agent import Workspace, coding_agent
from lash_drivers.sync import Runtime
from lash_drivers.testing import ScriptedModel, ScriptedTurn
from lash_py import ToolError, ToolResult

CONTEXT = SimpleNamespace(cancelled=False, on_cancel=lambda callback: None)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links or sh")


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project" / "src").mkdir(parents=True)
    (tmp_path / "project" / "src" / "calc.py").write_bytes(b"def add(a, b):\n    return a - b\n")
    (tmp_path / "project-private").mkdir()
    (tmp_path / "project-private" / "note.txt").write_text("private")
    return tmp_path / "project"


def test_it_reads_freely_and_asks_before_it_writes_or_runs(root):
    check = f'"{sys.executable}" -c "from src.calc import add; print(add(2, 3))"'
    turn = (
        ScriptedTurn()
        .tool_call("search", {"text": "DEF ADD"})
        .tool_call("edit", {"path": "src/calc.py", "old": "a - b", "new": "a + b"})
        .tool_call("shell", {"command": check})
        .tool_call("shell", {"command": "echo > refused.txt"})
        .text("Mended.")
    )
    with Runtime(coding_agent(ScriptedModel(turn), root)) as runtime:
        session = runtime.session()
        result = session.run("add is wrong")
        assert "a - b" in (root / "src/calc.py").read_text()
        for name, approved in ("edit", True), ("shell", True), ("shell", False):
            (question,) = result.questions
            assert question.call.name == name
            session.answer(question.id, approved)
            result = session.resume()
        found, _, ran, refused = (m for m in session.messages if isinstance(m, ToolResult))
    assert (result.text, found.text) == ("Mended.", "src/calc.py:1: def add(a, b):")
    assert ran.text.splitlines() == ["5", "[exit status 0]"]
    assert refused.error == "denied" and not (root / "refused.txt").exists()


@posix_only
def test_no_path_or_link_leads_out_of_the_folder(root):
    private = root.with_name("project-private")
    links = {"dir": private, "file": private / "note.txt", "new": private / "new", "loop": "loop"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    files = Workspace(root)
    outside = ["../project-private/note.txt", str(private / "note.txt"), "dir/note.txt", "dir/new"]
    for path in [*outside, "file", "new", "loop/../file", "a\0b"]:
        for use in (
            files.read,
            lambda path: files.search(CONTEXT, "private", path),
            lambda path: files.edit(path, "private", "changed"),
            lambda path: files.edit(path, "", "made"),
        ):
            with pytest.raises(ToolError, match=r"outside the folder|not a usable path"):
                use(path)
    assert files.search(CONTEXT, "private") == "[nothing found]"
    assert [each.read_text() for each in private.iterdir()] == ["private"]


def test_read_lists_folders_and_gives_a_range_of_lines(root):
    files = Workspace(root)
    assert files.read(".") == "src/"
    assert files.read("src/calc.py", start=2) == "2\t    return a - b\n[1 of 2 lines]"


def test_an_edit_needs_one_match_and_keeps_line_endings(root):
    files = Workspace(root)
    files.edit("new/a.txt", "", "one\r\ntwo\r\n")
    for old, words in ("o", "more than once"), ("three", "not in"), ("", "exists"):
        with pytest.raises(ToolError, match=words):
            files.edit("new/a.txt", old, "x")
    files.edit("new/a.txt", "one\ntwo", "1\n2")
    assert [each.read_bytes() for each in (root / "new").iterdir()] == [b"1\r\n2\r\n"]


@posix_only
def test_a_cancel_ends_the_command(root):
    cancelled = SimpleNamespace(on_cancel=lambda callback: callback())
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(Workspace(root).shell, cancelled, "sleep 60").result(30).endswith("-9]")
