"""A request's attachments, read ahead for a model that would ask for them on an event loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from lash_py import Attachment, Message, ModelRequest, ProtocolError


class Prefetched:
    """It lasts until its session comes to rest. A run's messages grow, so each is seen once."""

    __slots__ = ("_seen", "blobs", "lost")

    def __init__(self) -> None:
        self.blobs: dict[str, bytes] = {}
        self.lost: dict[str, str] = {}  # why, of those that the store lacks
        self._seen: dict[str, tuple[int, Message]] = {}  # by run: how many, and the last of them

    def missing(self, request: ModelRequest) -> list[Attachment]:
        messages = request.messages
        count, last = self._seen.get(request.run_id, (0, None))
        start = count if 0 < count <= len(messages) and messages[count - 1] is last else 0
        parts = (part for n in range(start, len(messages)) for part in _parts(messages[n]))
        found = [x for x in parts if isinstance(x, Attachment) and x.sha256 not in self.blobs]
        if messages and not found:
            self._seen[request.run_id] = len(messages), messages[-1]
        return found

    def fetch(self, attachments: Iterable[Attachment], read: Callable[[Attachment], bytes]) -> None:
        for each in attachments:
            try:
                self.blobs[each.sha256] = read(each)
            except ProtocolError as error:  # the model hears of it, if it asks
                self.lost[each.sha256] = str(error)

    def clear(self) -> None:
        if self._seen or self.blobs or self.lost:
            self.blobs, self.lost, self._seen = {}, {}, {}


def _parts(message: Message) -> Iterable[object]:
    return getattr(message, "parts", ())
