"""The demo does what it says, on real files, and can be run again."""

import os
import subprocess
import sys
import zipfile

from lash_drivers.files import load_recording
from lash_py import events, replay


def test_the_demo_fixes_the_bug_across_a_kill_whatever_an_earlier_run_left(tmp_path, pytestconfig):
    (tmp_path / "agent.db").write_text("left by an earlier run")
    command = [sys.executable, pytestconfig.rootpath / "examples" / "demo.py", tmp_path]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    run = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
    assert (run.returncode, run.stderr) == (0, "")
    assert "test: AssertionError" in run.stdout and "test: passed" in run.stdout
    assert "ran again: build and lint." in run.stdout

    with zipfile.ZipFile(tmp_path / "project" / "release.zip") as release:
        assert b"(100 - percent)" in release.read("prices.py")
    recording = load_recording(tmp_path / "demo.jsonl")
    assert sum(isinstance(each.event, events.Recovered) for each in recording.entries) == 1
    machine = replay(recording).machine
    assert machine.goal.status == "complete"
    assert [task.status for task in machine.tasks] == ["completed", "completed"]
    (waited,) = [each for each in machine.messages if getattr(each, "name", "") == "wait_task"]
    assert "release.zip" in waited.text
