"""Carrying out a model call, a tool call or a task, and giving the event that answers it."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from attrs import evolve

from lash_drivers._agent import availability
from lash_drivers._agent.compiled import CompiledAgent
from lash_drivers._base.log import log
from lash_drivers._base.waiting import Io
from lash_drivers._schema.problems import parse_arguments
from lash_drivers._schema.results import to_content, to_json
from lash_drivers._work import words
from lash_drivers._work.context import context_for, run_hook
from lash_drivers._work.failures import Failure, describe, failure_of
from lash_drivers._work.job import Job, Spawned, through_store
from lash_drivers._work.scope import Scope
from lash_drivers.models import Model
from lash_drivers.tools import InvalidArguments, UnknownTool
from lash_drivers.tools._callables import context_parameter, is_async, signature
from lash_drivers.tools._tool import Invocation
from lash_py import (
    AssistantMessage,
    Attachment,
    ConfigError,
    Delta,
    ErrorKind,
    LashError,
    ModelError,
    ModelErrorKind,
    ModelRequest,
    ProtocolError,
    Purpose,
    Rule,
    StoreError,
    ToolCall,
    ToolResult,
    Usage,
    effects,
    events,
    jsonio,
)

T = TypeVar("T")


class ModelCall:
    """The `ModelContext` of one job."""

    __slots__ = ("_job",)

    def __init__(self, job: Job[effects.CallModel]) -> None:
        self._job = job

    @property
    def session_id(self) -> str:
        return self._job.session.id

    @property
    def metadata(self) -> Mapping[str, Any]:
        copy: dict[str, Any] = jsonio.normalize(self._job.session.metadata)
        return copy

    def emit(self, delta: Delta) -> None:
        job = self._job
        if not job.stop.done:
            job.session.stream(job.effect.id, delta)
            if job.witness:
                job.witness.saw_delta()

    def report(
        self, usage: Usage | None = None, *, response_id: str = "", response_model: str = ""
    ) -> None:
        job = self._job
        if job.stop.done:
            return
        if usage is not None:
            compiled, request = job.session.compiled, job.effect.request
            model = model_for(compiled.member(request.agent_id), request).name
            usage = compiled.pricing.priced(request.agent_id, model, usage)
            job.session.emit(
                events.ModelStreamed(job.effect.id, Delta(""), usage=usage, model=model)
            )
        if job.witness:
            job.witness.saw(usage, response_id, response_model)

    def read(self, attachment: Attachment) -> bytes:
        session = self._job.session
        if (data := session.prefetched.blobs.get(attachment.sha256)) is not None:
            return data
        if why := session.prefetched.lost.get(attachment.sha256):
            raise ProtocolError(why)
        return session.read(attachment)

    @property
    def cancelled(self) -> bool:
        return self._job.stop.done

    def on_cancel(self, callback: Callable[[], None]) -> None:
        self._job.stop.watch(callback)


def model_for(member: CompiledAgent, request: ModelRequest) -> Model:
    if member.agent.compaction_model is not None and request.purpose is Purpose.COMPACTION:
        return member.agent.compaction_model
    return member.models[request.model_index and min(request.model_index, len(member.models) - 1)]


async def call_model(job: Job[effects.CallModel], io: Io) -> events.Event:
    effect = job.effect
    try:
        compiled = job.session.compiled
        model = model_for(compiled.member(effect.request.agent_id), effect.request)
        awaited = hasattr(model, "reply_async" if io.is_async else "async_only")
        reply = getattr(model, "reply_async" if awaited else "reply")
        if awaited and job.session.store_blocks:
            await _prefetch(job, io)
        if compiled.accounts:
            outcome = await _accounted(job, io, model.name, reply, awaited)
        else:
            outcome = await io.call(reply, awaited, effect.request, ModelCall(job))
        if isinstance(outcome, AssistantMessage):
            return events.ModelReplied(effect.id, outcome)
        if inspect.iscoroutine(outcome):
            outcome.close()
            raise ConfigError("a model's reply() cannot be async: put that code in reply_async()")
        if not isinstance(outcome, ModelError):
            kind = type(outcome).__name__
            raise ConfigError(f"a model must give an AssistantMessage or a ModelError, not {kind}")
        return events.ModelFailed(effect.id, outcome)
    except StoreError as error:  # an attachment could not be read, but may be at the next attempt
        return events.ModelFailed(effect.id, ModelError(ModelErrorKind.CONNECTION, describe(error)))


async def _accounted(
    job: Job[effects.CallModel], io: Io, model: str, reply: Callable[..., Any], awaited: bool
) -> Any:
    """Get a reply, and give it what the machine cannot know: its cost, and a summary's model."""
    request, pricing = job.effect.request, job.session.compiled.pricing
    if not pricing.is_ready(request.agent_id, model):
        await io.blocking(pricing.look_up, model)
    outcome = await io.call(reply, awaited, request, ModelCall(job))
    if not isinstance(outcome, AssistantMessage):
        return outcome
    if request.purpose is Purpose.COMPACTION and not outcome.model:
        outcome = evolve(outcome, model=model)
    if outcome.usage is None:
        return outcome
    return evolve(outcome, usage=pricing.priced(request.agent_id, model, outcome.usage))


