"""Where each of the root's turns began: all that a rewind knows of the past.

A turn adds one `Begun` record. Its place among the records says what had been said and
written, so it holds only what the archive does not.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from attrs import Factory, define, evolve, frozen

from lash_py._archive.edits import is_same
from lash_py._values.fields import tagged
from lash_py._values.history import History
from lash_py._values.making import quick_init
from lash_py._values.messages import Notice, ToolCall, UserMessage
from lash_py._values.session import TurnInfo, TurnResult
from lash_py._values.spec import ToolSpec
from lash_py._values.verdicts import Writes

Overrides = dict[str, dict[str, ToolSpec | str]]


@tagged("begun")
@quick_init
@frozen(kw_only=True)
class Begun:
    """The root began the session's turn `number`, which is its run's `turn`."""

    number: int
    turn: int
    run_id: str = "r1"
    agent_id: str = ""  # empty for the session's own agent, which may be renamed
    bound_by: tuple[str, ...] = ()  # likewise
    key: str | None = None
    prompted: bool = True
    overrides: Overrides | None = None  # None if they are as at the `Begun` before it
    offer: int = 0
    inherited: int = 0
    task_count: int = 0
    resumed: tuple[str, ...] = ()  # running delegations that the archive shows as stopped
    untold: tuple[str, ...] = ()  # tasks whose endings the root had yet to read
    unread: tuple[UserMessage | Notice, ...] = ()  # and the rest of its inbox
    goal_id: str = ""
    on_goal: bool = False  # the goal was active
    retry_inputs: dict[str, Any] | None = None


@tagged("backdated.turn")
@frozen
class PastTurn:
    """A turn that began after `position` records. `writes` is its state, against the last one's."""

    begun: Begun
    position: int
    writes: Writes | None = None


@tagged("backdated")
@frozen
class Backdated:
    """The marks of the turns that ran under rules 1, which kept none, as a replay has found them.

    `edited` are their calls that were approved with other arguments.
    """

    turns: tuple[PastTurn, ...] = ()
    edited: tuple[ToolCall, ...] = ()


@define
class Notes:
    """What such a replay has found so far. `values` is the state of the last of `turns`."""

    turns: list[PastTurn] = Factory(list)
    edited: list[ToolCall] = Factory(list)
    values: dict[str, Any] = Factory(dict)


@quick_init
@frozen(eq=False)
class Mark:
    """A `Begun`, with the archive as it then was. `after` is the turn that it follows, or 0."""

    begun: Begun
    position: int
    after: int
    log: History
    window: History
    last_result: TurnResult[Any] | None
    spec_count: int
    values: dict[str, Any] | None = None  # if it is backdated, since no record has them


class Marks:
    """Every turn's mark, and the `line` of those that no rewind has taken back."""

    __slots__ = ("_all", "_earlier", "_line", "last_number", "latest", "notes", "overrides")

    def __init__(self, earlier: Callable[[], Marks] | None = None) -> None:
        self._earlier = earlier  # the marks before these, until they are wanted
        self._all: dict[int, Mark] = {}
        self._line: list[Mark] = []
        self.notes: Notes | None = None  # only in a replay that looks for `Backdated`
        self.last_number = 0
        self.latest: Begun | None = None  # of the line
        self.overrides: Overrides = {}  # as of the latest mark

    @property
    def all(self) -> dict[int, Mark]:
        self._recall()
        return self._all

    @property
    def line(self) -> list[Mark]:
        self._recall()
        return self._line

    def _recall(self) -> None:
        if self._earlier is not None:
            past = self._earlier()
            self._all, self._line = past.all | self._all, past.line + self._line
            self._earlier = None

    def take_back(self, mark: Mark) -> None:
        self._line = self.kept(mark)
        self.latest = self._line[-1].begun if self._line else None

    def add(self, mark: Mark) -> None:
        self._all[mark.begun.number] = mark
        self._line.append(mark)
        self.latest, self.last_number = mark.begun, mark.begun.number
        if mark.begun.overrides is not None:
            self.overrides = mark.begun.overrides

    def backdate(self, past: Sequence[Mark]) -> None:
        """Put marks before all of these. No rewind can have taken their turns back."""
        later, standing = list(self.all.values()), {each.begun.number for each in self.line}
        self._all, self._line = {}, []
        for each in past:
            self.add(each)
        for each in later:
            begun = each.begun
            if each is later[0] and begun.overrides is None:
                begun = evolve(begun, overrides={})
            self.add(evolve(each, begun=begun, after=each.after or past[-1].begun.number))
        self._line[len(past) :] = [x for x in self._line if x.begun.number in standing]
        self.latest = self._line[-1].begun

    def kept(self, mark: Mark) -> list[Mark]:
        """List the turns that are left by a rewind to `mark`."""
        return [each for each in self.line if each.begun.number <= mark.after]

    def overrides_at(self, mark: Mark) -> Overrides:
        """Give the changes to the tools on offer, as a turn found them."""
        past = Marks()
        for each in self.all.values():
            if each.position <= mark.position:
                past.add(each)
        return past.overrides


def written(values: dict[str, Any], writes: Writes | None) -> dict[str, Any]:
    if writes is None:
        return values
    return {k: v for k, v in (values | writes.values).items() if k not in writes.removed}


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> Writes | None:
    """Give the writes that make one state of another. As JSON, `1` and `True` differ."""
    values = {
        key: value
        for key, value in after.items()
        if key not in before or not is_same(before[key], value)
    }
    removed = tuple(sorted(before.keys() - after.keys()))
    return Writes(values, removed=removed) if values or removed else None


def describe(line: Sequence[Mark], logs: Mapping[str, History]) -> list[TurnInfo]:
    """Describe turns, given the present histories of their runs."""
    turns = []
    for mark, following in zip(line, [*line[1:], None], strict=False):
        begun, log = mark.begun, logs[mark.begun.run_id]
        end = len(following.log if following and following.begun.run_id == begun.run_id else log)
        prompt = None
        if begun.prompted:  # it comes after those that were left unread
            said = (log[index] for index in range(len(mark.log), end))
            opening = takewhile(lambda each: isinstance(each, UserMessage | Notice), said)
            prompts = [each for each in opening if isinstance(each, UserMessage)]
            earlier = sum(isinstance(each, UserMessage) for each in begun.unread)
            prompt = prompts[min(earlier, len(prompts) - 1)] if prompts else None
        turns.append(
            TurnInfo(
                begun.number, run_id=begun.run_id, turn=begun.turn, key=begun.key, prompt=prompt
            )
        )
    return turns
