"""What the encoders share: call ids, settings, and encoding each message only once.

A history is written in rounds. A round is a reply and all that follows it up to the next reply,
so it holds everything that a format reorders or merges, and later messages cannot change it.
"""

from __future__ import annotations

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import ClassVar

from attrs import Factory, define, evolve

from lash_py._errors import ConfigError, FormatError, ProtocolError
from lash_py._values.messages import (
    AssistantMessage,
    Attachment,
    Finish,
    Message,
    Notice,
    Opaque,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
)
from lash_py._values.model import ModelRequest, Purpose, ToolChoice
from lash_py._values.spec import ToolSpec
from lash_py.jsonio import dumps_text, normalize
from lash_py.wire._content import CONTINUE, OPENING, Piece, notice_text, to_bytes
from lash_py.wire._data import Json, pack, unpack
from lash_py.wire._dialects import Dialect, for_model
from lash_py.wire._failures import FEWER_TOOLS
from lash_py.wire._files import Blobs, Load, attached
from lash_py.wire._markup import is_a_call_in_thinking, is_only_a_call
from lash_py.wire._outputs import output_schema
from lash_py.wire._schemas import Rewritten, rewrite
from lash_py.wire._settings import Settings

# The key, in thinking's `extra`, of a digest of the provider's tools that it was made behind. The
# machine knows of every other change to what precedes a reply, but these are the client's own.
_BEHIND = "lash-py/provider_tools"
_KEPT_SCHEMAS = 1024
_UNFORCED = None, "auto", "none"  # a model that must call a tool can answer only through one


@define
class Round:
    """A reply, if the history does not open here, and the messages after it."""

    start: int
    end: int
    reply: AssistantMessage | None
    results: list[ToolResult]
    prompts: list[UserMessage | Notice]


def rounds(messages: Sequence[Message], start: int = 0) -> Iterator[Round]:
    current = Round(start, start, None, [], [])
    for message in messages[start:]:
        if isinstance(message, AssistantMessage):
            if current.end > current.start:
                yield current
            current = Round(current.end, current.end, message, [], [])
        elif isinstance(message, ToolResult):
            current.results.append(message)
        else:
            current.prompts.append(message)
        current.end += 1
    if current.end > current.start:
        yield current


