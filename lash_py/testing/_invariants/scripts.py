"""Scripts: each gets its results once and in order, and none outlives a call that is in doubt."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any

from attrs import Factory, define

from lash_py import effects, events
from lash_py._values.messages import ErrorKind, ToolCall, ToolResult
from lash_py._values.session import TaskStatus
from lash_py.machine.state import State
from lash_py.testing._invariants.ledger import Ledger, SeenRun, Watcher, require

FAITHFUL = "scripts are faithful"


@define(slots=False)
class _Seen:
    calls: set[int] = Factory(set)  # their numbers; any other number is a sleep's
    arrived: list[int] = Factory(list)  # those with a result that the script has yet to take
    count: int = 0


def _number(call_id: str) -> int:
    return int(call_id.rpartition(".")[2])


class ScriptWatcher(Watcher):
    def __init__(self, ledger: Ledger, start: State) -> None:
        super().__init__(ledger, start)
        self.scripts: dict[str, _Seen] = {}
        self.asked_for: dict[str, ToolCall] = {}  # by the event in hand, under their due ids
        self.in_doubt: set[str] = set()  # scripts that the event in hand must stop
        for run in start.runs.values():
            for live in run.turn.batch.scripts if run.turn and run.turn.batch else ():
                assert run.turn and run.turn.batch
                script_id = run.turn.batch.calls[live.index].call.id
                made = (x for each in start.archive.scripts[script_id].wakings for x in each.calls)
                calls = {_number(each.id) for each in made if isinstance(each, ToolCall)}
                arrived = [number for number in live.arrived if number in calls]
                self.scripts[script_id] = _Seen(calls, arrived, live.count)

    def on_event(self, event: events.Event) -> None:
        self.asked_for, answered = {}, self.ledger.answered
        if isinstance(event, events.ScriptRan) and isinstance(answered, effects.RunScript):
            seen = self.scripts[answered.script_id]
            seen.arrived = [each for each in seen.arrived if each not in answered.delivered]
            if event.value is None and event.error is None:
                for each in event.calls:
                    seen.count += 1
                    if isinstance(each, ToolCall):
                        self.asked_for[f"{answered.script_id}.{seen.count}"] = each

    def on_effect(self, event: events.Event, effect: effects.Effect) -> None:
        if type(effect) is effects.RunScript:
            self._wake(effect)
        elif type(effect) is effects.UpdateTask and isinstance(event, events.TaskFailed):
            task = effect.task
            if task.id == event.task_id and task.status is TaskStatus.FAILED:
                is_due = event.in_doubt and bool(task.call and task.call.script_id)
                require(task.in_doubt == is_due, "run once", "{} is wrongly marked", task.id)
        elif type(effect) is effects.CallTool:
            call, settings = effect.call, self.ledger.agents[effect.agent_id].scripts
            is_never = settings and any(fnmatchcase(call.name, each) for each in settings.never)
            is_only = settings and any(fnmatchcase(call.name, each) for each in settings.only)
            is_barred = is_never if call.script_id else is_only and not is_never
            require(not is_barred, "no call without leave", "{} ran from the wrong place", call.id)

    def _wake(self, effect: effects.RunScript) -> None:
        name = effect.script_id
        require(name in self.ledger.runs[effect.run_id].calls, FAITHFUL, "{} has ended", name)
        for each in self.ledger.pending.values():
            is_twin = type(each) is effects.RunScript and each.script_id == name
            require(not is_twin, FAITHFUL, "{} ran twice at once", name)
        seen = self.scripts.setdefault(name, _Seen())
        given = [number for number in effect.delivered if number in seen.calls]
        require(given == seen.arrived, FAITHFUL, "{} got {}, not {}", name, given, seen.arrived)

    def on_item(self, event: events.Event, run: SeenRun, item: Any) -> None:
        if type(item) is ToolCall and item.script_id:
            wanted = self.asked_for.pop(item.id, None)
            is_its_own = wanted and (wanted.name, wanted.arguments) == (item.name, item.arguments)
            require(is_its_own, FAITHFUL, "no script asked for {}", item.id)
            self.scripts[item.script_id].calls.add(_number(item.id))
        elif type(item) is ToolResult and item.script_id:
            self.scripts[item.script_id].arrived.append(_number(item.call_id))
            if item.error is ErrorKind.INTERRUPTED:
                self.in_doubt.add(item.script_id)
            elif item.name == "wait_task" and item.error is None:
                self._check_outcome(item)
        elif type(item) is ToolResult and item.call_id in self.scripts:
            del self.scripts[item.call_id]
            self.in_doubt.discard(item.call_id)
            left = [each.id for each in run.calls.values() if each.script_id == item.call_id]
            require(not left, FAITHFUL, "{} outlived their script", left)

    def _check_outcome(self, wait: ToolResult) -> None:
        for task in self.ledger.tasks.values():
            is_its_own = task.call and task.call.script_id == wait.script_id
            if is_its_own and task.in_doubt and not task.repeatable:
                is_read = wait.text.startswith(f'{{"task_id":"{task.id}"')
                require(not is_read, "run once", "a script read of {}, which is in doubt", task.id)

    def after(self, event: events.Event) -> None:
        require(not self.in_doubt, "run once", "{} went on after an interruption", self.in_doubt)

    def forget(self) -> None:
        self.scripts.clear()
