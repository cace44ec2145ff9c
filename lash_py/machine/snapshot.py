"""A machine as plain data: its live state, and apart from that its archive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lash_py._archive.entry import read_effect, write_effect
from lash_py._archive.partial import items_at_hand
from lash_py._archive.recaps import read_archive
from lash_py._archive.records import Archive
from lash_py._data.formats import damaged, stamp, up_to_date
from lash_py._data.plain import from_data, read, to_data, writer
from lash_py._errors import FormatError, ProtocolError
from lash_py._values.rules import FIRST, Rule, known
from lash_py.effects import CallModel
from lash_py.events import ModelStreamed
from lash_py.jsonio import dumps, loads
from lash_py.machine.audit import audit
from lash_py.machine.records import Holder, Pending
from lash_py.machine.state import State


def write_live(s: State) -> dict[str, Any]:
    written = {
        str(effect_id): [
            pending.holder.value,
            pending.owner,
            pending.slot,
            write_effect(pending.effect, s.archive),
        ]
        for effect_id, pending in s.pending.items()
    }
    is_archived = s.values and s.follows(Rule.CHANGES_ARE_ARCHIVED)
    state = writer(State, "values")(s) if is_archived else writer(State)(s)
    return {"state": state, "pending": written}


def read_live(data: Any, read_records: Callable[[], Archive]) -> State:
    with damaged("the session's state"):
        _check_rules(data["state"])
        archive = read_records()
        s = read(data["state"], State)
        s.archive = archive
        s.asked = {key: each.question for key, each in s.questions.items()}
        if s.follows(Rule.CHANGES_ARE_ARCHIVED):
            if s.values:
                raise FormatError("the tools' state is not among its records")
            s.values = archive.values
        for spec in items_at_hand(archive.specs).values():
            s.learn(spec)
        for key, (holder, owner, slot, effect) in sorted(
            data["pending"].items(), key=lambda pair: int(pair[0])
        ):
            s.pending[int(key)] = Pending(read_effect(effect, archive), Holder(holder), owner, slot)
        audit(s)
    return s


def _check_rules(state: Any) -> None:
    """This comes first, or a later release's new fields and records would be taken for damage."""
    try:
        known(state.get("rules", FIRST))
    except ProtocolError as error:
        raise FormatError(str(error)) from None


def write_snapshot(s: State) -> dict[str, Any]:
    data = {
        **stamp("snapshot"),
        **write_live(s),
        "records": [to_data(record) for record in s.archive.records],
        "streamed": {str(key): "".join(texts) for key, texts in s.streamed.items()},
        "progress": s.progress,
    }
    if billed := [to_data(each) for key, each in s.billed.items() if key in s.pending]:
        data["billed"] = billed
    copy: dict[str, Any] = loads(dumps(data))  # so that it shares nothing with the machine
    return copy


def read_snapshot(data: Any) -> State:
    data = up_to_date(data, "snapshot")
    with damaged("the snapshot"):
        data = loads(dumps(data))
        s = read_live(data, lambda: read_archive(data["records"]))
        s.streamed = {int(key): [text] for key, text in data.get("streamed", {}).items()}
        billed = [from_data(each, ModelStreamed) for each in data.get("billed", ())]
        s.billed = {each.id: each for each in billed}
        if not all(type(s.pending[key].effect) is CallModel for key in s.billed):
            raise FormatError("it has usage for what is no model call")
        s.progress = dict(data.get("progress", {}))
        texts = [*s.progress.values(), *(each for (each,) in s.streamed.values())]
        if not all(type(each) is str for each in texts) or not s.progress.keys() <= s.jobs.keys():
            raise FormatError("its streamed text or progress is damaged")
    return s
