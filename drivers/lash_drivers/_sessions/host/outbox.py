"""The steps and results that wait for a host's next poll."""

from __future__ import annotations

from typing import TypeAlias

from lash_drivers._sessions.audience import Audience
from lash_drivers._stored.ledger import Ledger
from lash_py import LashError, Step, effects

News: TypeAlias = Step | effects.Return


class Outbox(Audience):
    """The loop is the whole audience: it gets every step and every `Return`, and any `error`.

    `ledger.lock` guards `news`, since a delta comes on its model's thread.
    """

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger, lambda: None)
        self.news: list[News] = []
        self.returns: list[effects.Return] = []  # they wait for the observers
        self._owed: dict[str, None] = {}  # keys that have been sent, and have had no `Return`
        self.error: BaseException | None = None
        self._lock = ledger.lock
        self.listeners.all = (self,)

    def push(self, step: Step) -> None:
        with self._lock:
            self.news.append(step)

    def close(self) -> None:
        pass

    def leave_to_parent(self) -> None:
        """Nobody waits on it: the loop polls the host, which has a new one."""

    def take(self) -> list[News]:
        with self._lock:
            news, self.news = self.news, []
        return news

    def _on_return(self, effect: effects.Return) -> None:
        self.returns.append(effect)
        for key in effect.keys:
            self._owed.pop(key, None)

    def owe(self, key: str) -> None:
        """The machine drops a key that it has seen, but whoever sends it again is waiting."""
        if not self.has_result_for(key):
            self._owed[key] = None
            self.release_known()

    def release_known(self) -> None:
        for key in list(self._owed):
            if result := self.known(key):
                self._on_return(effects.Return((key,), result))

    def has_result_for(self, key: str) -> bool:
        waiting = [*self.news, *self.returns]
        return any(isinstance(each, effects.Return) and key in each.keys for each in waiting)

    @property
    def is_owed(self) -> bool:
        return bool(self.returns)

    def give_results(self) -> None:
        with self._lock:
            self.news += self.returns
            self.returns = []

    def fail(self, error: LashError) -> None:
        self.give_results()
        self.error, self.awaited_letter = error, 0