async def _prefetch(job: Job[effects.CallModel], io: Io) -> None:
    session = job.session
    if missing := session.prefetched.missing(job.effect.request):
        await io.blocking(session.prefetched.fetch, missing, session.read)


async def prepare(
    scope: Scope, member: CompiledAgent, call: ToolCall, io: Io
) -> Invocation | Failure:
    """Find a call's tool and check its arguments. If they are mended, so is `scope.call`."""
    try:
        try:
            if not member.catalog.dynamic:
                return _invocation(member, call)
            return await _ask_catalog(member, io, _invocation, call)
        except InvalidArguments:
            if not scope.follows(Rule.MENDS_ARGUMENTS):
                raise
            if (mended := await _ask_catalog(member, io, CompiledAgent.mended, call)) is call:
                raise
        scope.call = mended
        return await _ask_catalog(member, io, _invocation, mended)
    except UnknownTool as error:
        return Failure(str(error), ErrorKind.UNKNOWN_TOOL)
    except InvalidArguments as error:
        return Failure(str(error), ErrorKind.INVALID_ARGUMENTS)


async def _ask_catalog(
    member: CompiledAgent, io: Io, ask: Callable[[CompiledAgent, ToolCall], T], call: ToolCall
) -> T:
    if not member.catalog.dynamic:
        return ask(member, call)
    found: T = await io.call(ask, False, member, call)
    return found


def _invocation(member: CompiledAgent, call: ToolCall) -> Invocation:
    if call.name == availability.SEARCH_TOOLS.name:
        return availability.search_tools.prepare(parse_arguments(call.arguments))
    return member.catalog.prepare(call.name, call.arguments)


async def _invoke(scope: Scope, call: ToolCall, io: Io, convert: Callable[[Any], Any]) -> Any:
    """Run a call, and give its converted value or a `Failure`."""
    job, member = scope.job, None
    try:
        member = job.session.compiled.member(scope.agent_id)
        invocation = await prepare(scope, member, call, io)
        if isinstance(invocation, Failure):
            return invocation
        if call.name == availability.SEARCH_TOOLS.name:
            return convert(await _search(scope, member, io, *invocation(None)))
        context = invocation.takes_context and context_for(scope, io, is_async=invocation.is_async)
        if invocation.is_async:
            value = await io.call(invocation, True, context) if job.begin() else None
        else:
            value = await io.call(_unless_stopped, False, job, invocation, context)
        outcome = convert(value)
    except BaseException as error:
        if io.is_interrupt(error):
            raise
        outcome = failure_of(error, job.session.id, is_aborted=job.stop.done)
    if member is not None and member.catalog.dynamic and not job.stop.done:
        await _read_tools_again(job, io)
    return outcome


