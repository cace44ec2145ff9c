"""`subscribe(live=True)`: the past, the reply so far and what follows, with no gap or repeat."""

import threading

import pytest

from lash_drivers import Agent
from lash_drivers._schedulers.threads import _ThreadIo
from lash_drivers._sessions.live import LiveSession
from lash_drivers.sync import Runtime
from lash_drivers.testing import FunctionModel, ScriptedTurn
from lash_py import AssistantMessage, ConfigError, Delta, SessionNotFound, TurnResult
from tests.support.behaviour import scripted
from tests.support.drivers import PATIENCE, start

WORDS = [f"{n} " for n in range(1000)]


def speaker(*script):
    """Make an agent that says the words and deltas of `script`, and calls its functions."""

    def reply(request):
        for each in script:
            if callable(each):
                each()
            else:
                yield Delta(each) if isinstance(each, str) else each
        yield AssistantMessage("".join(each for each in script if isinstance(each, str)))

    return Agent(FunctionModel(reply))


def to_the_end(steps):
    """Read a turn, with a delta as its text and a step as its index."""
    seen = []
    for step in steps:
        seen.append(step.item.text if step.index is None else step.index)
        if isinstance(step.item, TurnResult):
            break
    return seen


@pytest.mark.parametrize(("first", "past"), [(0, [0]), (1, []), (None, [])])
def test_a_late_reader_gets_the_past_then_the_reply_so_far_then_the_rest(driver, gate, first, past):
    thinking = [Delta(text, kind="thinking") for text in ("Hm", "m.")]
    session = driver.session(speaker(*thinking, "It ", "is ", gate.hold, "five", "."))
    session.send("go")
    gate.reached()
    with session.subscribe(start=first, live=True) as steps:
        gate.open()
        assert to_the_end(steps) == [*past, "Hmm.", "It is ", "five", ".", 1, 2]


def test_a_slow_reader_goes_on_from_the_word_that_it_had_reached(driver, gate):
    session = driver.session(speaker(*WORDS, gate.hold, "end"))
    with session.subscribe(start=0, live=True) as steps:
        session.send("go")
        gate.reached()
        early = [next(steps) for _ in range(257)]
        assert "".join(step.item.text for step in early[1:]) == "".join(WORDS)
        gate.open()
        assert to_the_end(steps) == ["end", 1, 2]


def test_a_slow_reader_gets_finished_replies_from_the_store(driver):
    session = driver.session(speaker(*WORDS))
    with session.subscribe(start=0, live=True) as steps:
        session.run("one")
        session.run("two")
        assert to_the_end(steps) == [0, *WORDS[:255], 1, 2]
        assert to_the_end(steps) == [3, 4, 5]


@pytest.mark.parametrize("live", [False, True])
def test_a_reader_of_a_deleted_session_gets_nothing_of_the_next_with_that_id(live):
    with Runtime(speaker("Hello.")) as runtime:
        old = runtime.session("s")
        old.run("old")
        with old.subscribe(start=0, live=live) as steps:
            runtime.delete("s")
            runtime.session("s").run("new")
            for read in lambda: next(steps), old.recording, lambda: old.fork(after_turn=1):
                with pytest.raises(SessionNotFound):
                    read()


def test_a_failed_attempt_is_not_in_the_reply_so_far(driver):
    session = driver.session(scripted(ScriptedTurn().text("lost").fail("auth")))
    session.send("go")
    assert session.wait_idle(timeout=PATIENCE)
    with session.subscribe(start=0, live=True) as steps:
        assert "lost" not in to_the_end(steps)


def test_a_cancelled_reply_comes_once(driver, gate):
    session = driver.session(speaker("Half", gate.hold))
    session.send("go")
    gate.reached()
    session.cancel()
    with session.subscribe(start=0, live=True) as steps:
        assert to_the_end(steps) == [0, 1, 2]


def test_a_start_that_is_yet_to_come_skips_the_deltas_before_it(driver, gate):
    session = driver.session(speaker("a", gate.hold, "b"))
    session.send("one")
    gate.reached()
    with session.subscribe(start=2, live=True) as steps:
        gate.open()
        assert to_the_end(steps) == [2]
        session.send("two")
        assert to_the_end(steps) == [3, "a", "b", 4, 5]


def test_another_process_gives_whole_steps(tmp_path, gate):
    agent, path = speaker("a", gate.hold, "b"), tmp_path / "shared.db"
    with Runtime(agent, store=path) as one, Runtime(agent, store=path) as two:
        one.session("s").send("go")
        gate.reached()
        with two.session("s").subscribe(start=0, live=True) as steps:
            gate.open()
            assert to_the_end(steps) == [0, 1, 2]


@pytest.mark.parametrize("on_disk", [False, True])
def test_readers_who_join_at_any_moment_each_see_one_story(tmp_path, on_disk):
    begun = threading.Event()
    agent = speaker(begun.set, *WORDS[:300])

    def read(steps):
        indexes, text = [], ""
        with steps:
            for step in steps:
                if step.index is None:
                    text += step.item.text
                    continue
                whole = step.item.text if type(step.item) is AssistantMessage else ""
                assert whole.startswith(text)
                indexes, text = [*indexes, step.index], ""
                if step.index == 29:
                    break
        return indexes

    with Runtime(agent, store=tmp_path / "a.db" if on_disk else None) as runtime:
        session, readers = runtime.session(), []
        for _ in range(10):
            begun.clear()
            session.send("go")
            assert begun.wait(PATIENCE)
            readers.append(start(read, session.subscribe(start=0, live=True)))
        assert [each.result(PATIENCE) for each in readers] == [list(range(30))] * 10


def test_a_reader_that_drains_its_buffer_just_as_it_overflows_is_not_left_asleep(monkeypatch):
    overflowed, asleep = threading.Event(), threading.Event()

    def meanwhile(live):
        if not overflowed.is_set():
            overflowed.set()
            assert asleep.wait(PATIENCE)
        return unfinished_replies(live)

    def dozing(io, watch):
        asleep.set()
        doze(io, watch)

    def read(steps):
        assert overflowed.wait(PATIENCE)
        return to_the_end(steps)

    unfinished_replies, doze = LiveSession.unfinished_replies, _ThreadIo.doze
    with Runtime(speaker(*WORDS[:300])) as runtime:
        session = runtime.session()
        reader = start(read, session.subscribe(live=True))
        monkeypatch.setattr(LiveSession, "unfinished_replies", meanwhile)
        monkeypatch.setattr(_ThreadIo, "doze", dozing)
        session.run("go")
        assert reader.result(PATIENCE)[-1] == 2


def test_the_stream_ends_when_the_runtime_closes():
    with Runtime(speaker("a")) as runtime:
        steps = runtime.session().subscribe(start=0, live=True)
    assert list(steps) == []


def test_a_start_that_is_no_index_is_refused(driver):
    with pytest.raises(ConfigError, match="a step's index"):
        driver.session(speaker("a")).subscribe(start=-1, live=True)
