"""A reminder as it is asked for."""

from __future__ import annotations

from attrs import field, frozen

from lash_py._errors import ProtocolError
from lash_py._values.fields import maybe_text
from lash_py._values.times import maybe_duration, maybe_moment
from lash_py.jsonio import clean_text

MAX_TEXT = 4000


def _text(value: str) -> str:
    text = clean_text(value)
    size = len(text) if text.strip() else 0
    if not 1 <= size <= MAX_TEXT:
        raise ProtocolError(
            f"a reminder's text must have 1 to {MAX_TEXT:,} characters, not {size:,}"
        )
    return text


@frozen
class Reminder:
    """The fields that the host's event and a tool's request share."""

    text: str = field(converter=_text)
    at: float | None = field(default=None, converter=maybe_moment, kw_only=True)
    after: float | None = field(default=None, converter=maybe_duration, kw_only=True)
    every: float | None = field(default=None, converter=maybe_duration, kw_only=True)
    name: str | None = field(default=None, converter=maybe_text, kw_only=True)
    daemon: bool = field(default=False, converter=bool, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.at is not None and self.after is not None:
            raise ProtocolError("a reminder is due `at` a time or `after` a delay, but not both")
        if self.at is None and self.after is None and self.every is None:
            raise ProtocolError("say when the reminder is due: give `at`, `after` or `every`")


def first_due(reminder: Reminder, now: float) -> float:
    if reminder.at is not None:
        return reminder.at
    return now + (reminder.every or 0.0 if reminder.after is None else reminder.after)
