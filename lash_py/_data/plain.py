"""Records to and from plain data, with explicit type tags.

A record is a JSON object of the fields that differ from their defaults. It has a `type` wherever
its place could hold a record of another kind. Reading is strict: nothing is coerced, and an
unknown tag or field is an error.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from enum import StrEnum
from functools import cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, TypeVar, Union, get_args, get_origin

import attrs

from lash_py._errors import FormatError, LashError
from lash_py._values.fields import TAGS
from lash_py._values.history import History
from lash_py._values.messages import Message
from lash_py._values.money import to_money

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")


def to_data(value: object) -> dict[str, Any]:
    """Give any of the library's values, events or effects as data that is ready for JSON.

    The dict has the record's `type`, and the fields that differ from their defaults. Anything that
    is not such a record raises `FormatError`.

        to_data(Usage(30, 4)) == {"type": "usage", "input_tokens": 30, "output_tokens": 4}
    """
    cls: type = type(value)
    if cls not in TAGS:
        raise FormatError(f"a {cls.__name__} is not one of lash-py's records")
    return {"type": TAGS[cls], **writer(cls)(value)}


def from_data(data: object, kind: Any = object) -> Any:
    """Rebuild the record that `to_data` wrote.

    - `data`: what `to_data` gave, or its JSON read back.
    - `kind`: the class, or union of classes, that the record must be of, such as `Message`.

    Reading is strict. Another kind of record, an unknown field or a value of the wrong type raises
    `FormatError`.
    """
    cls = class_of(data, kind)
    assert isinstance(data, dict)
    untagged = data.copy()
    del untagged["type"]
    return read(untagged, cls)


def class_of(data: object, kind: Any) -> type:
    tag = data.get("type") if isinstance(data, dict) else None
    cls = _classes(len(TAGS)).get(tag) if isinstance(tag, str) else None
    if cls is None or not (kind is object or cls in _members(kind)):
        raise FormatError(f"unexpected record type {tag!r:.80}")
    return cls


def fits(value: object, cls: type, name: str) -> bool:
    """Say whether a record is of a kind that the field `name` of `cls` can hold."""
    return type(value) in _held_by(cls, name)


@cache
def _held_by(cls: type, name: str) -> frozenset[Any]:
    return _members(getattr(attrs.fields(_resolved(cls)), name).type)


def read(data: object, cls: type[T], **known: Any) -> T:
    """Rebuild a record that was written with no tag, and without the `known` fields."""
    kind: type = cls
    try:
        record: T = _record_reader(kind)(data, None, known)
    except FormatError:
        raise
    except (LashError, LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise FormatError(f"{TAGS[cls]}: {error}") from None
    return record


@cache
def writer(cls: type, *omit: str) -> Callable[[Any], dict[str, Any]]:
    """Give the function that writes a record of class `cls` with no tag, less the fields `omit`."""
    return _record_writer(cls, omit)


@cache
def _classes(_registered: int) -> dict[str, type]:
    return {tag: cls for cls, tag in TAGS.items()}


@cache
def _members(kind: Any) -> frozenset[Any]:
    kinds = get_args(kind) if _is_union(kind) else (kind,)
    return frozenset(get_origin(each) or each for each in kinds)


def _is_union(kind: Any) -> bool:
    return get_origin(kind) in (Union, UnionType)


def _is_record(kind: Any) -> bool:
    return (get_origin(kind) or kind) in TAGS


def _is_open(kind: Any) -> bool:
    return kind is Any or isinstance(kind, TypeVar)


def _read_float(data: Any, _: Any) -> Any:
    float(_expect(data, float, int))  # a whole number may be too large to take part in a sum
    return data


def _expect(data: Any, *kinds: type) -> Any:
    if type(data) not in kinds:
        raise TypeError(f"expected {kinds[0].__name__}, got {type(data).__name__}")
    return data


def _same(value: Any, _: Any = None) -> Any:
    return value


@cache
def _converter() -> Converter:
    from cattrs import Converter

    converter = Converter(
        detailed_validation=False, unstruct_collection_overrides={tuple: list, deque: list}
    )
    # The enums are subclasses of str, so cattrs brings them to these two hooks as well.
    converter.register_structure_hook(str, _read_text)
    converter.register_unstructure_hook(StrEnum, str)
    converter.register_structure_hook(int, lambda data, _: _expect(data, int))
    converter.register_structure_hook(bool, lambda data, _: _expect(data, bool))
    converter.register_structure_hook(float, _read_float)
    converter.register_structure_hook(Decimal, lambda data, _: to_money(_expect(data, str), "it"))
    converter.register_unstructure_hook(Decimal, lambda amount: f"{amount:f}")
    converter.register_structure_hook_func(_is_open, _same)
    converter.register_unstructure_hook_func(_is_open, _same)
    converter.register_structure_hook_factory(_is_collection, _collection_reader)
    converter.register_structure_hook_factory(_is_union, _union_reader)
    converter.register_unstructure_hook_factory(_is_union, _union_writer)
    converter.register_structure_hook_factory(_is_record, lambda kind: _record_reader(kind))
    converter.register_unstructure_hook_factory(_is_record, lambda kind: _record_writer(kind))
    converter.register_structure_hook_func(
        lambda kind: kind is History,
        lambda data, _: History(from_data(each, Message) for each in _expect(data, list)),
    )
    converter.register_unstructure_hook_func(
        lambda kind: kind is History, lambda history: [to_data(each) for each in history]
    )
    return converter


def _read_text(data: Any, kind: type) -> Any:
    return _expect(data, str) if kind is str else kind(_expect(data, str))


def _is_collection(kind: Any) -> bool:
    return get_origin(kind) in (list, tuple, deque, dict)


def _collection_reader(kind: Any) -> Callable[[Any, Any], Any]:
    make, arguments = get_origin(kind), get_args(kind)
    item = arguments[make is dict]

    def read_collection(data: Any, _: Any) -> Any:
        hook = _converter().get_structure_hook(item)
        if make is dict:
            key = arguments[0]  # JSON has only text keys
            return {key(k): hook(v, item) for k, v in _expect(data, dict).items()}
        return make([hook(each, item) for each in _expect(data, list)])

    return read_collection


def _only_member(kind: Any) -> Any:
    """Give X for `X | None`, which needs no tag; None for any other union."""
    others = [each for each in get_args(kind) if each is not NoneType]
    return others[0] if len(others) == 1 else None


def _union_writer(kind: Any) -> Callable[[Any], Any]:
    if (only := _only_member(kind)) is not None:
        hook = _converter().get_unstructure_hook(only, cache_result=False)
        return lambda value: None if value is None else hook(value)
    return _write_any


def _write_any(value: Any) -> Any:
    cls: type = type(value)
    if cls in TAGS:
        return {"type": TAGS[cls], **writer(cls)(value)}
    return [_write_any(each) for each in value] if cls is tuple else value


def _union_reader(kind: Any) -> Callable[[Any, Any], Any]:
    members, only = _members(kind), _only_member(kind)
    sequence = next((each for each in get_args(kind) if get_origin(each) is tuple), None)

    def read_union(data: Any, _: Any) -> Any:
        if only is not None:
            return None if data is None else _converter().structure(data, only)
        if type(data) is dict:
            return from_data(data, kind)
        if type(data) is list and sequence is not None:
            return _converter().structure(data, sequence)
        if type(data) not in members:
            raise TypeError(f"unexpected {type(data).__name__}")
        return data

    return read_union


def _resolved(kind: Any) -> Any:
    cls = get_origin(kind) or kind
    return attrs.resolve_types(cls, vars(sys.modules[cls.__module__]))


def _fields(cls: Any) -> list[attrs.Attribute[Any]]:
    return [each for each in attrs.fields(cls) if each.init]


def _record_writer(kind: Any, omit: tuple[str, ...] = ()) -> Callable[[Any], Any]:
    from cattrs.gen import make_dict_unstructure_fn_from_attrs, override

    cls = _resolved(kind)
    overrides: dict[str, Any] = {}
    for each in _fields(cls):
        if each.name in omit:
            overrides[each.name] = override(omit=True)
        elif "always" in each.metadata:  # its default changes from one release to the next
            overrides[each.name] = override(omit_if_default=False)
        elif "write" in each.metadata:
            overrides[each.name] = override(unstruct_hook=each.metadata["write"])
        elif _is_open(each.type):
            overrides[each.name] = override(unstruct_hook=_same)
        elif get_args(each.type) == (cls, ...):  # a record that holds its own kind
            overrides[each.name] = override(unstruct_hook=lambda own: list(map(writer(cls), own)))
    return make_dict_unstructure_fn_from_attrs(
        list(map(_with_default_made, _fields(cls))),
        cls,
        _converter(),
        _cattrs_omit_if_default=True,
        **overrides,
    )


def _with_default_made(field: Any) -> Any:
    """Or cattrs would make and convert a default for each record, only to compare with it."""
    if not isinstance(field.default, attrs.Factory) or field.default.takes_self:  # type: ignore[arg-type]
        return field
    return field.evolve(default=field.default.factory())


@cache
def _record_reader(kind: Any) -> Callable[..., Any]:
    cls = _resolved(kind)
    fields = {each.name: each for each in _fields(cls)}
    scalars = {
        name: each.type
        for name, each in fields.items()
        if each.type in (str, int, bool, float) and "read" not in each.metadata
    }

    @cache
    def hook_for(name: str) -> tuple[Callable[[Any, Any], Any], Any]:
        if name not in fields:
            raise FormatError(f"{TAGS[cls]}: unknown field {name!r:.80}")
        each = fields[name]
        return each.metadata.get("read") or _converter().get_structure_hook(each.type), each.type

    def read_record(data: Any, _: Any, known: dict[str, Any] | None = None) -> Any:
        values = known or {}
        for name, value in _expect(data, dict).items():
            if type(value) is scalars.get(name):  # most are, and need no hook
                values[name] = value
            else:
                hook, field_type = hook_for(name)
                values[name] = hook(value, field_type)
        return cls(**values)

    return read_record
