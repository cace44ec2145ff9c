"""What passes between the machine and a model, apart from messages."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

from attrs import Factory, evolve, field, frozen

from lash_py._values.fields import count, maybe_seconds, member, tagged
from lash_py._values.history import History, to_history
from lash_py._values.making import quick_init
from lash_py._values.spec import ToolSpec, to_tools
from lash_py.jsonio import clean_text


class ToolChoice(StrEnum):
    """Whether the model may call tools in its reply.

    - `auto`: it may.
    - `none`: it must answer in words.
    """

    AUTO = "auto"
    NONE = "none"


class Purpose(StrEnum):
    """What a model call is for.

    - `turn`: the next reply in a run.
    - `compaction`: a summary of older history.
    - `completion`: a side question that a tool or a hook asked with `ctx.complete`.
    """

    TURN = "turn"
    COMPACTION = "compaction"
    COMPLETION = "completion"


@tagged("request")
@frozen(kw_only=True)
class ModelRequest:
    """All that a model needs for one reply.

    What is to be sent:

    - `instructions`: the system prompt.
    - `messages`: the history as the model is to see it, which after a compaction starts with a
      summary.
    - `tools`: the tools on offer.
    - `tool_choice`: whether the model may call them.
    - `bare`: an earlier request was refused, so this one is to be sent with no optional field of
      its API.

    Whose request it is:

    - `agent_id`, `run_id`: the agent's name, and the id of its run.
    - `turn`, `call_number`, `attempt`: which turn of the run, which reply of the turn, and which
      try at that reply. Each counts from 1.
    - `model_index`: which of the agent's models is meant: 0 for the first, and more for a fallback.
    - `purpose`: what the reply is for.
    - `source`, `call_id`: for a direct completion, the label that its usage is counted under, and
      the call that asked for it.

    What a client needs in order to keep caches and signatures valid:

    - `generation`: while this number stays the same, so do the instructions and tools, and the
      messages only grow.
    - `inherited`: how many of the first messages were written under an earlier generation. Signed
      thinking in those no longer has the prefix that it was signed with.
    """

    instructions: str = ""
    messages: History = field(factory=History, converter=to_history)
    tools: tuple[ToolSpec, ...] = field(default=(), converter=to_tools)
    tool_choice: ToolChoice = ToolChoice.AUTO
    agent_id: str = "agent"
    run_id: str = "r1"
    turn: int = 1
    call_number: int = 1
    attempt: int = 1
    model_index: int = 0
    purpose: Purpose = Purpose.TURN
    generation: int = 1
    inherited: int = 0
    source: str = ""
    call_id: str = ""
    bare: bool = False

    def replace(self, **changes: Any) -> ModelRequest:
        """Give a copy with other values for these fields.

        A `before_model` hook may change `instructions`, `messages`, `tools` and `tool_choice`.
        """
        return evolve(self, **changes)


class DeltaKind(StrEnum):
    """Which part of a reply a `Delta` belongs to.

    - `answer`: its text.
    - `thinking`: its reasoning.
    - `arguments`: the JSON arguments of one of its calls.
    """

    ANSWER = "answer"
    THINKING = "thinking"
    ARGUMENTS = "arguments"


def _delta_kind(value: str) -> DeltaKind:
    return value if type(value) is DeltaKind else member(DeltaKind, value)


@tagged("delta")
@quick_init
@frozen
class Delta:
    """A piece of a reply, as it streams. The whole reply follows as an `AssistantMessage`.

    - `text`: the piece.
    - `kind`: which part of the reply it belongs to.
    - `index`: for arguments, which of the reply's calls they belong to, from 0.
    - `name`, `provider_id`: those of that call, as far as the server has told them. The call's `id`
      comes only with the whole reply. `==` passes over both.
    """

    text: str = field(converter=clean_text)
    kind: DeltaKind = field(default=DeltaKind.ANSWER, converter=_delta_kind, kw_only=True)
    index: int = field(default=0, kw_only=True)
    name: str = field(default="", kw_only=True, eq=False)
    provider_id: str = field(default="", kw_only=True, eq=False)


class ModelErrorKind(StrEnum):
    """Why a model call failed, which decides what the machine does next.

    - `rate_limit`: there were too many requests. It is retried.
    - `quota`: the account's credit or quota is spent. The next fallback model is tried.
    - `overflow`: the request is too long for the model. The history is compacted.
    - `auth`: the key is missing, or is not accepted. The turn fails.
    - `invalid_request`: the provider refused the request. It is tried again with less in it.
    - `server`: the provider failed. It is retried.
    - `connection`: the provider could not be reached, or the reply broke off. It is retried.
    """

    RATE_LIMIT = "rate_limit"
    QUOTA = "quota"
    OVERFLOW = "overflow"
    AUTH = "auth"
    INVALID_REQUEST = "invalid_request"
    SERVER = "server"
    CONNECTION = "connection"


_PASSING = ModelErrorKind.RATE_LIMIT, ModelErrorKind.SERVER, ModelErrorKind.CONNECTION


def _model_error_kind(value: str) -> ModelErrorKind:
    return member(ModelErrorKind, value)


@tagged("model_error")
@frozen
class ModelError:
    """A failed model call. It is a value that a model returns, and not an exception.

    - `kind`: why it failed.
    - `message`: the details, for a person to read.
    - `retryable`: whether another attempt may succeed. By default that is so for `rate_limit`,
      `server` and `connection`.
    - `retry_after`: the seconds that the server asked to be left alone for, or None.
    - `status`: the HTTP status, or 0 if there was none.
    """

    kind: ModelErrorKind = field(converter=_model_error_kind)
    message: str = field(default="", converter=clean_text)
    retryable: bool = field(
        default=Factory(lambda self: self.kind in _PASSING, takes_self=True),
        converter=bool,
        kw_only=True,
    )
    retry_after: float | None = field(default=None, converter=maybe_seconds, kw_only=True)
    status: int = field(default=0, converter=count, kw_only=True)

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}" if self.message else str(self.kind)
