"""Getting a session's steps to those who read them."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from lash_drivers._base.waiting import Io, signal_nap
from lash_py import ConfigError, Missed, Step, effects

SUBSCRIBER_BUFFER = 256

PARENTS = "this stream or subscription belongs to the process that forked this one: make another"


class Listener:
    """One reader's buffer. With a `limit`, the oldest steps go, and it is told how many."""

    def __init__(self, limit: int | None, on_close: Callable[[Listener], None]) -> None:
        self._steps: deque[Step] = deque()
        self._limit = limit
        self._on_close = on_close
        self._lock = threading.Lock()
        self._missed = 0
        self._ended = self._is_parents = False
        self._wakes: tuple[Callable[[], object], ...] = ()

    def push(self, step: Step) -> None:
        with self._lock:
            if self._ended:
                return
            if len(self._steps) == self._limit:
                self._steps.popleft()
                self._missed += 1
            self._steps.append(step)
            wakes, self._wakes = self._wakes, ()
        for wake in wakes:
            wake()

    def clear(self) -> None:
        with self._lock:
            self._steps.clear()
            self._missed = 0

    def close(self) -> None:
        """Take no more steps. The reader still gets those that are in the buffer."""
        with self._lock:
            self._ended = True
            wakes, self._wakes = self._wakes, ()
        self._on_close(self)
        for wake in wakes:
            wake()

    def leave_to_parent(self) -> None:
        """In a child: nothing will push to it. Its locks and sleeping readers are the parent's."""
        self._lock, self._on_close, self._wakes = threading.Lock(), lambda _: None, ()
        self._ended = self._is_parents = True
        self.clear()

    def check_process(self) -> None:
        if self._is_parents:
            raise ConfigError(PARENTS)

    def ready(self) -> Step | None:
        """Give a step that has come, with no wait. A listener with a limit must use `next`."""
        try:
            return self._steps.popleft() if self._steps else None
        except IndexError:  # another thread has taken it
            return None

    async def next(self, io: Io) -> Step | None:
        while True:
            with self._lock:
                if self._missed:
                    first, missed, self._missed = self._steps[0], self._missed, 0
                    return Step(None, first.run_id, first.turn, Missed(missed))
                if self._steps:
                    return self._steps.popleft()
                if self._ended:
                    self.check_process()
                    return None
                nap = getattr(io, "nap", None)
                wake, asleep = nap() if nap else signal_nap(io)
                self._wakes += (wake,)
            try:
                await asleep
            except GeneratorExit:  # from the garbage collector, which may run under the lock
                raise
            except BaseException:  # or a reader that keeps timing out would pile these up
                with self._lock:
                    self._wakes = tuple(each for each in self._wakes if each is not wake)
                raise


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
