"""A PostgreSQL store on a real server: its tables, its leases, and lost connections."""

import logging
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from lash_drivers.stores import PostgresStore, _schema, open_store
from lash_drivers.stores._postgres_database import Link
from lash_py import SessionBusy, StoreError
from tests.support.postgres import PASSWORD, query
from tests.support.stores import create, eventually, hear, hold, process, row, tell, try_acquire

pytestmark = pytest.mark.services


@pytest.fixture
def store(postgres_url):
    with open_store(postgres_url) as store:
        yield store


def test_workers_can_make_the_tables_at_once(postgres_url):
    together = threading.Barrier(8)

    def start(number):
        together.wait()
        with PostgresStore(postgres_url) as store:
            create(store, str(number))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(start, range(8)))
    assert query(postgres_url, "SELECT count(*) FROM lash_sessions") == [(8,)]
    assert query(postgres_url, "SELECT version FROM lash_format") == [(len(_schema.MIGRATIONS),)]


def test_reading_only_makes_no_table_and_writes_nothing(postgres_url):
    for options in ({"read_only": True}, {"create": False}):
        with pytest.raises(StoreError, match="there is no lash-py store"):
            open_store(postgres_url, **options)
    assert query(postgres_url, "SELECT * FROM pg_tables WHERE schemaname = 'public'") == []
    with open_store(postgres_url) as store, open_store(postgres_url, read_only=True) as reader:
        store.commit(hold(store, status="working"), row(1))
        assert (reader.load("s").info.head, reader.abandoned()) == (1, [])
        with pytest.raises(StoreError, match="read-only"):
            reader.post("s", b"e")


def test_older_tables_are_upgraded_and_newer_ones_refused(postgres_url, store, monkeypatch):
    create(store)
    later = _schema.Migration(("ALTER TABLE lash_sessions ADD note {bytes}",))
    with monkeypatch.context() as patch:
        patch.setattr(_schema, "MIGRATIONS", [*_schema.MIGRATIONS, later])
        PostgresStore(postgres_url).close()
    assert query(postgres_url, "SELECT note FROM lash_sessions") == [(None,)]
    with pytest.raises(StoreError, match="upgrade lash-py"):
        PostgresStore(postgres_url)


def test_a_thousand_held_sessions_use_at_most_ten_connections(postgres_url, store):
    with ThreadPoolExecutor(40) as threads:
        leases = list(threads.map(lambda number: hold(store, str(number)), range(1000)))
        list(threads.map(lambda lease: store.commit(lease, row(1)), leases))
    others = "pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'lash%'"
    assert 1 <= query(postgres_url, f"SELECT count(*) FROM {others}")[0][0] <= 10
    assert [info.head for info in store.sessions(limit=2000)] == [1] * 1000


def test_a_live_worker_keeps_its_session_past_its_lease_and_closing_frees_it(postgres_url, store):
    with PostgresStore(postgres_url, lease_seconds=1) as holder:
        hold(holder)
        [(start,)] = query(postgres_url, "SELECT now()")
        later = f"SELECT 1 FROM lash_workers WHERE seen_at > '{start}'::timestamptz + lease"
        eventually(lambda: query(postgres_url, later))
        assert try_acquire(store) is None
    store.acquire("s")


WORKER = """
    import signal, threading
    from lash_drivers.stores._postgres_database import Link

    store = PostgresStore(target, lease_seconds=1)
    lease = hold(store, status="working")
    execute = Link.execute

    def freeze_before_commit(link, sql, parameters=()):
        if sql == "COMMIT" and threading.current_thread() is threading.main_thread():
            Link.execute = execute
            link.execute("SET idle_in_transaction_session_timeout = 0")  # as in mid-message
            os.kill(os.getpid(), signal.SIGSTOP)
        return execute(link, sql, parameters)

    print("holding")
    if input():
        Link.execute = freeze_before_commit
    try:
        store.commit(lease, row(1, size=1))
    except SessionBusy:
        print("refused")
"""


def test_a_dead_workers_session_is_taken_over(postgres_url, store):
    with process(postgres_url, WORKER) as child:
        assert hear(child) == "holding"
        assert (try_acquire(store), store.abandoned()) == (None, [])
    assert eventually(store.abandoned) == ["s"]
    store.commit(store.acquire("s"), row(1))


