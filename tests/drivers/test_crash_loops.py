"""Work that keeps killing its process is given up, and only that work."""

import threading
from unittest.mock import patch

from lash_drivers import Agent, Host, MemoryStore, StoredSession, ToolContext, Work, tool
from lash_drivers._sessions import probation
from lash_drivers.testing import FunctionModel
from lash_py import AssistantMessage, StoreError, ToolCall, ToolResult
from tests.support.behaviour import outcomes
from tests.support.drivers import PATIENCE, start


class Mortal(MemoryStore):
    """Once its process is `dead`, nothing more is written, not even a last checkpoint."""

    dead = False

    def commit(self, lease, commit):
        if self.dead:
            raise StoreError("dead")
        super().commit(lease, commit)


class World:
    """Each session's one call is repeatable, and hangs unless the session is among `ends`."""

    def __init__(self, driver):
        self.driver, self.store, self.ends, self.started = driver, Mortal(), set(), []
        self.starts = threading.Semaphore(0)

        def reply(request):
            is_result = isinstance(request.messages[-1], ToolResult)
            return AssistantMessage("Done." if is_result else [ToolCall("work")])

        self.agent = Agent(FunctionModel(reply), tools=[tool(self.work, repeatable=True)])

    def work(self, ctx: ToolContext) -> str:
        self.started.append(ctx.session_id)
        self.starts.release()
        if ctx.session_id not in self.ends:
            ctx.wait_cancelled()
        return "ok"

    def live(self, starts, *, prompts=(), crash=True):
        """Run one process until so many calls have started, and say whose they were."""
        self.started, self.store.dead = [], False
        runtime = self.driver.runtime(self.agent, store=self.store)
        for each in prompts:
            runtime.session(each).send("Go.")
        resumed = runtime.resume_abandoned()
        if self.driver.is_inline:  # nothing runs unless somebody waits
            start(lambda: [runtime.session(each).wait_idle() for each in [*prompts, *resumed]])
        for _ in range(starts):
            assert self.starts.acquire(timeout=PATIENCE)
        self.store.dead = crash
        runtime.close()
        return sorted(self.started)

    def finish(self, session_id):
        self.store.dead = False
        session = self.driver.session(self.agent, session_id, store=self.store)
        assert session.resume().text == "Done."
        return outcomes(session)


def test_work_that_three_crashes_have_cut_off_is_not_started_again(anywhere):
    world = World(anywhere)
    assert [world.live(1, prompts="a"), world.live(1), world.live(1)] == [["a"]] * 3
    assert (world.finish("a"), world.started) == (["interrupted"], ["a"])
    assert "crash" in StoredSession(world.store, "a").machine.messages[2].text


def test_a_clean_close_is_no_crash(anywhere):
    world = World(anywhere)
    world.live(1, prompts="a")
    for crash in True, False, True, True, False, False, False:
        assert world.live(1, crash=crash) == ["a"]
    world.ends.add("a")
    assert world.finish("a") == ["ok"]


def test_sessions_that_died_beside_it_are_not_given_up(anywhere):
    world = World(anywhere)
    assert world.live(3, prompts="abc") == world.live(3) == list("abc")
    world.ends.add("a")
    assert world.live(2) == ["a", "b"]  # one at a time: c has not run at the third crash
    world.ends.add("c")
    assert [world.finish(each) for each in "abc"] == [["ok"], ["interrupted"], ["ok"]]


def test_a_suspect_that_runs_for_long_is_acquitted_and_holds_up_no_other(anywhere, monkeypatch):
    monkeypatch.setattr(probation, "PROBATION_SECONDS", 0)
    world = World(anywhere)
    assert world.live(2, prompts="ab") == world.live(2) == world.live(2) == ["a", "b"]
    world.ends.add("a")
    assert [world.finish(each) for each in "ab"] == [["ok"], ["interrupted"]]


def test_the_runtimes_of_one_process_take_turns_too(concurrent):
    first, second = World(concurrent), World(concurrent)
    for world in first, second:
        assert world.live(1, prompts="a") == world.live(1) == ["a"]
    first.store.dead = second.store.dead = False
    first.started, second.started = [], []
    (one := concurrent.runtime(first.agent, store=first.store)).resume_abandoned()
    assert first.starts.acquire(timeout=PATIENCE)
    second.ends.add("a")
    (other := concurrent.runtime(second.agent, store=second.store)).resume_abandoned()
    assert not other.session("a").wait_idle(timeout=0.01)
    assert second.started == []
    one.session("a").cancel()
    assert other.session("a").wait_idle(timeout=PATIENCE)
    assert outcomes(other.session("a")) == ["ok"]


def test_a_suspect_whose_host_is_not_polled_holds_up_the_others_only_for_a_time(concurrent):
    def names(host, now):
        return [each.name for each in host.poll(now) if type(each) is Work]

    world = World(concurrent)
    assert world.live(2, prompts="ab") == world.live(2) == ["a", "b"]
    world.store.dead = False
    first, second = (Host(world.agent, store=world.store, session_id=each) for each in "ab")
    with first, second:
        assert names(first, 0) == ["work"]
        assert [names(second, now) for now in (0, 1, 59, 62)] == [[], [], [], ["work"]]


def test_a_host_that_waits_its_turn_does_not_take_the_lease_in_every_frame(concurrent):
    world = World(concurrent)
    assert world.live(2, prompts="ab") == world.live(2) == ["a", "b"]
    world.store.dead = False
    first, second = (Host(world.agent, store=world.store, session_id=each) for each in "ab")
    with first, second, patch.object(world.store, "acquire", wraps=world.store.acquire) as acquire:
        first.poll(0)
        for frame in range(5):
            second.poll(frame / 60)
        assert acquire.call_count == 2
