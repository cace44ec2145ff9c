"""Each driver on a real store that is locked, silent, a standby, or behind a pooler."""

import sqlite3
from contextlib import ExitStack, closing, contextmanager

import pytest

from lash_drivers.stores import PostgresStore, SqliteStore
from lash_drivers.testing import ScriptedTurn
from lash_py import Outage, StoreError, TurnResult
from tests.support.behaviour import outcomes, scripted
from tests.support.drivers import PATIENCE, start, until
from tests.support.fleet import charges, eventually, prompts
from tests.support.postgres import SESSION_STATE, WRITERS, query


@contextmanager
def outage_in_a_payment(driver, store, begin):
    """Enter the block once a caller has met the outage, and leave it once the store is back.

    The turn must then end with nobody calling for it, and with the result of its one payment.
    """

    def pay() -> str:
        paid.append(1)
        begin()
        return "receipt"

    agent, paid = scripted(ScriptedTurn().tool_call("pay").text("Done."), tools=[pay]), []
    with store, closing(driver):
        session = driver.session(agent, store=store)
        with session.subscribe() as steps:
            assert isinstance(start(session.run, "Pay.").exception(PATIENCE), StoreError)
            assert not until(steps, Outage).is_over
            yield
            until(steps, Outage, lambda outage: outage.is_over)
            assert until(steps, TurnResult).text == "Done."
        assert (outcomes(session), paid) == (["receipt"], [1])


@pytest.mark.slow
def test_a_turn_outlasts_a_lock_on_the_file(anywhere, tmp_path):
    store = SqliteStore(tmp_path / "s.db", timeout=0.3)
    with (
        closing(sqlite3.connect(tmp_path / "s.db", check_same_thread=False)) as other,
        outage_in_a_payment(anywhere, store, lambda: other.execute("BEGIN IMMEDIATE")),
    ):
        other.rollback()


@pytest.mark.services
def test_a_turn_outlasts_a_server_that_stays_connected_and_silent(anywhere, relay, postgres_url):
    store = PostgresStore(relay.url(postgres_url), timeout=0.3)
    with outage_in_a_payment(anywhere, store, relay.flowing.clear):
        relay.flowing.set()


@pytest.mark.services
def test_a_turn_outlasts_a_standby_and_keeps_no_connection_to_it(anywhere, postgres, postgres_url):
    store = PostgresStore(postgres_url, timeout=0.3)
    with (
        ExitStack() as standby,
        outage_in_a_payment(anywhere, store, lambda: standby.enter_context(postgres.as_standby())),
    ):
        eventually(lambda: not query(postgres_url, WRITERS), PATIENCE)
        standby.close()


@pytest.mark.services
def test_runtimes_share_a_session_through_a_pooler_and_leave_nothing_on_it(
    anywhere, agent, postgres, postgres_url, tmp_path
):
    sent = [f"charge {number}" for number in range(8)]
    with postgres.pooler(postgres_url, connections=1) as url, closing(anywhere):
        before = set(query(url, SESSION_STATE))
        sessions = [anywhere.session(agent, store=url) for _ in "ab"]
        for session, prompt in zip(sessions * 4, sent, strict=True):
            assert session.run(prompt).text == f"did {prompt}"
        assert (prompts(sessions[1]), list(charges(tmp_path).values())) == (sent, [1] * 8)
        assert set(query(url, SESSION_STATE)) == before
