"""Tools as the async functions of a script: their Python names, and stubs from their schemas."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from keyword import iskeyword
from typing import Any

from attrs import frozen

from lash_py._values.spec import ToolSpec

_TYPES = "Any", "Literal", "Mapping", "NotRequired", "Sequence", "TypedDict", "dict", "list"
_PLAIN = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
# Names that a script counts on. They are written out, as Python's own lists vary with its version.
_PYTHONS = """
    abs all any bytes dict divmod enumerate filter format getattr hasattr isinstance iter len map
    max min next print range repr reversed round set sorted sum tuple type zip
    asyncio collections csv dataclasses datetime decimal json math random re time
"""
_TAKEN = frozenset({"shared", *_PYTHONS.split(), *_TYPES, *_PLAIN.values()})
_IMPORTS = (
    "from collections.abc import Mapping, Sequence\n"
    "from typing import Any, Literal, NotRequired, TypedDict\n"
    "shared: dict[str, Any]\n"
)
_DEEPEST = 8
_MOST_NODES = 2000  # of one type, which references could otherwise double at each level


@frozen
class Function:
    """A tool as a script calls it. `parameters` gives each one's key, in the order of position."""

    name: str
    tool: ToolSpec
    parameters: dict[str, str]


def functions(tools: Iterable[ToolSpec]) -> list[Function]:
    by_name = {tool.name: tool for tool in tools}
    found = []
    for name, key in _identifiers(by_name, _TAKEN).items():
        properties, required = _fields(by_name[key].schema)
        keys = sorted(properties, key=lambda each: each not in required)
        found.append(Function(name, by_name[key], _identifiers(keys, ("others",))))
    return found


def for_the_model(listed: Iterable[Function], described: Collection[str]) -> str:
    """Write exact stubs. Only the tools that are `described` repeat their descriptions."""
    writer = _Writer(lenient=False)
    lines = [writer.function(each) + _body(each, described) for each in listed]
    return "\n".join([*writer.classes, *lines])


def for_the_checker(listed: Iterable[Function]) -> str:
    """Write stubs that take a plain dict for a record, and any text for a choice of texts.

    A checker cannot know what a variable holds, and would refuse sound scripts. Each call is
    validated in full when it is made.
    """
    writer = _Writer(lenient=True)
    lines = [writer.function(each) + " ..." for each in listed]
    return "\n".join([_IMPORTS, *writer.classes, *lines])


def _identifiers(keys: Collection[str], taken: Collection[str]) -> dict[str, str]:
    """Give each key a Python name. One that is fit to be its own keeps it."""
    names: dict[str, str] = {}
    for key in keys:
        name = re.sub(r"\W", "_", key, flags=re.ASCII)
        name = name if name[:1].isalpha() else f"x{name}"  # a checker hides those with `_` first
        while iskeyword(name) or name in taken or name in names or (name != key and name in keys):
            name += "_"
        names[name] = key
    return names


def _fields(schema: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    properties, required = schema.get("properties"), schema.get("required")
    return (
        properties if isinstance(properties, dict) else {},
        required if isinstance(required, list) else [],
    )


def _body(function: Function, described: Collection[str]) -> str:
    tool = function.tool
    if tool.name not in described:
        return " ..."
    lines = tool.description.splitlines()
    for name, key in function.parameters.items():
        schema = tool.schema["properties"][key]
        if isinstance(schema, dict) and schema.get("description"):
            lines.append(f"{name}: {schema['description']}")
    return '\n    """' + "\n    ".join(lines) + '"""' if lines else " ..."


class _Writer:
    """Writes signatures, and gathers the records that they name. What it cannot read is `Any`."""

    def __init__(self, *, lenient: bool) -> None:
        self.classes: list[str] = []
        self._lenient = lenient
        self._names: dict[str, str] = {}  # of the records, by their fields
        self._root: dict[str, Any] = {}
        self._loose = False
        self._room = 0

    def function(self, function: Function) -> str:
        tool = function.tool
        properties, required = _fields(tool.schema)
        self._root, self._loose, self._room = tool.schema, self._lenient, _MOST_NODES
        parameters = [
            f"{name}: {self._type(properties[key], name, 0)}{'' if key in required else ' = ...'}"
            for name, key in function.parameters.items()
        ]
        is_open = tool.schema.get("additionalProperties", self._lenient and not properties)
        parameters += ["**others: Any"] if is_open is not False else []
        self._root, self._loose, self._room = tool.result_schema, False, _MOST_NODES
        returns = self._type(self._root, f"{function.name}_result", 0)
        returns = "dict[str, Any]" if tool.background else returns
        return f"async def {function.name}({', '.join(parameters)}) -> {returns}:"

    def _type(self, schema: Any, name: str, depth: int) -> str:
        self._room -= 1
        if not isinstance(schema, dict) or depth > _DEEPEST or self._room < 0:
            return "Any"
        if isinstance(place := schema.get("$ref"), str):
            target: Any = self._root
            for step in place.split("/")[1:]:
                target = target.get(step) if isinstance(target, dict) else None
            return self._type(target, place.rpartition("/")[2], depth + 3)
        choices = [schema["const"]] if "const" in schema else schema.get("enum")
        if isinstance(choices, list) and all(isinstance(x, str | int | None) for x in choices):
            if self._loose:
                return _union("None" if x is None else type(x).__name__ for x in choices)
            return f"Literal[{', '.join(map(repr, choices))}]" if choices else "Any"
        if isinstance(options := schema.get("anyOf") or schema.get("oneOf"), list):
            return _union(self._type(each, name, depth + 1) for each in options)
        kinds = kind if isinstance(kind := schema.get("type"), list) else [kind]
        return _union(self._of_kind(str(each), schema, name, depth + 1) for each in kinds)

    def _of_kind(self, kind: str, schema: dict[str, Any], name: str, depth: int) -> str:
        if kind == "array":
            item = None if "prefixItems" in schema else schema.get("items")
            return f"{'Sequence' if self._loose else 'list'}[{self._type(item, name, depth)}]"
        if kind != "object":
            return _PLAIN.get(kind, "Any")
        if self._loose:
            return "Mapping[str, Any]"
        if not _fields(schema)[0]:
            return f"dict[str, {self._type(schema.get('additionalProperties'), name, depth)}]"
        return self._record(schema, name, depth)

    def _record(self, schema: dict[str, Any], name: str, depth: int) -> str:
        properties, required = _fields(schema)
        types = {key: self._type(each, key, depth) for key, each in properties.items()}
        fields = ", ".join(
            f"{key!r}: {each if key in required else f'NotRequired[{each}]'}"
            for key, each in types.items()
        )
        if fields not in self._names:
            title = "".join(each[0].upper() + each[1:] for each in re.findall("[A-Za-z]+", name))
            title += f"Dict{len(self._names) + 1}"
            self._names[fields] = title
            self.classes.append(f"{title} = TypedDict({title!r}, {{{fields}}})")
        return self._names[fields]


def _union(types: Iterable[str]) -> str:
    distinct = dict.fromkeys(types)
    return "Any" if "Any" in distinct or not distinct else " | ".join(distinct)
