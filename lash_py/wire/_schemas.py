"""Rewriting a tool's schema into what a provider accepts, and its arguments back.

One schema that a provider refuses fails the whole request. What has to go is said in words where
that helps the model. The rewrite is a guide for the model: the original still checks each call.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from attrs import frozen

from lash_py.jsonio import dumps_text
from lash_py.wire._data import Json, as_count, as_object, as_objects, as_text

# What a model is told of the parts that had to go.
ALTERNATIVES = "Give the arguments of {how_many} of these forms: {forms}."
HOW_MANY = {"oneOf": "exactly one", "anyOf": "at least one"}
REAL_NAME = "Stands for {name}."

_ONE = (
    *("items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_UNIONS = ("anyOf", "oneOf")
_COMBINERS = ("allOf", *_UNIONS)
_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_NOT_AT_THE_ROOT = ("enum", "const", "not")
_WORTH_SAYING = (
    *("enum", "default", "format", "pattern", "minimum", "maximum", "exclusiveMinimum"),
    *("exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems"),
    *("uniqueItems", "prefixItems", "additionalProperties"),
)
_DEFINED = re.compile(r"#(/(\$defs|definitions)/[^/]+)?")  # targets that no rewrite moves
_NOT_IN_KEYS = re.compile(r"[^A-Za-z0-9_]+")
# References can multiply a schema, so they are inlined less deeply until the copies are few.
_REF_DEPTHS = (12, 4, 2, 1, 0)
_MOST_COPIES = 2000


@frozen(kw_only=True)
class ToolRules:
    """The tools that a provider takes: the `tools` of a `Dialect`.

    A tool's schema is rewritten where its provider would refuse or misread it. Arguments are still
    checked against the original.

    - `max_tools`: how many one request may have. With more, the turn fails before any request. It
      is 128 for OpenAI's chat API, Groq and DeepSeek, and 512 for Gemini.
    - `inline_refs`: a `$ref` is replaced by its target. A recursive one stays, or ends in a plain
      type if `keywords` lacks `$ref`. It is set for chat, except at OpenAI, Groq, DeepSeek and for
      Claude.
    - `needs_items`: an array with no `items` gets a tuple's types, or `{}`. Only Claude goes
      without.
    - `key_pattern`: what the name of a property must match, as for Claude. Another name, such as
      `filter[id]`, is replaced, and the call comes back with the real one.
    - `keywords`: the only keywords that it reads, as for Ollama, and Gemini in chat. Another
      becomes its nearest equivalent, or words in the description.
    - `openapi`: a `type` is one word, an `enum` holds text, and what is `required` is declared.

    For every provider, `anyOf`, `oneOf`, `allOf` or `$ref` at the root becomes one object with all
    the properties, and the tool's description lists the alternatives. `not`, `enum` and `const` at
    the root are left out. Older drafts' tuples and exclusive bounds get the form of draft 2020-12.
    """

    max_tools: int | None = None
    inline_refs: bool = False
    needs_items: bool = True
    key_pattern: str | None = None
    keywords: frozenset[str] | None = None
    openapi: bool = False


@frozen
class Rewritten:
    """A schema as it is sent, a `note` for the tool's description, and renamed keys' real names."""

    schema: Json
    note: str
    names: dict[str, str]

    def restore(self, arguments: Any) -> Any:
        """Give arguments that were written for this schema the shape of the original."""
        return self._restored(arguments, [self.schema])

    def _restored(self, value: Any, schemas: Iterable[Any]) -> Any:
        if type(value) not in (list, dict):
            return value
        forms = list(_forms(schemas, self.schema))
        if type(value) is list:
            return [
                self._restored(item, [_item_schema(form, place) for form in forms])
                for place, item in enumerate(value)
            ]
        restored = {}
        for key, item in value.items():
            inner = [form["properties"][key] for form in forms if key in _properties(form)]
            name = self.names.get(key, key) if inner else key
            for form in () if inner else forms:
                inner += as_object(form.get("patternProperties")).values()
                inner.append(form.get("additionalProperties"))
            # Where the model gave both names, neither value may replace the other.
            restored[key if name in value else name] = self._restored(item, inner)
        return restored


def rewrite(schema: Json, rules: ToolRules) -> Rewritten:
    """Give `schema` in a form that fits `rules`. One that already fits keeps its form."""
    for depth in _REF_DEPTHS:
        try:
            return _Rewriter(schema, rules, depth).run()
        except _TooManyCopies:
            continue
    raise AssertionError("with no reference inlined, nothing is copied")


class _TooManyCopies(Exception):
    pass


class _Rewriter:
    def __init__(self, root: Json, rules: ToolRules, ref_depth: int) -> None:
        self._root = root
        self._rules = rules
        self._ref_depth = ref_depth
        self._inlines = rules.inline_refs
        self._copies = 0
        self._keeps_refs = False
        self._names: dict[str, str] = {}
        self._notes: list[str] = []

    def run(self) -> Rewritten:
        flat = self._flat(self._root, ("#",))
        if flat.get("type") != "object" or "properties" not in flat:
            flat = {"type": "object", "properties": {}} | flat | {"type": "object"}
        schema = self._node(_without(flat, _NOT_AT_THE_ROOT), ("#",))
        if self._inlines and not self._keeps_refs:
            schema = _without(schema, _DEFINITIONS)
        self._inlines = False  # a definition may refer to the others, which stay beside it
        for key in schema.keys() & _DEFINITIONS:
            named = as_object(schema[key]).items()
            schema[key] = {name: self._node(each, ("#",)) for name, each in named}
        return Rewritten(schema, " ".join(self._notes), self._names)

    def _flat(self, node: Json, path: tuple[str, ...]) -> Json:
        """Make one object of a root and of all that it refers to or combines."""
        flat = _without(node, ("$ref", *_COMBINERS))
        ref = as_text(node.get("$ref"))
        if ref and ref not in path and len(path) <= self._ref_depth:
            flat = _both(self._flat(self._copy(ref), (*path, ref)), flat)
        for part in as_objects(node.get("allOf")):
            flat = _both(flat, self._flat(part, path))
        for key in _UNIONS:
            forms = [self._flat(form, path) for form in as_objects(node.get(key))]
            forms = [form for form in forms if "object" in (_types(form) or ["object"])]
            if forms:
                flat = _both(_either(forms), flat)
            if len(outlines := _distinct(map(self._outline, forms))) > 1:
                listed = "; ".join(outlines)
                self._notes.append(ALTERNATIVES.format(how_many=HOW_MANY[key], forms=listed))
        return flat

    def _outline(self, form: Json) -> str:
        """Describe one form of the arguments, such as `(kind="circle", radius, optional fill)`."""
        required, properties, words = _required(form), _properties(form), []
        for name in _distinct([*properties, *required]):
            schema = as_object(properties.get(name))
            word = self._key(name) if name in required else f"optional {self._key(name)}"
            match [schema["const"]] if "const" in schema else schema.get("enum"):
                case [only]:
                    word += f"={dumps_text(only)}"
            words.append(word)
        return f"({', '.join(words)})"

    def _node(self, given: Any, path: tuple[str, ...]) -> Json:
        """Rewrite a schema that was reached through the references in `path`."""
        node = _modern(as_object(given))
        if ref := as_text(node.get("$ref")):
            rest, target = _without(node, ["$ref"]), _target(self._root, ref)
            stays = self._reads("$ref") and (not ref.startswith("#/") or _DEFINED.fullmatch(ref))
            wanted = self._inlines or not stays
            if wanted and target and ref not in path and len(path) <= self._ref_depth:
                return self._node(_both(self._copy(ref), rest), (*path, ref))
            if stays and (target is not None or not ref.startswith("#/")):
                self._keeps_refs = True
            else:
                node = {key: target[key] for key in ["type"] if target and key in target} | rest
        if "allOf" in node and not self._reads("allOf"):
            parts = [self._node(part, path) for part in as_objects(node.pop("allOf"))]
            node = self._node(node, path)
            for part in parts:
                node = _both(part, node)
            return node
        return self._trimmed(self._translated(self._descended(node, path)))

    def _descended(self, node: Json, path: tuple[str, ...]) -> Json:
        for key, value in node.items():
            if key in _ONE and type(value) is dict:
                node[key] = self._node(value, path)
            elif key in (*_COMBINERS, "prefixItems") and type(value) is list:
                node[key] = [self._node(each, path) for each in value if each is not False]
            elif key in _BY_NAME:
                named = as_object(value).items()
                node[key] = {name: self._node(s, path) for name, s in named if s is not False}
        if self._rules.key_pattern:
            if properties := _properties(node):
                node["properties"] = dict(map(self._renamed, properties, properties.values()))
            if "required" in node:
                node["required"] = [self._key(name) for name in _required(node)]
        return node

    def _translated(self, node: Json) -> Json:
        """Say in the provider's own keywords what it would otherwise miss or refuse."""
        if "const" in node and not self._reads("const"):
            node["enum"] = [node.pop("const")]
        if "oneOf" in node and not self._reads("oneOf"):
            node.setdefault("anyOf", node.pop("oneOf"))
        if self._rules.needs_items and "array" in _types(node) and not node.get("items"):
            first = _distinct(as_objects(node.get("prefixItems")))
            if first and node.get("items") is False:
                node.setdefault("maxItems", len(node["prefixItems"]))
            most = as_count(node.get("maxItems"))
            is_tuple = first and most is not None and most <= len(node["prefixItems"])
            node["items"] = self._any_of(first) if is_tuple else {}
        return self._as_openapi(node) if self._rules.openapi else node

    def _as_openapi(self, node: Json) -> Json:
        if "required" in node:
            node["required"] = [name for name in _required(node) if name in _properties(node)]
        if type(values := node.get("enum")) is list:
            if all(type(value) is str for value in values):
                node.setdefault("type", "string")
            else:
                node = _said(_without(node, ["enum"]), f"(enum: {dumps_text(values)})")
        forms = as_objects(node.get("anyOf"))
        if type(node.get("type")) is list:
            forms = forms or [{"type": kind} for kind in _types(node)]
            del node["type"]
        if not forms:
            return node
        if {"type": "null"} in forms and len(forms) > 1:
            forms = [form for form in forms if form != {"type": "null"}]
            node["nullable"] = True
        if len(forms) == 1:
            return _both(forms[0], _without(node, ["anyOf"]))
        if "items" in node:
            items = {"items": node.pop("items")}
            forms = [items | form if form.get("type") == "array" else form for form in forms]
        return node | {"anyOf": forms}

    def _trimmed(self, node: Json) -> Json:
        lost = [key for key in node if not self._reads(key)]
        told = [key for key in lost if key in _WORTH_SAYING and type(node[key]) is not bool]
        told += [key for key in lost if key in ("default", "uniqueItems") and key not in told]
        words = ", ".join(f"{key}: {dumps_text(node[key])}" for key in told)
        return _said(_without(node, lost), f"({words})" if words else "")

    def _any_of(self, schemas: list[Json]) -> Json:
        return schemas[0] if len(schemas) == 1 else self._translated({"anyOf": schemas})

    def _renamed(self, name: str, schema: Json) -> tuple[str, Json]:
        key = self._key(name)
        return key, schema if key == name else _said(schema, REAL_NAME.format(name=name))

    def _key(self, name: str) -> str:
        """Give the name under which a property is sent. The digest keeps it from any other's."""
        if not self._rules.key_pattern or re.fullmatch(self._rules.key_pattern, name):
            return name
        digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
        stem = _NOT_IN_KEYS.sub("_", name).strip("_")[:48]
        key = f"{stem}_{digest}" if stem[:1].isalpha() else f"key_{stem}_{digest}"
        self._names[key] = name
        return key

    def _reads(self, keyword: str) -> bool:
        return self._rules.keywords is None or keyword in self._rules.keywords

    def _copy(self, ref: str) -> Json:
        self._copies += 1
        if self._copies > _MOST_COPIES:
            raise _TooManyCopies
        return _without(_target(self._root, ref) or {}, _DEFINITIONS)


