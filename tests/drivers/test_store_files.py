"""What each driver leaves in a SQLite store's files, whoever else reads them."""

import subprocess
import sys

import pytest

from lash_drivers.testing import ScriptedTurn
from tests.support.behaviour import SETUPS, scripted
from tests.support.stores import hear, process

VISIT = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
print(db.execute("SELECT count(*) FROM lash_journal").fetchone()[0])
db.close()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs locks of open files")
def test_a_tool_that_reads_the_store_s_files_loses_no_commit(anywhere, tmp_path):
    def search() -> int:
        return sum(len(each.read_bytes()) for each in tmp_path.iterdir())

    def visit():
        return int(subprocess.check_output([sys.executable, "-S", "-c", VISIT, path]))

    path, turn = tmp_path / "s.db", ScriptedTurn().tool_call("search").text("Done.")
    session = anywhere.session(scripted(turn, turn, turn, tools=[search]), store=path)
    rows = [session.run("Search.") and visit() for _ in range(3)]
    assert rows[0] < rows[1] < rows[2]


def test_a_deleted_session_s_text_is_in_no_file_while_the_runtime_is_open(anywhere, tmp_path):
    def is_in_a_file():
        return any(b"a secret" in each.read_bytes() for each in tmp_path.iterdir())

    runtime = anywhere.runtime(scripted(ScriptedTurn().text("Noted.")), store=tmp_path / "s.db")
    runtime.session("s").run("This is a secret.")
    assert is_in_a_file()
    runtime.delete("s")
    assert not is_in_a_file()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="room is reserved only on Linux")
@pytest.mark.parametrize("name", SETUPS)
def test_a_session_that_has_filled_the_disk_can_be_deleted_and_others_go_on(name, tmp_path):
    code = f"""
        import contextlib, pathlib, resource
        from lash_drivers import Agent
        from lash_drivers.testing import FunctionModel
        from tests.support.behaviour import Setup, echo, texts
        setup = Setup({name!r}, pathlib.Path(target).parent)
        runtime = setup.runtime(Agent(FunctionModel(echo)), store=target)
        kept, full = runtime.session("kept"), runtime.session("full")
        kept.run("Before.")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        with contextlib.suppress(StoreError):
            while True:
                full.run("a secret" * 1000)
        runtime.delete("full")
        kept.run("After.")
        print([each.id for each in runtime.sessions()], texts(kept.messages)[::2])
        input()
    """
    with process(tmp_path / "s.db", code) as child:
        assert hear(child) == "['kept'] ['Before.', 'After.']"
        assert not any(b"a secret" in each.read_bytes() for each in tmp_path.iterdir())
