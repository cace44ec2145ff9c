"""Subscribers that begin at a step of their choice, and so read from the store.

A `Follower` reads nothing else. A `LiveFollower` gets the past, the reply so far and the deltas to
come, as one stream, and the rest of this note is about it.

It is in one of two states. *Abreast*, it is pushed every step and delta, like any listener.
*Behind*, it is pushed nothing, and remembers how many deltas it had of each unfinished reply. It
begins behind, and falls behind again when its buffer is full, so the buffer never has a hole.

To come abreast, it notes how many steps there are and what the unfinished replies have said. It
does so under the lock that every delta takes, so each delta is either in that note or pushed
later. The reader then gets the store's steps up to that count, the replies, and the buffer. A
step is stored before it is pushed, so it may come both ways, and its index tells.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from attrs import evolve

from lash_drivers._base.waiting import Io
from lash_drivers._sessions.live import LiveSession
from lash_drivers._work.job import Job, through_for_caller
from lash_drivers._work.listeners import SUBSCRIBER_BUFFER, Listener
from lash_py import Delta, Missed, Step

_PAGE = 512


class Follower:
    """Reads committed steps from the store. A listener only tells it when there are more."""

    def __init__(self, live: LiveSession, start: int) -> None:
        self._live = live
        self._next = start
        self._page: deque[Step] = deque()
        self._listener = live.listen(1)
        self._closed = False

    async def next(self, io: Io) -> Step | None:
        live = self._live
        self._listener.check_process()
        while not (self._page or self._closed or live.is_closed):
            self._listener.clear()
            self._page += await through_for_caller(live, io, self._read)
            while not self._page:
                if (news := await self._listener.next(io)) is None:
                    return None
                if news.index is not None or isinstance(news.item, Missed):
                    break
        return self._page.popleft() if self._page else None

    def _read(self) -> list[Step]:
        steps = list(islice(self._live.ledger.steps(self._next), _PAGE))
        self._next += len(steps)
        return steps

    def close(self) -> None:
        self._closed = True
        self._listener.close()


class LiveFollower:
    """It is a `Sink` for the session's threads, and `next` is for its one reader."""

    def __init__(self, live: LiveSession, start: int | None) -> None:
        if start is None:
            start = live.shown_steps()
        self._live = live
        self._start = self._next = start
        self._stored = 0  # the steps before this one are read from the store
        self._page: deque[Step] = deque()
        self._so_far: deque[Step] = deque()
        self._buffer = Listener(None, lambda _: None)
        self._pushed = self._taken = 0
        self._had: dict[Job, int] | None = {}  # None when it is abreast
        self._is_early = False  # the session has yet to reach `start`
        self._is_closed = False
        live.join(self)
        self._come_abreast()

    def push(self, step: Step) -> None:
        with self._live.ledger.lock:
            if self._had is not None:
                return
            if self._is_early:
                if step.index is None or step.index + 1 < self._start:
                    return
                self._had = {}  # and the step wakes the reader
            elif self._pushed - self._taken >= SUBSCRIBER_BUFFER:
                self._had = {job: len(said) for job, said in self._live.unfinished_replies()}
                if self._taken != self._pushed:
                    return
                self._had = None  # the reader has read it all meanwhile, and may be asleep
            self._pushed += 1
            self._buffer.push(step)

    def close(self) -> None:
        self._is_closed = True
        self._live.leave(self)
        self._buffer.close()

    def leave_to_parent(self) -> None:
        self._buffer.leave_to_parent()

    async def next(self, io: Io) -> Step | None:
        live = self._live
        self._buffer.check_process()
        while True:
            if self._page:
                return self._page.popleft()
            if self._next < self._stored:
                if live.is_closed:
                    return None
                self._take_page(await through_for_caller(live, io, self._read))
            elif self._so_far:
                return self._so_far.popleft()
            elif self._had is not None and self._taken == self._pushed and not self._is_closed:
                self._come_abreast()
            elif (step := await self._buffer.next(io)) is None:
                return None
            else:
                self._taken += 1
                if step.index is None:
                    return step
                if step.index == self._next:
                    self._next += 1
                    return step
                self._stored = step.index + 1 if step.index > self._next else self._stored

    def _come_abreast(self) -> None:
        with self._live.ledger.lock:
            if self._taken != self._pushed:
                return
            had, self._had = self._had or {}, None
            self._stored = self._live.ledger.step_count
            self._is_early = self._stored < self._start
            replies = [said[had.get(job, 0) :] for job, said in self._live.unfinished_replies()]
        for said in () if self._is_early else replies:
            self._so_far += _joined(said)

    def _read(self) -> list[Step]:
        count = min(self._stored - self._next, _PAGE)
        return list(islice(self._live.ledger.steps(self._next), count))

    def _take_page(self, steps: list[Step]) -> None:
        self._page += steps
        self._next += len(steps)
        if not steps:  # their commit is on its way, and they will be pushed
            self._stored = self._next


def _joined(said: Sequence[Step]) -> Iterator[Step]:
    """Give one delta for each part of a reply."""
    deltas = (each.item for each in said if isinstance(each.item, Delta))
    for _, group in groupby(deltas, lambda delta: (delta.kind, delta.index)):
        part = list(group)
        whole = evolve(part[-1], text="".join(delta.text for delta in part))
        yield Step(None, said[0].run_id, said[0].turn, whole)