class Writer(ABC):
    """Turns the rounds of one history, in order, into a format's plain data."""

    format: ClassVar[str]
    usable_id: re.Pattern[str]
    ids_may_recur = False

    def __init__(self, provider: str, dialect: Dialect, inherited: int = 0) -> None:
        self.provider = provider
        self._dialect = dialect
        self._reads_headers = True
        self.inherited = inherited
        self.model = ""  # who reads the request, where there is one
        self.behind: str | None = None  # the digest of its provider's tools, where they bind
        self._rounds_by_id: dict[str, int] = {}
        self._ids: dict[str, str] = {}
        self._taken: set[str] = set()
        self._load = Load()

    def write(self, round: Round, blobs: Blobs) -> list[Json]:
        self._ids, self._taken, self._load = {}, set(), Load()
        return self._write(round, blobs)

    def write_all(self, messages: Iterable[Message], blobs: Blobs | None) -> list[Json]:
        """Write a history that is not for a request, and so takes its files' labels on trust."""
        blobs, self._reads_headers = {} if blobs is None else blobs, False
        return [item for round in rounds(list(messages)) for item in self.write(round, blobs)]

    @abstractmethod
    def _write(self, round: Round, blobs: Blobs) -> list[Json]: ...

    def _pieces(self, message: UserMessage | ToolResult | Notice, blobs: Blobs) -> list[Piece]:
        """Give what this format can be sent of a message. A file that it refuses becomes text."""
        if isinstance(message, Notice):
            return [notice_text(message)]
        pieces: list[Piece] = []
        for part in message.parts:
            match part:
                case Text(text=text) if text:
                    pieces.append(text)
                case Attachment():
                    files, load = self._dialect.files, self._load
                    pieces.append(
                        attached(part, blobs, files, load, reads_header=self._reads_headers)
                    )
                case Opaque() if part.provider == self.format:
                    pieces.append(unpack(part.data))
        return pieces

    def _is_readers(self, reply: AssistantMessage) -> bool:
        """Say whether the model that reads the request wrote `reply`, as far as that is known."""
        asked = _model_asked(reply)
        is_other = self.model and asked and self.model not in (asked, reply.model)
        return reply.provider == self.provider and not is_other

    def _signed(self, thinking: Thinking, reply: AssistantMessage, round: Round) -> Json | None:
        """Give what came with `thinking`, unless the prefix that it was made for has changed."""
        extra = unpack(thinking.extra)
        behind = extra.pop(_BEHIND, "" if _model_asked(reply) else self.behind)
        holds = round.start >= self.inherited and self.behind in (None, behind)
        return extra if holds else None

    def _derive_id(self, digest: str) -> str:
        return f"call_{digest[:24]}"

    def _call_id(self, call: ToolCall, reply: AssistantMessage, round: Round) -> str:
        """Choose the id for a call: its provider's if that is usable, else one made from ours."""
        chosen = call.provider_id if reply.provider in (self.provider, "") else ""
        while not self._claim(chosen, round):
            seed = f"{call.id or round.start} {len(self._taken)} {chosen}"
            chosen = self._derive_id(hashlib.sha256(seed.encode(errors="replace")).hexdigest())
        self._ids[call.id or call.provider_id] = chosen
        return chosen

    def _result_id(self, result: ToolResult) -> str:
        return self._ids.get(result.call_id, result.call_id)

    def _claim(self, id: str, round: Round) -> bool:
        if id in self._taken or not self.usable_id.fullmatch(id):
            return False
        if not self.ids_may_recur and self._rounds_by_id.setdefault(id, round.start) != round.start:
            return False
        self._taken.add(id)
        return True


def _has_stray_call(reply: AssistantMessage, request: ModelRequest) -> bool:
    if is_only_a_call(reply.text, {tool.name for tool in request.tools}):
        return True
    thinking = "".join([part.text for part in reply.parts if type(part) is Thinking])
    return is_a_call_in_thinking(reply.text, thinking)


def _model_asked(reply: AssistantMessage) -> str:
    """Give the model that a client asked for. A server's own name for it may be any alias."""
    return reply.model.partition(":")[2]


@define
class _Cache:
    """The bytes of a history's rounds, and of the fields that came with it last time."""

    writer: Writer
    ends: list[int] = Factory(list)
    chunks: list[bytes] = Factory(list)
    head_key: object = None
    head: bytes = b""

    def update(self, messages: Sequence[Message], blobs: Blobs) -> None:
        ends, chunks, length = self.ends, self.chunks, len(messages)
        # Forget the rounds past a shorter view, and one that has grown since it was written.
        while ends and not (
            ends[-1] == length
            or (ends[-1] < length and isinstance(messages[ends[-1]], AssistantMessage))
        ):
            del ends[-1], chunks[-1]
        for round in rounds(messages, ends[-1] if ends else 0):
            chunks.append(to_bytes(self.writer.write(round, blobs))[1:-1])
            ends.append(round.end)


