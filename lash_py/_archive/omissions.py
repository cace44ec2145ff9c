"""A run's messages as a model is sent them, without what it has refused.

Each message keeps its place, so what is left out can be said by position. A reduced thread has
those positions in its key. A request can therefore name it as it names any other, and nothing of
it is stored.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

from attrs import evolve, frozen

from lash_py._values.fields import tagged
from lash_py._values.history import Thread
from lash_py._values.messages import (
    AssistantMessage,
    Attachment,
    Message,
    Notice,
    Opaque,
    Part,
    Text,
    Thinking,
    ToolCall,
)

# The model reads these. They are not with the machine's other words, because a stored request is
# rebuilt with them, and for the same reason they cannot be reworded.
UNSEEN = "\n[You cannot see "
UNSEEN_FILE = UNSEEN + "{name}: it was left out, because a request that held it was refused.]\n"
UNSEEN_TEXT = UNSEEN + "this message: it was left out, because requests that held it were refused.]"
UNSEEN_REPLY = UNSEEN + "this part of your earlier work.]\n"

_KEPT = 3  # reduced threads to a window; each holds a codec's cache as well


@tagged("state.omitted")
@frozen
class Omitted:
    """What is left out of the requests to one model.

    `files` holds the starts and ends, in turn, of the stretches of messages that lose theirs.
    The first `thinking` messages lose that. The first `inherited` were written before a change
    to the messages above them. The messages at the positions in `texts` lose all that they say.
    """

    files: tuple[int, ...] = ()
    thinking: int = 0
    inherited: int = 0
    bare: bool = False
    texts: tuple[int, ...] = ()

    @property
    def suffix(self) -> str:
        """What it adds to a thread's key; empty if it changes no message."""
        if not (self.files or self.thinking or self.texts):
            return ""
        texts = "".join([f";{position}" for position in self.texts])
        return "~" + ",".join(map(str, (self.thinking, *self.files))) + texts

    def hides_files(self, position: int) -> bool:
        return bisect_right(self.files, position) % 2 == 1

    def apply(self, position: int, message: Message) -> Message:
        if position in self.texts:
            return without_text(message)
        if self.hides_files(position) and has_files(message):
            message = _without_files(message)
        if position < self.thinking and has_thinking(message):
            assert isinstance(message, AssistantMessage)
            message = _without_thinking(message)
        return message


def reduced(window: Thread, omitted: Omitted) -> Thread:
    """Give a window less what is omitted. Only the messages that are new to it cost anything."""
    if not (suffix := omitted.suffix):
        return window
    thread = window.reduced.pop(suffix, None) or Thread(window.key + suffix, [])
    window.reduced[suffix] = thread
    if len(window.reduced) > _KEPT:
        del window.reduced[next(iter(window.reduced))]
    for position in range(len(thread.messages), len(window.messages)):
        thread.messages.append(omitted.apply(position, window.messages[position]))
    return thread


def find_thread(threads: Mapping[str, Thread], key: str) -> Thread | None:
    window, _, positions = key.partition("~")
    if window not in threads or not positions:
        return threads.get(key)
    numbers, *texts = positions.split(";")
    thinking, *files = map(int, numbers.split(","))
    return reduced(threads[window], Omitted(tuple(files), thinking, texts=tuple(map(int, texts))))


def _is_file(part: Part, message: Message) -> bool:
    # In a prompt or a result, a provider's block is a file in that provider's own form.
    is_given = type(part) is Opaque and not isinstance(message, AssistantMessage)
    return is_given or type(part) is Attachment


def has_files(message: Message) -> bool:
    return not isinstance(message, Notice) and any(_is_file(p, message) for p in message.parts)


def has_thinking(message: Message) -> bool:
    """Say whether a reply has anything that is there only for its provider to get back."""
    return isinstance(message, AssistantMessage) and any(
        isinstance(part, Thinking | Opaque) or getattr(part, "extra", "") for part in message.parts
    )


def without_text(message: Message) -> Message:
    if isinstance(message, AssistantMessage):  # only a damaged snapshot can name a reply
        return message
    if isinstance(message, Notice):
        return evolve(message, text=UNSEEN_TEXT)
    return evolve(message, content=UNSEEN_TEXT)


def _without_files(message: Message) -> Message:
    assert not isinstance(message, Notice)
    parts: list[Any] = [_line(part) if _is_file(part, message) else part for part in message.parts]
    if isinstance(message, AssistantMessage):
        return evolve(message, parts=parts)
    return evolve(message, content=parts)


def _line(part: Part) -> Text:
    name = "a provider's block"
    if isinstance(part, Attachment):
        name = f"the file {part.name or 'that was here'} ({part.media_type})"
    return Text(UNSEEN_FILE.format(name=name))


def _without_thinking(reply: AssistantMessage) -> AssistantMessage:
    """Make a reply read as another provider's, which any encoder sends with nothing signed."""
    parts: list[Part] = [
        evolve(part, extra="") if isinstance(part, Text | ToolCall) else part
        for part in reply.parts
        if not isinstance(part, Thinking | Opaque)
    ]
    if not (reply.text or reply.calls):
        parts.append(Text(UNSEEN_REPLY))
    return evolve(reply, parts=parts, provider="elsewhere")
