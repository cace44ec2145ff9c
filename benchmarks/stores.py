"""What each store's operations cost: `python benchmarks/stores.py [POSTGRESQL_URL]`."""

import sqlite3
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median

from lash_drivers.stores import Commit, StoredRow, open_store

COUNT = 2000
THREADS = 32
ENTRY, RECORDS = b"e" * 300, b"r" * 250


def commit_of(index, **changes):
    return Commit([StoredRow(index, index, ENTRY, RECORDS)], 0.0, **changes)


def new_session(store):
    name = uuid.uuid4().hex
    store.create(name, "", {}, commit_of(0, checkpoint=b"{}"))
    return store.acquire(name)


def microseconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - start) * 1e6


def measure(name, store, floor):
    """Time commits in alternation with the floor, so that both meet the same disk."""
    lease, alone, bare = new_session(store), [], []
    for index in range(1, COUNT + 1):
        alone.append(microseconds(store.commit, lease, commit_of(index)))
        if floor:
            bare.append(microseconds(floor))
    store.release(lease)
    turn = median(
        microseconds(lambda: store.release(store.acquire(lease.session_id))) for _ in range(COUNT)
    )

    def fill(own):
        for index in range(1, 201):
            store.commit(own, commit_of(index))
        store.release(own)

    leases = [new_session(store) for _ in range(THREADS)]
    with ThreadPoolExecutor(THREADS) as threads:
        rate = THREADS * 200 / microseconds(lambda: list(threads.map(fill, leases))) * 1e6
    for each in (lease, *leases):
        store.delete(each.session_id)
    print(f"{name}: commit {median(alone):.1f} us, acquire and release {turn:.1f} us,", end=" ")
    print(f"{rate:,.0f} commits/s from {THREADS} threads")
    if bare:
        print(f"  a bare INSERT and fsync: {median(bare):.1f} us")


def main():
    measure("memory", open_store(None), None)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(open_store(Path(folder, "store.db"))) as store,
        closing(sqlite3.connect(Path(folder, "bare.db"), isolation_level=None)) as bare,
    ):
        bare.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t (x)")
        measure(
            "SQLite", store, lambda: bare.execute("INSERT INTO t VALUES (?)", [ENTRY + RECORDS])
        )
    for url in sys.argv[1:]:
        with closing(open_store(url)) as store:
            measure("PostgreSQL", store, None)


if __name__ == "__main__":
    main()
