"""Recording a session again from changed inputs, so that all that follows from them changes too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from attrs import evolve, frozen

from lash_py._archive.entry import Entry
from lash_py._data.plain import from_data, read, to_data, writer
from lash_py._errors import ConfigError, FormatError, LashError
from lash_py._recordings.spelling import shortened, spelt_out
from lash_py._values.spec import Policy, ToolSpec
from lash_py.effects import Effect
from lash_py.events import Event
from lash_py.machine.machine import TRANSIENT, Machine, unwrap

_USERS = frozenset(
    {
        "exact",
        "inputs",
        "json",
        "output_schema",
        "retry_inputs",
        "schema",
        "shared",
        "result_schema",
        "value",
        "values",
    }
)


class Strayed(LashError):
    """The machine does other things with the changed inputs, so the answers do not fit."""


@frozen
class Rewritten:
    """`blobs` are those that the machine made."""

    start: dict[str, Any]
    entries: tuple[Entry, ...]
    blobs: dict[str, bytes]


def rewrite(
    start: Mapping[str, Any], entries: Sequence[Entry], change: Callable[[Any], Any]
) -> Rewritten:
    """Apply `change` to the snapshot and to each event, as plain data. Entries keep their index."""
    place, made, blobs = "the start", [], {}
    try:
        machine = Machine.restore(changed := shortened(change(spelt_out(start)), start))
        s = unwrap(machine)
        for entry in entries:
            place, before = f"entry {entry.index}", len(s.archive.records)
            event = from_data(change(to_data(entry.event)), Event)
            effects = machine.handle(event, entry.time)
            if type(event) in TRANSIENT:
                effects = []
            elif _outline(effects) != _outline(entry.effects):
                raise Strayed("the machine's effects are others")
            records = tuple(s.archive.records[before:])
            made.append(Entry(entry.index, entry.time, event, tuple(effects), records=records))
            blobs.update(s.blobs)
    except LashError as error:
        raise Strayed(f"at {place}: {error}") from None
    return Rewritten(changed, tuple(made), blobs)


def _outline(effects: Iterable[Effect]) -> list[tuple[object, ...]]:
    return [(type(e), getattr(e, "id", None), type(getattr(e, "item", None))) for e in effects]


def is_users(key: str, record: Mapping[str, Any]) -> bool:
    """Say whether a field of a record holds the user's own JSON."""
    is_task = "task_id" in record or "id" in record
    return (
        key in _USERS or (key == "result" and is_task) or (key == "output" and "status" in record)
    )


def rename_tools(
    start: Mapping[str, Any], entries: Sequence[Entry], names: Mapping[str, str]
) -> Rewritten:
    for name in names.values():
        ToolSpec(name)
    if len(set(names.values())) < len(names):
        raise ConfigError("two tools cannot be renamed to one name")

    def change(data: Any, under: str = "", due: Mapping[str, str] = names) -> Any:
        """`due` has the renamings that the spec around this data has yet to have."""
        if isinstance(data, list) and under in ("only", "never"):
            return _renamed_globs(data, due)
        if isinstance(data, list):
            return [change(each, under, due) for each in data]
        if isinstance(data, str):
            is_name = under in ("tool's name", "withdraw", "shelve", "restore", "allowed")
            return names.get(data, data) if is_name else data
        if not isinstance(data, dict):
            return data
        if under == "policy":
            return writer(Policy)(_renamed_policy(read(data, Policy), due))
        if under == "spec" or (under, data.get("type")) == ("records", "agent_spec"):
            tools = set(_tool_names(data))
            due = {old: new for old, new in names.items() if old in tools or new not in tools}
        if under == "allowed":
            return {agent: change(tools, under) for agent, tools in data.items()}
        if under == "overrides":
            return {
                agent: {names.get(name, name): change(each) for name, each in tools.items()}
                for agent, tools in data.items()
            }
        is_tool = (
            data.get("type") in ("tool_call", "tool_result", "tool_spec")
            or under in ("call", "tool", "tools", "offer")
            or (under == "result" and "call_id" in data)
        )
        return {
            key: each
            if is_users(key, data)
            else change(each, "tool's name" if is_tool and key == "name" else key, due)
            for key, each in data.items()
        }

    try:
        return rewrite(start, entries, change)
    except Strayed as error:
        raise FormatError(f"the recording does not replay under the new names: {error}") from None


def _tool_names(spec: Mapping[str, Any]) -> Iterator[str]:
    yield from (each["name"] for each in spec.get("tools", ()))
    for each in spec.get("subagents", ()):
        yield from _tool_names(each)


def _renamed_globs(globs: Sequence[str], names: Mapping[str, str]) -> list[str]:
    """Have a list of names and globs take in the new name of each tool that it took in."""

    def has(among: Sequence[str], name: str) -> bool:
        return any(fnmatchcase(name, each) for each in among)

    moved = [names.get(each, each) for each in globs]
    return moved + [new for old, new in names.items() if has(globs, old) and not has(moved, new)]


def _renamed_policy(policy: Policy, names: Mapping[str, str]) -> Policy:
    """Have it decide for a new name as it did for the old, which a glob may have matched."""
    taken = set(names.values()) - names.keys()
    lists = {
        field: [names.get(each, each) for each in getattr(policy, field) if each not in taken]
        for field in ("allow", "ask", "deny")
    }
    moved: dict[str, Any] = dict(lists)
    for old, new in names.items():
        if evolve(policy, **moved).listed(new) is not policy.listed(old):
            lists[policy.decide(old).value].append(new)
    return evolve(policy, **moved)