def _modern(given: Json) -> Json:
    """Copy a schema, with the forms of older drafts as draft 2020-12 has them."""
    node = dict(given)
    if type(node.get("items")) is list:
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    if node.get("items") is True:
        node["items"] = {}
    for strict, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if type(node.get(strict)) is bool and node.pop(strict) and bound in node:
            node[strict] = node.pop(bound)
    if type(node.get("required", [])) is not list:
        del node["required"]
    return node


def _both(base: Json, over: Json) -> Json:
    """Join two schemas that both apply. Where they differ in a keyword, `over` wins."""
    joined = base | over
    if (first := _properties(base)) and "properties" in over:
        second = _properties(over)
        shared = first.keys() & second.keys()
        merged = {name: _both(as_object(first[name]), as_object(second[name])) for name in shared}
        joined["properties"] = first | second | merged
    if required := _distinct([*_required(base), *_required(over)]):
        joined["required"] = required
    return joined


def _either(forms: list[Json]) -> Json:
    """Make one object that has the properties of all the `forms`, and requires what each does."""
    choices: dict[str, list[Any]] = {}
    for form in forms:
        for name, schema in _properties(form).items():
            if schema is not False and schema not in choices.setdefault(name, []):
                choices[name].append(schema)
    properties = {name: s[0] if len(s) == 1 else {"anyOf": s} for name, s in choices.items()}
    required = [name for name in _required(forms[0]) if all(name in _required(f) for f in forms)]
    return {"properties": properties} | ({"required": required} if required else {})


