"""Effects, requests and callers: each is answered once, and something can always move."""

from __future__ import annotations

from collections import Counter
from typing import Any

from lash_py import effects, events
from lash_py._values.messages import Message
from lash_py._values.model import Purpose
from lash_py._values.rules import Rule
from lash_py._values.session import GoalStatus, QuestionKind, TurnResult, TurnStatus
from lash_py.machine.state import State
from lash_py.testing._invariants.ledger import Answer, Ledger, Numbered, SeenRun, Watcher, require

_Keyed = events.Prompted | events.Resumed | events.RetryRequested | events.CompactionRequested


class WorkWatcher(Watcher):
    def __init__(self, ledger: Ledger, start: State) -> None:
        super().__init__(ledger, start)
        self.last_id = start.effect_count
        self.owed = dict.fromkeys(start.callers)
        self.keys = {*start.callers, *start.archive.outcomes}
        # Told to wait, so they may be sent again. Whether one has ended since does not show.
        self.paused = {k for k, r in start.archive.outcomes.items() if r.status == "waiting"}
        self.rewinds = set(start.archive.rewinds)
        self.rejoined: set[str] = set()
        self.requests = Counter((each.asker, each.ticket) for each in start.waiters.values())
        self.salvaged = False

    def is_late(self, event: events.Event) -> bool:
        ledger = self.ledger
        if isinstance(event, Answer | events.ModelStreamed):
            return event.id not in ledger.pending
        if isinstance(event, events.TaskFinished | events.TaskFailed):
            return not ledger.is_executing(event.task_id)
        if isinstance(event, events.ToolProgressed):
            return event.id not in ledger.pending and event.id not in ledger.running
        if isinstance(event, events.TaskReported):
            return event.task_id not in ledger.running
        if isinstance(event, events.Answered):
            return event.question_id not in ledger.questions
        if isinstance(event, events.RewindRequested):
            return event.key in self.rewinds
        if isinstance(event, events.AlarmRang):
            return ledger.due_at is None or event.at < ledger.due_at
        return isinstance(event, _Keyed) and event.key in self.keys and not self.may_rejoin(event)

    def may_rejoin(self, event: events.Event) -> bool:
        is_paused = isinstance(event, _Keyed) and event.key in self.paused
        return is_paused and Rule.KEYS_OUTLAST_WAITING.holds_under(self.ledger.rules)

    def rejoin(self, event: events.Event, caused: list[effects.Effect]) -> None:
        assert isinstance(event, _Keyed) and event.key is not None
        self.rejoined.add(event.key)
        again = [
            each
            for each in caused
            if isinstance(each, effects.Publish) and isinstance(each.item, Message)
        ]
        require(not again, "one return", "{!r} was sent again, and began a turn", event.key)

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, _Keyed) and event.key is not None:
            self.keys.add(event.key)
            self.owed[event.key] = None
        elif isinstance(event, events.RewindRequested) and event.key is not None:
            self.rewinds.add(event.key)
        elif isinstance(event, events.Requested):
            self.requests[event.id, event.ticket] += 1
        elif isinstance(event, events.Recovered):
            live = {task.id for task in event.live}
            self.requests = Counter({k: n for k, n in self.requests.items() if k[0] in live})
            self.salvaged = False

    def on_effect(self, event: events.Event, effect: effects.Effect) -> None:
        if isinstance(effect, Numbered):
            fresh = effect.id > self.last_id
            require(fresh, "fresh ids", "effect id {} came after {}", effect.id, self.last_id)
            self.last_id = effect.id
            self._belongs_to_a_turn(effect)
        elif type(effect) is effects.Abort:
            known = effect.id in self.ledger.pending
            require(known, "fresh ids", "effect {} was aborted, but is not pending", effect.id)
        elif type(effect) is effects.Respond:
            asked = effect.id, effect.ticket
            require(self.requests[asked], "one response", "{} answers no open request", effect)
            self.requests -= Counter([asked])
        elif type(effect) is effects.Return:
            for key in effect.keys:
                is_owed = key in self.owed or key in self.rejoined
                require(is_owed, "one return", "{!r} is not owed a result", key)
                self.owed.pop(key, None)
                self.rejoined.discard(key)
                self.paused.discard(key)
            if effect.result.status is TurnStatus.WAITING:
                self.paused.update(effect.keys)
                require(effect.result.questions, "one return", "it is waiting for no question")

    def _belongs_to_a_turn(self, effect: Numbered) -> None:
        if type(effect) is effects.CallModel and effect.request.purpose is Purpose.TURN:
            run_id, turn = effect.request.run_id, effect.request.turn
        elif isinstance(effect, effects.CallTool | effects.RunScript):
            run_id, turn = effect.run_id, effect.turn
        else:
            return
        is_open = self.ledger.runs[run_id].turn == turn
        require(is_open, "one ending", "turn {} of {} started work after its end", turn, run_id)

    def on_item(self, event: events.Event, run: SeenRun, item: Any) -> None:
        if type(item) is not TurnResult:
            return
        require(run.turn, "one ending", "turn {} of {} ended twice", run.ended, run.id)
        require(item.status is not TurnStatus.WAITING, "one ending", "a turn ended `waiting`")
        for each in self.ledger.pending.values():
            if type(each) is effects.CallModel and each.request.purpose is Purpose.TURN:
                left = each.request.run_id == run.id
            else:
                left = (
                    isinstance(each, effects.CallTool | effects.RunScript) and each.run_id == run.id
                )
            require(not left, "one ending", "a turn ended with effect {} in flight", each.id)

    def after(self, event: events.Event) -> None:
        ledger = self.ledger
        for asker, _ in self.requests:
            alive = ledger.is_executing(asker)
            require(alive, "one response", "{!r} ended with a request unanswered", asker)
        if ledger.pending or ledger.spawned or any(t.outside for t in ledger.running.values()):
            return
        if ledger.due_at is not None and (ledger.in_turn or not ledger.questions):
            return  # a turn may be waiting for the alarm as well as for its questions
        if ledger.questions:
            attended = any(agent.attended for agent in ledger.agents.values())
            # A recovery question can be withdrawn unseen, and a new spec releases nobody.
            certain = any(q.kind is not QuestionKind.RECOVERY for q in ledger.questions.values())
            if certain and not attended and not isinstance(event, events.Configured):
                waiting = list(self.owed)
                require(not waiting, "one return", "{} were not told of the questions", waiting)
            return
        stuck = "{} has nothing left to wait for"
        require(not ledger.in_turn, "never stuck", stuck, f"the turn of {list(ledger.in_turn)}")
        require(not ledger.running, "never stuck", stuck, f"task {list(ledger.running)}")
        if not self.salvaged:
            require(not self.owed, "one return", "{} never got a result", list(self.owed))
            active = ledger.goal is not None and ledger.goal.status is GoalStatus.ACTIVE
            require(not active, "never stuck", stuck, "the active goal")

    def forget(self) -> None:
        self.requests.clear()
        self.salvaged = True


