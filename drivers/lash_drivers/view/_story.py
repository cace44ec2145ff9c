"""The page's data, from one pass over a recording.

A *position* is a place of the slider: 0 is the recording's start, and n is just after its nth
entry. No state is stored for a position. Each fact is stored once, with the position from which
it holds, and the page looks it up. So the data grows in step with the recording.

Recorded values travel as JSON text, because JavaScript would round their large integers.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import Any

from attrs import asdict, astuple, evolve

from lash_drivers.view._labels import label
from lash_drivers.view._lanes import Lanes
from lash_drivers.view._spans import Span, Spans
from lash_py import (
    AssistantMessage,
    Divergence,
    Entry,
    FormatError,
    History,
    Item,
    Machine,
    ModelRequest,
    Purpose,
    Recording,
    Usage,
    Writes,
    effects,
    events,
    requests,
    to_data,
)
from lash_py.jsonio import dumps_text

_MARKS: dict[type, str] = {
    events.TurnCancelled: "cancel",
    events.TaskCancelled: "cancel",
    events.Salvaged: "divergence",
}

# By content, since a recorded media type proves nothing. SVG is markup, so it is not here.
_RASTERS = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}


def tell(recording: Recording, title: str | None, divergence: Divergence | None) -> dict[str, Any]:
    """Give all that the page shows, as plain data."""
    machine = Machine.restore(recording.start)
    story = _Story(machine)
    for entry in recording.entries:
        story.add(entry, recording.lines.get(entry.index))
    spans = story.spans.finish()
    return {
        "title": machine.session_id if title is None else title,
        "metadata": dumps_text(dict(recording.metadata)) if recording.metadata else None,
        "positions": story.positions,
        "lanes": [asdict(lane) for lane in story.lanes.in_order()],
        "spans": [asdict(span, recurse=False) for span in spans],
        "items": story.items,
        "offers": story.offers,
        "usage": story.usage,
        "writes": story.writes,
        "marks": story.marks,
        "divergence": divergence and _divergence(divergence, recording),
        "images": _images(recording.blobs),
        "texts": {sha256: _decode(recording.blobs.get(sha256)) for sha256 in story.cut_results},
    }


class _Story:
    def __init__(self, machine: Machine) -> None:
        self.lanes = Lanes(machine)
        self.spans = Spans(self.lanes, machine)
        self.positions: list[dict[str, Any]] = []
        self.items: list[dict[str, Any]] = []
        self.offers: list[dict[str, Any]] = []
        self.usage: list[tuple[int, ...]] = []
        self.writes: list[tuple[int, str, str | None]] = []
        self.marks: list[dict[str, Any]] = []
        self.cut_results: list[str] = []
        self._at = 0
        self._used = Usage()
        self._offer_numbers: dict[tuple[int, int], int] = {}
        self._offered: dict[str, int] = {}
        self._begin(machine)

    def _begin(self, machine: Machine) -> None:
        root = self.lanes.root
        for run_id in self.lanes.runs():
            for message in machine.history(run_id):
                self._publish(run_id, message)
                for call in message.calls if isinstance(message, AssistantMessage) else ():
                    self._publish(run_id, call)
        for task in machine.tasks:
            self._publish(root, task)
        for question in machine.questions:
            self._publish(root, question)
        if machine.goal is not None:
            self._publish(root, machine.goal)
        self._count(machine.usage)
        self._write(Writes(machine.state))
        self.positions.append(
            {
                "name": "Start",
                "label": label(machine.spec),
                "lane": root,
                "json": _json(machine.spec),
                "effects": [self._effect(effect) for effect in machine.pending],
            }
        )

    def add(self, entry: Entry, line: int | None) -> None:
        self._at += 1
        event = entry.event
        # A session that is opened again at rest has lost nothing.
        crashed = isinstance(event, events.Recovered) and self.spans.is_busy
        answered = self.spans.advance(entry)
        self.positions.append(
            {
                "index": entry.index,
                "line": line,
                "time": entry.time,
                "name": type(event).__name__,
                "label": label(event),
                "lane": answered.lane if answered else self.lanes.root,
                "json": _json(event),
                "effects": [self._effect(effect) for effect in entry.effects],
            }
        )
        if kind := "crash" if crashed else _MARKS.get(type(event)):
            self.marks.append({"at": self._at, "kind": kind})
        self._account(entry, answered)

    def _account(self, entry: Entry, answered: Span | None) -> None:
        """Apply an event's usage and writes, unless it came late and was dropped."""
        match entry.event:
            case events.ModelReplied(message=AssistantMessage(usage=Usage() as usage)) if answered:
                self._count(usage)
            case events.ToolFinished() | events.Checked() | events.TaskFinished() if answered:
                self._write(entry.event.writes)
            case events.Requested(request=requests.HandOff(writes=writes)):
                if not any(isinstance(e, effects.Respond) and e.error for e in entry.effects):
                    self._write(writes)

    def _count(self, usage: Usage) -> None:
        self._used += usage
        self.usage.append((self._at, *astuple(self._used)))

    def _write(self, writes: Writes | None) -> None:
        if writes is not None:
            self.writes += [(self._at, key, dumps_text(v)) for key, v in writes.values.items()]
            self.writes += [(self._at, key, None) for key in writes.removed]

    def _effect(self, effect: effects.Effect) -> dict[str, Any]:
        shown: dict[str, Any] = {"name": type(effect).__name__, "label": label(effect)}
        if isinstance(effect, effects.Publish):
            return shown | {"item": self._publish(effect.run_id, effect.item)}
        if isinstance(effect, effects.CallModel) and effect.request.purpose is Purpose.TURN:
            self._note_offer(effect.request)
        return shown | {"json": _json(effect)}

    def _publish(self, run_id: str, item: Item) -> int:
        if full := getattr(item, "full", None):
            self.cut_results.append(full.sha256)
        self.items.append({"at": self._at, "lane": run_id, "json": _json(item)})
        return len(self.items) - 1

    def _note_offer(self, request: ModelRequest) -> None:
        """Put a run's instructions and tools into its conversation, whenever they change."""
        # Requests share these objects, so identity spares reading them again for each one.
        key = id(request.instructions), id(request.tools)
        number = self._offer_numbers.setdefault(key, len(self.offers))
        if number == len(self.offers):
            tools = [{"name": tool.name, "json": _json(tool)} for tool in request.tools]
            self.offers.append({"instructions": request.instructions, "tools": tools})
        if self._offered.get(request.run_id) != number:
            self._offered[request.run_id] = number
            item = dumps_text({"type": "offer", "number": number})
            self.items.append({"at": self._at, "lane": request.run_id, "json": item})


