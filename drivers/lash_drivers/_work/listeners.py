"""Getting a session's steps to those who read them."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from lash_drivers._base.waiting import Io, Wake, signal_nap
from lash_py import ConfigError, Missed, Step, effects

SUBSCRIBER_BUFFER = 256

PARENTS = "this stream or subscription belongs to the process that forked this one: make another"


class Listener:
    """One reader's buffer. With a `limit`, the oldest steps go, and it is told how many.

    Every delta passes through here, so only a limit takes the lock. No wake-up is lost without it:
    a writer leaves its step and then looks for readers, and a reader leaves its way to be woken
    and then looks for steps. Whichever is second sees what the other has left.
    """

    def __init__(self, limit: int | None, on_close: Callable[[Listener], None]) -> None:
        self._steps: deque[Step] = deque()
        self._limit = limit
        self._on_close = on_close
        self._lock = threading.Lock()  # keeps `_missed` in step with the buffer
        self._missed = 0
        self._ended = self._is_parents = False
        self._wakes: list[Wake] = []

    def push(self, step: Step) -> None:
        if self._ended:
            return
        if self._limit is None:
            self._steps.append(step)
        else:
            with self._lock:
                if len(self._steps) == self._limit:
                    self._steps.popleft()
                    self._missed += 1
                self._steps.append(step)
        if self._wakes:
            self._wake()

    def clear(self) -> None:
        with self._lock:
            self._steps.clear()
            self._missed = 0

    def close(self) -> None:
        """Take no more steps. The reader still gets those that are in the buffer."""
        self._ended = True
        self._on_close(self)
        self._wake()

    def leave_to_parent(self) -> None:
        """In a child: nothing will push to it. Its locks and sleeping readers are the parent's."""
        self._lock, self._on_close, self._wakes = threading.Lock(), lambda _: None, []
        self._ended = self._is_parents = True
        self.clear()

    def check_process(self) -> None:
        if self._is_parents:
            raise ConfigError(PARENTS)

    def ready(self) -> Step | None:
        """Give a step that has come, with no wait."""
        if self._limit is None:
            try:
                return self._steps.popleft() if self._steps else None
            except IndexError:  # another thread has taken it
                return None
        with self._lock:
            if self._missed:
                first, missed, self._missed = self._steps[0], self._missed, 0
                return Step(None, first.run_id, first.turn, Missed(missed))
            return self._steps.popleft() if self._steps else None

    def take(self, io: Io) -> Step | None:
        """Do as `ready`, after a wait if `io` can `doze`. With None, `next` has the last word."""
        if not self._steps and (doze := getattr(io, "doze", None)):
            doze(self._watch)
        return self.ready()

    async def next(self, io: Io) -> Step | None:
        nap = getattr(io, "nap", None)
        if nap is None and (step := self.take(io)):
            return step
        while True:
            if not (self._steps or self._ended):
                wake, asleep = nap() if nap else signal_nap(io)
                self._watch(wake)
                try:
                    await asleep
                except BaseException:  # or a reader that keeps timing out would pile these up
                    with suppress(ValueError):
                        self._wakes.remove(wake)
                    raise
            had_ended = self._ended  # read first, or a last step could slip in between
            if step := self.ready():
                return step
            if had_ended:
                self.check_process()
                return None

    def _watch(self, wake: Wake) -> None:
        """Have `wake` called once there is a step or an end, which may be now."""
        self._wakes.append(wake)
        if self._steps or self._ended:
            self._wake()

    def _wake(self) -> None:
        while self._wakes:
            try:
                wake = self._wakes.pop(0)
            except IndexError:  # another thread has taken it
                return
            wake()


class Sink(Protocol):
    """Where steps go. No method may block."""

    def push(self, step: Step) -> None: ...

    def close(self) -> None: ...

    def leave_to_parent(self) -> None: ...


class Listeners:
    """All who read one session. `lock` guards changes to `all`, which any thread may read."""

    __slots__ = ("_lock", "_on_leave", "all")

    def __init__(self, lock: threading.RLock, on_leave: Callable[[], object]) -> None:
        self.all: tuple[Sink, ...] = ()
        self._lock = lock
        self._on_leave = on_leave

    def add(self, limit: int | None) -> Listener:
        self.join(listener := Listener(limit, self.drop))
        return listener

    def join(self, sink: Sink) -> None:
        with self._lock:
            self.all += (sink,)

    def drop(self, sink: Sink) -> None:
        with self._lock:
            self.all = tuple(each for each in self.all if each is not sink)
        self._on_leave()

    def push(self, index: int | None, effect: effects.Publish) -> None:
        step = Step(index, effect.run_id, effect.turn, effect.item)
        for listener in self.all:
            listener.push(step)

    def show(self, made: list[Any]) -> None:
        """Publish progress, which has no index."""
        for effect in made if self.all else ():
            self.push(None, effect)

    def close(self) -> None:
        for listener in self.all:
            listener.close()
