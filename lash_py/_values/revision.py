"""How a hook changed a request, in room that grows with the change and not with the request.

The instructions (by line), the tools and the messages are each written as pieces. A piece is a new
item, or a `Stretch` of those that are known: the items of the run's last revised request, followed
by those of the request that was checked. So what a hook changes in the same way on every call is
stored once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from attrs import evolve, field, fields, frozen

from lash_py._errors import ProtocolError
from lash_py._values.fields import tagged
from lash_py._values.messages import AssistantMessage, Message, ToolResult
from lash_py._values.model import ModelRequest, ToolChoice
from lash_py._values.spec import ToolSpec
from lash_py.jsonio import clean_text

T = TypeVar("T")

_OPEN = "instructions", "messages", "tools", "tool_choice"
_NOTHING = ModelRequest()


@tagged("stretch")
@frozen
class Stretch:
    """The known items from `start` up to `end`."""

    start: int
    end: int


@tagged("revision")
@frozen
class Revision:
    """How a hook changed a request, in the form in which that is stored.

    It is for those who write a driver: make one with `Check.revise`, and hand it back in
    `events.Checked`. The shape of its pieces is not public.

    - `instructions`, `tools`, `messages`: the pieces that make up each, or None if it is unchanged.
    - `forbids_calls`: the hook set `tool_choice` to `none`.
    """

    instructions: tuple[Stretch | str, ...] | None = field(default=None, kw_only=True)
    tools: tuple[Stretch | ToolSpec, ...] | None = field(default=None, kw_only=True)
    messages: tuple[Stretch | Message, ...] | None = field(default=None, kw_only=True)
    forbids_calls: bool = field(default=False, kw_only=True)


def between(checked: ModelRequest, wanted: ModelRequest, last: ModelRequest | None) -> Revision:
    """Give the revision that makes `wanted` of `checked`, or raise `ProtocolError`."""
    for name in (each.name for each in fields(ModelRequest) if each.name not in _OPEN):
        if getattr(wanted, name) != getattr(checked, name):
            raise ProtocolError(f"a hook can change a request's {', '.join(_OPEN)}, not its {name}")
    if not isinstance(wanted.instructions, str):
        raise ProtocolError("a request's instructions must be text")
    if not all(isinstance(each, ToolSpec) for each in wanted.tools):
        raise ProtocolError("a request's tools must be ToolSpec values")
    if wanted.tool_choice not in tuple(ToolChoice):
        raise ProtocolError(f"tool_choice must be 'auto' or 'none', not {wanted.tool_choice!r:.80}")
    last = last or _NOTHING
    return Revision(
        instructions=_pieces(*map(_lines, (wanted, checked, last))),
        tools=_pieces(wanted.tools, checked.tools, last.tools),
        messages=_pieces(list(wanted.messages), list(checked.messages), list(last.messages)),
        forbids_calls=wanted.tool_choice == ToolChoice.NONE != checked.tool_choice,
    )


def applied(revision: Revision, checked: ModelRequest, last: ModelRequest | None) -> ModelRequest:
    last = last or _NOTHING
    tools = tuple(_joined(revision.tools, checked.tools, last.tools))
    return evolve(
        checked,
        instructions="".join(_joined(revision.instructions, _lines(checked), _lines(last))),
        tools=last.tools if tools == last.tools else tools,  # readers tell offers by identity
        messages=_joined(revision.messages, checked.messages, last.messages),
        tool_choice=ToolChoice.NONE if revision.forbids_calls else checked.tool_choice,
    )


def extends(request: ModelRequest, last: ModelRequest) -> bool:
    """Say whether a request only adds messages to another."""
    is_same_offer = (request.instructions, request.tools) == (last.instructions, last.tools)
    return is_same_offer and request.messages[: len(last.messages)] == list(last.messages)


def fault_of(request: ModelRequest) -> str | None:
    """Say why no provider would take a request, if that is so."""
    if not request.messages:
        return "it has no messages"
    if len(names := [tool.name for tool in request.tools]) > len(set(names)):
        return "two of its tools have the same name"
    due: dict[str, str] = {}
    for message in request.messages:
        if isinstance(message, ToolResult):
            if due.pop(message.call_id, None) is None:
                return f"the result for {message.call_id!r} does not follow its call"
        elif due:
            break
        elif isinstance(message, AssistantMessage):
            due = {call.id or call.provider_id: call.name for call in message.calls}
    return next((f"the call {id!r} of {name} has no result" for id, name in due.items()), None)


def _lines(request: ModelRequest) -> list[str]:
    return clean_text(request.instructions).splitlines(keepends=True)


def _pieces(wanted: Sequence[T], checked: Sequence[T], last: Sequence[T]) -> Any:
    if wanted == checked:
        return None
    known = [*last, *checked]
    places = {item: place for place, item in reversed(list(enumerate(known)))}
    pieces: list[Stretch | T] = []
    position = 0
    while position < len(wanted):
        start = end = places.get(wanted[position])
        if start is None or end is None:
            pieces.append(wanted[position])
            position += 1
            continue
        while position < len(wanted) and known[end : end + 1] == [wanted[position]]:
            position, end = position + 1, end + 1
        pieces.append(Stretch(start, end))
    return tuple(pieces)


def _joined(pieces: Sequence[Any] | None, checked: Sequence[T], last: Sequence[T]) -> list[T]:
    if pieces is None:
        return list(checked)
    known = [*last, *checked]
    items: list[T] = []
    for piece in pieces:
        items += known[piece.start : piece.end] if type(piece) is Stretch else [piece]
    return items
