"""What a deleted session leaves in a SQLite store's files, and deleting on a full disk."""

import sqlite3
import sys
from contextlib import closing
from random import Random

import pytest

from lash_drivers.stores import Commit, SqliteStore, StoredRow
from tests.support.stores import create, hear, process


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def files_with(text, path):
    return [each.name for each in path.parent.iterdir() if text.encode() in each.read_bytes()]


def fill(store, names, commits, random):
    """Write sessions in turn, each with its name in everything, so that they share pages."""
    leases, heads = {}, dict.fromkeys(names, 0)
    for name in names:
        first = Commit([StoredRow(0, 0, b"{}", b"")], 1.0, checkpoint=b"{}")
        store.create(name, "nonce", {"user": name}, first)
        leases[name] = store.acquire(name)
    for _ in range(commits):
        name = random.choice(names)
        heads[name] += 1
        text, state = (name.encode() * random.choice([2, 9, 30, 90, 700]) for _ in range(2))
        rows = [StoredRow(heads[name], 0, text, b"")]
        store.commit(leases[name], Commit(rows, 1.0, checkpoint=state))
    for name, lease in leases.items():
        store.post(name, name.encode())
        store.put_blob(name, name, name.encode() * 5000)
        store.release(lease)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_deleted_text_is_in_no_file_while_the_store_is_open(path, seed):
    names = [f"<secret {number}>" for number in range(30)]
    with SqliteStore(path, synchronous="OFF") as store:
        fill(store, names, 1500, random := Random(seed))
        for name in random.sample(names, len(names)):
            assert files_with(name, path)
            store.delete(name)
            assert files_with(name, path) == []


def test_text_that_a_reader_still_needs_goes_with_a_later_write(path, caplog):
    with SqliteStore(path, timeout=0.01) as store, closing(sqlite3.connect(path)) as reader:
        fill(store, ["secret"], 3, Random(0))
        reader.executescript("BEGIN; SELECT * FROM lash_journal")
        store.delete("secret")
        assert "deleted text stays" in caplog.text
        reader.rollback()
        create(store)
        assert files_with("secret", path) == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="room is reserved only on Linux")
@pytest.mark.parametrize("limit", [300_000, 3_000_000, 30_000_000])  # the last goes in steps
def test_a_session_can_be_deleted_when_no_file_can_grow(path, limit):
    code = f"""
        import resource
        from lash_drivers.stores import Commit, StoredRow
        store = SqliteStore(target, synchronous="OFF")
        create(store, "kept")
        lease = hold(store)
        resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
        store.put_blob("s", "0", b"secret" * {limit // 30})
        for index in range(1, 10_000):
            rows = [StoredRow(index, 0, b"secret" * (90 if index % 5 else 2000), b"")]
            try:
                store.commit(lease, Commit(rows, 1.0))
            except StoreError:
                break
        store.release(lease)
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(target), {limit}))
        store.delete("s")
        store.commit(store.acquire("kept"), row(1, size=50_000))
        print([info.id for info in store.sessions()], os.path.getsize(target) > {limit} * 0.9)
        input()
    """
    with process(path, code) as child:
        assert hear(child) == "['kept'] True"
        assert files_with("secret", path) == []
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT count(*) FROM lash_journal").fetchall() == [(2,)]
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
