"""Telling a request that the process stop from a tool's own `sys.exit()`."""

from __future__ import annotations

from itertools import pairwise
from traceback import walk_tb
from types import FrameType


def is_shutdown(error: BaseException) -> bool:
    """Say whether it is Ctrl-C, or a signal handler's exit. Both land in whatever is running."""
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt)
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    return any(_was_given(called, caller) for caller, called in pairwise(frames))


def _was_given(called: FrameType, caller: FrameType) -> bool:
    """Python gives a handler the frame that it interrupts, however the handler is wrapped."""
    for value in called.f_locals.values():
        if any(each is caller for each in (value if type(value) is tuple else (value,))):
            return True
    return False
