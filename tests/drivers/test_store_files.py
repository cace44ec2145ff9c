"""What each driver leaves in a SQLite store's files, whoever else reads them."""

import subprocess
import sys

import pytest

from lash_drivers.testing import ScriptedTurn
from tests.support.behaviour import scripted

VISIT = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
print(db.execute("SELECT count(*) FROM lash_journal").fetchone()[0])
db.close()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs locks of open files")
def test_a_tool_that_reads_the_store_s_files_loses_no_commit(driver, tmp_path):
    def search() -> int:
        return sum(len(each.read_bytes()) for each in tmp_path.iterdir())

    def visit():
        return int(subprocess.check_output([sys.executable, "-S", "-c", VISIT, path]))

    path, turn = tmp_path / "s.db", ScriptedTurn().tool_call("search").text("Done.")
    session = driver.session(scripted(turn, turn, turn, tools=[search]), store=path)
    rows = [session.run("Search.") and visit() for _ in range(3)]
    assert rows[0] < rows[1] < rows[2]


def test_a_deleted_session_s_text_is_in_no_file_while_the_runtime_is_open(driver, tmp_path):
    def is_in_a_file():
        return any(b"a secret" in each.read_bytes() for each in tmp_path.iterdir())

    runtime = driver.runtime(scripted(ScriptedTurn().text("Noted.")), store=tmp_path / "s.db")
    runtime.session("s").run("This is a secret.")
    assert is_in_a_file()
    runtime.delete("s")
    assert not is_in_a_file()
