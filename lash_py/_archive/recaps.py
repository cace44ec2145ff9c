"""Recaps: as much of an archive as it takes to go on, so that opening can skip what came before.

A recap is a copy, kept beside the records of a row. It is no record, so no recording or snapshot
has it and no rule concerns it. What it leaves out is fetched on demand (see `partial.py`), and so
the choice of what it keeps decides only how often that happens.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

from attrs import Factory, frozen

from lash_py._archive import abridged
from lash_py._archive.changes import Offer, OfferEdit, edited_offer, offer_edit
from lash_py._archive.marks import Begun, Marks, Overrides
from lash_py._archive.partial import PartDict, PartList, fingerprint, items_at_hand, keys_at_hand
from lash_py._archive.records import Archive, Record
from lash_py._archive.revisions import Sent
from lash_py._data.formats import damaged
from lash_py._data.plain import from_data, to_data
from lash_py._errors import FormatError
from lash_py._values.fields import TAGS, tagged
from lash_py._values.history import Thread
from lash_py._values.messages import Message
from lash_py._values.model import ModelRequest
from lash_py._values.session import Task, TurnResult
from lash_py._values.spec import AgentSpec
from lash_py.jsonio import dumps, loads

T = TypeVar("T")

_BY_KEY = "logs", "windows", "threads", "sent", "tasks", "parked", "scripts", "outcomes", "rewinds"
_LATEST_OFFERS = 8  # a session that goes to and fro between a few sets of tools has them all
_SHARED = TAGS[AgentSpec], TAGS[Offer]
_LARGEST_KEPT = 512 * 1024


@tagged("recap.run")
@frozen(kw_only=True)
class _Run:
    """A live run's window. Unless that is its log too, the log has `length` messages.

    `tail` says where the last of those are in the window, the latest first.
    """

    key: str
    window: tuple[Message, ...] = ()
    length: int | None = None
    tail: tuple[int, ...] = ()
    sent: ModelRequest | None = None


@tagged("recap.offer")
@frozen
class _Offer:
    """An offer, as it differs from the one before it here, or else from what the spec has.

    `first` is the number of the first that is equal to it.
    """

    number: int
    first: int
    edit: OfferEdit


@tagged("recap")
@frozen(kw_only=True)
class Recap:
    """An archive of `count` records. `prints` has the fingerprints of each index's keys."""

    count: int
    prints: dict[str, str]
    runs: dict[str, _Run]
    specs: dict[int, Any]
    offer_count: int
    offers: tuple[_Offer, ...]
    last_offers: dict[str, int] = Factory(dict)
    values: dict[str, Any] = Factory(dict)
    tasks: tuple[Task, ...] = ()
    last_result: TurnResult[Any] | None = None
    last_keys: tuple[str, ...] = ()
    last_number: int = 0
    latest: Begun | None = None
    overrides: Overrides = Factory(dict)


class Recapper:
    """Makes an archive's recaps. It takes each key's fingerprint once."""

    def __init__(self, archive: Archive, prints: Mapping[str, str] | None = None) -> None:
        self._archive = archive
        self._prints = dict(prints or {})
        self._done = dict.fromkeys([*_BY_KEY, "offers"], 0)
        if prints is not None:
            self._done = {name: len(keys_at_hand(getattr(archive, name))) for name in _BY_KEY}
            self._done["offers"] = len(archive.offers)

    def recap(self, runs: Mapping[str, int], agents: Collection[str], tasks: int) -> Recap:
        """Keep these runs and their offers, the specs of these agents, and the last `tasks`."""
        archive, marks = self._archive, self._archive.marks
        latest = list(islice(reversed(archive.tasks), tasks))
        keys = keys_at_hand(archive.outcomes)
        return Recap(
            count=len(archive.records),
            prints=self._take_prints(),
            runs={each: _run(archive, each) for each in runs if each in archive.windows},
            specs=_specs(archive, agents),
            offer_count=len(archive.offers),
            offers=_offers(archive, runs.values()),
            last_offers=archive.last_offers,
            values=archive.values,
            tasks=tuple([archive.tasks[each] for each in reversed(latest)]),
            last_result=archive.last_result,
            last_keys=tuple([key for key in keys if archive.outcomes[key] is archive.last_result]),
            last_number=marks.last_number,
            latest=marks.latest,
            overrides=marks.overrides,
        )

    def _take_prints(self) -> dict[str, str]:
        archive, done = self._archive, self._done
        new = {name: keys_at_hand(getattr(archive, name))[done[name] :] for name in _BY_KEY}
        new["offers"] = list(map(_key_of, archive.offers[done["offers"] :]))
        for name, keys in new.items():
            self._prints[name] = self._prints.get(name, "") + "".join(map(fingerprint, keys))
            done[name] += len(keys)
        return dict(self._prints)


