"""The three stores pass the conformance suite, and broken ones do not."""

import inspect

import pytest
from attrs import evolve

from lash_drivers.stores import MemoryStore, PostgresStore, SqliteStore
from lash_drivers.testing.conformance import StoreConformance
from tests.support.postgres import query


class TestMemoryStore(StoreConformance):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestSqliteStore(StoreConformance):
    @pytest.fixture
    def store(self, tmp_path):
        with SqliteStore(tmp_path / "store.db") as store:
            yield store


@pytest.mark.services
class TestPostgresStore(StoreConformance):
    @pytest.fixture
    def store(self, postgres):
        query(postgres.url(), "DROP SCHEMA IF EXISTS own CASCADE; CREATE SCHEMA own")
        with PostgresStore(postgres.url() + "?options=-csearch_path%3Down") as store:
            yield store


class TwoWriters(MemoryStore):
    def acquire(self, session_id):
        self.close()
        return super().acquire(session_id)


class NoFence(MemoryStore):
    def commit(self, lease, commit):
        super().commit(evolve(lease, token=self._find(lease.session_id).token), commit)


class HalfCommits(MemoryStore):
    def commit(self, lease, commit):
        if commit.goals:
            super().commit(lease, type(commit)([], commit.time, goals=commit.goals))
        super().commit(lease, commit)


class KeepsLetters(MemoryStore):
    def commit(self, lease, commit):
        super().commit(lease, evolve(commit, taken=None))


class ReusesNumbers(MemoryStore):
    def post(self, session_id, event):
        self._find(session_id).letters = len(self.inbox(session_id))
        return super().post(session_id, event)


class SharesBlobs(MemoryStore):
    def get_blob(self, session_id, sha256):
        self._find(session_id)
        return self._blobs[sha256].data if sha256 in self._blobs else None


class CutsAtNul(MemoryStore):
    def create(self, session_id, nonce, metadata, first):
        super().create(session_id, nonce.split("\0")[0], metadata, first)


class SortsTasks(MemoryStore):
    def tasks(self, session_id):
        return sorted(super().tasks(session_id), key=lambda task: task.id)


class LosesTheTail(MemoryStore):
    def load(self, session_id):
        return evolve(super().load(session_id), tail=[])


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (TwoWriters, "one_writer_at_a_time"),
        (NoFence, "an_old_lease"),
        (HalfCommits, "do_not_follow_the_head"),
        (KeepsLetters, "letters_wait"),
        (ReusesNumbers, "letters_wait"),
        (SharesBlobs, "a_blob_is_seen"),
        (CutsAtNul, "any_text"),
        (SortsTasks, "tasks_keep_the_order"),
        (LosesTheTail, "loading_gives"),
    ],
)
def test_a_broken_store_fails_the_rule_that_it_breaks(broken, rule):
    [test] = [each for name, each in inspect.getmembers(StoreConformance()) if rule in name]
    arguments = [(3,)] if "indexes" in inspect.signature(test).parameters else []
    test(MemoryStore(), *arguments)
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        test(broken(), *arguments)
