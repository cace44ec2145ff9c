"""Reading JSON in which any field may be missing, null or of another type."""

from __future__ import annotations

from typing import Any, TypeAlias

from lash_py.jsonio import dumps_text, loads, normalize

Json: TypeAlias = dict[str, Any]


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def as_object(value: Any) -> Json:
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def as_count(value: Any) -> int | None:
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value < 2**63 else None


def as_arguments(value: Any) -> str:
    """Give a call's arguments as JSON text, also where the server sent them parsed."""
    if type(value) is str:
        return value
    return "" if value is None else dumps_text(normalize(value))


def pack(data: Json) -> str:
    """Write what a part keeps for its provider. Bounding the depth makes it safe to send back."""
    return dumps_text(normalize(data)) if data else ""


def unpack(text: str) -> Json:
    return as_object(loads(text)) if text else {}


def pick(data: Json, *keys: str) -> Json:
    """Copy those of `keys` that have a value."""
    return {key: data[key] for key in keys if data.get(key)}


def overlay(old: Json, new: Json) -> None:
    """Update `old` so that the latest value of each field wins, and null changes nothing."""
    for key, value in new.items():
        if type(value) is dict and type(old.get(key)) is dict:
            overlay(old[key], value)
        elif value is not None:
            old[key] = value
