"""Plant each fault in a copy of the source, and check that the property tests catch it.

Usage: python -m tests.faults.plant [WORDS...], to plant only the faults whose names have WORDS.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.faults.driver_table import DRIVER_FAULTS
from tests.faults.table import FAULTS

ROOT = Path(__file__).parents[2]
TESTS_FAILED = 1  # pytest's exit status; any other means that the copy did not even run


def run_tests(copy, tests):
    paths = os.pathsep.join([str(copy), str(copy / "drivers")])
    # With no bytecode kept, a fault of the same size and second is never taken for the original.
    env = os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1", "COLUMNS": "400"}
    command = [sys.executable, "-m", "pytest", "-x", "-q", "--tb=no", "-p", "no:cacheprovider"]
    return subprocess.run([*command, *tests], cwd=copy, env=env, capture_output=True, text=True)


def plant(copy, fault):
    """Say whether the fault was caught, and by what."""
    path = copy / fault.path
    source = path.read_text(encoding="utf-8")
    if (count := source.count(fault.sound)) != 1:
        return False, f"its place occurs {count} times in {fault.path}"
    path.write_text(source.replace(fault.sound, fault.faulty), encoding="utf-8")
    try:
        done = run_tests(copy, fault.tests)
    finally:
        path.write_text(source, encoding="utf-8")
    failure = re.search(r"^FAILED \S+ - (?:\w+\.)*(.*)", done.stdout, re.MULTILINE)
    why = failure[1][:90] if failure else f"pytest exited with {done.returncode}"
    return done.returncode == TESTS_FAILED, why


def main(words):
    faults = [
        fault for fault in FAULTS + DRIVER_FAULTS if all(word in fault.name for word in words)
    ]
    if not faults:
        return f"no fault's name has the words {words}"
    started, caught = time.monotonic(), 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for name in "lash_py", "drivers", "tests":
            shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        sound = run_tests(copy, sorted({test for fault in faults for test in fault.tests}))
        if sound.returncode:
            return f"the tests fail with no fault planted:\n{sound.stdout}{sound.stderr}"
        for fault in faults:
            is_caught, why = plant(copy, fault)
            caught += is_caught
            print(f"{'caught' if is_caught else 'MISSED'}  {fault.name}: {why}", flush=True)
    print(f"{caught} of {len(faults)} faults caught in {time.monotonic() - started:.0f} s")
    return int(caught < len(faults))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
