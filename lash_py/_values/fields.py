"""What records are declared with: their stored tags, and converters that check their fields."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import wraps
from typing import Any, TypeVar

from attrs import Attribute

from lash_py._errors import BadSetting, ProtocolError
from lash_py.jsonio import clean_text, normalize

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

TAGS: dict[type, str] = {}


def tagged(tag: str) -> Callable[[type[T]], type[T]]:
    """Give a record the name under which it is stored. A released tag never changes."""

    def register(cls: type[T]) -> type[T]:
        assert tag not in TAGS.values(), tag
        TAGS[cls] = tag
        return cls

    return register


def settings(_: type, fields: list[Attribute[Any]]) -> list[Attribute[Any]]:
    """Make a record's converters raise a `ConfigError` that names the field.

    It is the `field_transformer` of records that hold settings, which share converters with events.
    """
    return [
        each.evolve(converter=_setting(each.name, each.converter)) if each.converter else each
        for each in fields
    ]


def _setting(name: str, convert: Any) -> Callable[[Any], Any]:
    @wraps(convert)
    def checked(value: Any) -> Any:
        try:
            return convert(value)
        except (ProtocolError, TypeError) as error:
            raise BadSetting(f"{name}: {error}") from None

    return checked


def member(enum: type[E], value: str) -> E:
    if type(value) is enum:
        return value
    try:
        return enum(value)
    except ValueError:
        raise ProtocolError(f"{value!r} is not one of: {', '.join(enum)}") from None


def maybe_text(value: str | None) -> str | None:
    return None if value is None else clean_text(value)


def count(value: int) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ProtocolError(f"expected a whole number of 0 or more, got {value!r}")
    return value


def maybe_seconds(value: float | None) -> float | None:
    if value is None:
        return None
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ProtocolError(f"expected a number of seconds, got {value!r}")
    return max(0.0, float(value))


def json_object(value: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ProtocolError(f"expected a JSON object, got {type(value).__name__}")
    copy: dict[str, Any] = normalize(value)
    return copy


def maybe_json_object(value: Mapping[str, Any] | None) -> dict[str, Any] | None:
    return None if value is None else json_object(value)


def is_a(kind: Any) -> Callable[[Any, Any, Any], None]:
    def check(record: Any, attribute: Any, value: Any) -> None:
        if not isinstance(value, kind):
            raise ProtocolError(
                f"{type(record).__name__}.{attribute.name} cannot be "
                f"a value of type {type(value).__name__}"
            )

    return check
