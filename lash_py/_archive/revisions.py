"""The requests that hooks have changed, each put together from the one before it."""

from __future__ import annotations

from attrs import evolve, frozen

from lash_py._values.fields import tagged
from lash_py._values.history import Thread, thread_key, view
from lash_py._values.model import ModelRequest
from lash_py._values.revision import Revision, applied, extends

_KEY = "revised"  # of their threads; no run has this id


@tagged("revised")
@frozen
class Revised:
    """A request was sent changed. Before that it had `offer`, and `length` messages of `thread`."""

    run_id: str
    offer: int
    thread: str
    length: int
    revision: Revision
    inherited: int = 0


def is_revised(request: ModelRequest) -> bool:
    return thread_key(request.messages) == _KEY


class Sent:
    """A run's last revised request. Records wait until it is wanted, so opening costs nothing."""

    __slots__ = ("_thread", "last", "waiting")

    def __init__(self, last: ModelRequest | None = None) -> None:
        self.waiting: list[Revised] = []
        self._thread = Thread(_KEY, list(last.messages) if last else [])
        self.last = last and evolve(last, messages=view(self._thread, len(last.messages)))

    def follow(self, record: Revised, checked: ModelRequest) -> None:
        request = applied(record.revision, checked, self.last)
        if self.last is not None and extends(request, self.last):  # a codec's cache still holds
            self._thread.messages += request.messages[len(self.last.messages) :]
        else:
            self._thread = Thread(_KEY, list(request.messages))
        messages = view(self._thread, len(request.messages))
        self.last = evolve(request, messages=messages, inherited=record.inherited)
