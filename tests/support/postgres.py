"""A real PostgreSQL server for tests.

Import both fixtures into a test module or a conftest: `postgres` is the server, and
`postgres_url` is a new, empty database on it.
"""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.services import missing_service

PASSWORD = "correct-horse-battery"


def find_programs():
    """Give the folder of the server's programs, which Debian keeps off the PATH."""
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return Path(on_path).resolve().parent if on_path else debian[-1].parent if debian else None


class PostgresServer:
    """A server on 127.0.0.1 that asks for a password, with its data in a temporary folder.

    Without `fsync`, its data still outlasts a crash of the server, and recovery is far quicker.
    """

    def __init__(self, programs, *, fsync=False):
        self._programs = programs
        self._numbers = itertools.count(1)
        self._folder = Path(tempfile.mkdtemp(prefix="lash-postgres-"))
        self._user = None
        if hasattr(os, "geteuid") and os.geteuid() == 0:  # the server refuses to run as root
            import pwd

            self._user = (
                "postgres" if "postgres" in {e.pw_name for e in pwd.getpwall()} else "nobody"
            )
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        secret = self._folder / "password"
        secret.write_text(PASSWORD)
        secret.chmod(0o644)
        self._run(
            "initdb", "-A", "scram-sha-256", "-U", "postgres", "--pwfile", secret, "--no-sync"
        )
        with (self._folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(
                f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n"
                f"unix_socket_directories = ''\nfsync = {fsync}\n"
            )

    def start(self):
        self._run("pg_ctl", "-l", self._folder / "log", "-w", "start")

    def stop(self):
        """Stop as a crash would, so that the next start has to recover."""
        self._run("pg_ctl", "-m", "immediate", "-w", "stop")

    def restart(self):
        self.stop()
        self.start()

    def remove(self):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def log(self):
        return (self._folder / "log").read_text()

    def url(self, database="postgres"):
        return f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Make an empty database, and give its URL."""
        name = f"test_{next(self._numbers)}"
        query(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        done = subprocess.run(
            command, user=self._user, cwd=self._folder, capture_output=True, text=True
        )
        if done.returncode:
            log = self._folder / "log"
            raise RuntimeError(f"{program}: {done.stderr}{log.read_text() if log.exists() else ''}")


def query(url, sql):
    """Run SQL on a connection of its own, and give the rows, if any."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="session")
def postgres():
    programs = find_programs()
    if programs is None:
        missing_service("PostgreSQL is not installed (on Debian: apt-get install postgresql)")
    server = PostgresServer(programs)
    try:
        server.start()
        yield server
    finally:
        server.remove()


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()
