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

from attrs import asdict, evolve

from lash_drivers.view._calls import Calls
from lash_drivers.view._labels import label
from lash_drivers.view._lanes import Lanes
from lash_drivers.view._requests import Requests
from lash_drivers.view._spans import Span, Spans
from lash_py import (
    AssistantMessage,
    Divergence,
    Entry,
    FormatError,
    History,
    Item,
    Machine,
    Message,
    ModelRequest,
    Purpose,
    Recording,
    Rewound,
    Rule,
    TurnResult,
    Usage,
    UserMessage,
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

_ROOT_OR_HEIR = re.compile(r"r[0-9]+")  # a delegation's first run has its task's id

# By content, since a recorded media type proves nothing. SVG is markup, so it is not here.
_RASTERS = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}


def tell(
    recording: Recording, title: str | None, divergence: Divergence | None, *, torn: bool
) -> dict[str, Any]:
    """Give all that the page shows, as plain data."""
    machine = Machine.restore(recording.start)
    story = _Story(machine)
    for entry in recording.entries:
        story.add(entry, recording.lines.get(entry.index))
    if torn:
        story.marks.append({"at": len(recording.entries), "kind": "torn"})
    spans = story.spans.finish()
    return {
        "title": machine.session_id if title is None else title,
        "metadata": dumps_text(dict(recording.metadata)) if recording.metadata else None,
        "positions": story.positions,
        "lanes": [asdict(lane) for lane in story.lanes.in_order()],
        "spans": [asdict(span, recurse=False) for span in spans],
        "items": story.items,
        **story.requests.finish(),
        "revisions": story.calls.revisions,
        "misfits": story.calls.misfits,
        "answers": story.calls.answers,
        "usage": story.usage,
        "unreported": story.unreported,
        "usage_before": {name: _figures(used) for name, used in machine.usage_by_source.items()},
        "writes": story.writes,
        "marks": story.marks,
        "divergence": divergence and _divergence(divergence, recording),
        "images": _images(recording.blobs),
        "texts": {sha256: _decode(recording.blobs.get(sha256)) for sha256 in story.cut_results},
    }


def _figures(usage: Usage) -> tuple[Any, ...]:
    """Cache writes and the cost come last, and are left out where there are none."""
    counts = usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.reasoning_tokens
    if usage.cost is None and not usage.cache_write_tokens:
        return counts
    return *counts, usage.cache_write_tokens, None if usage.cost is None else float(usage.cost)


