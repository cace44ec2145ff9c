"""A real PostgreSQL server for tests.

Import the fixtures into a test module or a conftest: `postgres` is the server, `postgres_url` is a
new, empty database on it, and `relay` is a way to it that can fall silent.
"""

import itertools
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.services import missing_service
from tests.support.stores import eventually

PASSWORD = "correct-horse-battery"
WRITERS = "SELECT 1 FROM pg_stat_activity WHERE application_name LIKE 'lash%'"
SESSION_STATE = (
    "SELECT name, setting FROM pg_settings UNION SELECT name, '' FROM pg_prepared_statements"
)


def find_programs():
    """Give the folder of the server's programs, which Debian keeps off the PATH."""
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return Path(on_path).resolve().parent if on_path else debian[-1].parent if debian else None


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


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
        self.port = _free_port()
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

    @contextmanager
    def as_standby(self):
        """Run as a standby that follows nobody, and then as a primary again."""
        signal = self._folder / "data" / "standby.signal"
        self._run("pg_ctl", "-w", "stop")
        signal.touch(0o644)
        self.start()
        try:
            yield
        finally:
            self._run("pg_ctl", "-w", "promote")

    @contextmanager
    def pooler(self, url, connections):
        """Run PgBouncer in transaction mode, and give the URL that leads through it."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        if program is None:
            missing_service("PgBouncer is not installed (on Debian: apt-get install pgbouncer)")
        port, users, settings = _free_port(), self._folder / "users", self._folder / "pooler.ini"
        users.write_text(f'"postgres" "{PASSWORD}"\n')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = plain\nauth_file = {users}\n"
            f"pool_mode = transaction\ndefault_pool_size = {connections}\n"
        )

        def listens():
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        with subprocess.Popen([program, "-q", settings], user=self._user) as pooler:
            try:
                eventually(listens)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        done = subprocess.run(
            command, user=self._user, cwd=self._folder, capture_output=True, text=True
        )
        if done.returncode:
            log = self._folder / "log"
            raise RuntimeError(f"{program}: {done.stderr}{log.read_text() if log.exists() else ''}")


class Relay:
    """Stands between clients and the server. While `flowing` is clear, it is open but silent."""

    def __init__(self, server):
        self._target = server.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._links, self._mute = [], set()
        self.flowing, self.stalled = threading.Event(), threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, url):
        return url.replace(f":{self._target}/", f":{self._listener.getsockname()[1]}/")

    def mute_open_connections(self):
        self._mute.update(self._links)

    def close(self):
        self.flowing.set()
        for each in (self._listener, *self._links):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._links.append(near := self._listener.accept()[0])
                threading.Thread(target=self._carry, args=(near,), daemon=True).start()

    def _carry(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._target)) as far:
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                if not self.flowing.is_set():
                    self.stalled.set()
                    self.flowing.wait()
                if near not in self._mute:
                    (far if source is near else near).sendall(data)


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


@pytest.fixture
def relay(postgres):
    with closing(Relay(postgres)) as relay:
        yield relay
