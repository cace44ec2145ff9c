"""The hooks' say: no answer or request gets past them, and what they deny stays denied."""

from __future__ import annotations

from typing import Any

from lash_py import effects, events
from lash_py._values.messages import AssistantMessage, ToolCall
from lash_py._values.model import Delta, ModelRequest, Purpose
from lash_py._values.revision import Revision, applied, extends, fault_of
from lash_py._values.rules import Rule
from lash_py._values.session import TurnResult, TurnStatus
from lash_py._values.spec import AgentSpec, Gate
from lash_py._values.verdicts import Allow, Deny
from lash_py.machine.state import State
from lash_py.testing._invariants.ledger import Ledger, SeenRun, Watcher, require

ANSWER, REQUEST, HELD = "no answer without leave", "no request without leave", "held text"
_NO_ANSWER = "", None


class GuardWatcher(Watcher):
    def __init__(self, ledger: Ledger, start: State) -> None:
        super().__init__(ledger, start)
        self.passed: dict[str, tuple[str, Any]] = {  # by run: its turn's text and output
            run.id: (turn.text, turn.output.value if turn.output else None)
            for run in start.runs.values()
            if (turn := run.turn) and turn.accepted
        }
        self.denials = {run.id: run.turn.denials for run in start.runs.values() if run.turn}
        self.sent: dict[str, ModelRequest] = {}  # by run: the last, if hooks saw it
        self.doomed = ""  # the run whose turn the event in hand must fail

    def _agent(self, run: SeenRun) -> AgentSpec:
        return self.ledger.agents.get(run.agent_id) or AgentSpec()

    def _is_guarded(self, run: SeenRun) -> bool:
        is_on = Rule.ANSWERS_ARE_GUARDED.holds_under(self.ledger.rules)
        return is_on and Gate.ANSWER in self._agent(run).gates

    def on_event(self, event: events.Event) -> None:
        check = self.ledger.answered
        if not (isinstance(event, events.Checked) and isinstance(check, effects.Check)):
            return
        run, verdict, subject = self.ledger.runs[check.run_id], event.verdict, check.subject
        if isinstance(verdict, Deny) and verdict.final and run.turn:
            self.doomed = "" if isinstance(subject, AssistantMessage) else run.id
        if not isinstance(subject, TurnResult):
            return
        if isinstance(verdict, Allow):
            replacement = event.text or "", event.output.value if event.output else None
            self.passed[run.id] = (
                (subject.text, subject.output) if event.text is None else replacement
            )
        elif (most := self._agent(run).limits.max_answer_retries) is not None:
            self.denials[run.id] = self.denials.get(run.id, 0) + 1
            if self.denials[run.id] > most and subject.status is TurnStatus.COMPLETED:
                self.doomed = run.id

    def on_item(self, event: events.Event, run: SeenRun, item: Any) -> None:
        text, output = self.passed.get(run.id, _NO_ANSWER)
        if isinstance(item, TurnResult):
            is_passed = item.text in ("", text) and item.output in (None, output)
            require(is_passed or not self._is_guarded(run), ANSWER, "{} did not pass", item)
            if run.id == self.doomed:
                is_marked = item.status is TurnStatus.FAILED and item.denied_by
                require(is_marked, ANSWER, "a denial ended a turn as {}", item)
                self.doomed = ""
            self.passed.pop(run.id, None)
            self.denials.pop(run.id, None)
        elif self._agent(run).holds_text:
            if isinstance(item, Delta | AssistantMessage):
                require(item.text in ("", text), HELD, "{!r:.80} was shown unpassed", item.text)
            elif isinstance(item, ToolCall) and item.name == "finish" and not item.script_id:
                require(not item.arguments, HELD, "the output {!r:.80} was shown", item.arguments)

    def on_effect(self, event: events.Event, effect: effects.Effect) -> None:
        root = self.ledger.root
        if type(effect) is effects.CallModel:
            self._on_request(event, effect)
        elif type(effect) is effects.Return and effect.result.status is TurnStatus.WAITING:
            is_passed = effect.result.text in ("", self.passed.get(root.id, _NO_ANSWER)[0])
            is_free = not (root.turn and self._is_guarded(root))
            require(is_passed or is_free, ANSWER, "{} did not pass", effect.result)

    def _on_request(self, event: events.Event, effect: effects.CallModel) -> None:
        request, checked = effect.request, self.ledger.checked_as(effect)
        is_for_turn = request.purpose is Purpose.TURN
        before = self.sent.pop(request.run_id, None) if is_for_turn else None
        if checked is None:
            is_free = Gate.REQUEST not in self.ledger.agents[request.agent_id].gates
            is_free |= request.purpose is Purpose.COMPLETION and self._may_be_a_hook_s(event)
            require(is_free, REQUEST, "effect {} was not checked", effect.id)
            return
        check = self.ledger.answered
        assert isinstance(event, events.Checked) and isinstance(check, effects.Check)
        require(isinstance(event.verdict, Allow), REQUEST, "effect {} was denied", effect.id)
        wanted = applied(event.revision or Revision(), checked, check.last_sent)
        is_wanted = wanted.replace(generation=request.generation, inherited=request.inherited)
        require(request == is_wanted, REQUEST, "effect {} is not as the hooks left it", effect.id)
        require(not fault_of(request), "balanced", "in effect {}, {}", effect.id, fault_of(request))
        if before is not None and before.generation == request.generation:
            require(extends(request, before), "append-only requests", "a generation changed")
        if is_for_turn:
            self.sent[request.run_id] = request

    def _may_be_a_hook_s(self, event: events.Event) -> bool:
        """A completion that the hooks on a request ask for is not checked, at any attempt."""
        pending = self.ledger.pending
        askers = [each for key, each in pending.items() if _may_have_asked(key, event)]
        return any(type(getattr(each, "subject", None)) is ModelRequest for each in askers)

    def after(self, event: events.Event) -> None:
        require(not self.doomed, ANSWER, "the turn of {} outlived its last denial", self.doomed)

    def forget(self) -> None:
        self.denials.clear()
        self.sent.clear()


def _may_have_asked(effect_id: int, event: events.Event) -> bool:
    return not isinstance(event, events.Requested) or event.id == effect_id
