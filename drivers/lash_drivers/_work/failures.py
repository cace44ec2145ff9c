"""Putting an exception into words, and into the event that answers a job. None of this raises."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

from attrs import frozen

from lash_drivers._base.errors import Escaped, Unanswered
from lash_drivers._base.log import format_error, log
from lash_drivers._work import words
from lash_py import (
    ContextError,
    Deny,
    ErrorKind,
    LashError,
    ModelError,
    ModelErrorKind,
    QuestionKind,
    Refuse,
    ToolError,
    effects,
    events,
)

# Clients share no base class for a wait or a connection that was cut off, but they name it alike.
_CUT_OFF = re.compile(
    r"Timeout|Cancelled|Disconnect|Connection(Reset|Aborted|Closed)|BrokenPipe|BrokenExecutor"
    r"|RemoteProtocol|IncompleteRead|EOFError|\b(Read|ClientPayload)Error"
)


@frozen
class Failure:
    """What went wrong in a call or a task, ready for its event.

    `doubt` is set if the work never learnt what became of something that it began, which may
    therefore have taken effect. It is the kind that stops a script: `timeout` or `interrupted`.
    """

    message: str
    kind: ErrorKind = ErrorKind.FAILED
    retryable: bool = False
    retry_after: float | None = None
    traceback: str = ""
    doubt: ErrorKind | None = None


def failure_of(error: BaseException, session_id: str, *, is_aborted: bool) -> Failure:
    """Describe what a tool has raised, while that is being handled."""
    kind = type(cause := _alone(error))
    if issubclass(kind, ToolError):
        hint, retryable = _read(cause, "retry_after"), _read(cause, "retryable") is True
        hint = hint if isinstance(hint, int | float) and abs(hint) < math.inf else None
        return Failure(describe(cause), retryable=retryable, retry_after=hint, doubt=_doubt(cause))
    if issubclass(kind, ContextError) or is_aborted:
        return Failure(describe(cause))
    log.exception("a tool of session %r raised", session_id)
    return Failure(describe(cause), traceback=format_error(error), doubt=_doubt(cause))


def _doubt(error: BaseException) -> ErrorKind | None:
    # Few clients' time-outs are a `TimeoutError`, but all are named for what they are.
    if any("Timeout" in each.__name__ for each in type(error).__mro__):
        return ErrorKind.TIMEOUT
    return ErrorKind.INTERRUPTED if any(map(_leaves_doubt, _causes(error))) else None


def _causes(error: BaseException) -> Iterator[list[BaseException]]:
    """Give each chain of exceptions behind a failure, from the last raised to the first."""
    seen, heads = set(), [error]
    for each in heads:
        chain = []
        while isinstance(each, BaseException) and id(each) not in seen:
            seen.add(id(each))
            chain.append(each)
            if isinstance(each, BaseExceptionGroup):
                heads += each.exceptions
            has_cause = _read(each, "__suppress_context__")
            each = _read(each, "__cause__" if has_cause else "__context__")
        if chain:
            yield chain


def _leaves_doubt(chain: list[BaseException]) -> bool:
    """Say whether a request may have gone out, with no word of what became of it."""
    # A vague connection error may only wrap a refusal, before which nothing was sent.
    is_refused = isinstance(chain[-1], ConnectionRefusedError)
    for each in chain:
        if isinstance(each, Unanswered) or not isinstance(each, Exception):
            return True
        names = " ".join(kind.__name__ for kind in type(each).__mro__)
        if _CUT_OFF.search(names) or ("Connection" in names and not is_refused):
            return True
        # A 5xx may be a gateway's, which gave up on a server that is still at work.
        for holder in each, _read(each, "response"):
            for status in _read(holder, "status_code"), _read(holder, "status"):
                if isinstance(status, int) and 500 <= status < 600:
                    return True
    return False


def _read(error: object, name: str) -> Any:
    """A subclass may not have called `ToolError.__init__`, and may have a `__getattr__`."""
    try:
        value = getattr(error, name)
        return bool(value) if name == "retryable" else value
    except BaseException:
        return None


def describe(error: BaseException) -> str:
    error = _alone(error)
    try:
        text = str.__str__(str(error))
    except BaseException:
        text = ""
    if issubclass(type(error), LashError) and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _alone(error: BaseException) -> BaseException:
    """Unwrap the groups that nurseries and task groups put around a single exception."""
    while True:
        if type(error) is Escaped:
            error = error.args[0]
        elif isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        else:
            return error


def failed(effect: object, why: str, kind: ErrorKind = ErrorKind.FAILED) -> events.Event | None:
    """Give the answer to an effect whose work has no other. It lets nothing through.

    Unless the work was cancelled it may have taken effect, so a script must not try it again.
    """
    in_doubt = kind is not ErrorKind.CANCELLED
    match effect:
        case effects.CallModel(id=id):
            return events.ModelFailed(id, ModelError(ModelErrorKind.INVALID_REQUEST, why))
        case effects.CallTool(id=id, call=call):
            kind = ErrorKind.INTERRUPTED if in_doubt and call.script_id else kind
            return events.ToolFailed(id, why, kind=kind)
        case effects.SpawnTask(task=task):
            return events.TaskFailed(task.id, why, in_doubt=in_doubt)
        case effects.Check(id=id):
            return events.Checked(id, Deny(words.CHECK_FAILED.format(why=why)))
        case effects.RunScript(id=id):
            return events.ScriptRan(id, error=words.SANDBOX_LOST.format(why=why))
        case effects.StartTimer(id=id):
            return events.TimerFired(id)
        case effects.Ask(question=question):
            refusal = Refuse(words.UNANSWERED.format(why=why))
            return events.Answered(
                question.id, question.kind is not QuestionKind.RECOVERY and refusal
            )
    return None
