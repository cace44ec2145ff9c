"""Models that need no network: one that plays a script, and one that is a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import tee
from types import CoroutineType
from typing import Any

from attrs import frozen

from lash_drivers._schema.results import to_json
from lash_drivers.models import ModelContext
from lash_drivers.tools._callables import is_async
from lash_py import (
    AssistantMessage,
    ConfigError,
    Delta,
    Finish,
    LashError,
    ModelError,
    ModelErrorKind,
    ModelRequest,
    Purpose,
    Text,
    ToolCall,
    Usage,
    jsonio,
)

Arguments = Mapping[str, Any] | str | None
Outcome = AssistantMessage | ModelError

_ECHO = "\ue000echo\ue000"  # stands in a reply until there is a request to repeat


def echo_of(request: ModelRequest) -> str:
    told = (each.text for each in request.messages if not isinstance(each, AssistantMessage))
    return "\n".join(filter(None, [request.instructions, *told]))


class ScriptExhausted(LashError):
    """A strict `ScriptedModel` was asked for a reply that its script does not have."""


@frozen
class _Attempt:
    texts: tuple[str, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    error: ModelError | None = None


# With no `__init__`, the fields are no parameters, and their defaults make the empty turn.
@dataclass(frozen=True, init=False)
class ScriptedTurn:
    """The replies of one turn, for a `ScriptedModel`.

    Each method gives a new, longer turn, and leaves this one as it is. Texts add to the current
    reply. A call or a failure ends that reply, and what follows belongs to the next.

        ScriptedTurn().text("Adding.").tool_call("add", {"a": 2, "b": 3}).text("5")
    """

    _ended: tuple[_Attempt, ...] = ()
    _texts: tuple[str, ...] = ()
    _usage: Usage | None = None
    _per_reply: bool = False

    def text(self, text: str) -> ScriptedTurn:
        """Add text to the current reply. It is streamed as one delta."""
        return self._with(_texts=(*self._texts, jsonio.clean_text(text)))

    def tool_call(self, name: str, arguments: Arguments = None) -> ScriptedTurn:
        """End the current reply with a call of a tool.

        `arguments` that are a string are sent as they are, so they can be broken JSON.
        """
        return self.tool_calls((name, arguments))

    def tool_calls(self, *calls: tuple[str, Arguments] | ToolCall) -> ScriptedTurn:
        """End the current reply with parallel calls, each a `(name, arguments)` pair."""
        return self._end(_Attempt(self._texts, tuple(map(_to_call, calls))))

    def echo(self) -> ScriptedTurn:
        """End the current reply by repeating all that the model has been told.

        That is the instructions, the prompts, the notices and the tools' results, so a test can see
        whether a secret could reach an answer.
        """
        return self._end(_Attempt((*self._texts, _ECHO)))

    def fail(
        self, error: ModelError | str = ModelErrorKind.SERVER, message: str = ""
    ) -> ScriptedTurn:
        """Fail the current attempt, after any texts that it has.

        `error` is a `ModelError`, or a `ModelErrorKind` to go with `message`. What follows in the
        turn is the next attempt at the same reply.
        """
        failure = error if isinstance(error, ModelError) else ModelError(error, message)
        return self._end(_Attempt(self._texts, error=failure))

    def with_usage(
        self,
        input_tokens: int,
        output_tokens: int,
        *,
        cached_tokens: int = 0,
        per_reply: bool = False,
    ) -> ScriptedTurn:
        """Set the turn's usage. Its last scripted reply reports it, and the others report none.

        With `per_reply`, every reply reports this much. A limit or a budget in money needs that,
        since a reply with no usage has an unknown cost, which counts as spending it all.
        """
        usage = Usage(input_tokens, output_tokens, cached_tokens=cached_tokens)
        return self._with(_usage=usage, _per_reply=per_reply)

    def _end(self, attempt: _Attempt) -> ScriptedTurn:
        return self._with(_ended=(*self._ended, attempt), _texts=())

    def _with(self, **changes: Any) -> ScriptedTurn:
        turn = ScriptedTurn()
        vars(turn).update(vars(self), **changes)
        return turn

    def _replies(self) -> list[list[tuple[tuple[Delta, ...], Outcome]]]:
        """List the replies, each as its attempts: any failures, and then what succeeds."""
        attempts = list(self._ended)
        if self._texts or not attempts:
            attempts.append(_Attempt(self._texts))
        last = max((i for i, each in enumerate(attempts) if each.error is None), default=-1)
        replies: list[list[tuple[tuple[Delta, ...], Outcome]]] = [[]]
        for index, each in enumerate(attempts):
            text = "".join(each.texts)
            parts = (Text(text),) * bool(text) + each.calls
            usage = self._usage if self._per_reply or index == last else None
            outcome = each.error or AssistantMessage(parts, usage)
            replies[-1].append((tuple(map(Delta, each.texts)), outcome))
            if each.error is None:
                replies.append([])
        return replies


def _to_call(call: tuple[str, Arguments] | ToolCall) -> ToolCall:
    if isinstance(call, ToolCall):
        return call
    if not (isinstance(call, tuple | list) and len(call) == 2 and isinstance(call[0], str)):
        raise ConfigError(f"give each call as an argument, a (name, arguments) pair, not {call!r}")
    name, arguments = call
    text = arguments if isinstance(arguments, str) else jsonio.dumps_text(to_json(arguments or {}))
    return ToolCall(name, text)


def _turns_of(run: str, given: Iterable[ScriptedTurn]) -> list[ScriptedTurn]:
    turns = list(given) if isinstance(given, Iterable) else None
    if turns is None or not all(isinstance(each, ScriptedTurn) for each in turns):
        raise ConfigError(f"runs[{run!r}] must be a list of ScriptedTurn objects")
    return turns


class ScriptedModel:
    """A model that plays a script, with one `ScriptedTurn` for each turn.

    It finds its place from each request. So it carries on after a crash, and every session and
    every sub-agent's run plays it from the start.

    - `turns`: the first turn's replies, the second's, and so on.
    - `strict`: fail the turn with `ScriptExhausted` when the script has no reply. Otherwise the
      reply is empty.
    - `completions`: the replies to requests for a summary and to `ToolContext.complete`. Unlike
      turns, they are used up in order, whichever session asks.
    - `runs`: other turns for the runs with these ids, such as a sub-agent's second run.
    - `name`: the model's name, as it is recorded.

    Its attribute `requests` lists each `ModelRequest` that it has been given.
    """

    _is_stand_in = True

    def __init__(
        self,
        *turns: ScriptedTurn,
        strict: bool = False,
        completions: Iterable[str | Outcome] = (),
        runs: Mapping[str, Iterable[ScriptedTurn]] | None = None,
        name: str = "scripted",
    ) -> None:
        if not all(isinstance(turn, ScriptedTurn) for turn in turns):
            raise ConfigError("a ScriptedModel takes ScriptedTurn objects, one argument each")
        runs = {run: _turns_of(run, own) for run, own in (runs or {}).items()}
        self.name = name
        self.requests: list[ModelRequest] = []
        self._turns = [turn._replies() for turn in turns]
        self._runs = {run: [each._replies() for each in own] for run, own in runs.items()}
        self._strict = strict
        self._completions = iter(completions)

    def reply(self, request: ModelRequest, context: ModelContext) -> Outcome:
        """Give the scripted reply for the request's turn, call number and attempt."""
        self.requests.append(request)
        if request.purpose is not Purpose.TURN:
            given = next(self._completions, None)
            if given is None:
                return self._exhausted(f"no completion left for a {request.purpose}")
            return AssistantMessage(given) if isinstance(given, str) else given
        turns = self._runs.get(request.run_id, self._turns)
        replies = turns[request.turn - 1] if 0 < request.turn <= len(turns) else []
        attempts = replies[request.call_number - 1] if request.call_number <= len(replies) else []
        # A fallback model is first asked after another's attempts, which are not in its script.
        attempt = request.attempt if not request.model_index else self._tries(request)
        if attempt > len(attempts) and not (
            attempts and isinstance(attempts[-1][1], AssistantMessage)
        ):
            return self._exhausted(f"no reply {request.call_number} in turn {request.turn}")
        deltas, outcome = attempts[min(attempt, len(attempts)) - 1]
        if isinstance(outcome, AssistantMessage) and deltas[-1:] == (Delta(_ECHO),):
            deltas = (*deltas[:-1], Delta(echo_of(request)))
            outcome = AssistantMessage("".join(each.text for each in deltas), outcome.usage)
        for delta in deltas:
            context.emit(delta)
        return outcome

    async def reply_async(self, request: ModelRequest, context: ModelContext) -> Outcome:
        """Do as `reply` does, without a thread."""
        return self.reply(request, context)

    def _bookmark(self) -> Callable[[], None]:
        """Give a function that takes the completions back to where they are now."""
        self._completions, kept = tee(self._completions)
        return partial(setattr, self, "_completions", kept)

    def _tries(self, request: ModelRequest) -> int:
        place = request.run_id, request.turn, request.call_number
        recent = self.requests[-request.attempt :]
        return len({r.attempt for r in recent if (r.run_id, r.turn, r.call_number) == place})

    def _exhausted(self, what: str) -> AssistantMessage:
        if self._strict:
            raise ScriptExhausted(f"the script has {what}")
        return AssistantMessage((), finish=Finish.STOP)


