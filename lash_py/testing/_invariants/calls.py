"""Tool calls: each has one result, runs only with leave, and runs again only where that is safe."""

from __future__ import annotations

import json
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any

from attrs import define

from lash_py import effects, events
from lash_py._values.messages import ErrorKind, ToolCall, ToolResult
from lash_py._values.model import Purpose
from lash_py._values.rules import Rule
from lash_py._values.session import QuestionKind, Rewound, Task, TurnResult
from lash_py._values.spec import Gate, Policy, ToolSpec
from lash_py._values.verdicts import Approve, Deny, NeedsApproval
from lash_py.machine.state import State
from lash_py.requests import OfferTools, StartRun
from lash_py.testing._invariants.ledger import Ledger, SeenRun, Watcher, require

LEAVE = "no call without leave"
_CUT_SHORT = ErrorKind.CANCELLED, ErrorKind.TIMEOUT, ErrorKind.INTERRUPTED


@define(slots=False)
class _Seen:
    checked: bool = False
    concern: bool = False
    approved: bool = False
    refused: bool = False
    started: bool = False
    started_before: bool = False  # the latest attempt aside
    may_repeat: bool = False
    one_spec: bool = True  # the tools have not changed since it was made


def _listed(policy: Policy, name: str) -> str | None:
    lists = {"deny": policy.deny, "ask": policy.ask, "allow": policy.allow}
    exact = [verdict for verdict, names in lists.items() if name in names]
    loose = [v for v, globs in lists.items() if any(fnmatchcase(name, each) for each in globs)]
    return next(iter(exact or loose), None)


def _exactly(name: str, arguments: dict[str, Any]) -> str:
    return f"{name} {json.dumps(arguments, sort_keys=True)}"


