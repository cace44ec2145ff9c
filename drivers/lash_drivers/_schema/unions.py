"""The unions of an output type: telling their members apart, and finding the one that was meant.

Classes are *rivals* if a union has both and some value fits both. Each then gets a field for its
name. The type is shaped twice: once with each class marked in its schema, to find the rivals, and
once for real.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import combinations
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
from attrs import evolve, frozen

from lash_drivers._schema import shapes
from lash_drivers._schema.hints import Shaper
from lash_drivers._schema.namespace import Namespace
from lash_drivers._schema.nested import Names, Schema, values_of, with_name
from lash_drivers._schema.problems import MISSING, Mismatch, expected, show
from lash_drivers._schema.pydantic import pydantic_shape
from lash_drivers._schema.records import is_record, is_typed_dict
from lash_drivers._schema.shapes import Shape

_CLASS = "x-class"
_OTHER_NAME = 1000  # as far from a value as a wrong tag is


def has_fields(cls: type) -> bool:
    """Say whether instances of a class are written as objects, and known by their class."""
    is_model = hasattr(cls, "__pydantic_fields_set__") and not vars(cls).get(
        "__pydantic_root_model__"
    )
    return is_model or (is_record(cls) and not is_typed_dict(cls))


@frozen
class Name:
    """A class has `word` under `key`. `rivals` are its rivals' words, with their schemas."""

    key: str
    word: str
    rivals: Mapping[str, Schema]


class Survey(Shaper):
    """Finds a type's `classes`, and the `names` of those that have rivals."""

    def __init__(self, tp: Any) -> None:
        super().__init__()
        self.classes: set[type] = set()
        self._marked: dict[int, type] = {}
        self._schemas: dict[type, Schema] = {}
        self._rivals: dict[type, list[type]] = {}
        for node in _nodes([self.shape(tp, Namespace(None)).schema, self._definitions]):
            for one, other in combinations(node.get("anyOf", ()), 2):
                if self._overlap(one, other, ()):
                    self._note(one, other, ())
        self.names = self._names_of_rivals()

    def _shape(self, hint: Any, namespace: Namespace) -> Shape:
        shape = super()._shape(hint, namespace)
        cls = get_origin(hint := namespace.resolve(hint)) or hint
        if not isinstance(cls, type):
            return shape
        self.classes.add(cls)
        return evolve(shape, schema=self._mark(cls, shape.schema)) if has_fields(cls) else shape

    def _by_pydantic(self, hint: Any) -> Shape:
        return pydantic_shape(hint, self._definitions, lenient=False, mark=self._mark)

    def _mark(self, cls: type, schema: Schema) -> Schema:
        self._marked[id(cls)] = cls
        return schema | {_CLASS: id(cls)}

    def _overlap(self, one: Any, other: Any, path: tuple[object, ...]) -> bool:
        """Say whether some value fits both schemas, an empty array aside."""
        if (pair := (id(one), id(other))) in path:
            return True
        a, b, path = _whole(one, self._definitions), _whole(other, self._definitions), (*path, pair)
        for union, rest in (a, other), (b, one):
            if members := union.get("anyOf") or union.get("oneOf"):
                return any(self._overlap(each, rest, path) for each in members)
        if (ours := values_of(a)) and (theirs := values_of(b)):
            return any(each in theirs for each in ours)
        kinds = {str(each.get("type")).replace("integer", "number") for each in (a, b)} - {"None"}
        if len(kinds) > 1:
            return False
        if "properties" not in a or "properties" not in b:
            return True
        return all(
            key in a["properties"]
            and key in b["properties"]
            and self._overlap(a["properties"][key], b["properties"][key], path)
            for key in {*a.get("required", ()), *b.get("required", ())}
        )

    def _note(self, one: Any, other: Any, path: tuple[object, ...]) -> None:
        """Find the outermost classes that differ in two schemas that overlap."""
        if (pair := (id(one), id(other))) in path or not self._overlap(one, other, ()):
            return
        a, b = _whole(one, self._definitions), _whole(other, self._definitions)
        if _CLASS in a and _CLASS in b and a[_CLASS] != b[_CLASS]:
            for own, rival in (a, b), (b, a):
                self._schemas[cls := self._marked[own[_CLASS]]] = own
                self._rivals.setdefault(cls, []).append(self._marked[rival[_CLASS]])
        else:
            for inner in _inside(a, b):
                self._note(*inner, (*path, pair))

    def _names_of_rivals(self) -> dict[type, Name]:
        key, words = "type", dict[type, str]()
        while any(key in schema["properties"] for schema in self._schemas.values()):
            key += "_"
        for cls in self._rivals:
            word = cls.__name__
            while word in words.values():
                word += "_"
            words[cls] = word
        return {
            cls: Name(key, words[cls], {words[each]: self._schemas[each] for each in rivals})
            for cls, rivals in self._rivals.items()
        }


