"""Messages and their parts: what a history is made of."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, TypeAlias

from attrs import evolve, field, frozen

from lash_py._errors import FormatError, ProtocolError
from lash_py._values.fields import count, member, tagged
from lash_py._values.making import quick_init
from lash_py._values.mending import mend
from lash_py._values.usage import Usage as Usage
from lash_py.jsonio import clean_text, loads

_NESTED = re.compile(r"(call_(?:.*_)?[0-9]+)\.[0-9]+", re.DOTALL)


def _arguments(text: str) -> str:
    if type(text) is str and text.isascii():
        return text
    if not isinstance(text, str):
        raise ProtocolError(
            f"a call's arguments are JSON text, as a model writes them, not {type(text).__name__}: "
            "write ToolCall(name, json.dumps(arguments))"
        )
    return clean_text(text)


def _script_of(call_id: str) -> str:
    return match[1] if (match := _NESTED.fullmatch(call_id)) else ""


@tagged("text")
@quick_init
@frozen
class Text:
    """Plain text, as a part of a message.

    - `text`: the text.
    - `extra`: JSON text with whatever else its provider wants back, such as a signature.
    """

    text: str = field(converter=clean_text)
    extra: str = field(default="", converter=clean_text, kw_only=True)


@tagged("thinking")
@frozen
class Thinking:
    """A model's reasoning, as a part of its reply.

    - `text`: the reasoning, or the provider's summary of it. It may be empty.
    - `extra`: JSON text with its signature or its encrypted form, which only that provider is sent.
    """

    text: str = field(converter=clean_text)
    extra: str = field(default="", converter=clean_text, kw_only=True)


@tagged("tool_call")
@quick_init
@frozen
class ToolCall:
    """A call of a tool: a part of a model's reply, or one that a script makes.

    - `name`: the tool's name.
    - `arguments`: the JSON text that the model wrote, which may be malformed. `parse` reads it.
    - `provider_id`: the provider's own id for the call. It is kept only to be sent back.
    - `id`: the id that the machine gives the call, which is unique in the session. Leave it empty
      in a reply that you make.
    - `extra`: JSON text with whatever else its provider wants back.
    """

    name: str = field(converter=clean_text)
    arguments: str = field(default="", converter=_arguments)
    provider_id: str = field(default="", converter=clean_text)
    id: str = field(default="", converter=clean_text, kw_only=True)
    extra: str = field(default="", converter=clean_text, kw_only=True)

    @property
    def script_id(self) -> str:
        """The id of the `run_script` call that made this one; empty if the model did."""
        return _script_of(self.id)

    def parse(self) -> dict[str, Any]:
        """Return the arguments as a dict, or raise `FormatError`. Empty arguments mean `{}`."""
        if not self.arguments or self.arguments.isspace():
            return {}
        value = loads(self.arguments)
        if type(value) is not dict:
            raise FormatError("not a JSON object")
        return value

    def mended(self, schema: dict[str, Any]) -> ToolCall:
        """Give the call with its arguments mended to fit `schema`, where they have one meaning.

        For example, `"5"` becomes `5` where a number is wanted. With nothing to mend, it gives the
        call itself. The outcome is not validated. The runtimes do this for you, so it is for those
        who write a driver.
        """
        arguments = mend(self.arguments, schema)
        return self if arguments is self.arguments else evolve(self, arguments=arguments)


@tagged("attachment")
@frozen
class Attachment:
    """A file in a prompt, a reply or a result: a reference to bytes that are kept elsewhere.

    A message holds only the reference, and the store or the recording holds the bytes once. Make
    one with `session.attach`, or in a tool with `ctx.attach`, and get the bytes back with `read`.

        photo = session.attach(data, "image/png", name="shelf.png")
        session.run(["What is on this shelf?", photo])

    - `sha256`: the SHA-256 of the bytes, in hexadecimal.
    - `media_type`: what kind of file it is, such as `image/png` or `application/pdf`.
    - `size`: the number of bytes.
    - `name`: the file's name, if it has one.
    """

    sha256: str = field(converter=clean_text)
    media_type: str = field(converter=clean_text)
    size: int = field(default=0, converter=count, kw_only=True)
    name: str = field(default="", converter=clean_text, kw_only=True)

    @classmethod
    def of(cls, data: bytes, media_type: str, *, name: str = "") -> Attachment:
        """Make the reference to `data`. This stores nothing."""
        return cls(hashlib.sha256(data).hexdigest(), media_type, size=len(data), name=name)


@tagged("opaque")
@frozen
class Opaque:
    """A provider's own block, which lash-py does not read. It goes back to that provider only.

    - `data`: the block, as JSON text.
    - `provider`: the wire format of a block in a prompt or a result. In a reply, the message's own
      `provider` names it.
    """

    data: str = field(converter=clean_text)
    provider: str = field(default="", converter=clean_text, kw_only=True)


Part: TypeAlias = Text | Thinking | ToolCall | Attachment | Opaque
"""Any part of a model's reply."""
ContentPart: TypeAlias = Text | Attachment | Opaque
Content: TypeAlias = str | tuple[ContentPart, ...]
"""What a prompt or a result holds: text alone, or a tuple of `Text`, `Attachment` and `Opaque`."""
ContentLike: TypeAlias = str | ContentPart | Iterable[str | ContentPart]
"""What can be given as `Content`: text, one part, or a list or tuple of texts and parts."""


