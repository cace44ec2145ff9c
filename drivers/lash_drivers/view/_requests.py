"""What each model call was sent, in room that grows with the messages and not with the requests.

A *log* is all that a run has said, in the order of its history. A *link* is one message of a
request, with the link before it and its place in the log. A request is its last link, so requests
share whatever they start with. Links always hold the messages that were sent. The log only
explains them: what it has before them was summarised away, what it lacked was inherited, and
what it has in another form lost something after a refusal.

A request that hooks have seen is linked as it was sent. Its messages take their places from the
request that was checked, and one that a hook made up has none.

A message goes by a number: that of its published item, or `~n` for the nth of `unpublished`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from attrs import Factory, define, evolve

from lash_py import (
    AssistantMessage,
    Entry,
    Machine,
    Message,
    ModelRequest,
    Notice,
    NoticeKind,
    Purpose,
    ToolCall,
    ToolResult,
    effects,
    events,
    requests,
    to_data,
)
from lash_py.jsonio import dumps_text

_NONE = -1  # in place of a link, or of a place in a log
_HELD = "[held back]"  # all that a step has of a notice or an error, where an agent holds its text


@define
class _Log:
    number: int
    said: list[tuple[Message, int] | None] = Factory(list)  # None until a call's result comes
    awaited: dict[str, int] = Factory(dict)
    summary: tuple[Message, int] | None = None
    inherited: int = 0

    def add(self, message: Message, number: int) -> None:
        if isinstance(message, ToolResult) and message.call_id in self.awaited:
            self.said[self.awaited.pop(message.call_id)] = message, number
        elif not (isinstance(message, AssistantMessage) and message.is_empty):
            self.said.append((message, number))
            if _is_summary(message):
                self.summary = message, number
            # Results are published as they come, but enter the history in the order of the calls.
            for call in message.calls if isinstance(message, AssistantMessage) else ():
                self.awaited[call.id] = len(self.said)
                self.said.append(None)


@define
class _Chain:
    """How far a growing list of messages has been linked. `cut` messages of the log precede it."""

    length: int = 0
    link: int = _NONE
    cut: int = 0
    items: list[tuple[int, int]] = Factory(list)  # each message's number and place


class Requests:
    """Follows a recording's messages and model calls."""

    def __init__(self, machine: Machine, shown_runs: Iterable[str]) -> None:
        self.offers: list[dict[str, Any]] = []
        self._machine = machine
        self._ended_runs = {task.run_id for task in machine.tasks} - set(shown_runs)
        self._logs: list[_Log] = []
        self._run_logs: dict[str, _Log] = {}
        self._links: dict[tuple[int, int, int], int] = {}
        self._chains: dict[int, tuple[object, _Chain]] = {}
        self._unpublished: dict[tuple[Message, str], int] = {}  # with the author, which `==` skips
        self._offer_numbers: dict[object, int] = {}
        self._requests: list[dict[str, Any]] = []
        self._asked: dict[int, requests.Complete] = {}  # by its model call, or its retry's timer
        self._checked: dict[int, ModelRequest] = {}  # by the id of the check
        self._event: events.Event | None = None

    def hear(self, run_id: str, message: Message, item: int) -> None:
        """Take a message that a run has published."""
        if isinstance(message, AssistantMessage) and isinstance(self._event, events.Checked):
            return  # a held answer that has passed: its reply is in the log
        if isinstance(message, AssistantMessage) and isinstance(self._event, events.ModelReplied):
            whole = _unheld(message, self._event.message)
            message, item = whole, item if whole is message else self._number(whole)
        self._log_of(run_id).add(message, item)

    def rewind(self, run_id: str, dropped: int) -> None:
        """Give a run a shorter log. The requests that it has made keep the one that they had."""
        before, log = self._log_of(run_id), self._new_log()
        log.said = before.said[: max(len(before.said) - dropped, 0)]
        log.summary = next((x for x in reversed(log.said) if x and _is_summary(x[0])), None)
        log.inherited = min(before.inherited, len(log.said))
        self._run_logs[run_id] = log

    def trace(self, entry: Entry) -> None:
        """Follow a direct completion through its attempts, before the entry's calls are added."""
        self._event = entry.event
        for effect in entry.effects:
            if isinstance(effect, effects.Check) and isinstance(effect.subject, ModelRequest):
                self._checked[effect.id] = effect.subject
        match entry.event:
            case events.Requested(request=requests.Complete() as asked):
                pass
            case events.ModelFailed(id=key) | events.TimerFired(id=key) if key in self._asked:
                asked = self._asked.pop(key)
            case _:
                return
        for effect in entry.effects:
            if isinstance(effect, effects.CallModel | effects.StartTimer):
                self._asked[effect.id] = asked

    def add(self, call: effects.CallModel) -> dict[str, Any]:
        """Take a model call, and give what the page is told of its messages and its offer."""
        request = call.request
        checked = self._checked.get(self._event.id) if type(self._event) is events.Checked else None
        if checked and (checked.run_id, checked.purpose) == (request.run_id, request.purpose):
            request = checked
        if request.purpose is Purpose.TURN:
            log, memo = self._log_of(request.run_id), request.messages.memo
            # The views of one growing list share their memo. Holding it keeps its id its own.
            _, chain = self._chains.setdefault(id(memo), (memo, _Chain()))
            if len(request.messages) < chain.length:
                chain = _Chain()
        else:
            log, chain, asked = self._new_log(), _Chain(), self._asked.get(call.id)
            whole = asked.messages if asked else request.messages
            log.said = [(message, self._number(message)) for message in whole]
        self._extend(chain, log, request.messages)
        offer = self._offer(call.request)
        self._requests.append(
            {"id": call.id, "log": log.number, "link": chain.link, "cut": chain.cut, "offer": offer}
        )
        if request.messages != call.request.messages:
            self._requests[-1] |= self._revised(chain, request, call.request)
        return self._requests[-1]

    def _revised(self, chain: _Chain, checked: ModelRequest, sent: ModelRequest) -> dict[str, int]:
        """Link the messages that hooks have sent, and count those that they left out."""
        known: dict[object, list[tuple[Message, int, int]]] = {}
        for message, (number, place) in reversed(
            [*zip(checked.messages, chain.items, strict=True)]
        ):
            known.setdefault(_identity(message), []).append((message, number, place))
        link = _NONE
        for message in sent.messages:
            twins = known.get(_identity(message))
            original, number, place = twins.pop() if twins else (None, 0, _NONE)
            link = self._link(link, number if original == message else self._number(message), place)
        return {"link": link, "left_out": sum(map(len, known.values()))}

    def inherited_by(self, run_id: str) -> int:
        """Count the messages that a run is known to have taken over from another."""
        return self._log_of(run_id).inherited

    def finish(self) -> dict[str, Any]:
        """Give the page's tables."""
        return {
            "requests": self._requests,
            "offers": self.offers,
            "links": list(self._links),
            "logs": [
                {"said": [each and each[1] for each in log.said], "inherited": log.inherited}
                for log in self._logs
            ],
            "unpublished": [dumps_text(to_data(message)) for message, _ in self._unpublished],
        }

    def _new_log(self) -> _Log:
        self._logs.append(_Log(len(self._logs)))
        return self._logs[-1]

    def _log_of(self, run_id: str) -> _Log:
        if run_id not in self._run_logs:
            log = self._run_logs[run_id] = self._new_log()
            if run_id in self._ended_runs:  # it stopped before the recording, and is now resumed
                for message in self._machine.history(run_id):
                    log.add(message, self._number(message))
        return self._run_logs[run_id]

    def _number(self, message: Message) -> int:
        key = message, getattr(message, "author", "")
        return ~self._unpublished.setdefault(key, len(self._unpublished))

    def _extend(self, chain: _Chain, log: _Log, messages: Sequence[Message]) -> None:
        new = list(messages[chain.length :])
        summary = None
        if not chain.length and new and log.summary and log.summary[0].text == _HELD:
            log.summary = (new[0], self._number(new[0])) if _is_summary(new[0]) else None
        if not chain.length and new and log.summary and new[0] == log.summary[0]:
            summary, new = log.summary[1], new[1:]
            chain.link = self._link(_NONE, summary, _NONE)
            chain.items.append((summary, _NONE))
        places = self._align(log, new)
        if summary is not None:
            chain.cut = places[0] if places else len(log.said)
        for message, place in zip(new, places, strict=True):
            if (said := log.said[place]) is None or said[0].text == _HELD:
                said = log.said[place] = message, self._number(message)
            is_same = said[0] is message or said[0] == message
            number = said[1] if is_same else self._number(message)
            chain.link = self._link(chain.link, number, place)
            chain.items.append((number, place))
        chain.length = len(messages)

    def _align(self, log: _Log, messages: list[Message]) -> list[int]:
        """Place messages in a log that ends with them, putting first any that it lacks."""
        places: list[int] = []
        for place in range(len(log.said) - 1, -1, -1):
            if len(places) == len(messages):
                break
            said = log.said[place]
            # A summary is logged when it is written, but is sent ahead of what it spares.
            if not (said and _is_summary(said[0])) or said[0] == messages[-1 - len(places)]:
                places.append(place)
        if lacking := len(messages) - len(places):
            log.said[:0] = [(message, self._number(message)) for message in messages[:lacking]]
            log.inherited += lacking
        return [*range(lacking), *(place + lacking for place in reversed(places))]

    def _link(self, before: int, message: int, place: int) -> int:
        return self._links.setdefault((before, message, place), len(self._links))

    def _offer(self, request: ModelRequest) -> int:
        # Requests share their tools, so identity spares reading them again for each one.
        key = request.instructions, id(request.tools) if request.tools else None
        number = self._offer_numbers.setdefault(key, len(self.offers))
        if number == len(self.offers):
            written = to_data(ModelRequest(tools=request.tools)).get("tools", [])
            tools = [{"name": each["name"], "json": dumps_text(each)} for each in written]
            self.offers.append({"instructions": request.instructions, "tools": tools})
        return number


def _is_summary(message: Message) -> bool:
    return isinstance(message, Notice) and message.kind is NoticeKind.SUMMARY


def _identity(message: Message) -> object:
    """A result is the same result whatever a hook has put in it."""
    return message.call_id if isinstance(message, ToolResult) else message


def _unheld(shown: AssistantMessage, given: AssistantMessage) -> AssistantMessage:
    """Give a reply what was held back from its step."""
    if len(shown.calls) != len(given.calls):  # a malformed reply loses its calls
        given = evolve(given, parts=[each for each in given.parts if each not in given.calls])
    ids = iter(call.id for call in shown.calls)
    parts = [evolve(p, id=next(ids)) if isinstance(p, ToolCall) else p for p in given.parts]
    return shown if tuple(parts) == shown.parts else evolve(shown, parts=parts)