class NamingShaper(Shaper):
    """Gives rivals their names. A `lenient` one also reads what was stored without them."""

    def __init__(self, names: Mapping[type, Name], *, lenient: bool = False) -> None:
        super().__init__(lenient=lenient)
        self._rivals = names
        # By a shaper of its own, since this one's definitions are in a schema by then.
        self._alone = cache(
            lambda cls: NamingShaper(names, lenient=lenient).shape(cls, Namespace(None))
        )

    def _shape(self, hint: Any, namespace: Namespace) -> Shape:
        origin = get_origin(resolved := namespace.resolve(hint)) or resolved
        if origin is Union or origin is UnionType:
            members = [each for each in get_args(resolved) if each is not msgspec.UnsetType]
            return self._union([self.shape(each, namespace) for each in members])
        shape = super()._shape(hint, namespace)
        name = self._rivals.get(origin) if isinstance(origin, type) else None
        return shape if name is None else self._with_name(shape, name, origin)

    def _by_pydantic(self, hint: Any) -> Shape:
        if not self._rivals:
            return super()._by_pydantic(hint)

        def mark(cls: type, schema: Schema) -> Schema:
            name = self._rivals.get(cls)
            return with_name(schema, name.key, name.word) if name else schema

        names = Names(
            next(iter(self._rivals.values())).key,
            {name.word: cls for cls, name in self._rivals.items()},
            lambda cls, value: self._alone(cls).load(value),
            self._lenient,
        )
        return pydantic_shape(
            hint, self._definitions, lenient=self._lenient, mark=mark, names=names
        )

    def _union(self, members: list[Shape]) -> Shape:
        shape = shapes.union(members)

        def load(value: Any) -> Any:
            try:
                return shape.load(value)
            except Mismatch:
                forms = [(_whole(each.schema, self._definitions), each) for each in members]
                records = [pair for pair in forms if "properties" in pair[0]]
                if type(value) is not dict or shape.distance(value) == 0 or len(records) < 2:
                    raise
            # What is missing counts last, or the smallest class would always seem to be meant.
            return min(records, key=lambda pair: _unlikeness(value, pair[0]))[1].load(value)

        return evolve(shape, load=load)

    def _with_name(self, shape: Shape, name: Name, cls: type) -> Shape:
        words = " or ".join(map(show, sorted([name.word, *name.rivals])))

        def bare(value: Any) -> Any:
            is_named = type(value) is dict and name.key in value
            return {k: v for k, v in value.items() if k != name.key} if is_named else value

        def is_another(value: Any) -> bool:
            return type(value) is dict and value.get(name.key, name.word) != name.word

        def load(value: Any) -> Any:
            if is_another(value):
                raise Mismatch(expected(words, value[name.key]).under(name.key))
            is_bare = type(value) is dict and name.key not in value and not self._lenient
            if is_bare and any(_has_keys_of(value, each) for each in name.rivals.values()):
                raise Mismatch([((name.key,), f"{MISSING}; give {words}")])
            return shape.load(bare(value))

        def distance(value: Any) -> float:
            return shape.distance(bare(value)) + _OTHER_NAME * is_another(value)

        return Shape(self._schema_with(shape.schema, name, cls), shape.words, load, distance)

    def _schema_with(self, schema: Schema, name: Name, cls: type) -> Schema:
        whole = _whole(schema, self._definitions)
        if "properties" not in whole:  # it is inside itself, and gets its name once it is finished
            return schema
        whole = with_name(whole, name.key, name.word)
        if "$ref" not in schema or not is_record(cls):  # pydantic's own references take no name
            return whole
        self._definitions[schema["$ref"].rpartition("/")[2]] = whole
        return schema


def _whole(schema: Any, definitions: Mapping[str, Any]) -> Schema:
    """Copy a schema, with what it refers to in place of its reference."""
    whole = dict(schema) if type(schema) is dict else {}
    target: Schema = definitions.get(whole.pop("$ref", "").rpartition("/")[2], {})
    return target | whole


def _nodes(value: Any) -> Iterator[Schema]:
    if type(value) is dict and type(value.get("anyOf")) is list:
        yield value
    for each in value.values() if type(value) is dict else value if type(value) is list else ():
        yield from _nodes(each)


def _inside(a: Schema, b: Schema) -> Iterator[tuple[Any, Any]]:
    """Pair the schemas that two others have for the same place."""
    if "anyOf" in a or "anyOf" in b:
        yield from ((x, y) for x in a.get("anyOf", [a]) for y in b.get("anyOf", [b]) if x != y)
        return
    ours, theirs = a.get("properties", {}), b.get("properties", {})
    yield from ((ours[key], theirs[key]) for key in ours if key in theirs)
    yield from ((a[k], b[k]) for k in ("items", "additionalProperties") if a.get(k) and b.get(k))


def _has_keys_of(value: Schema, schema: Schema) -> bool:
    return set(schema.get("required", ())) <= value.keys() <= schema["properties"].keys()


def _unlikeness(value: Schema, schema: Schema) -> tuple[int, ...]:
    known = schema["properties"]
    tags = {key: values_of(known[key]) for key in value if key in known}
    wrong = sum(len(allowed) == 1 and value[key] not in allowed for key, allowed in tags.items())
    unknown = [key for key in value if key not in known]
    misspelt = sum(bool(difflib.get_close_matches(key[:64], known)) for key in unknown[:20])
    missing = sum(key not in value for key in schema.get("required", ()))
    return wrong, len(unknown), -misspelt, not known, missing
