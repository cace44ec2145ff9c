"""Those who follow one session: for its steps, for a key's result, or for a state to come.

It has no lock of its own, and is changed under the session's order lock: see `live.py`. But a
reader must not wait for a commit, so any thread may add or drop a listener, or drop a watch.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from itertools import chain, islice
from typing import Any

from lash_drivers._base.waiting import Signal
from lash_drivers._stored.ledger import Ledger
from lash_drivers._stored.session import read_letter
from lash_drivers._work.listeners import PARENTS, Listeners
from lash_py import (
    ConfigError,
    FormatError,
    LashError,
    Machine,
    Outage,
    TurnResult,
    effects,
    events,
    journal,
)

Condition = Callable[[Machine], bool]

Keyed = events.Prompted | events.Resumed | events.RetryRequested | events.CompactionRequested
"""The events whose `key` gets a `Return`."""


class Caller(Signal[TurnResult[Any]]):
    """A caller's result. It is `decided` at its `Return`, and set once the observers have run."""

    __slots__ = ("decided", "has_left", "is_expected")

    def __init__(self) -> None:
        super().__init__()
        self.decided: Signal[None] = Signal()
        self.is_expected = False  # its event has been committed, or posted
        self.has_left = False

    def leave_to_parent(self) -> None:
        """In a child: it ends, so that leaving its stream cancels nothing, and wakes nobody."""
        self._callbacks.clear()
        self.set(error=ConfigError(PARENTS))


class Audience:
    """A result is first `due`, and is given once the session has started what came with it.

    `on_leave` is called when a listener closes, which may be on any thread.
    """

    def __init__(self, ledger: Ledger, on_leave: Callable[[], object]) -> None:
        self.listeners = Listeners(ledger.lock, on_leave)
        self.callers: dict[str, list[Caller]] = {}
        self.due: list[tuple[Caller, TurnResult[Any]]] = []
        self.watches: dict[Signal[None], Condition] = {}  # any thread may remove one
        self.awaited_letter = 0
        """The last letter that this process wants to see taken, or 0."""
        self._ledger = ledger
        self._next_step = ledger.step_count

    def leave_to_parent(self) -> None:
        """In a child, which gets a new audience: nothing is going to come for this one."""
        for listener in self.listeners.all:
            listener.leave_to_parent()
        for caller in chain(*self.callers.values(), (caller for caller, _ in self.due)):
            caller.leave_to_parent()

    @property
    def told(self) -> int:
        """How many steps have been passed on."""
        return self._next_step

    def tell(self, made: list[effects.Effect]) -> None:
        """Pass on the steps and results among effects that have just been committed."""
        listeners = self.listeners
        for effect in made:
            if type(effect) is effects.Publish:
                if listeners.all:
                    listeners.push(self._next_step, effect)
                self._next_step += 1
            elif type(effect) is effects.Return:
                self._on_return(effect)

    def announce(self, outage: Outage) -> None:
        """Tell the listeners of the store, in a step that is not stored."""
        if self.listeners.all:
            with self._ledger.lock:
                root = self._ledger.latest.run()
            assert root is not None
            self.listeners.push(None, effects.Publish(outage, run_id=root.id, turn=root.turn))

    def _on_return(self, effect: effects.Return) -> None:
        for key in effect.keys:
            self._release(key, effect.result)

    def catch_up(self) -> None:
        """Pass on what another writer has committed."""
        ledger = self._ledger
        if self.listeners.all and self._next_step < ledger.step_count:
            self._retell()
        self._next_step = ledger.step_count
        self.release_known()

    def _retell(self) -> None:
        """Show listeners the rows that they have missed. A stream ends at its own `Return`."""
        ledger = self._ledger
        start = ledger.store.row_of_step(ledger.id, self._next_step)
        for row in islice(ledger.rows(start), max(ledger.head + 1 - start, 0)):
            made = journal.read_effects(row)
            index = row.steps - sum(type(effect) is effects.Publish for effect in made)
            for effect in made:
                if type(effect) is effects.Publish:
                    if index >= self._next_step:
                        self.listeners.push(index, effect)
                    index += 1
                elif type(effect) is effects.Return:
                    self._on_return(effect)

    # Callers

    def expect(self, key: str, caller: Caller) -> None:
        caller.is_expected = True
        self.callers.setdefault(key, []).append(caller)
        if result := self.known(key):
            self._release(key, result)

    def known(self, key: str) -> TurnResult[Any] | None:
        """Give a key's result. `waiting` counts only once the key's own letter has been taken.

        An answer may be ahead of that letter in the inbox, and close the question.
        """
        ledger = self._ledger
        result = ledger.machine.result(key)
        if result is None or result.status != "waiting":
            return result
        letters = ledger.store.inbox(ledger.id)
        with contextlib.suppress(FormatError):  # the holder will drop such a letter
            if any(getattr(read_letter(each), "key", None) == key for each in letters):
                return None
        info = None if ledger.lease else ledger.store.info(ledger.id)
        return None if info and info.head != ledger.head else result

    def forget(self, key: str, caller: Caller) -> None:
        if others := [each for each in self.callers.pop(key, ()) if each is not caller]:
            self.callers[key] = others

    def _release(self, key: str, result: TurnResult[Any]) -> None:
        for caller in self.callers.pop(key, ()):
            self.due.append((caller, result))
            caller.decided.set()

    def release_known(self) -> None:
        """Release the callers whose result came earlier, or in another process."""
        for key in list(self.callers):
            if result := self.known(key):
                self._release(key, result)

    @property
    def is_owed(self) -> bool:
        """Whether anybody may be ready to be released."""
        return bool(self.due or self.watches)

    def give_results(self) -> None:
        due, self.due = self.due, []
        for caller, result in due:
            caller.set(result)

    def check_watches(self) -> None:
        for signal, condition in self.watches.copy().items():
            if condition(self._ledger.machine):
                self.watches.pop(signal, None)
                signal.set()

    def fail(self, error: LashError) -> None:
        """Give the results that are due, and raise `error` in everyone else who waits."""
        callers, watches = self.callers, self.watches.copy()
        self.callers, self.watches, self.awaited_letter = {}, {}, 0
        self.give_results()
        waiting: list[Signal[Any]] = [*(c for each in callers.values() for c in each), *watches]
        for signal in waiting:
            signal.set(error=error)
