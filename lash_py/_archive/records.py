"""The part of a session that only grows: messages, specs, finished tasks, results and writes.

Each record is stored once, with the event that added it. Checkpoints and journal entries refer
to what is here, which is why neither grows with the conversation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, assert_never

from attrs import Factory, define, field, frozen

from lash_py._archive import changes, edits
from lash_py._archive.changes import Offer, OfferEdit, SpecEdit, Wrote
from lash_py._archive.marks import Backdated, Begun, Mark, Marks, describe, written
from lash_py._archive.omissions import find_thread
from lash_py._archive.partial import Index, Series
from lash_py._archive.revisions import Revised, Sent
from lash_py._errors import FormatError
from lash_py._values.fields import tagged
from lash_py._values.history import History, Thread, view
from lash_py._values.messages import Message, Notice, ToolCall, ToolResult
from lash_py._values.model import ModelRequest
from lash_py._values.scripts import Waking
from lash_py._values.session import Rewound, Task, TurnInfo, TurnResult
from lash_py._values.spec import AgentSpec, Scripts, ToolSpec


@tagged("said")
@frozen
class Said:
    """A message entered a run's history."""

    message: Message
    run_id: str = "r1"


@tagged("compacted")
@frozen
class Compacted:
    """From here on, the model sees `summary` in place of the first `cut` messages."""

    run_id: str
    cut: int
    summary: Notice


@tagged("carried")
@frozen
class Carried:
    """A successor begins with the history of the run `source`, compacted as that was."""

    run_id: str
    source: str


@tagged("outcome")
@frozen
class Returned:
    """The result of the prompts that had `keys`. Unless `aside`, it is the session's last."""

    result: TurnResult[Any]
    keys: tuple[str, ...] = ()
    aside: bool = field(default=False, kw_only=True)


@tagged("parked")
@frozen
class Parked:
    """The state of a stopped delegation's run, as plain data, in case it is resumed."""

    task_id: str
    run: dict[str, Any]


@tagged("script_began")
@frozen
class ScriptBegan:
    """A script's code, with its settings and the scripts' mapping as they then were.

    `shared` is None where the archive has that mapping already.
    """

    script_id: str
    code: str
    limits: Scripts
    shared: dict[str, Any] | None = None


@tagged("delivery")
@frozen
class Delivery:
    """The result of a script's call, which enters no history."""

    result: ToolResult
    is_json: bool = field(default=False, kw_only=True)


@define
class ScriptLog:
    began: ScriptBegan
    shared: dict[str, Any]
    wakings: list[Waking] = Factory(list)
    results: dict[int, ToolResult] = Factory(dict)
    typed: set[int] = Factory(set)
    edited: dict[str, ToolCall] = Factory(dict)  # its calls as they were approved, by id


def number_of(call_id: str) -> int:
    """Give a nested call's number in its script."""
    return int(call_id.rpartition(".")[2])


Record: TypeAlias = (
    Begun
    | Backdated
    | Rewound
    | ToolCall
    | ScriptBegan
    | Waking
    | Delivery
    | Said
    | Compacted
    | Carried
    | Offer
    | OfferEdit
    | SpecEdit
    | Wrote
    | Returned
    | Revised
    | Parked
    | AgentSpec
    | Task
)


_RECORD = 250  # bytes: the least that one counts for, as it takes as long to read
_RECALL = 64 * 1024  # and one that can be read only with all that came before it


def _weight(messages: Sequence[Message]) -> int:
    return sum([_RECORD + len(each.text) for each in messages])


