"""Small commits, and other processes that use a store, for the stores' tests."""

import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

from lash_drivers.stores import Commit, StoredRow
from lash_py import SessionBusy


def row(index, *, size=10, **changes):
    """A commit of one row."""
    return Commit([StoredRow(index, index, b"e" * size, b"")], 1.0, **changes)


def create(store, name="s", **changes):
    store.create(name, "nonce", {}, row(0, checkpoint=b"{}", **changes))
    return name


def hold(store, name="s", **changes):
    return store.acquire(create(store, name, **changes))


def try_acquire(store, name="s"):
    try:
        return store.acquire(name)
    except SessionBusy:
        return None


def eventually(condition):
    """Poll for what gives no signal, such as a lease running out, and give its value."""
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
    return value


_PRELUDE = """
import os, sys
from lash_drivers.stores import *
from lash_py import SessionBusy, StoreError
from tests.support.stores import create, hold, row, try_acquire
target = sys.argv[1]
"""


@contextmanager
def process(target, code):
    """Run code in another process, with `target` and this module's helpers, and kill it after."""
    command = [sys.executable, "-u", "-c", _PRELUDE + textwrap.dedent(code), str(target)]
    root = Path(__file__).parents[2]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=root, stdin=pipe, stdout=pipe, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def hear(child):
    return child.stdout.readline().strip()


def tell(child):
    """Let a child go on from its `input()`."""
    child.stdin.write("\n")
    child.stdin.flush()
