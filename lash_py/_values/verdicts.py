"""What hooks, tools and the host decide: verdicts, answers, outputs and writes to the state."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from attrs import field, frozen

from lash_py._errors import ProtocolError
from lash_py._values.fields import json_object, maybe_json_object, tagged
from lash_py._values.messages import Content, ContentLike, ErrorKind, to_content, to_error_kind
from lash_py.jsonio import clean_text, normalize


def _maybe_content(value: ContentLike | None) -> Content | None:
    return None if value is None else to_content(value)


def _keys(value: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(clean_text, value))


@tagged("allow")
@frozen(kw_only=True)
class Allow:
    """A hook's verdict: go on. To return None says the same.

    A `before_turn` hook can also change what the model reads:

    - `prompt`: the prompt to use in place of the one that was given.
    - `notice`: text to add beside the prompt, as a `Notice`.
    """

    prompt: Content | None = field(default=None, converter=_maybe_content)
    notice: str = field(default="", converter=clean_text)


@tagged("deny")
@frozen
class Deny:
    """A hook's verdict: no.

    From `before_turn` it refuses the prompt, and from `before_model` it fails the turn. From
    `before_tool` it gives the call an error result, and from `before_answer` it sends the answer
    back to the model. After those two the turn goes on.

    - `reason`: why, for the model or for `TurnResult.reason`.
    - `kind`: the `error` of a denied call's result.
    - `final`: fail the turn at once and stop its running calls, so that the model gets no other
      try.
    """

    reason: str = field(default="", converter=clean_text)
    kind: ErrorKind = field(default=ErrorKind.DENIED, converter=to_error_kind, kw_only=True)
    final: bool = field(default=False, converter=bool, kw_only=True)


@tagged("needs_approval")
@frozen
class NeedsApproval:
    """A `before_tool` hook's verdict: ask the host before this call runs.

    - `reason`: why, for whoever answers the question.
    """

    reason: str = field(default="", converter=clean_text)


Verdict: TypeAlias = Allow | Deny | NeedsApproval
"""What a hook can decide."""


@tagged("approve")
@frozen(kw_only=True)
class Approve:
    """An answer to an approval: run the call. `True` says the same as `Approve()`.

    - `arguments`: other arguments to run it with. They are checked again, and the model is told.
    - `remember`: do not ask about that agent's tool again in this session.
    - `exact`: with `remember`, only for calls with the very arguments that are approved here, in
      any order of keys.
    """

    arguments: dict[str, Any] | None = field(default=None, converter=maybe_json_object)
    remember: bool = field(default=False, converter=bool)
    exact: bool = field(default=False, converter=bool)

    def __attrs_post_init__(self) -> None:
        if self.exact and not self.remember:
            raise ProtocolError("exact narrows what is remembered, so it needs remember=True")


@tagged("refuse")
@frozen
class Refuse:
    """An answer to a question about a call: do not run it. Its result is a `denied` error.

    - `reason`: what the model is told.
    """

    reason: str = field(default="", converter=clean_text)


@tagged("output")
@frozen
class Output:
    """The value with which a call ends its turn, as a driver gives it to the machine.

    - `value`: the turn's output, as JSON.
    - `exact`: JSON of the driver's own, for an object that loading `value` might not give again.
      The machine only carries it, and `==` passes over it.
    """

    value: Any = field(converter=normalize)
    exact: Any = field(default=None, converter=normalize, kw_only=True, eq=False, repr=False)


@tagged("writes")
@frozen
class Writes:
    """Changes to the session's durable state, `ctx.state`, by its top-level keys.

    - `values`: the keys to set, with their JSON values.
    - `removed`: the keys to remove.
    """

    values: dict[str, Any] = field(factory=dict, converter=json_object)
    removed: tuple[str, ...] = field(default=(), converter=_keys, kw_only=True)