class BaseEncoder(ABC):
    """Writes the bodies of streaming requests to one model. Threads may share it.

    Thinking, opaque parts and call ids go back only in replies that came from `provider`.
    """

    _format: ClassVar[str]
    _list_field: ClassVar[bytes] = b"messages"

    def __init__(self, settings: Settings, *, provider: str, dialect: Dialect) -> None:
        self._settings = settings
        self._provider = provider or self._format
        self._dialect = for_model(dialect, settings.model)
        self._schemas: dict[int, tuple[ToolSpec, Rewritten]] = {}
        self._behind: str | None = None
        if self._dialect.binds_thinking:
            tools = settings.provider_tools
            self._behind = hashlib.sha256(to_bytes(tools)).hexdigest()[:16] if tools else ""
        # As text, which keeps its hash.
        self._cache_key: Hashable = repr(
            (self._format, self._provider, settings.model, self._dialect, self._behind)
        )

    def encode(self, request: ModelRequest, blobs: Blobs | None = None) -> bytes:
        """Return the JSON body for `request`.

        `blobs` has the bytes of its attachments, and one that is missing raises `FormatError`. More
        tools than the provider takes raise `ConfigError`. The encoded messages are kept with the
        history, so a request encodes only what is new.
        """
        messages, blobs = request.messages, {} if blobs is None else blobs
        inherited = self._inherited(request)
        # Taking the cache out makes it ours, without a lock: another thread would start afresh.
        cache: _Cache | None = messages.memo.pop(self._cache_key, None)
        if cache is None or cache.writer.inherited != inherited:
            cache = _Cache(self._writer(inherited))
            cache.writer.model, cache.writer.behind = self._settings.model, self._behind
        cache.update(messages, blobs)
        carried = self._carried(request)
        offer = request.instructions, request.tools, request.tool_choice, request.purpose
        if cache.head_key != (head_key := (self, offer, request.bare, carried)):
            cache.head_key, cache.head = head_key, self._head(*self._with_output(request, carried))
        opening = to_bytes(self._opening(request))[1:-1]
        chunks = [*filter(None, (opening, *cache.chunks, self._closing(request)))] or [b""]
        chunks[0] = cache.head + chunks[0]
        chunks[-1] += b"]}"
        messages.memo[self._cache_key] = cache
        return b",".join(chunks)

    def restore(self, request: ModelRequest, reply: AssistantMessage) -> AssistantMessage:
        """Give a decoded reply in the terms of the `request` that it answers. Each needs this.

        Arguments that were renamed for the provider get their real names, thinking is marked with
        the provider's tools that it was made behind, and a call that was left in the text makes
        the reply `malformed`.
        """
        parts = tuple([self._restored(part, request) for part in reply.parts])
        finish = reply.finish
        is_answer = request.tools and finish is Finish.STOP and not reply.calls
        if is_answer and _has_stray_call(reply, request):
            finish = Finish.MALFORMED
        if parts == reply.parts and finish is reply.finish:
            return reply
        return evolve(reply, parts=parts, finish=finish)

    def _restored(self, part: Part, request: ModelRequest) -> Part:
        if type(part) is Thinking and part.extra and self._behind:
            return evolve(part, extra=pack(unpack(part.extra) | {_BEHIND: self._behind}))
        if type(part) is not ToolCall or not self._dialect.tools.key_pattern:
            return part
        tool = next((tool for tool in request.tools if tool.name == part.name), None)
        if tool is None or not (sent := self._rewritten(tool)).names:
            return part
        try:
            given = normalize(part.parse())
        except (FormatError, ProtocolError):
            return part
        restored = sent.restore(given)
        return part if restored == given else evolve(part, arguments=dumps_text(restored))

    @abstractmethod
    def _writer(self, inherited: int) -> Writer: ...

    @abstractmethod
    def _fields(self, request: ModelRequest) -> Json:
        """Give the format's own fields, apart from messages and tools. None leaves one out."""

    def _optional_fields(self, request: ModelRequest) -> Json:
        """Give the fields that a `bare` request does without."""
        return {}

    @abstractmethod
    def _tool(self, tool: ToolSpec, schema: Json) -> Json: ...

    @abstractmethod
    def _tool_choice(self, choice: str) -> str | Json: ...

    @abstractmethod
    def _output_fields(self, request: ModelRequest, schema: Json) -> Json:
        """Give the fields that hold a reply to a schema."""

    def _with_output(self, request: ModelRequest, carried: Json) -> tuple[ModelRequest, Json]:
        """Move a tool that `is_format` into those fields, if the provider can take it there."""
        rules, settings = self._dialect.output, self._settings
        tool = next((each for each in request.tools if each.is_format), None)
        if tool is None or rules is None or request.bare or settings.tool_choice not in _UNFORCED:
            return request, carried
        others = [each for each in request.tools if each is not tool]
        is_possible = rules.with_tools or not (others or settings.provider_tools)
        if not is_possible or (schema := output_schema(tool.schema, rules)) is None:
            return request, carried
        return evolve(request, tools=others), carried | self._output_fields(request, schema)

    def _inherited(self, request: ModelRequest) -> int:
        """Count the leading messages whose thinking the provider would refuse."""
        if not self._dialect.binds_thinking:
            return 0
        # A signature covers all that precedes it, and only a turn has the same instructions.
        return request.inherited if request.purpose is Purpose.TURN else len(request.messages)

    def _carried(self, request: ModelRequest) -> Json:
        """Give the fields whose values come from the last reply."""
        return {}

    def _opening(self, request: ModelRequest) -> list[Json]:
        """Give what precedes the history in the list of messages."""
        return []

    def _first_prompt(self, request: ModelRequest) -> list[Json]:
        """Give the opening for an API that wants the user to speak first."""
        if request.messages and not isinstance(request.messages[0], AssistantMessage):
            return []
        return self._writer(0).write_all([Notice(OPENING)], None)

    def _closing(self, request: ModelRequest) -> bytes:
        """Only the provider that paused a reply can go on from it without being prompted."""
        last = request.messages[-1] if request.messages else None
        match last:
            case AssistantMessage(finish=Finish.PAUSE) if last.provider != self._provider:
                return to_bytes(self._writer(0).write_all([Notice(CONTINUE)], None))[1:-1]
        return b""

    def _head(self, request: ModelRequest, carried: Json) -> bytes:
        settings = self._settings
        body: Json = {"model": settings.model, "stream": True}
        if not request.bare:
            body |= {"temperature": settings.temperature} | self._optional_fields(request)
        body |= self._fields(request) | carried
        tools = self._tools(request)
        if tools:  # servers refuse an empty list, and a choice among no tools
            choice = "none" if request.tool_choice == ToolChoice.NONE else settings.tool_choice
            body["tools"] = tools
            body["tool_choice"] = self._tool_choice(choice) if isinstance(choice, str) else choice
        for name, value in settings.extra_body.items():
            both = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = body[name] | value if both else value
        if not body["stream"]:
            body.pop("stream_options", None)
        if not tools:
            body.pop("parallel_tool_calls", None)
        data = to_bytes({name: value for name, value in body.items() if value is not None})
        return b'%b,"%b":[' % (data[:-1], self._list_field)

    def _rewritten(self, tool: ToolSpec) -> Rewritten:
        """An agent's sessions share its tools. An entry holds its tool, so the id is not reused."""
        if (kept := self._schemas.get(id(tool))) is None:
            if len(self._schemas) >= _KEPT_SCHEMAS:
                self._schemas.clear()
            kept = self._schemas[id(tool)] = tool, rewrite(tool.schema, self._dialect.tools)
        return kept[1]

    def _tools(self, request: ModelRequest) -> list[Json]:
        """Give the request's tools, in schemas that the provider takes, and then its own."""
        rules, tools = self._dialect.tools, []
        for tool in request.tools:
            sent = self._rewritten(tool)
            if sent.note:
                tool = evolve(tool, description=f"{tool.description}\n\n{sent.note}".lstrip())
            tools.append(self._tool(tool, sent.schema))
        if request.purpose is Purpose.TURN:
            tools += self._settings.provider_tools
        if rules.max_tools is not None and len(tools) > rules.max_tools:
            raise ConfigError(
                f"{self._settings.model} takes at most {rules.max_tools} tools in a request, and "
                f"this one has {len(tools)}: {FEWER_TOOLS}"
            )
        return tools