class _Story:
    def __init__(self, machine: Machine) -> None:
        self.lanes = Lanes(machine)
        self.spans = Spans(self.lanes, machine)
        self.requests = Requests(machine, self.lanes.runs())
        self.calls = Calls()
        self.positions: list[dict[str, Any]] = []
        self.items: list[dict[str, Any]] = []
        self.usage: list[tuple[Any, ...]] = []
        self.unreported: list[int] = []  # the position of each reply that came with no counts
        self.writes: list[tuple[int, str, str | None]] = []
        self.marks: list[dict[str, Any]] = []
        self.cut_results: list[str] = []
        self._at = 0
        self._used = Usage()
        self._billed: dict[int, Usage] = {}
        self._rules = machine.rules
        self._turn_starts: dict[tuple[str, int], int] = {}  # by run and turn: the first item
        self._prompted = {"r1"}
        self._last_ended = ""
        self._shared: dict[str, Any] = {}  # the scripts' mapping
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
        if kind := self._mark(event):
            self.marks.append({"at": self._at, "kind": kind})
        answered = self.spans.advance(entry)
        self.requests.trace(entry)
        self._note(entry, answered)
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
        self._account(entry, answered)

    def _mark(self, event: events.Event) -> str | None:
        if not isinstance(event, events.Recovered):
            return _MARKS.get(type(event))
        if not self.spans.is_busy:  # a session that is opened again at rest has lost nothing
            return None
        was_clean = not event.crashed and Rule.CRASHES_ARE_NOTED.holds_under(self._rules)
        return "restart" if was_clean else "crash"

    def _note(self, entry: Entry, answered: Span | None) -> None:
        """Keep what an event says of the effects that follow it."""
        match entry.event:
            case events.RulesChanged(rules=rules):
                self._rules = rules
            case events.Answered() if answered:
                self.calls.answer(entry.event)

    def _account(self, entry: Entry, answered: Span | None) -> None:
        """Apply an event's usage and writes, unless it came late and was dropped."""
        ended = [each.id for each in entry.effects if isinstance(each, effects.Abort)]
        match entry.event:
            case events.ModelStreamed(usage=Usage() as usage):
                self._billed[entry.event.id] = usage
            case events.ModelFailed() if answered:
                ended.append(entry.event.id)
            case events.Recovered():
                self._billed.clear()
            case events.ModelReplied(message=reply) if answered:
                self._count(reply.usage or Usage(unreported=1))  # which makes the cost unknown
            case events.ToolFinished() | events.Checked() | events.TaskFinished() if answered:
                self._write(entry.event.writes)
            case events.ScriptRan(writes=Writes() as writes, error=None) if answered:
                kept = {k: v for k, v in self._shared.items() if k not in writes.removed}
                self._write(Writes({"scripts": kept | writes.values}))
            case events.Requested(request=requests.HandOff(writes=writes)):
                if not any(isinstance(e, effects.Respond) and e.error for e in entry.effects):
                    self._write(writes)
        for effect_id in ended:  # attempts that gave no reply
            if effect_id in self._billed:
                self._count(self._billed.pop(effect_id))

    def _count(self, usage: Usage) -> None:
        self._used += usage
        self.unreported += [self._at] * usage.unreported
        row = _figures(self._used)
        if not self.usage or self.usage[-1][1:] != row or not usage.unreported:
            self.usage.append((self._at, *row))

    def _write(self, writes: Writes | None) -> None:
        if writes is not None:
            if isinstance(shared := writes.values.get("scripts"), dict):
                self._shared = shared
            self.writes += [(self._at, key, dumps_text(v)) for key, v in writes.values.items()]
            self.writes += [(self._at, key, None) for key in writes.removed]

    def _effect(self, effect: effects.Effect) -> dict[str, Any]:
        shown: dict[str, Any] = {"name": type(effect).__name__, "label": label(effect)}
        if isinstance(effect, effects.Publish):
            self._turn_starts.setdefault((effect.run_id, effect.turn), len(self.items))
            return shown | {"item": self._publish(effect.run_id, effect.item)}
        if isinstance(effect, effects.CallModel):
            self._send(effect)
        self.calls.see(effect)
        return shown | {"json": _json(effect)}

    def _publish(self, run_id: str, item: Item) -> int:
        if full := getattr(item, "full", None):
            self.cut_results.append(full.sha256)
        shown = {"at": self._at, "lane": run_id, "json": _json(item)}
        if isinstance(item, TurnResult):
            self._last_ended = run_id
        elif isinstance(item, Rewound):
            self._rewind(run_id, item)
        elif isinstance(item, UserMessage) and run_id not in self._prompted:
            self._prompted.add(run_id)
            is_users = not item.author and Rule.PROMPTS_NAME_THEIR_AUTHOR.holds_under(self._rules)
            # A hand-off ends one turn and begins the next.
            if _ROOT_OR_HEIR.fullmatch(run_id) and not is_users:
                shown["handed_by"] = self._last_ended
        if script_id := getattr(item, "script_id", ""):
            shown["script"] = script_id
        elif isinstance(item, Message):
            self.requests.hear(run_id, item, len(self.items))
        self.calls.see(item, run_id)
        self.items.append(shown)
        return len(self.items) - 1

    def _rewind(self, run_id: str, rewound: Rewound) -> None:
        self.marks.append({"at": self._at, "kind": "rewind"})
        self.requests.rewind(run_id, rewound.dropped)
        self._write(rewound.writes)
        runs = {turn.run_id for turn in rewound.turns}
        starts = [self._turn_starts.get((turn.run_id, turn.turn)) for turn in rewound.turns]
        first = min([each for each in starts if each is not None], default=len(self.items))
        for item in self.items[first:]:
            if item["lane"] in runs:
                item.setdefault("taken_back", self._at)

    def _send(self, call: effects.CallModel) -> None:
        """Add a request. A run's conversation shows what it inherited, and each new offer."""
        request, sent = call.request, self.requests.add(call)
        if request.purpose is not Purpose.TURN:
            return
        run_id = request.run_id
        if run_id not in self._offered and self.requests.inherited_by(run_id):
            self._remark(run_id, type="inherited", log=sent["log"])
        if self._offered.get(run_id) != sent["offer"]:
            self._offered[run_id] = sent["offer"]
            self._remark(run_id, type="offer", number=sent["offer"])
            self.calls.offer(run_id, request.tools)

    def _remark(self, run_id: str, **value: object) -> None:
        self.items.append({"at": self._at, "lane": run_id, "json": dumps_text(value)})


def _json(value: object) -> str:
    if isinstance(value, effects.CallModel):  # the page puts the rest back from `Requests`
        request = evolve(value.request, instructions="", messages=History(), tools=())
        value = effects.CallModel(value.id, request)
    elif isinstance(value, effects.Check) and isinstance(value.subject, ModelRequest):
        request = evolve(value.subject, instructions="", messages=History(), tools=())
        value = evolve(value, subject=request, last_sent=None)
    return dumps_text(to_data(value))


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
