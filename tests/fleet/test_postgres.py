"""Runtimes on a PostgreSQL server that is crowded, restarted or taken from them."""

import asyncio
import threading

import pytest

from lash_drivers import sync
from lash_drivers.asyncio import Runtime
from lash_py.testing import check_recording
from tests.support.drivers import start
from tests.support.fleet import charges, eventually, is_waiting, let_go, make_agent, prompts
from tests.support.postgres import query

pytestmark = pytest.mark.services


def test_a_thousand_sessions_run_at_once_on_ten_connections(postgres, postgres_url, tmp_path):
    # The server itself refuses an eleventh.
    role = postgres_url.rpartition("/")[2]
    query(postgres_url, f"CREATE ROLE {role} LOGIN PASSWORD 'p' CONNECTION LIMIT 10")
    query(postgres_url, f"GRANT ALL ON SCHEMA public TO {role}")
    url, count = f"postgresql://{role}:p@127.0.0.1:{postgres.port}/{role}", 1000

    async def main():
        everyone = asyncio.Barrier(count)

        async def wait() -> str:
            await everyone.wait()
            return "all are here"

        async def run(number):
            session = await runtime.session(str(number))
            return (await session.run(f"wait {number}")).text

        async with Runtime(make_agent(tmp_path).replace(tools=[wait]), store=url) as runtime:
            texts = await asyncio.gather(*map(run, range(count)))
            sql = f"SELECT count(*) FROM pg_stat_activity WHERE usename = '{role}'"
            return texts, query(postgres_url, sql)[0][0]

    texts, connections = asyncio.run(main())
    assert texts == [f"did wait {number}" for number in range(count)]
    assert 2 <= connections <= 10
    assert "too many connections" not in postgres.log()


def test_restarts_of_the_server_lose_and_double_nothing(
    driver, agent, postgres, postgres_url, tmp_path
):
    runtimes, enough = [driver.runtime(agent, store=postgres_url) for _ in "ab"], threading.Event()

    def converse(runtime, name, who):
        session, sent = runtime.session(name), []
        while not enough.is_set():
            sent.append(f"charge {who}{len(sent)}")
            assert session.run(sent[-1]).text == f"did {sent[-1]}"
        return sent

    talks = {
        (name, who): start(converse, runtime, name, who)
        for name in "stuv"
        for who, runtime in zip("ab", runtimes, strict=True)
    }

    def let_them_talk():
        goal = len(charges(tmp_path)) + 20
        eventually(lambda: len(charges(tmp_path)) >= goal)

    try:
        for _ in range(2):
            let_them_talk()
            postgres.restart()
        let_them_talk()
    finally:
        enough.set()
    sent = {key: talk.result(60) for key, talk in talks.items()}
    for (name, who), own in sent.items():
        session = runtimes[0].session(name)
        assert [each for each in prompts(session) if each.startswith(f"charge {who}")] == own
        check_recording(session.recording())
    assert list(charges(tmp_path).values()) == [1] * sum(map(len, sent.values()))


def test_a_runtime_that_has_lost_a_session_unawares_posts_its_next_prompt(
    driver, agent, postgres_url, tmp_path
):
    loser = driver.session(agent, store=postgres_url)
    loser.send("wait")
    eventually(lambda: is_waiting(tmp_path))
    query(postgres_url, "UPDATE lash_sessions SET holder = NULL")  # as when its lease runs out
    assert driver.runtime(agent, store=postgres_url).resume_abandoned() == ["s"]
    loser.send("next")
    let_go(tmp_path)
    assert loser.wait_idle(timeout=60)
    assert prompts(loser) == ["wait", "next"]
    check_recording(loser.recording())


def test_a_runtime_that_has_lost_a_session_unawares_refuses_nothing_for_that(
    agent, postgres_url, tmp_path
):
    # With no workers nothing polls, just as nothing does in a process that is frozen.
    with sync.Runtime(agent, store=postgres_url, workers=0) as frozen:
        loser = frozen.session("s")
        loser.send("risky")
        query(postgres_url, "UPDATE lash_sessions SET holder = NULL")
        with sync.Runtime(agent, store=postgres_url) as heir:
            (question,) = heir.session("s").resume().questions
        loser.answer(question.id, True)
        assert loser.resume().text == "did risky"
