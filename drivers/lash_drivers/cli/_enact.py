"""A transcript as a recording to look at, however damaged it is.

A replay runs a real driver, and stops at damage. This feeds a machine directly, with no clock,
and puts a labelled stand-in wherever a session could not hold what the transcript has.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from itertools import takewhile

from attrs import evolve

from lash_py import (
    AgentSpec,
    AssistantMessage,
    ErrorKind,
    Finish,
    Limits,
    Machine,
    Message,
    Notice,
    Recorder,
    Recording,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
    effects,
    events,
)
from lash_py.wire.transcripts import Conversation, sendable

_NO_RESULT = "The transcript has no result for this call."
_NO_INPUT = "The transcript has another reply here, with no input before it."
_STRAY = "A result for {id!r} that no call in the transcript waits for:\n{text}"
_NO_LIMITS = Limits(
    max_model_calls=None,
    max_parallel_calls=sys.maxsize,
    max_result_bytes=sys.maxsize,
    max_auto_turns=sys.maxsize,
)


def remarks(conversation: Conversation) -> list[str]:
    """Say how the conversation falls short of a whole one."""
    held = conversation.held_by_server
    found = [f"it continues a history held by the server ({held})"] if held else []
    return found + [str(problem) for problem in conversation.problems]


def enact(conversation: Conversation, session_id: str) -> Recording:
    """Give the recording of a session that says what `conversation` does, all at time 0."""
    messages = list(_without_strays(conversation))
    seed = list(takewhile(lambda each: not isinstance(each, UserMessage | Notice), messages))
    recorder = Recorder(Machine(_spec(conversation), session_id=session_id, history=seed))
    player = _Player(recorder)
    for message in messages[len(seed) :]:
        player.take(message)
    player.answer_calls()
    about = {
        "format": conversation.format,
        "place": conversation.place,
        "remarks": remarks(conversation),
    }
    return evolve(recorder.recording(blobs=conversation.blobs), metadata=about)


class _Player:
    """Sends each message as an event. Results wait, so that text beside them can steer first."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._pending: deque[int] = deque()
        self._calls: tuple[ToolCall, ...] = ()
        self._results: dict[str, ToolResult] = {}

    def take(self, message: Message) -> None:
        if isinstance(message, ToolResult):
            self._results[message.call_id] = message
        elif isinstance(message, AssistantMessage):
            self.answer_calls()
            if not self._pending:
                self._send(events.Triggered(_NO_INPUT))
            self._reply(message)
        else:
            if self._pending and not self._calls:
                self._reply(AssistantMessage(()))  # two inputs in a row: the first got no reply
            if isinstance(message, Notice):
                self._send(events.Triggered(message.text))
            else:
                self._send(events.Prompted(message.content, steer=bool(self._calls)))

    def answer_calls(self) -> None:
        for call in self._calls:
            effect_id, result = self._pending.popleft(), self._results.pop(call.id, None)
            if result is None:
                self._send(events.ToolFailed(effect_id, _NO_RESULT, kind=ErrorKind.INTERRUPTED))
            elif result.error is None:
                self._send(events.ToolFinished(effect_id, result.content))
            else:
                self._send(events.ToolFailed(effect_id, result.text, kind=result.error))
        self._calls = ()

    def _reply(self, reply: AssistantMessage) -> None:
        self._calls = reply.calls
        parts = [sendable(part) if isinstance(part, ToolCall) else part for part in reply.parts]
        # However the reply once ended, the transcript goes on from it.
        whole = evolve(reply, parts=parts, finish=Finish.STOP)
        self._send(events.ModelReplied(self._pending.popleft(), whole))

    def _send(self, event: events.Event) -> None:
        for effect in self._recorder.handle(event, 0.0):
            if isinstance(effect, effects.CallModel | effects.CallTool):
                self._pending.append(effect.id)


def _without_strays(conversation: Conversation) -> Iterator[Message]:
    waiting: set[str] = set()
    for message in conversation.messages:
        if isinstance(message, ToolResult) and message.call_id in waiting:
            waiting.remove(message.call_id)
            yield message
        elif isinstance(message, ToolResult):
            waiting = set()
            yield Notice(_STRAY.format(id=message.call_id, text=message.text))
        else:
            calls = message.calls if isinstance(message, AssistantMessage) else ()
            waiting = {call.id for call in calls}
            yield message


def _spec(conversation: Conversation) -> AgentSpec:
    replies = [each for each in conversation.messages if isinstance(each, AssistantMessage)]
    called = [sendable(call).name for reply in replies for call in reply.calls]
    tools = {name: ToolSpec(name) for name in called} | {t.name: t for t in conversation.tools}
    return AgentSpec(
        name="assistant",
        instructions=conversation.instructions,
        tools=tools.values(),
        limits=_NO_LIMITS,
    )