class Archive:
    """The records in order, and indexes over them.

    `spent` reckons the bytes of those that a recap would spare an opening: messages that no model
    will see again, and changes.
    """

    __slots__ = (
        "_offer_numbers",
        "_offers_by_identity",
        "changed_at",
        "find_earlier_offer",
        "last_offers",
        "last_result",
        "logs",
        "marks",
        "offers",
        "outcomes",
        "parked",
        "records",
        "rewinds",
        "scripts",
        "sent",
        "specs",
        "spent",
        "tasks",
        "threads",
        "values",
        "windows",
    )

    def __init__(self) -> None:
        self.records: Series[Record] = []
        self.logs: Index[Thread] = {}  # by run: all that was said, and not taken back
        self.windows: Index[Thread] = {}  # by run: what the model sees; the log at first
        self.threads: Index[Thread] = {}  # by key: every window there has been
        self.sent: Index[Sent] = {}  # by run
        self.specs: Series[AgentSpec] = []
        self.offers: Series[Offer] = []
        self.last_offers: dict[str, int] = {}  # by agent
        self.values: dict[str, Any] = {}  # the tools' state; it is replaced, and never changed
        self.changed_at = 0  # the count of records at the last change to that or to the spec
        self.tasks: Index[Task] = {}
        self.parked: Index[dict[str, Any]] = {}
        self.scripts: Index[ScriptLog] = {}
        self.outcomes: Index[TurnResult[Any]] = {}
        self.last_result: TurnResult[Any] | None = None
        self.marks = Marks()
        self.rewinds: Index[Rewound] = {}  # by key
        self.spent = 0
        self.find_earlier_offer: Callable[[Offer], int | None] | None = None
        self._offer_numbers: dict[Offer, int] = {}
        self._offers_by_identity: dict[tuple[int, int], int] = {}

    def add(self, record: Record) -> None:
        self.records.append(record)
        if isinstance(record, Said):  # nearly all are, and a class pattern is slow
            window = self.windows.get(record.run_id) or self.window(record.run_id)
            window.messages.append(record.message)
            if (log := self.logs[record.run_id]) is not window:
                log.messages.append(record.message)
            return
        match record:  # those that every turn has come first
            case Begun():
                self._mark(record)
            case Returned():
                self.outcomes.update(dict.fromkeys(record.keys, record.result))
                if not record.aside:
                    self.last_result = record.result
            case Compacted(run_id=run_id, summary=summary):
                seen = self.window(run_id).messages
                self.spent += _weight(seen[: record.cut])
                thread = Thread(f"{run_id}/{len(self.records)}", [summary, *seen[record.cut :]])
                self.windows[run_id] = self.threads[thread.key] = thread
                self.logs[run_id].messages.append(summary)
            case Offer():
                self.index_offer(record, len(self.offers))
                self.offers.append(record)
            case Revised():
                self.request(record.offer, record.thread, record.length)  # damage shows now
                self.sent.setdefault(record.run_id, Sent()).waiting.append(record)
                self.spent += _RECORD
            case Parked():
                self.parked[record.task_id] = record.run
            case AgentSpec():
                self.specs.append(record)
            case Task():
                self.tasks[record.id] = record
                said = self.windows.get(record.run_id) if record.run_id else None
                self.spent += _RECORD + (_weight(said.messages) if said else 0)
            case ScriptBegan(shared=shared):
                shared = changes.shared_in(self.values) if shared is None else shared
                self.scripts[record.script_id] = ScriptLog(record, shared)
            case Waking():
                self.scripts[record.script_id].wakings.append(record)
            case Delivery(result=result):
                script, number = self.scripts[result.script_id], number_of(result.call_id)
                script.results[number] = result
                self.spent += _weight([result])
                if record.is_json:
                    script.typed.add(number)
            case Carried(source=source):
                seen = self.window(source).messages
                self._go_on_from(record.run_id, self.logs[source].messages, seen)
            case Backdated():
                self._backdate(record)
            case Rewound():
                self._rewind(record)
            case ToolCall():  # one that was approved with other arguments than its reply has
                if maker := self.scripts.get(record.script_id or ""):
                    maker.edited[record.id] = record
            case _:
                self._apply(record)

    def _apply(self, change: Wrote | SpecEdit | OfferEdit) -> None:
        self.spent += _RECORD + len(changes.as_json(change))
        match change:
            case Wrote(edit=edit):
                if type(values := edits.applied(edit, self.values)) is not dict:
                    raise FormatError("the tools' state is not a JSON object")
                self.spent += edits.effort(edit, self.values)
                self.values, self.changed_at = values, len(self.records)
            case SpecEdit():
                self.specs.append(changes.edited_spec(change, self.specs[-1]))
                self.changed_at = len(self.records)
            case OfferEdit(agent_id=agent_id):
                offer = changes.edited_offer(change, self._last_offer(agent_id))
                self.last_offers[agent_id] = len(self.offers)
                self.index_offer(offer, len(self.offers))
                self.offers.append(offer)
            case _:
                assert_never(change)

    def add_values(self, values: dict[str, Any]) -> None:
        self.add(Wrote(edits.of_object(self.values, values)))

    def add_spec(self, spec: AgentSpec) -> None:
        self.add(changes.spec_edit(self.specs[-1], spec))

    def add_offer(self, offer: Offer, agent_id: str) -> None:
        self.add(changes.offer_edit(self._last_offer(agent_id), offer, agent_id))

    def _last_offer(self, agent_id: str) -> Offer:
        return self.offers[self.last_offers.get(agent_id, 0)]

    def values_at(self, mark: Mark) -> dict[str, Any]:
        """Give the tools' state as a turn found it."""
        if mark.values is not None:
            return mark.values
        values: dict[str, Any] = {}
        for record in self.records[: mark.position]:
            values = edits.applied(record.edit, values) if type(record) is Wrote else values
        return values

    def _mark(self, begun: Begun, values: dict[str, Any] | None = None) -> None:
        window, latest = self.window(begun.run_id), self.marks.latest
        mark = Mark(
            begun,
            position=len(self.records),
            after=latest.number if latest else 0,
            log=self.history(begun.run_id),
            window=view(window, len(window.messages)),
            last_result=self.last_result,
            spec_count=len(self.specs),
            values=values,
        )
        self.marks.add(mark)

    def _backdate(self, backdated: Backdated) -> None:
        then, values = Archive(), dict[str, Any]()
        for turn in backdated.turns:
            for record in self.records[len(then.records) : turn.position]:
                then.add(record)
            then._mark(turn.begun, values := written(values, turn.writes))
        self.marks.backdate(then.marks.line)

    def _rewind(self, rewound: Rewound) -> None:
        mark = self.marks.all[rewound.turn]
        self._go_on_from(mark.begun.run_id, mark.log, mark.window)
        self.marks.take_back(mark)
        self.last_result = mark.last_result
        if rewound.key is not None:
            self.rewinds[rewound.key] = rewound

    def _go_on_from(self, run_id: str, log: Sequence[Message], window: Sequence[Message]) -> None:
        """Give a run new threads, so that each earlier request still names what it was sent."""
        thread = Thread(f"{run_id}/{len(self.records)}", list(window))
        self.windows[run_id] = self.threads[thread.key] = thread
        said = list(log)
        self.logs[run_id] = thread if said == thread.messages else Thread("", said)
        self.spent += _RECALL

    def turns(self) -> list[TurnInfo]:
        line = self.marks.line
        return describe(line, {each.begun.run_id: self.history(each.begun.run_id) for each in line})

    def window(self, run_id: str) -> Thread:
        thread = self.windows.get(run_id)
        if thread is None:
            thread = Thread(run_id, [])
            self.logs[run_id] = self.windows[run_id] = self.threads[run_id] = thread
        return thread

    def history(self, run_id: str) -> History:
        log = self.logs.get(run_id)
        return History() if log is None else view(log, len(log.messages))

    def request(self, offer: int, key: str, length: int) -> ModelRequest:
        """Put together the parts of a request that are stored by reference."""
        thread = find_thread(self.threads, key)
        if thread is None or type(length) is not int or not 0 <= length <= len(thread.messages):
            raise FormatError("a request refers to messages that are not there")
        if type(offer) is not int or not 0 <= offer < len(self.offers):
            raise FormatError("a request refers to instructions and tools that are not there")
        shared, messages = self.offers[offer], view(thread, length)
        return ModelRequest(instructions=shared.instructions, tools=shared.tools, messages=messages)

    def last_sent(self, run_id: str) -> ModelRequest | None:
        """Give those parts of a run's last revised request, and its `inherited`."""
        if (sent := self.sent.get(run_id)) is None:
            return None
        for record in sent.waiting:
            sent.follow(record, self.request(record.offer, record.thread, record.length))
        sent.waiting = []
        return sent.last

    def find_offer(self, instructions: str, tools: tuple[ToolSpec, ...]) -> int | None:
        number = self._offers_by_identity.get((id(instructions), id(tools)))
        return self._number_of(Offer(instructions, tools)) if number is None else number

    def _number_of(self, offer: Offer) -> int | None:
        if (number := self._offer_numbers.get(offer)) is None and self.find_earlier_offer:
            return self.find_earlier_offer(offer)
        return number

    def index_offer(self, offer: Offer, number: int) -> None:
        number = self._offer_numbers.setdefault(offer, number)
        self._offers_by_identity[id(offer.instructions), id(offer.tools)] = number

    def keep_offer(self, offer: Offer, agent_id: str | None) -> int:
        """Give an offer's number. A new one is recorded whole, if it is of no agent."""
        if (number := self._number_of(offer)) is None:
            number = len(self.offers)
            if agent_id is None:
                self.add(offer)
            else:
                self.add_offer(offer, agent_id)
        return number