def _parts(given: Any, allowed: Any, what: str) -> tuple[Any, ...]:
    if type(given) is not tuple:
        given = tuple(given) if isinstance(given, list) else (given,)
    for part in given:
        if not isinstance(part, allowed):
            break
    else:
        return tuple(given)
    for part in given:
        if not isinstance(part, str | allowed):
            raise ProtocolError(f"{what} cannot hold a value of type {type(part).__name__}")
    return tuple(Text(part) if isinstance(part, str) else part for part in given)


def to_content(given: ContentLike) -> Content:
    """Give a prompt or a result its one form: text where it is only text, otherwise parts."""
    if isinstance(given, str):
        return given if type(given) is str and given.isascii() else clean_text(given)
    match parts := _parts(given, ContentPart, "a prompt or a result"):
        case ():
            return ""
        case (Text(text=text, extra=""),):
            return text
    return parts


def _reply_parts(given: str | Iterable[str | Part]) -> tuple[Part, ...]:
    return _parts(given, Part, "a reply")


def text_of(content: str | tuple[Part, ...]) -> str:
    if isinstance(content, str):
        return content
    return "".join([part.text for part in content if type(part) is Text])


def parts_of(content: Content) -> tuple[ContentPart, ...]:
    if isinstance(content, str):
        return (Text(content),) if content else ()
    return content


class Finish(StrEnum):
    """Why a reply ended.

    - `stop`: the model had finished, with an answer or with complete calls.
    - `length`: it reached its token limit. If it has calls, the last one never runs.
    - `refusal`: the model declined to answer. None of its calls runs.
    - `content_filter`: the provider's filter stopped it. None of its calls runs.
    - `pause`: the provider paused a long reply. The turn goes on with another model call.
    - `cancelled`: the turn was cancelled, and this is the text that had streamed by then.
    - `malformed`: the model tried to make a call and failed. The reply runs nothing and is no
      answer. The model is told, and the third in a row fails the turn.
    """

    STOP = "stop"
    LENGTH = "length"
    REFUSAL = "refusal"
    CONTENT_FILTER = "content_filter"
    PAUSE = "pause"
    CANCELLED = "cancelled"
    MALFORMED = "malformed"


class ErrorKind(StrEnum):
    """Why a call has an error result.

    - `unknown_tool`: no such tool is on offer.
    - `invalid_arguments`: the arguments do not fit the schema, or the token limit cut them off.
    - `denied`: the policy, a hook, the host or the provider said no, or the approval expired.
    - `timeout`: the tool's time, or the turn's, ran out.
    - `cancelled`: the turn was cancelled, or had reached a limit.
    - `interrupted`: the process ended while the call ran. It may or may not have taken effect.
    - `failed`: the tool raised an exception.
    """

    UNKNOWN_TOOL = "unknown_tool"
    INVALID_ARGUMENTS = "invalid_arguments"
    DENIED = "denied"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


class NoticeKind(StrEnum):
    """What a `Notice` is about.

    - `info`: anything that has no kind of its own.
    - `trigger`: the host told the agent of an outside event.
    - `task`: a task has ended or has something to report, or a reminder is due.
    - `message`: another agent sent a message.
    - `goal`: the session's goal.
    - `limit`: the turn has reached a limit, or is repeating itself.
    - `summary`: the summary that takes the place of older history.
    """

    INFO = "info"
    TRIGGER = "trigger"
    TASK = "task"
    MESSAGE = "message"
    GOAL = "goal"
    LIMIT = "limit"
    SUMMARY = "summary"


