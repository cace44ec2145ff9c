"""A real Temporal server for tests, installed under .services/ if it is not on the PATH.

Import the fixture `temporal`, which gives its address, into a test module or a conftest.
"""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.services import missing_service

HOME = Path(__file__).parents[2] / ".services" / "temporal"
SETTINGS = {
    "frontend.enableServerVersionCheck": "false",
    "history.transferProcessorMaxPollRPS": 1000,  # or every task waits for a slow poll
}


def find_program():
    installed = HOME / "bin" / "temporal"
    if found := (installed if installed.exists() else shutil.which("temporal")):
        return found
    if not shutil.which("micromamba"):
        missing_service("neither temporal nor micromamba, to install it, is on the PATH")
    command = ["micromamba", "create", "-y", "-p", HOME, "-c", "conda-forge", "temporalio-cli"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        missing_service(f"micromamba could not install temporalio-cli: {done.stderr[-500:]}")
    return installed


@contextmanager
def temporal_server(log, settings=SETTINGS):
    """Run a development server, with its output in the file `log`, and yield its address."""
    program = find_program()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    address = f"127.0.0.1:{port}"
    command = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", f"--port={port}"]
    command += [f"--dynamic-config-value={name}={value}" for name, value in settings.items()]
    env = {**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    probe = [program, "workflow", "count", "--address", address]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=env) as server,
    ):
        try:
            deadline = time.monotonic() + 90
            while subprocess.run(probe, capture_output=True, env=env).returncode:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Temporal did not start: {log.read_text()[-1000:]}")
                time.sleep(0.2)
            yield address
        finally:
            server.kill()


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    # With a low limit, a test can fill a workflow's history.
    settings = {**SETTINGS, "limit.historyCount.suggestContinueAsNew": 100}
    with temporal_server(tmp_path_factory.mktemp("temporal") / "log", settings) as address:
        yield address