async def _read_tools_again(job: Job, io: Io) -> None:
    """A call may have changed its provider's list. Its result stands, even if listing fails."""
    try:
        await io.call(job.session.sync_tools, False)
    except Exception:
        log.exception("the tools of session %r could not be listed again", job.session.id)


def _unless_stopped(job: Job, invocation: Invocation, context: Any) -> Any:
    """Look once more, now that the call has its thread, whether a cancel has come first."""
    return invocation(context) if job.begin() else None


async def _search(scope: Scope, member: CompiledAgent, io: Io, query: str, limit: int) -> Any:
    overrides = scope.look("tools", lambda machine: dict(machine.overrides(scope.agent_id)))
    found, change = await io.call(
        availability.search, False, member.catalog, overrides, query, limit
    )
    await scope.ask(change, io)
    return {"tools": found}


class _Converter:
    """Converts a result, and notes what a script needs to know of it.

    - `has_returned`: there was a result, so the work has run, even if it fails from here on.
    - `is_json`: it was a value other than text. Text that a hook gives in place of such a value is
      taken for a rewriting of its JSON.
    """

    is_json = has_returned = False

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert

    def __call__(self, value: Any) -> Any:
        self.has_returned = True
        converted = self._convert(value)
        self.is_json |= isinstance(converted, str) and not isinstance(value, str)
        return converted


async def call_tool(job: Job[effects.CallTool], io: Io) -> events.Event:
    effect = job.effect
    scope = Scope(job, effect.call)
    is_scripted = job.session.compiled.has_scripts and effect.call.script_id
    convert = _Converter(to_content) if is_scripted else to_content
    outcome = await _invoke(scope, effect.call, io, convert)
    if job.session.compiled.has_after_tool:
        outcome = await _after_tool(scope, scope.call or effect.call, outcome, io, convert)
    if not isinstance(outcome, Failure):
        try:
            if type(outcome) is tuple:
                await check_attachments(job, outcome, io)
            event = events.ToolFinished(
                effect.id, outcome, writes=scope.writes(), output=scope.output
            )
            return evolve(event, is_json=convert.is_json) if type(convert) is _Converter else event
        except LashError as error:
            outcome = Failure(str(error))
    if type(convert) is _Converter and outcome.kind is ErrorKind.FAILED:
        outcome = await _for_script(job, outcome, io, has_returned=convert.has_returned)
    return events.ToolFailed(
        effect.id,
        outcome.message,
        kind=outcome.kind,
        retryable=outcome.retryable,
        retry_after=outcome.retry_after,
        traceback=outcome.traceback,
    )


async def _for_script(
    job: Job[effects.CallTool], failure: Failure, io: Io, *, has_returned: bool
) -> Failure:
    """Give a failure that may have taken effect a kind that a script's retry loop cannot catch."""
    if failure.doubt is ErrorKind.TIMEOUT:
        return evolve(failure, message=_with_doubt(failure.message), kind=ErrorKind.TIMEOUT)
    if not (has_returned or failure.doubt):
        return failure
    with contextlib.suppress(Exception):  # a tool that cannot be looked up is not known to be safe
        catalog = job.session.compiled.member(job.effect.agent_id).catalog
        if (await io.call(catalog.spec, False, job.effect.call.name)).repeatable:
            return failure
    why = failure.message
    message = words.RESULT_LOST.format(why=why) if has_returned else _with_doubt(why)
    return evolve(failure, message=message, kind=ErrorKind.INTERRUPTED)


def _with_doubt(why: str) -> str:
    return why if words.DOUBT in why else words.GAVE_UP.format(why=why.rstrip("."))


async def check_attachments(job: Job, parts: tuple[Any, ...], io: Io) -> None:
    """Refuse a reference to bytes that are not stored: every later request would fail on it."""
    for part in parts:
        if isinstance(part, Attachment):
            with contextlib.suppress(StoreError):  # a result must not be lost for want of a look
                await through_store(job.session, io, job.session.read, part)