class CrashWatcher(Watcher):
    """Follows each attempt at a reply, a call or a task through the crashes that cut it off."""

    def __init__(self, ledger: Ledger, start: State) -> None:
        super().__init__(ledger, start)
        self.counts: dict[object, int] = {}
        self.running: dict[int | str, object] = {}  # the attempts, by effect or task

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Recovered):
            for task in event.live:
                self.running.pop(task.id, None)
            cut = self.running.values() if event.crashed else ()
            self.counts = {each: self.counts.get(each, 0) + 1 for each in cut}
            self.running = {}
        elif isinstance(event, events.Unstarted):
            self.running = {k: each for k, each in self.running.items() if k not in event.ids}

    def on_effect(self, event: events.Event, effect: effects.Effect) -> None:
        key: int | str
        attempt: object
        match effect:
            case effects.CallTool(id=key):
                attempt = effect.call.id, effect.attempt
            case effects.RunScript(id=key):
                attempt = effect.script_id, effect.delivered[:1]
            case effects.SpawnTask(task=task):
                key, attempt = task.id, (task.id, effect.attempt)
            case effects.CallModel(id=key, request=asked) if asked.purpose is Purpose.TURN:
                attempt = asked.run_id, asked.turn, asked.call_number, asked.attempt
            case _:
                return
        again = self.counts.get(attempt, 0) >= 3
        require(not again, "no crash loop", "{} began again after three crashes", attempt)
        self.running[key] = attempt

    def after(self, event: events.Event) -> None:
        self.running = {k: each for k, each in self.running.items() if self.ledger.is_executing(k)}
