"""A PostgreSQL store whose server is silent, is a standby, or is behind a pooler."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lash_drivers.stores import PostgresStore
from lash_py import StoreError
from tests.support.postgres import SESSION_STATE, WRITERS, query
from tests.support.stores import create, eventually, hold, row, try_acquire

pytestmark = pytest.mark.services


def test_every_call_ends_while_the_server_is_silent_however_many_wait(relay, postgres_url):
    url = relay.url(postgres_url)
    with PostgresStore(url, timeout=0.3, max_connections=3) as store:
        leases = [hold(store, str(number)) for number in range(100)]
        calls = [lambda lease=lease: store.commit(lease, row(1)) for lease in leases]
        calls += [store.sessions, store.abandoned, lambda: store.load("0")] * 30
        calls += [lambda: store.acquire("0"), lambda: store.delete("0"), lambda: create(store)]
        calls += [lambda: store.post("0", b""), lambda: PostgresStore(url, timeout=0.3)]
        relay.flowing.clear()
        with ThreadPoolExecutor(len(calls)) as threads:
            ends = [threads.submit(call) for call in calls]
        assert all(isinstance(end.exception(), StoreError) for end in ends)
        store.release(leases[1])
        relay.flowing.set()
        store.commit(leases[0], row(1))
        relay.flowing.clear()  # closing ends too


def test_the_heartbeat_leaves_a_silent_connection_for_a_new_one(relay, postgres_url):
    def next_beat():
        [(now,)] = query(postgres_url, "SELECT now()")
        later = f"SELECT 1 FROM lash_workers WHERE seen_at > '{now}'"
        eventually(lambda: query(postgres_url, later))

    with PostgresStore(relay.url(postgres_url), lease_seconds=1) as store:
        hold(store)
        next_beat()
        relay.mute_open_connections()
        next_beat()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_passes_a_silent_call_and_leaves_its_connection_alone(relay, postgres_url):
    with PostgresStore(relay.url(postgres_url)) as store, ThreadPoolExecutor(1) as thread:
        lease = hold(store)
        relay.flowing.clear()
        commit = thread.submit(store.commit, lease, row(1))
        relay.stalled.wait()
        if (child := os.fork()) == 0:
            try:
                store.commit(hold(store, "child"), row(1))
                store.close()
            finally:
                os._exit(0)
        assert not commit.done()
        relay.flowing.set()
        os.waitpid(child, 0)
        commit.result()
        assert [info.head for info in store.sessions()] == [1, 1]


@pytest.mark.parametrize("options", ["", "?target_session_attrs=any"])
def test_a_standby_is_left_and_only_a_reader_stays_on_it(postgres, postgres_url, options):
    with PostgresStore(postgres_url + options, timeout=0.3) as store:
        create(store)
        with postgres.as_standby():
            with pytest.raises(StoreError, match=r"standby|recovery"):
                create(store, "t")
            eventually(lambda: not query(postgres_url, WRITERS))
            with PostgresStore(postgres_url, read_only=True) as reader:
                assert reader.info("s")
        create(store, "t")


def test_a_transaction_pooler_works_and_keeps_nothing_of_ours(postgres, postgres_url):
    def work(name):
        lease = hold(store, name)
        for index in range(1, 11):
            store.commit(lease, row(index, checkpoint=b"{}"))
            assert store.load(name).info.head == index

    with postgres.pooler(postgres_url, connections=1) as url:
        before = set(query(url, SESSION_STATE))
        with PostgresStore(url) as store, PostgresStore(url, read_only=True) as reader:
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(work, "abcd"))
            assert [info.head for info in reader.sessions()] == [10] * 4
            with PostgresStore(url) as other:
                assert try_acquire(other, "a") is None
            assert set(query(url, SESSION_STATE)) == before


def test_a_refused_heartbeat_thread_is_an_error_that_passes(postgres_url, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with PostgresStore(postgres_url) as store:
        create(store)
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            with pytest.raises(StoreError, match="no heartbeat"):
                store.acquire("s")
        store.commit(store.acquire("s"), row(1))
        assert "lash-py lease" in [each.name for each in threading.enumerate()]
