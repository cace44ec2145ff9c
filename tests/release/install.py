"""Installs lash-py as a user would, in a new environment outside the checkout, and tries it.

    python -m tests.release.install [wheel] [sdist] [git]

The git form installs the last commit, not the working tree.
"""

import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tests.release.pages import ROOT, program

AIRLINE = ROOT.parent / "shared" / "data" / "airline.jsonl"
TRANSCRIPT = {
    "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi"}]
}
BARE = """
import importlib.resources, importlib.util
for package in "lash_py", "lash_drivers":
    assert importlib.resources.files(package).joinpath("py.typed").is_file()
assert not any(map(importlib.util.find_spec, ["hypothesis", "mcp", "psycopg", "pytest"]))
import lash_drivers.asyncio, lash_drivers.testing, lash_drivers.trio
"""


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def source(kind, folder):
    if kind == "git":
        return f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", folder / "dist", cwd=ROOT)
    return next((folder / "dist").iterdir())


def check(kind, folder):
    venv.create(folder / "env", with_pip=True)
    scripts = folder / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    python, command = scripts / "python", scripts / "lash-py"
    run(python, "-m", "pip", "install", "--quiet", source(kind, folder), cwd=folder)
    run(python, "-c", BARE, cwd=folder)
    (folder / "readme.py").write_text(program(ROOT / "README.md"), encoding="utf-8")
    run(python, "readme.py", cwd=folder)

    (folder / "chat.jsonl").write_text(json.dumps(TRANSCRIPT))
    wanted = {folder / "chat.jsonl": (1, 1, 1, 0, 0)}
    if AIRLINE.exists():
        wanted[AIRLINE] = 100, 686, 1163, 577, 0
    for path, counts in wanted.items():
        for driver in "sync", "trio":
            options = "--store", "replay.db", "--driver", driver, "--json"
            report = json.loads(run(command, "replay", path, *options, cwd=folder))
            names = "conversations", "prompts", "replies", "tool_calls", "diverged"
            assert tuple(report[name] for name in names) == counts, report
    run(command, "view", "chat.jsonl", "-o", "chat.html", cwd=folder)
    print(f"{kind}: the README's examples ran, and {len(wanted)} transcript files replayed")


if __name__ == "__main__":
    for kind in sys.argv[1:] or ["wheel"]:
        with tempfile.TemporaryDirectory() as folder:
            check(kind, Path(folder))