def _run(archive: Archive, run_id: str) -> _Run:
    window, log, sent = archive.windows[run_id], archive.logs[run_id], archive.last_sent(run_id)
    if log is window:
        return _Run(key=window.key, window=tuple(window.messages), sent=sent)
    places = {id(message): place for place, message in enumerate(window.messages)}
    said, length = items_at_hand(log.messages), len(log.messages)
    tail: list[int] = []
    while (place := places.get(id(said.get(length - 1 - len(tail))))) is not None:
        tail.append(place)
    return _Run(
        key=window.key, window=tuple(window.messages), length=length, tail=tuple(tail), sent=sent
    )


def _specs(archive: Archive, agents: Collection[str]) -> dict[int, Any]:
    """Give the last spec to name each agent."""
    wanted, kept = set(agents), {}
    for number, spec in sorted(items_at_hand(archive.specs).items(), reverse=True):
        if not wanted.isdisjoint(names := [each.name for each in spec.walk()]):
            kept[number] = to_data(spec)
            if not (wanted := wanted.difference(names)):
                break
    return kept


def _offers(archive: Archive, in_use: Iterable[int]) -> tuple[_Offer, ...]:
    every, spec = range(len(archive.offers)), archive.specs[-1]
    wanted = {0, *in_use, *archive.last_offers.values(), *every[-_LATEST_OFFERS:]}
    before, kept = Offer(spec.instructions, spec.tools), []
    for number in sorted(each for each in wanted if each in every):
        offer = archive.offers[number]
        first = archive.find_offer(offer.instructions, offer.tools)
        assert first is not None
        kept.append(_Offer(number, first, offer_edit(before, offer)))
        before = offer
    return tuple(kept)


def _key_of(offer: Offer) -> str:
    """Give a text that equal offers have in common."""
    return repr([offer.instructions, *(_loosely(to_data(tool)) for tool in offer.tools)])


def _loosely(value: Any) -> Any:
    """Leave out of plain data what `==` passes over."""
    if isinstance(value, dict):
        return sorted([(key, _loosely(each)) for key, each in value.items()])
    if isinstance(value, list):
        return list(map(_loosely, value))
    return value.as_integer_ratio() if isinstance(value, int | float) else value


