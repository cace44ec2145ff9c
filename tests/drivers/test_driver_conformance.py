"""The project's drivers pass the conformance suite, and broken ones do not."""

import time
import uuid
from collections import deque
from contextlib import closing

import pytest

from lash_drivers import Performer, StoredMachine
from lash_drivers.testing import Driver
from lash_drivers.testing.conformance import DriverConformance
from lash_py import Allow, Machine, effects, events, from_data, jsonio


class TestRuntimes(DriverConformance):
    @pytest.fixture(autouse=True)
    def choose(self, driver):
        self.name, self.options = driver.name, {}

    def run(self, agent, store, session_id, prompt):
        with closing(Driver(self.name)) as driver:
            session = driver.session(agent, session_id, store=store, **self.options)
            return session.resume() if prompt is None else session.run(prompt)


class TestInline(TestRuntimes):
    @pytest.fixture(autouse=True)
    def choose(self):
        self.name, self.options = "sync", {"workers": 0}


class TestOwnLoop(DriverConformance):
    """A driver made of public names alone."""

    concurrent = False
    test_a_tool_that_times_out_is_told_to_stop = test_a_tools_request_gets_its_response = None

    def run(self, agent, store, session_id, prompt):
        key = uuid.uuid4().hex
        first = events.Prompted(prompt, key=key) if prompt else events.Resumed(key=key)
        with StoredMachine(store, session_id, agent.spec) as self.stored:
            self.performer = Performer(agent, self.stored)
            todo = deque([*self.recover(), *self.take_mail(), *self.handle(first)])
            while todo:
                match effect := todo.popleft():
                    case effects.Return() if key in effect.keys:
                        return effect.result
                    case effects.StartTimer() if effect in self.stored.machine.pending:
                        if len(self.stored.machine.pending) > 1:
                            todo.append(effect)
                        else:
                            todo += self.handle(self.wait(effect))
                    case effects.CallModel() | effects.CallTool() | effects.Check():
                        todo += self.handle(self.perform(effect))
                    case effects.SpawnTask():
                        todo += self.handle(self.perform(effect))
        raise AssertionError("no result came")

    def handle(self, event):
        return self.stored.handle(event, time.time())

    def recover(self):
        return self.handle(events.Recovered())

    def take_mail(self):
        return self.stored.take_mail(time.time())

    def perform(self, effect):
        return self.performer.perform(effect)

    def wait(self, timer):
        time.sleep(max(0, timer.deadline - time.time()))
        return events.TimerFired(timer.id)


class Sound(TestOwnLoop):
    __test__ = False


class StartsBeforeItCommits(Sound):
    def handle(self, event):
        trial = Machine.restore(self.stored.machine.snapshot())
        calls = [e for e in trial.handle(event, time.time()) if isinstance(e, effects.CallTool)]
        self.early = {each.id: self.performer.perform(each) for each in calls}
        return super().handle(event)

    def perform(self, effect):
        return self.early.get(effect.id) or super().perform(effect)


class PerformsTwice(Sound):
    def perform(self, effect):
        super().perform(effect)
        return super().perform(effect)


class RerunsAfterACrash(Sound):
    def recover(self):
        return self.stored.machine.pending


class KeepsItsLetters(Sound):
    def take_mail(self):
        letters = self.stored.session.store.inbox(self.stored.session.id)
        posted = [from_data(jsonio.loads(each.event)) for each in letters]
        return [effect for event in posted for effect in self.handle(event)]


class Hurries(Sound):
    def wait(self, timer):
        return events.TimerFired(timer.id)

    def handle(self, event):
        return self.stored.handle(event, 1000.0)


class SkipsHooks(Sound):
    def perform(self, effect):
        if isinstance(effect, effects.Check):
            return events.Checked(effect.id, Allow())
        return super().perform(effect)


class HidesFailures(Sound):
    def perform(self, effect):
        event = super().perform(effect)
        return events.ToolFinished(event.id, "") if isinstance(event, events.ToolFailed) else event


class Forgets(Sound):
    def run(self, agent, store, session_id, prompt):
        if store.info(session_id):
            store.delete(session_id)
        return super().run(agent, store, session_id, prompt)


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (StartsBeforeItCommits, "an_effect_is_committed_before_it_starts"),
        (StartsBeforeItCommits, "nothing_starts_after_a_failed_commit"),
        (PerformsTwice, "each_effect_is_performed_once"),
        (RerunsAfterACrash, "after_a_crash_only_a_repeatable_call_runs_again"),
        (KeepsItsLetters, "an_answer_in_the_inbox_is_applied_once"),
        (Hurries, "a_timer_does_not_fire_early"),
        (SkipsHooks, "a_call_that_a_hook_denies_does_not_run"),
        (HidesFailures, "what_goes_wrong_in_a_call_is_its_result"),
        (Forgets, "the_next_prompt_goes_on_from_the_store"),
    ],
)
def test_each_rule_catches_a_driver_that_breaks_it(broken, rule):
    with pytest.raises(AssertionError):
        getattr(broken(), f"test_{rule}")()
