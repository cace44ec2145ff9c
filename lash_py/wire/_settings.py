"""The settings that the APIs have in common."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from attrs import field, frozen

from lash_py._errors import ConfigError, ProtocolError
from lash_py.jsonio import normalize
from lash_py.wire._data import Json


def _object(value: Mapping[str, Any] | None) -> Json:
    if value is not None and not isinstance(value, Mapping):
        raise ConfigError(f"a model's setting must be a dict here, not {type(value).__name__}")
    try:
        return dict(normalize(value or {}))
    except ProtocolError as error:
        raise ConfigError(f"a model's settings must be JSON: {error}") from None


def _objects(values: Iterable[Mapping[str, Any]]) -> tuple[Json, ...]:
    return tuple(map(_object, values))


def _choice(value: str | Mapping[str, Any] | None) -> str | Json | None:
    return value if value is None or isinstance(value, str) else _object(value)


@frozen
class Settings:
    """What every request to one model says. A setting that is None is not sent.

    - `model`: the provider's name for it, with no prefix.
    - `temperature`: a number of 0 or more.
    - `max_tokens`: the limit of one reply.
    - `reasoning_effort`: the provider's own word, such as `"low"`.
    - `tool_choice`: `"auto"`, `"required"`, `"none"`, a tool's name, or the API's own object. It
      applies to every request that allows calls.
    - `provider_tools`: tools that the provider runs, such as web search, in the API's own form.
      Summaries and a tool's completions go without them.
    - `extra_body`: more fields. They win over the codec's: objects merge, and None removes a field.
      `{"stream": False}` turns streaming off. It cannot set the messages or the tools.

    A value of the wrong kind raises `ConfigError`.
    """

    model: str
    temperature: float | None = field(default=None, kw_only=True)
    max_tokens: int | None = field(default=None, kw_only=True)
    reasoning_effort: str | None = field(default=None, kw_only=True)
    tool_choice: str | Json | None = field(default=None, converter=_choice, kw_only=True)
    provider_tools: tuple[Json, ...] = field(
        default=(), converter=_objects, kw_only=True, repr=False
    )
    extra_body: Json = field(factory=dict, converter=_object, kw_only=True, repr=False)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.model, str) or not self.model.strip():
            raise ConfigError(f"a model needs a name, such as 'gpt-5', not {self.model!r}")
        heat, most, effort = self.temperature, self.max_tokens, self.reasoning_effort
        if heat is not None and (type(heat) not in (int, float) or not 0 <= heat < math.inf):
            raise ConfigError(f"temperature must be a number of 0 or more, not {heat!r}")
        if most is not None and (type(most) is not int or most < 1):
            raise ConfigError(f"max_tokens must be a whole number of 1 or more, not {most!r}")
        if effort is not None and not isinstance(effort, str):
            raise ConfigError(f"reasoning_effort must be a word, such as 'low', not {effort!r}")
        for name, instead in _RESERVED.items():
            if name in self.extra_body:
                raise ConfigError(f"extra_body cannot set {name!r}: use {instead}")


_RESERVED = {"messages": "history=", "input": "history=", "tools": "provider_tools="}