def archive_from(recap: Recap, earlier_records: Callable[[], Iterable[Any]]) -> Archive:
    """Give the archive that a recap is of. `earlier_records` gives them, if it must."""
    whole: list[Archive] = []

    def earlier() -> Archive:
        if not whole:  # of two threads that get here, both take the first one's
            records = earlier_records()
            if not whole:  # they may have been read while these were waited for
                with damaged("the session's earlier history"):
                    whole.append(_checked(read_archive(records), sizes, lengths))
        return whole[0]

    def by_key(name: str, kept: dict[str, T]) -> PartDict[T]:
        return PartDict(recap.prints[name], kept, lambda: getattr(earlier(), name))

    def log_of(run_id: str, run: _Run, window: Thread) -> Thread:
        if run.length is None:
            return window
        tail = {run.length - 1 - back: run.window[place] for back, place in enumerate(run.tail)}
        said: Any = PartList(run.length, tail, lambda: earlier().logs[run_id].messages)
        return Thread("", said)  # a log is only added to and viewed

    def find_offer(offer: Offer) -> int | None:
        is_new = fingerprint(_key_of(offer)) not in offered
        return None if is_new else earlier().find_offer(offer.instructions, offer.tools)

    archive, offered = Archive(), recap.prints["offers"]
    sizes = recap.count, max(recap.specs) + 1, recap.offer_count
    lengths = {k: len(r.window) if r.length is None else r.length for k, r in recap.runs.items()}
    if min(*sizes, *lengths.values()) < 0 or max(*sizes, *lengths.values()) > sys.maxsize // 2:
        raise FormatError("a recap's counts are out of range")
    windows = {each: Thread(run.key, list(run.window)) for each, run in recap.runs.items()}
    archive.records = PartList(recap.count, {}, lambda: earlier().records)
    archive.windows = by_key("windows", windows)
    archive.threads = by_key("threads", {each.key: each for each in windows.values()})
    archive.logs = by_key("logs", {k: log_of(k, run, windows[k]) for k, run in recap.runs.items()})
    archive.sent = by_key("sent", {k: Sent(run.sent) for k, run in recap.runs.items() if run.sent})
    archive.tasks = by_key("tasks", {each.id: each for each in recap.tasks})
    archive.parked, archive.scripts = by_key("parked", {}), by_key("scripts", {})
    archive.rewinds = by_key("rewinds", {})
    archive.last_result = last = recap.last_result
    archive.outcomes = by_key("outcomes", dict.fromkeys(recap.last_keys, last) if last else {})
    archive.values, archive.last_offers = recap.values, recap.last_offers
    archive.marks = Marks(lambda: earlier().marks)
    archive.marks.last_number, archive.marks.latest = recap.last_number, recap.latest
    archive.marks.overrides = recap.overrides

    specs = {number: _read_spec(recap.specs[number]) for number in sorted(recap.specs)}
    archive.specs = PartList(max(specs) + 1, specs, lambda: earlier().specs)
    offer, offers = Offer(archive.specs[-1].instructions, archive.specs[-1].tools), {}
    for each in recap.offers:
        offer = offers[each.number] = edited_offer(each.edit, offer)
        archive.index_offer(offer, each.first)
    archive.offers = PartList(recap.offer_count, offers, lambda: earlier().offers)
    archive.find_earlier_offer = find_offer
    return archive


def _checked(archive: Archive, sizes: tuple[int, ...], lengths: dict[str, int]) -> Archive:
    said = {run_id: len(archive.history(run_id)) for run_id in lengths}
    if (len(archive.records), len(archive.specs), len(archive.offers)) != sizes or said != lengths:
        raise FormatError("the session's earlier records do not match their recap")
    return archive


def _read_spec(data: Any) -> AgentSpec:
    if not isinstance(spec := read_record(data), AgentSpec):
        raise FormatError("a recap has something else in place of a spec")
    return spec


def read_archive(records: Iterable[Any], archive: Archive | None = None) -> Archive:
    """Add records, as plain data, to an archive, by default a new one."""
    archive = archive or Archive()
    for record in records:
        if abridged.is_abridged(record):
            archive.add(abridged.read(record, abridged.questions_of(archive.last_result)))
        else:
            archive.add(read_record(record))
    return archive


def read_record(data: Any) -> Record:
    is_shared = type(data) is dict and data.get("type") in _SHARED
    if is_shared and len(text := dumps(data)) <= _LARGEST_KEPT:
        return _read_shared(text)
    record: Record = from_data(data, Record)
    return record


@lru_cache(maxsize=32)
def _read_shared(text: bytes) -> Record:
    """An agent's sessions all hold the same spec and offer, which are most of a short one."""
    record: Record = from_data(loads(text), Record)
    return record