@pytest.mark.parametrize("in_a_transaction", [False, True])
def test_a_frozen_worker_is_replaced_and_cannot_commit(postgres_url, store, in_a_transaction):
    with process(postgres_url, WORKER) as child:
        assert hear(child) == "holding"
        if in_a_transaction:
            child.stdin.write("freeze")
        else:
            child.send_signal(signal.SIGSTOP)
        tell(child)
        store.release(eventually(lambda: try_acquire(store)))
        child.send_signal(signal.SIGCONT)
        assert hear(child) == "refused"
    assert store.acquire("s").head == 0


@pytest.mark.parametrize("committed", [False, True])
def test_a_write_whose_answer_is_lost_happens_once(store, monkeypatch, committed):
    execute, cuts = Link.execute, []

    def cut(link, sql, parameters=()):
        if sql != "COMMIT" or not cuts or threading.current_thread() is not threading.main_thread():
            return execute(link, sql, parameters)
        cuts.pop()
        if committed:
            execute(link, sql)
        link.close()
        raise psycopg.OperationalError("server closed the connection unexpectedly")

    def with_cut(call, *arguments):
        cuts.append(1)
        result = call(*arguments)
        assert not cuts
        return result

    monkeypatch.setattr(Link, "execute", cut)
    with_cut(create, store)
    lease = with_cut(store.acquire, "s")
    with_cut(store.commit, lease, row(1))
    number = with_cut(store.post, "s", b"once")
    assert (store.info("s").head, [each.number for each in store.inbox("s")]) == (1, [number])


def test_crashes_of_the_server_lose_and_double_nothing(postgres, store):
    create(store, "mail")
    counts, stop = [0] * 4, threading.Event()

    def work(number):
        create(store, str(number))
        while not stop.is_set():
            lease = store.acquire(str(number))
            store.commit(lease, row(counts[number] + 1))
            store.release(lease)
            store.post("mail", b"%d" % number)
            counts[number] += 1

    with ThreadPoolExecutor(4) as threads:
        futures = [threads.submit(work, number) for number in range(4)]
        try:
            for _ in range(3):
                goal = max(counts) + 5
                eventually(lambda: min(counts) > goal or any(f.done() for f in futures))  # noqa: B023
                postgres.restart()
        finally:
            stop.set()
    assert [future.result() for future in futures] == [None] * 4
    letters = [each.event for each in store.inbox("mail")]
    assert [store.info(str(number)).head for number in range(4)] == counts
    assert [letters.count(b"%d" % number) for number in range(4)] == counts


def test_a_hold_that_a_crash_undid_still_commits_unless_another_took_it(postgres_url, store):
    kept, taken = hold(store, "kept"), hold(store, "taken")
    query(postgres_url, "UPDATE lash_sessions SET holder = NULL, epoch = epoch - 1")
    store.commit(kept, row(1))
    with PostgresStore(postgres_url) as other:
        assert try_acquire(other, "kept") is None
        other.acquire("taken")
        with pytest.raises(SessionBusy):
            store.commit(taken, row(1))


def test_an_outage_fails_in_time_shows_no_password_and_passes(postgres, postgres_url, caplog):
    caplog.set_level(logging.DEBUG)
    with PostgresStore(postgres_url, timeout=0.2, lease_seconds=1) as store:
        kept, released = hold(store), hold(store, "released")
        postgres.stop()
        try:
            with pytest.raises(StoreError, match=r"cannot write to postgresql://postgres@") as down:
                store.commit(kept, row(1))
            store.release(released)
            eventually(lambda: "missed a heartbeat" in caplog.text)
        finally:
            postgres.start()
        store.commit(kept, row(1))
        with PostgresStore(postgres_url) as other:
            eventually(lambda: try_acquire(other, "released"))
    with pytest.raises(StoreError, match="password authentication failed") as wrong:
        PostgresStore(postgres_url.replace(PASSWORD, PASSWORD + "x"))
    shown = [*traceback.format_exception(down.value), *traceback.format_exception(wrong.value)]
    assert PASSWORD not in "".join([*shown, caplog.text, repr(store)])


def test_a_forked_child_is_a_worker_of_its_own(postgres_url):
    code = """
        store = PostgresStore(target)
        lease = hold(store)
        if os.fork() == 0:
            print(try_acquire(store))
            store.commit(hold(store, "child"), row(1))
            store.close()
            os._exit(0)
        os.wait()
        store.commit(lease, row(1))
        print([info.head for info in store.sessions()])
    """
    with process(postgres_url, code) as child:
        assert (hear(child), hear(child)) == ("None", "[1, 1]")
