"""How one JSON value is made of another, in room that grows with the difference.

An edit is JSON too, and is one of these:

- `{"value": v}`: the value is `v`, whatever it was.
- For a text, a list of pieces: a new text, or `[start, end]`, a stretch of the old one.
- For a list, likewise: a stretch, `{"value": v}`, or `{"at": i, "edit": e}` for an old item that
  has changed.
- For an object, `{"set": {key: edit}, "drop": [key], "order": [stretch]}`, each if it is needed.
  Members are named, so no value moves when something on the way sorts the keys.

The stretches of an edit cover no more than the old length, so a short file cannot ask for a vast
value. Edits are among the records that a replay compares: to find other ones needs a `Rule`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

from lash_py._errors import FormatError
from lash_py.jsonio import dumps

Edit: TypeAlias = Any

_BLOCK = 32  # the shortest stretch of text that is looked for
_SEARCHES = 256  # in one text, since each may read all of it


def is_same(a: Any, b: Any) -> bool:
    """Compare as JSON, in which `1` and `True` differ, and so do two orders of keys."""
    return a is b or (a == b and dumps(a) == dumps(b))


def between(old: Any, new: Any) -> Edit:
    """Give an edit that makes `new` of `old`."""
    whole, kind = {"value": new}, type(new)
    if kind is not type(old) or kind not in (str, list, dict):
        return whole
    edit = (_of_text if kind is str else _of_list if kind is list else of_object)(old, new)
    return edit if len(dumps(edit)) < len(dumps(whole)) else whole


def of_object(old: dict[str, Any], new: dict[str, Any]) -> Edit:
    """Do as `between`, without a look at the members that are the very same."""
    changed = {
        key: between(old.get(key), value)
        for key, value in new.items()
        if key not in old or not is_same(old[key], value)
    }
    edit: dict[str, Any] = {"set": changed, "drop": [key for key in old if key not in new]}
    if (keys := [key for key in old | changed if key in new]) != list(new):
        edit["order"] = list(matches(keys, list(new)))
    return {name: part for name, part in edit.items() if part}


def matches(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[list[int] | int]:
    """Go through `new`, giving stretches of `old`, and the index of each item that is in none."""
    places = {item: place for place, item in reversed(list(enumerate(old)))}
    at, end, room = 0, 0, len(old)
    while at < len(new):
        start = end if end < len(old) and old[end] == new[at] else places.get(new[at])
        if start is None or not room:
            yield at
            at, end = at + 1, end + 1
            continue
        length = min(shared(old, start, new, at), room)
        at, end, room = at + length, start + length, room - length
        yield [start, end]


def _of_list(old: list[Any], new: list[Any]) -> Edit:
    pieces: list[Any] = []
    place = 0  # of the old item that the next new one has most likely replaced
    for found in matches(list(map(dumps, old)), list(map(dumps, new))):
        if isinstance(found, list):
            pieces.append(found)
            place = found[1]
        else:
            edit = between(old[place] if place < len(old) else None, new[found])
            pieces.append(edit if _is_whole(edit) else {"at": place, "edit": edit})
            place += 1
    return pieces


def _of_text(old: str, new: str) -> Edit:
    pieces: list[Any] = []
    done = at = end = 0
    step, room = _BLOCK, len(old)
    for _ in range(_SEARCHES):
        if len(block := new[at : at + _BLOCK]) < _BLOCK or room < _BLOCK:
            break
        if (start := old.find(block, end)) < 0 and (start := old.find(block)) < 0:
            if at == len(new) - _BLOCK:
                break
            # Longer strides cross new text quickly, and a stretch is followed back to its start.
            at, step = min(at + step, len(new) - _BLOCK), step + step // 2
            continue
        back = shared(old[max(start - at + done, 0) : start][::-1], 0, new[done:at][::-1], 0)
        start, at = start - back, at - back
        length = min(shared(old, start, new, at), room)
        pieces += [new[done:at], [start, start + length]]
        done = at = at + length
        end, step, room = start + length, _BLOCK, room - length
    return [piece for piece in (*pieces, new[done:]) if piece]


def shared(a: Sequence[Any], i: int, b: Sequence[Any], j: int) -> int:
    """Count the items that are equal from `a[i]` and `b[j]` on, by comparing whole slices."""
    count, step, most = 0, 1, min(len(a) - i, len(b) - j)
    while step := min(step, most - count):
        if a[i + count : i + count + step] == b[j + count : j + count + step]:
            count, step = count + step, step * 2
        else:
            step //= 2
    return count


def _is_whole(edit: Edit) -> bool:
    return type(edit) is dict and edit.keys() == {"value"}


def applied(edit: Edit, old: Any) -> Any:
    """Give the new value, which shares with `old` what has not changed, or raise `FormatError`."""
    if _is_whole(edit):
        return edit["value"]
    if type(edit) is dict and type(old) is dict:
        return _to_object(edit, old)
    _need(type(edit) is list and type(old) in (str, list))
    check_stretches([piece for piece in edit if type(piece) is list], len(old))
    if type(old) is str:
        _need(all(type(piece) in (str, list) for piece in edit))
        return "".join([x if type(x) is str else old[x[0] : x[1]] for x in edit])
    items: list[Any] = []
    for piece in edit:
        items += old[piece[0] : piece[1]] if type(piece) is list else [_item(piece, old)]
    return items


def _item(piece: Any, old: list[Any]) -> Any:
    if _is_whole(piece):
        return piece["value"]
    _need(type(piece) is dict and piece.keys() == {"at", "edit"})
    _need(type(piece["at"]) is int and 0 <= piece["at"] < len(old))
    return applied(piece["edit"], old[piece["at"]])


def _to_object(edit: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    changed, dropped, order = edit.get("set", {}), edit.get("drop", []), edit.get("order", [])
    _need(edit.keys() <= {"set", "drop", "order"})
    _need((type(changed), type(dropped), type(order)) == (dict, list, list))
    new = old | {key: applied(each, old.get(key)) for key, each in changed.items()}
    for key in dropped:
        _need(type(key) is str and key in new)
        del new[key]
    if not order:
        return new
    check_stretches(order, len(new))
    keys = list(new)
    ordered = {key: new[key] for start, end in order for key in keys[start:end]}
    _need(len(ordered) == len(new))
    return ordered


def check_stretches(stretches: Sequence[Any], length: int) -> None:
    for each in stretches:
        _need(type(each) is list and list(map(type, each)) == [int, int])
        _need(0 <= each[0] < each[1] <= length)
    _need(sum(end - start for start, end in stretches) <= length)


def _need(holds: bool) -> None:
    if not holds:
        raise FormatError("a stored change does not fit what it changes")


def effort(edit: Edit, old: Any) -> int:
    """Reckon the copying that it took to apply an edit, in bytes that take as long to read."""
    if _is_whole(edit):
        return 0
    if type(old) is str:
        return len(old) // 1024
    if type(old) is dict:
        inner = [(each, old.get(key)) for key, each in edit.get("set", {}).items()]
    else:
        inner = [(x["edit"], old[x["at"]]) for x in edit if type(x) is dict and "at" in x]
    return len(old) // 8 + sum(effort(*each) for each in inner)