class CallWatcher(Watcher):
    sees_requests_as_made = True

    def __init__(self, ledger: Ledger, start: State) -> None:
        super().__init__(ledger, start)
        self.remembered = {
            (agent, each if isinstance(each, str) else _exactly(each.name, each.parse()))
            for agent, allowed in start.allowed.items()
            for each in allowed
        }
        # What became of the calls that were open at the start was not seen, so they are trusted.
        self.calls = {
            call_id: _Seen(checked=True, approved=True, may_repeat=True, one_spec=False)
            for run in ledger.runs.values()
            for call_id in run.calls
        }
        self.ids = set(self.calls)
        # The names that may mean another tool than the spec's.
        past = [mark.begun.overrides or {} for mark in start.archive.marks.all.values()]
        self.changed = {
            name for each in (start.overrides, *past) for tools in each.values() for name in tools
        }
        self.off = {
            agent: {name for name, level in each.items() if isinstance(level, str)}
            for agent, each in start.overrides.items()
        }
        # A script may call a tool that is only searchable.
        self.shelved = set(self.changed)
        self.own_name = start.spec.name
        self.narrowed = {  # by delegation: the only tools that its runs may call
            run.task_id: run.brief.tools for run in start.runs.values() if run.brief
        }

    def on_event(self, event: events.Event) -> None:
        answered, asked = self.ledger.answered, self.ledger.asked
        if isinstance(event, events.Checked) and isinstance(answered, effects.Check):
            if isinstance(answered.subject, ToolCall):
                seen = self.calls[answered.subject.id]
                seen.checked = True
                seen.concern = isinstance(event.verdict, NeedsApproval)
                seen.refused = isinstance(event.verdict, Deny)
        elif isinstance(event, events.ToolFailed) and isinstance(answered, effects.CallTool):
            self.calls[answered.call.id].may_repeat |= event.retryable
        elif isinstance(event, events.Answered) and asked and asked.call:
            seen, value = self.calls[asked.call.id], event.value
            if event.at is not None and asked.expires_at and asked.expires_at <= event.at:
                value = False
            is_yes = value is True or isinstance(value, Approve)
            seen.approved = asked.kind is QuestionKind.APPROVAL and is_yes
            seen.refused = not seen.approved
            if isinstance(value, Approve):
                seen.checked &= value.arguments is None
                if value.remember:
                    agent_id = self.ledger.runs[asked.run_id].agent_id
                    name = asked.call.name
                    given = asked.call.parse() if value.arguments is None else value.arguments
                    self.remembered.add((agent_id, _exactly(name, given) if value.exact else name))
        elif isinstance(event, events.Unstarted):
            for work in self.ledger.pending.values():
                if type(work) is effects.CallTool and work.id in event.ids:
                    seen = self.calls[work.call.id]
                    seen.started, seen.may_repeat = seen.started_before, True
        elif isinstance(event, events.Requested):
            self.changed.update(tool.name for tool in getattr(event.request, "offer", ()))
            self.changed.update(getattr(event.request, "withdraw", ()))
            self.changed.update(getattr(event.request, "shelve", ()))
            self.shelved.update(getattr(event.request, "shelve", ()))
        elif isinstance(event, events.Configured):
            for seen in self.calls.values():
                seen.one_spec = False
            self._rename(self.own_name, event.spec.name)

    def _rename(self, old: str, new: str) -> None:
        self.own_name = new
        if old != new and Rule.RENAME_KEEPS_SETTINGS.holds_under(self.ledger.rules):
            self.off[new] = set(self.off.get(old, ()))
            self.remembered = {
                (new if agent == old else agent, name)
                for agent, name in self.remembered
                if agent != new
            }

    def _switch(self, asker: int | str, request: OfferTools) -> None:
        ledger = self.ledger
        if isinstance(asker, str):
            run = ledger.owner_of(ledger.tasks[asker])
        else:
            work = ledger.pending[asker]
            assert isinstance(work, effects.CallTool | effects.Check)
            run = ledger.runs[work.run_id]
        if not run.agent_id:  # a successor that has yet to show which agent it is
            self.off.clear()
        off = self.off.setdefault(run.agent_id, set())
        off -= {tool.name for tool in request.offer}
        off |= {*request.withdraw, *request.shelve}
        off -= set(request.restore)

    def on_effect(self, event: events.Event, effect: effects.Effect) -> None:
        if type(effect) is effects.CallTool:
            self._start(self.ledger.runs[effect.run_id], effect.call)
            self._take_slot(effect)
        elif type(effect) is effects.Check and isinstance(effect.subject, ToolCall):
            if seen := self.calls.get(effect.subject.id):
                seen.concern = False  # the hooks are asked afresh
        elif type(effect) is effects.Ask and effect.question.id not in self.ledger.questions:
            is_dated = effect.question.asked_at is not None
            is_due = Rule.QUESTIONS_ARE_DATED.holds_under(self.ledger.rules)
            is_again = type(event) is events.Recovered
            require(
                is_dated == is_due or is_again,
                "dated questions",
                "{} is not dated as its rules say",
                effect.question.id,
            )
        elif type(effect) is effects.SpawnTask:
            task = effect.task
            if task.background and task.call and task.launches == effect.attempt == 1:
                self._start(self.ledger.runs[effect.run_id], task.call)
        elif type(effect) is effects.CallModel and effect.request.purpose is Purpose.TURN:
            run = self.ledger.runs[effect.request.run_id]
            require(not run.calls, "balanced", "the model was called before {} ended", [*run.calls])
        elif type(effect) is effects.Respond and type(event) is events.Requested:
            is_served = (effect.id, effect.ticket, effect.error) == (event.id, event.ticket, None)
            if is_served and type(event.request) is OfferTools:
                self._switch(event.id, event.request)
            elif is_served and type(event.request) is StartRun and isinstance(effect.value, Task):
                self.narrowed[effect.value.id] = event.request.tools
        elif type(effect) is effects.UpdateTask and effect.task.id not in self.ledger.tasks:
            task, run = effect.task, self.ledger.owner_of(effect.task)
            if task.call and task.call.id in run.calls and run.agent_id:
                tool = self._tool(run, task.call.name)
                subjects = [getattr(each, "subject", None) for each in self.ledger.pending.values()]
                is_hooks = any(getattr(each, "id", "") == task.call.id for each in subjects)
                is_hooks |= task.parent != task.owner  # that of a task which a hook has started
                if tool and tool.agent_id and not (is_hooks or self.calls[task.call.id].started):
                    self._start(run, task.call)

    def _tool(self, run: SeenRun, name: str) -> ToolSpec | None:
        tools = () if name in self.changed else self.ledger.agents[run.agent_id].tools
        return next((tool for tool in tools if tool.name == name), None)

    def _start(self, run: SeenRun, call: ToolCall) -> None:
        require(call.id in run.calls, LEAVE, "{} ran, but is no open call", call.id)
        seen, name = self.calls[call.id], call.name
        own = self.ledger.agents[run.agent_id]
        above = [self.ledger.agents[each] for each in run.above if each != own.name]
        verdicts = {_listed(own.policy, name) or own.policy.default.value}
        verdicts |= {_listed(agent.policy, name) or "allow" for agent in above}
        require("deny" not in verdicts, LEAVE, "{} ran, though a policy denies {}", call.id, name)
        is_off = name in self.off.get(own.name, ()) and not (
            call.script_id and name in self.shelved
        )
        require(not is_off, LEAVE, "{} ran, though {} is switched off", call.id, name)
        only = self.narrowed.get(run.task_id)
        require(only is None or name in only, LEAVE, "{} ran in a run without {}", call.id, name)
        require(not seen.refused, LEAVE, "{} ran, though it was refused", call.id)
        if "ask" in verdicts or seen.concern:
            covers = {(own.name, name), (own.name, _exactly(name, call.parse()))}
            approved = seen.approved or covers & self.remembered
            require(approved, LEAVE, "{} ran before it was approved", call.id)
        if any(Gate.CALL in agent.gates for agent in (own, *above)):
            require(seen.checked, LEAVE, "{} ran before the hooks had seen it", call.id)

        tool = self._tool(run, name)
        safe = not seen.started or seen.may_repeat
        require(safe, "run once", "{} ran again, and {} is not repeatable", call.id, name)
        seen.started_before = seen.started
        seen.started, seen.may_repeat = True, tool is None or tool.repeatable
        self._keep_order(run, call)

    def _keep_order(self, run: SeenRun, call: ToolCall) -> None:
        earlier = list(takewhile(lambda each: each.id != call.id, run.calls.values()))
        earlier = [each for each in earlier if each.script_id == call.script_id]
        if earlier and self.calls[call.id].one_spec:
            tools = [self._tool(run, each.name) for each in (*earlier, call)]
            serial = any(tool and tool.serial for tool in tools)
            require(not serial, "serial order", "{} did not wait for {}", call.id, earlier[0].id)

    def _take_slot(self, effect: effects.CallTool) -> None:
        beside = [
            each.call.id
            for each in self.ledger.pending.values()
            if type(each) is effects.CallTool and each.run_id == effect.run_id
        ]
        limit = self.ledger.agents[effect.agent_id].limits.max_parallel_calls
        require(len(beside) < limit, "limits", "more than {} calls ran at once", limit)
        tool = self._tool(self.ledger.runs[effect.run_id], effect.call.name)
        if tool and tool.serial and effect.call.script_id and self.calls[effect.call.id].one_spec:
            require(not beside, "serial order", "{} did not wait for {}", effect.call.id, beside)
        require(effect.call.id not in beside, "run once", "{} ran twice at once", effect.call.id)

    def on_item(self, event: events.Event, run: SeenRun, item: Any) -> None:
        if type(item) is ToolCall:
            require(item.id and item.id not in self.ids, "fresh ids", "call id {!r}", item.id)
            self.ids.add(item.id)
            self.calls[item.id] = _Seen()
        elif type(item) is ToolResult:
            require(item.call_id in run.calls, "balanced", "{} is no open call", item.call_id)
            self._settle(event, item)
        elif type(item) is Rewound:  # the tools on offer have gone back too
            self.off.clear()
        elif type(item) is TurnResult:
            require(not run.calls, "balanced", "the turn ended before {} did", [*run.calls])

    def _settle(self, event: events.Event, result: ToolResult) -> None:
        seen, answered = self.calls.pop(result.call_id), self.ledger.answered
        for each in self.ledger.pending.values():
            running = type(each) is effects.CallTool and each.call.id == result.call_id
            require(not running, "cancel is final", "{} ended, but runs on", result.call_id)
        if isinstance(answered, effects.CallTool) and answered.call.id == result.call_id:
            if isinstance(event, events.ToolFinished) and result.full is None:
                kept = result.error is None and result.content == event.content
                require(kept, "balanced", "{} got a result that is not its own", result.call_id)
        elif seen.started and result.error in _CUT_SHORT and not seen.refused:
            honest = result.full is not None or "may or may not" in result.text
            require(honest, "cancel is final", "{} had started, but is not said to", result.call_id)

    def forget(self) -> None:
        self.calls.clear()
        self.off.clear()
