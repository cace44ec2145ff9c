"""Recovering, one at a time, the sessions that may be what kills the process.

The machine gives up work that three crashes in a row have cut off. But all the sessions of a
process die together, so each would reach three along with the one at fault. So after the second
they are *suspects*, and run their cut-off work one at a time: the third counts against one alone.

That holds across all the runtimes and hosts of a process. Each has its own `Probation`, changes
only its own sessions, and finds out whose turn it is when it polls.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Protocol

from lash_drivers._base.errors import RuntimeClosed
from lash_drivers._base.forks import ForkAware
from lash_drivers._base.log import log

PROBATION_SECONDS = 30.0
"""A suspect that has run for this long, while others wait, is taken to be innocent."""

UNATTENDED_SECONDS = 2 * PROBATION_SECONDS
"""After this, the others stop waiting for a suspect whose host or runtime nobody polls."""


class Suspect(Protocol):
    id: str

    @property
    def is_held(self) -> bool: ...

    @property
    def is_suspect(self) -> bool:
        """Whether it is running work that crashes have cut off."""

    def acquit(self) -> None:
        """See that the next crash is not counted against it."""

    def take_over(self) -> bool: ...


class _Turn(ForkAware):
    """Which of the process's suspects may run, and whether another `is_waiting`."""

    def __init__(self) -> None:
        self._after_fork(child=True)
        self._watch_forks()

    def _after_fork(self, *, child: bool) -> None:
        if child:
            self.lock = threading.Lock()
            self.suspect: weakref.ref[Suspect] | None = None
            self.is_waiting = False


_turn = _Turn()


class Probation:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._waiting: dict[Suspect, None] = {}
        self._seen: weakref.ref[Suspect] | None = None  # whose turn it has been, `_since` then
        self._since = 0.0
        self._is_ours = False

    def admit(self, suspect: Suspect) -> bool:
        """Say whether a suspect may run now. If not, it is taken over when its time comes."""
        with _turn.lock:
            current = _turn.suspect() if _turn.suspect else None
            if current is None or current is suspect or not current.is_held:
                _turn.suspect, _turn.is_waiting = weakref.ref(suspect), False
                self._seen, self._since, self._is_ours = _turn.suspect, self._now(), True
                self._waiting.pop(suspect, None)
                return True
            self._waiting[suspect] = None
            return False

    def is_waiting(self, suspect: Suspect) -> bool:
        return suspect in self._waiting

    def advance(self) -> None:
        """Go on to the next suspect, if it is time. Call it at each poll, outside any change."""
        while self._is_free() and self._waiting:
            with _turn.lock:
                if (suspect := next(iter(self._waiting), None)) is None:
                    return
                del self._waiting[suspect]
            try:
                suspect.take_over()
            except RuntimeClosed:
                raise
            except Exception:
                log.exception("could not resume the session %r", suspect.id)

    def _is_free(self) -> bool:
        if _turn.suspect is None or not (self._is_ours or self._waiting):
            return _turn.suspect is None
        with _turn.lock:
            if (seen := _turn.suspect) is not self._seen:
                self._seen, self._since, self._is_ours = seen, self._now(), False
            _turn.is_waiting |= bool(self._waiting)
        if seen and (suspect := seen()) and suspect.is_suspect:
            patience = PROBATION_SECONDS if self._is_ours else UNATTENDED_SECONDS
            if not _turn.is_waiting or self._now() < self._since + patience:
                return False
            if self._is_ours:
                suspect.acquit()
        with _turn.lock:
            if _turn.suspect is seen:
                _turn.suspect = None
        return True