async def run_task_tool(job: Job[effects.SpawnTask], io: Io) -> events.Event:
    call = job.effect.task.call
    assert call is not None, "a task is a background tool's call, or a spawned function"
    scope, convert = Scope(job, call), _Converter(to_json)
    outcome = await _invoke(scope, call, io, convert)
    return await _end_task(job.effect.task.id, scope, outcome, io, convert)


async def run_function(spawned: Spawned, job: Job[effects.SpawnTask], io: Io) -> events.Event:
    fn, args = spawned.fn, spawned.args
    scope, convert = Scope(job, job.effect.task.call), _Converter(to_json)
    try:
        call, awaited = partial(fn, *args), is_async(fn)
        if wanted := context_parameter(fn):
            call = _with_context(fn, args, wanted, context_for(scope, io, is_async=awaited))
        outcome = convert(await io.call(call, awaited))
    except BaseException as error:
        if io.is_interrupt(error):
            raise
        outcome = failure_of(error, job.session.id, is_aborted=job.stop.done)
    return await _end_task(job.effect.task.id, scope, outcome, io, convert)


def _with_context(fn: Callable[..., Any], args: tuple[Any, ...], name: str, context: Any) -> Any:
    parameters = signature(fn).parameters
    position = list(parameters).index(name)
    if parameters[name].kind is inspect.Parameter.KEYWORD_ONLY or position > len(args):
        return partial(fn, *args, **{name: context})
    return partial(fn, *args[:position], context, *args[position:])


async def _end_task(
    task_id: str, scope: Scope, outcome: Any, io: Io, convert: _Converter
) -> events.Event:
    if scope.job.session.compiled.has_after_tool and scope.call is not None:
        outcome = await _after_tool(scope, scope.call, outcome, io, convert)
    if not isinstance(outcome, Failure):
        try:
            return events.TaskFinished(task_id, outcome, writes=scope.writes())
        except LashError as error:
            outcome = Failure(str(error))
    is_withheld = outcome.kind is ErrorKind.DENIED
    may_have_run = outcome.doubt or convert.has_returned or is_withheld
    in_doubt = bool(may_have_run and scope.call and scope.call.script_id)
    return events.TaskFailed(
        task_id,
        _with_doubt(outcome.message) if in_doubt else outcome.message,
        in_doubt=in_doubt,
        retryable=outcome.retryable,
        retry_after=outcome.retry_after,
        traceback=outcome.traceback,
    )


async def _after_tool(
    scope: Scope, call: ToolCall, outcome: Any, io: Io, convert: Callable[[Any], Any]
) -> Any:
    """Let the hooks replace a result before it is committed."""
    try:
        for hook in reversed(scope.tool_hooks("after_tool")):
            if scope.job.stop.done:  # the hooks observe the machine's result instead
                return Failure(words.WITHHELD, ErrorKind.CANCELLED)
            failed = outcome if isinstance(outcome, Failure) else None
            content = failed.message if failed else to_content(outcome)
            result = ToolResult(
                call.id, content, error=failed.kind if failed else None, name=call.name
            )
            given = await run_hook(scope, hook, io, call, result)
            if isinstance(given, ToolResult):
                given = None if given == result else given.content
            if given is None:
                continue
            if failed is None:
                outcome = convert(given)
            else:  # the traceback would repeat what the hook has taken out
                message = ToolResult(call.id, to_content(given)).text
                outcome = evolve(failed, message=message, traceback="")
    except BaseException as error:
        if io.is_interrupt(error):
            raise
        log.exception("an after_tool hook of session %r raised", scope.job.session.id)
        return Failure(words.WITHHELD, ErrorKind.DENIED)
    return outcome


async def fire(job: Job[effects.StartTimer], io: Io) -> events.Event:
    return events.TimerFired(job.effect.id)
