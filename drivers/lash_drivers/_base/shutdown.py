"""Telling a request that the process stop from a tool's own `sys.exit()`."""

from __future__ import annotations

import inspect
import signal
from functools import partial
from itertools import pairwise
from traceback import walk_tb
from types import CodeType, FrameType


def is_shutdown(error: BaseException) -> bool:
    """Say whether it is Ctrl-C, or a signal handler's exit. Both land in whatever is running."""
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt)
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    return any(
        # A handler may have deleted or rebound the frame that it was given, as an unused argument.
        _was_given(called, caller) or (called.f_code in handlers and not _is_by_hand(called))
        for caller, called in pairwise(frames)
    )


def _was_given(called: FrameType, caller: FrameType) -> bool:
    """Python gives a handler the frame that it interrupts, however the handler is wrapped."""
    named, rest = _arguments(called)
    return any(each is caller for each in (*named, *(rest or ())))


def _code_of(handler: object) -> CodeType | None:
    if isinstance(handler, partial):
        return _code_of(handler.func)
    if inspect.ismethod(handler):
        return _code_of(handler.__func__)
    return handler.__code__ if inspect.isfunction(handler) else None


def _is_by_hand(call: FrameType) -> bool:
    """Code that calls a handler itself, to clean up, gives it None or nothing for the frame.

    A decorator's `*args` would have held the frame, and its code may wrap other functions too.
    """
    named, rest = _arguments(call)
    return rest is not None or any(each is None for each in named)


def _arguments(call: FrameType) -> tuple[list[object], tuple[object, ...] | None]:
    """Give what is left of a call's named arguments, and of its `*args`."""
    names, star, _, values = inspect.getargvalues(call)
    rest = None if star is None else values.get(star)
    return [values[name] for name in names if name in values], rest if type(rest) is tuple else None