class FunctionModel:
    """A model that is a function of the request.

    - `fn`: a plain or async function of a `ModelRequest`. It returns a text, an `AssistantMessage`
      or a `ModelError`. To stream, it yields each `Delta` and then the message or the error.
    - `name`: the model's name, as it is recorded.
    - `blocking`: whether the async drivers run a plain `fn` on a thread. With False they call it on
      the event loop.

    For example:

        FunctionModel(lambda request: f"You said: {request.messages[-1].text}")
    """

    _is_stand_in = True

    def __init__(
        self, fn: Callable[[ModelRequest], Any], *, name: str = "function", blocking: bool = True
    ) -> None:
        self.name = name
        self._fn = fn
        if is_async(fn) or inspect.isasyncgenfunction(fn):
            self.reply_async = self._reply_async
            self.async_only = True
        elif not blocking:
            self.reply_async = self._reply_at_once

    def reply(self, request: ModelRequest, context: ModelContext) -> Outcome:
        """Call the function, passing on the deltas that it yields."""
        given = self._fn(request)
        if type(given) is AssistantMessage:
            return given
        if isinstance(given, Outcome | str) or not isinstance(given, Iterable):
            return _outcome(given)
        items = iter(given)
        try:
            while isinstance(item := next(items), Delta):
                if context.cancelled:
                    return ModelError(ModelErrorKind.CONNECTION, "aborted", retryable=False)
                context.emit(item)
        except StopIteration as end:
            return _outcome(end.value)
        finally:
            getattr(items, "close", lambda: None)()
        return _last_item(item)

    async def _reply_at_once(self, request: ModelRequest, context: ModelContext) -> Outcome:
        return self.reply(request, context)

    async def _reply_async(self, request: ModelRequest, context: ModelContext) -> Outcome:
        given = self._fn(request)
        if type(given) is CoroutineType or inspect.isawaitable(given):
            return _outcome(await given)
        try:
            async for item in given:
                if not isinstance(item, Delta):
                    return _last_item(item)
                context.emit(item)
        finally:
            await given.aclose()
        return _outcome(None)


def _last_item(item: Any) -> Outcome:
    if isinstance(item, str):  # taken for the whole reply, it would silently drop what follows
        raise ConfigError("a FunctionModel's function must yield Delta(text), not text")
    return _outcome(item)


def _outcome(given: Any) -> Outcome:
    if isinstance(given, str):
        return AssistantMessage(given)
    if not isinstance(given, Outcome):
        raise ConfigError(
            "a FunctionModel's function must end with an AssistantMessage or a ModelError, "
            f"not {type(given).__name__}"
        )
    return given