def _json(value: object) -> str:
    if not isinstance(value, effects.CallModel) or value.request.purpose is not Purpose.TURN:
        return dumps_text(to_data(value))
    # Each request holds the whole history: writing it out would make the page quadratic.
    request = value.request
    bare = evolve(request, instructions="", messages=History(), tools=())
    data = to_data(effects.CallModel(value.id, bare))
    data["request"] |= {"messages": len(request.messages), "tools": len(request.tools)}
    return dumps_text(data)


def _divergence(divergence: Divergence, recording: Recording) -> dict[str, Any]:
    indexes = [entry.index for entry in recording.entries]
    sides = divergence.expected, divergence.actual
    expected, actual = (None if side is None else _side(side) for side in sides)
    return {
        "at": sum(index <= divergence.index for index in indexes),
        "what": divergence.what,
        "expected": expected,
        "actual": actual,
    }


def _side(value: object) -> str:
    try:
        return dumps_text(to_data(value))
    except FormatError:
        return value if isinstance(value, str) else repr(value)


def _images(blobs: Mapping[str, bytes]) -> dict[str, str]:
    return {
        sha256: f"data:{media_type};base64,{base64.b64encode(blob).decode()}"
        for sha256, blob in blobs.items()
        for media_type, signature in _RASTERS.items()
        if signature.match(blob)
    }


def _decode(blob: bytes | None) -> str | None:
    return None if blob is None else blob.decode(errors="replace")
