"""Results with many questions, written as they differ from the result before.

A session waits again after each answer, so whole results would take the square of their number.
In an abridged record, `kept` has the stretches of the last result's questions that this one begins
with, and its own `questions` are those that follow. Only a store's copy of a row is ever abridged:
archives, snapshots and recordings have each result whole.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard, TypeVar

from attrs import evolve

from lash_py._archive import edits
from lash_py._archive.records import Record, Returned
from lash_py._data.plain import from_data, to_data
from lash_py._values.fields import TAGS
from lash_py._values.session import Question, Rewound, TurnResult

T = TypeVar("T")

FEW_QUESTIONS = 64
"""Up to this many cost too little to be abridged, or for a checkpoint to be put off."""


def questions_of(last: TurnResult[Any] | None) -> tuple[Question, ...]:
    return last.questions if last else ()


def since_after(since: int, index: int, added: Iterable[Record]) -> int:
    """Give the row from which results after row `index` can be rebuilt; 0 if none may be abridged.

    `since` is that row as it was before. A rewind brings back an older result as the last one.
    """
    for record in added:
        if type(record) is Rewound:
            return 0
        if _is_last(record):
            since = (since or index) if len(record.result.questions) > FEW_QUESTIONS else 0
    return since


def _is_last(record: Record) -> TypeGuard[Returned]:
    return type(record) is Returned and not record.aside


def write(records: Iterable[Record], last: tuple[Question, ...]) -> list[dict[str, Any]]:
    """Give a row's records as plain data, after a result that had the questions `last`."""
    written = []
    for record in records:
        if _is_last(record):
            kept, new = _difference(last, last := record.result.questions)
            # With a stand-in the key keeps its place, so that `expand` gives the very same bytes.
            data = to_data(evolve(record, result=evolve(record.result, questions=new or last[:1])))
            if not new:
                data["result"]["questions"] = []
            written.append(data | {"kept": kept})
        else:
            written.append(to_data(record))
    return written


def _difference(old: Sequence[T], new: tuple[T, ...]) -> tuple[list[list[int]], tuple[T, ...]]:
    """Questions keep their order, and new ones go last."""
    kept, start, done = [], 0, 0
    while start < len(old) and done < len(new):
        if length := len(old) if old is new else edits.shared(old, start, new, done):
            kept.append([start, start + length])
        start, done = start + length + 1, done + length
    return kept, new[done:]


def is_abridged(data: Any) -> bool:
    return type(data) is dict and "kept" in data and data.get("type") == TAGS[Returned]


def read(data: dict[str, Any], last: tuple[Question, ...]) -> Returned:
    rest: Returned = from_data(_less_kept(data), Returned)
    questions = _joined(last, data["kept"], rest.result.questions)
    return evolve(rest, result=evolve(rest.result, questions=questions))


def expand(records: Iterable[Any], last: tuple[Any, ...]) -> tuple[list[Any], tuple[Any, ...]]:
    """Do as `read` to a row's records, all in plain data, and give the last questions too."""
    whole = []
    for data in records:
        if data["type"] == TAGS[Returned] and not data.get("aside"):
            last = _joined(last, data.get("kept", []), data["result"].get("questions", ()))
            if "kept" in data:
                data = _less_kept(data) | {"result": data["result"] | {"questions": last}}
        whole.append(data)
    return whole, last


def _less_kept(data: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key != "kept"}


def _joined(old: tuple[T, ...], kept: list[list[int]], new: Sequence[T]) -> tuple[T, ...]:
    edits.check_stretches(kept, len(old))
    if kept == [[0, len(old)]] and not new:
        return old
    items: list[T] = []
    for start, end in kept:
        items += old[start:end]
    return (*items, *new)
