"""A journal entry, and its plain-data form, in which nothing large is written twice.

- A turn's request names its `offer` by number, and its messages as a `thread` and a `length`.
  One that is `revised` is what its run's latest record of that kind makes it.
- An effect's value that is also in the entry is a reference: `[r]` is the value in the entry's
  record `r`, `[r, p]` is part or call `p` of that, and `e` is the value of its effect `e`.
- The event leaves out what a record says: see `events.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard

from attrs import evolve, field, frozen

from lash_py._archive.events import read_event, write_event
from lash_py._archive.records import Archive, Compacted, Delivery, Record, Returned, Said
from lash_py._archive.revisions import is_revised
from lash_py._data.formats import damaged
from lash_py._data.plain import class_of, fits, from_data, read, to_data, writer
from lash_py._errors import FormatError
from lash_py._values.fields import TAGS
from lash_py._values.history import thread_key
from lash_py._values.messages import AssistantMessage
from lash_py._values.model import ModelRequest, Purpose
from lash_py._values.scripts import Waking
from lash_py._values.session import Step
from lash_py.effects import (
    Ask,
    CallModel,
    CallTool,
    Check,
    Effect,
    Publish,
    Return,
    SpawnTask,
    UpdateGoal,
    UpdateTask,
)
from lash_py.events import Event

_VALUES: dict[type, str] = {
    Publish: "item",
    CallTool: "call",
    Return: "result",
    Ask: "question",
    UpdateGoal: "goal",
    UpdateTask: "task",
    SpawnTask: "task",
}


@frozen
class Entry:
    """One event of a recording, with what followed from it.

    - `index`: its place in the session's journal.
    - `time`: the `now` that the machine was given with it.
    - `event`: the event.
    - `effects`: the effects that the machine returned.
    - `records`: what it added to the session's lasting data. Their shape is not public.
    """

    index: int
    time: float
    event: Event
    effects: tuple[Effect, ...]
    records: tuple[Record, ...] = field(default=(), kw_only=True, repr=False)


def _value_of(record: Record) -> Any:
    match record:
        case Said():
            return record.message
        case Returned() | Delivery():
            return record.result
        case Compacted():
            return record.summary
    return record


def write_entry(
    time: float,
    event: Event,
    effects: Sequence[Effect],
    records: Sequence[Record],
    archive: Archive,
) -> dict[str, Any]:
    places: dict[int, Any] = {}
    for number, record in enumerate(records):
        places[id(value := _value_of(record))] = [number]
        if type(value) is AssistantMessage:
            for position, part in enumerate(value.parts):
                places[id(part)] = [number, position]
        elif type(value) is Waking:
            places |= {id(call): [number, position] for position, call in enumerate(value.calls)}
    written = []
    for number, effect in enumerate(effects):
        cls: type = type(effect)
        name = _VALUES.get(cls)
        value = name and getattr(effect, name)
        if name and id(value) in places:
            data = {"type": TAGS[cls], **writer(cls, name)(effect)}
            data[name] = places[id(value)]
        else:
            data = write_effect(effect, archive)
            if value is not None:
                places[id(value)] = number
        written.append(data)
    return {"time": time, "event": write_event(event, records, archive), "effects": written}


def write_effect(effect: Effect, archive: Archive) -> dict[str, Any]:
    if type(effect) is CallModel and effect.request.purpose is Purpose.TURN:
        request = _write_request(effect.request, archive)
        return {"type": TAGS[CallModel], "id": effect.id, "request": request}
    if type(effect) is Check and _is_for_turn(effect.subject):
        rest = writer(Check, "subject", "last_sent")(effect)
        return {"type": TAGS[Check], **rest, "request": _write_request(effect.subject, archive)}
    return to_data(effect)


def _is_for_turn(subject: object) -> TypeGuard[ModelRequest]:
    return type(subject) is ModelRequest and subject.purpose is Purpose.TURN


def _write_request(request: ModelRequest, archive: Archive) -> dict[str, Any]:
    data = writer(ModelRequest, "instructions", "tools", "messages")(request)
    if is_revised(request):
        return data | {"revised": True}
    data["offer"] = archive.find_offer(request.instructions, request.tools)
    data["thread"], data["length"] = thread_key(request.messages), len(request.messages)
    return data


def read_entry(index: int, data: Any, records: Any, archive: Archive) -> Entry:
    """Rebuild an entry, adding its records to `archive`."""
    with damaged("the entry"):
        added = tuple([from_data(record, Record) for record in _a_list(records)])
        event = read_event(data["event"], added, archive)
        for record in added:
            archive.add(record)
        if type(data["time"]) not in (int, float):
            raise FormatError("the entry's time is not a number")
        effects = _read_effects(_a_list(data["effects"]), added, archive)
        return Entry(index, float(data["time"]), event, tuple(effects), records=added)


def read_effects_alone(data: Any, records: Any) -> list[Effect]:
    """Rebuild the effects of an entry that need no archive: all but those with a request."""
    with damaged("the entry"):
        added = [from_data(record, Record) for record in records]
        return _read_effects(data["effects"], added, None)


def _a_list(data: Any) -> list[Any]:
    if type(data) is not list:
        raise TypeError(f"expected a list, got {type(data).__name__}")
    return data


def _read_effects(
    written: list[Any], records: Sequence[Record], archive: Archive | None
) -> list[Any]:
    effects: list[Any] = []
    for data in written:
        cls = class_of(data, Effect)
        name = _VALUES.get(cls)
        place = data.get(name)
        if name is None or type(place) not in (int, list):
            skip = archive is None and "request" in data
            effects.append(None if skip else read_effect(data, archive or Archive()))
            continue
        if type(place) is int:
            value = getattr(effects[place], _VALUES[type(effects[place])])
        else:
            value = _value_of(records[place[0]])
            if len(place) > 1:
                value = (value.calls if type(value) is Waking else value.parts)[place[1]]
        if not fits(value, cls, name):
            raise FormatError(f"{TAGS[cls]}: its {name} refers to a {type(value).__name__}")
        rest = {key: each for key, each in data.items() if key not in ("type", name)}
        effects.append(read(rest, cls, **{name: value}))
    return [effect for effect in effects if effect is not None]


def read_effect(data: Any, archive: Archive) -> Effect:
    cls, request = class_of(data, Effect), data.get("request", {})
    if cls not in (CallModel, Check) or not ("thread" in request or "revised" in request):
        effect: Effect = from_data(data, Effect)
        return effect
    rest = {key: each for key, each in data.items() if key not in ("type", "request")}
    request = _read_request(dict(request), archive)
    if cls is CallModel:
        return read(rest, CallModel, request=request)
    return read(rest, Check, subject=request, last_sent=archive.last_sent(request.run_id))


def _read_request(data: dict[str, Any], archive: Archive) -> ModelRequest:
    if not data.pop("revised", False):
        stored = archive.request(data.pop("offer"), data.pop("thread"), data.pop("length"))
    elif (sent := archive.last_sent(data.get("run_id", ModelRequest().run_id))) is not None:
        stored = sent
    else:
        raise FormatError("a request refers to a revision that is not there")
    parts = {name: getattr(stored, name) for name in ("instructions", "tools", "messages")}
    return read(data, ModelRequest, **parts)


def same_effect(a: Effect, b: Effect) -> bool:
    """Compare two effects whose archives are compared apart, without walking the history."""
    if type(a) is CallModel and type(b) is CallModel and a.request.purpose is Purpose.TURN:
        return a.id == b.id and _same_request(a.request, b.request)
    if type(a) is Check and type(b) is Check and _is_for_turn(a.subject):
        is_same = type(b.subject) is ModelRequest and _same_request(a.subject, b.subject)
        return is_same and evolve(a, subject=b.subject) == b
    return a == b


def _same_request(a: ModelRequest, b: ModelRequest) -> bool:
    ours, theirs = a.messages, b.messages
    is_same_view = (thread_key(ours), len(ours)) == (thread_key(theirs), len(theirs))
    return is_same_view and evolve(a, messages=theirs) == b


def steps_in(effects: Sequence[Effect], first: int) -> list[Step]:
    """Number the steps of a committed entry, from `first`."""
    published = [effect for effect in effects if type(effect) is Publish]
    return [Step(first + i, each.run_id, each.turn, each.item) for i, each in enumerate(published)]