_STOP = Finish.STOP


def _finish(value: str) -> Finish:
    # Providers have a word of their own for a reply that stops in order to call tools.
    return _STOP if value in ("stop", "tool_calls", "tool_use") else member(Finish, value)


def to_error_kind(value: str) -> ErrorKind:
    return member(ErrorKind, value)


def _maybe_error_kind(value: str | None) -> ErrorKind | None:
    return None if value is None else member(ErrorKind, value)


def _notice_kind(value: str) -> NoticeKind:
    return member(NoticeKind, value)


def _maybe_usage(value: Usage | None) -> Usage | None:
    if value is not None and type(value) is not Usage:
        raise ProtocolError(f"expected a Usage or None, got {type(value).__name__}")
    return value


@tagged("user")
@quick_init
@frozen
class UserMessage:
    """A prompt.

    - `content`: text, or a tuple of parts where there is more than text.
    - `author`: the agent that gave the prompt, in a delegation or a hand-off. It is empty for the
      user's, and `==` passes over it.
    """

    content: Content = field(converter=to_content)
    author: str = field(default="", converter=clean_text, kw_only=True, eq=False)

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return text_of(self.content)

    @property
    def parts(self) -> tuple[ContentPart, ...]:
        """The content, always as parts."""
        return parts_of(self.content)


@tagged("assistant")
@quick_init
@frozen
class AssistantMessage:
    """A model's reply.

        AssistantMessage("It is 5.")
        AssistantMessage([ToolCall("add", '{"a": 2, "b": 3}')], Usage(120, 18))

    - `parts`: its text, thinking, calls, files and opaque blocks, in order. A string becomes a
      `Text`.
    - `usage`: its tokens and cost, or None if the provider did not report them.
    - `finish`: why it ended.
    - `model`: the name of the model that wrote it.
    - `provider`: who may be sent its thinking, its opaque parts and its parts' `extra`.
    """

    parts: tuple[Part, ...] = field(converter=_reply_parts)
    usage: Usage | None = field(default=None, converter=_maybe_usage)
    finish: Finish = field(default=Finish.STOP, converter=_finish)
    model: str = field(default="", converter=clean_text, kw_only=True)
    provider: str = field(default="", converter=clean_text, kw_only=True)

    @property
    def text(self) -> str:
        """The text parts, joined, without thinking."""
        return text_of(self.parts)

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """The tool calls, in order."""
        return tuple([part for part in self.parts if type(part) is ToolCall])

    @property
    def is_empty(self) -> bool:
        """Whether it has no text, call or opaque part. Such a reply never enters the history."""
        for part in self.parts:
            if isinstance(part, ToolCall | Opaque) or (type(part) is Text and part.text):
                return False
        return True


@tagged("tool_result")
@quick_init
@frozen
class ToolResult:
    """The result of a call. Every call gets exactly one.

    - `call_id`: the `id` of the call.
    - `content`: what the model reads: text, or a tuple of parts where there is more than text.
    - `error`: the kind of failure, or None for a success.
    - `name`: the tool's name.
    - `full`: the whole text, if it was longer than `Limits.max_result_bytes` and `content` was cut.
      Otherwise None.
    """

    call_id: str = field(converter=clean_text)
    content: Content = field(converter=to_content)
    error: ErrorKind | None = field(default=None, converter=_maybe_error_kind, kw_only=True)
    name: str = field(default="", converter=clean_text, kw_only=True)
    full: Attachment | None = field(default=None, kw_only=True)

    @property
    def script_id(self) -> str:
        """The id of the `run_script` call that gets this result; empty if the model does."""
        return _script_of(self.call_id)

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return text_of(self.content)

    @property
    def parts(self) -> tuple[ContentPart, ...]:
        """The content, always as parts."""
        return parts_of(self.content)


@tagged("notice")
@frozen
class Notice:
    """A message to the model from the machine, such as the news that a task has ended.

    - `text`: what the model reads.
    - `kind`: what it is about.
    """

    text: str = field(converter=clean_text)
    kind: NoticeKind = field(default=NoticeKind.INFO, converter=_notice_kind, kw_only=True)


Message: TypeAlias = UserMessage | AssistantMessage | ToolResult | Notice
"""Anything in a history: a prompt, a reply, a call's result or a notice."""
