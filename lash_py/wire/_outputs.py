"""An output's schema as the format of a reply, for a provider's own structured output.

A provider that holds its model to a schema takes fewer schemas than it does for a tool. Where it
could not give every value that the schema allows, the output stays a tool.
"""

from __future__ import annotations

from typing import Any

from attrs import frozen

from lash_py.wire._data import Json, as_object, as_objects, as_text
from lash_py.wire._schemas import ToolRules, rewrite

NAME = "output"

_STRUCTURE = frozenset(
    {"type", "description", "enum", "anyOf", "properties", "required", "additionalProperties"}
    | {"items", "format", "$ref", "$defs"}
)


@frozen(kw_only=True)
class OutputRules:
    """The structured output that a provider has: the `output` of a `Dialect`.

    It is used for an agent with `native_output=True`. Where the output's schema or the request
    needs more than these rules allow, the request offers the `finish` tool as usual.

    - `with_tools`: a model that is held to a schema can still call tools.
    - `constraints`, `formats`: the keywords and formats that it takes. Others are said in words.
    - `all_required`: every property must be required, so the model gives optional ones too.
    - `recursive`: a schema may contain itself.
    - `open_values`: a value may be of any type, and an object may have keys that are not listed.
    """

    with_tools: bool = False
    constraints: frozenset[str] = frozenset()
    formats: frozenset[str] = frozenset()
    all_required: bool = False
    recursive: bool = False
    open_values: bool = False


class _Unfit(Exception):
    pass


def output_schema(schema: Json, rules: OutputRules) -> Json | None:
    """Give a schema as the provider takes it, or None if it cannot."""
    keywords = _STRUCTURE | rules.constraints
    sent = rewrite(schema, ToolRules(inline_refs=True, keywords=keywords))
    try:
        return None if sent.note else _fitted(sent.schema, rules)
    except _Unfit:
        return None


def _fitted(given: Any, rules: OutputRules) -> Json:
    node = dict(as_object(given))
    if "$ref" in node:  # the others have been inlined
        if not rules.recursive:
            raise _Unfit
        return {"$ref": node["$ref"]}
    if not rules.open_values and _is_open(node):
        raise _Unfit
    if "format" in node and node["format"] not in rules.formats:
        said = f"{as_text(node.get('description'))} (format: {node.pop('format')})"
        node["description"] = said.lstrip()
    for key in node.keys() & {"properties", "$defs"}:
        node[key] = {name: _fitted(each, rules) for name, each in as_object(node[key]).items()}
    for key in node.keys() & {"items", "additionalProperties"}:
        node[key] = node[key] if type(node[key]) is bool else _fitted(node[key], rules)
    if "anyOf" in node:
        node["anyOf"] = [_fitted(each, rules) for each in as_objects(node["anyOf"])]
    if rules.all_required and "properties" in node:
        node["required"] = list(node["properties"])
    return node


def _is_open(node: Json) -> bool:
    if node.get("type") == "object":
        return node.get("additionalProperties") is not False
    return not node.keys() & {"type", "anyOf", "enum"}