def _forms(schemas: Iterable[Any], root: Json) -> Iterator[Json]:
    """Yield each schema that may apply where `schemas` do."""
    waiting, seen = list(schemas), set()
    while waiting:
        if type(schema := waiting.pop()) is dict and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            waiting.append(_target(root, as_text(schema.get("$ref"))))
            waiting += [schema.get("then"), schema.get("else")]
            waiting += [part for key in _COMBINERS for part in as_objects(schema.get(key))]


def _target(root: Json, ref: str) -> Json | None:
    if ref != "#" and not ref.startswith("#/"):
        return None
    value: Any = root
    for step in unquote(ref).split("/")[1:]:
        if type(value) is list:
            value = {str(place): item for place, item in enumerate(value)}
        value = as_object(value).get(step.replace("~1", "/").replace("~0", "~"))
    return None if value is None else as_object(value)


def _item_schema(array: Json, place: int) -> Any:
    first = as_objects(array.get("prefixItems"))
    return first[place] if place < len(first) else array.get("items")


def _properties(node: Json) -> Json:
    return as_object(node.get("properties"))


def _required(node: Json) -> list[str]:
    names = node.get("required")
    return [name for name in names if type(name) is str] if type(names) is list else []


def _types(node: Json) -> list[Any]:
    kinds = node.get("type", [])
    return kinds if type(kinds) is list else [kinds]


def _said(node: Json, words: str) -> Json:
    if not words:
        return node
    return node | {"description": f"{as_text(node.get('description'))} {words}".lstrip()}


def _without(node: Json, keys: Iterable[str]) -> Json:
    return {key: value for key, value in node.items() if key not in keys}


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({dumps_text(value): value for value in values}.values())
