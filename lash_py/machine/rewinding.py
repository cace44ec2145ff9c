"""Taking the conversation back to before one of the root's turns.

What goes back is what the model and the tools see: the history, the run that has it, the tools'
state and the tools on offer. What the world has seen does not: no count is lowered, so no id comes
round again, and usage, keys and remembered approvals stay.
"""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve

from lash_py._archive.marks import Backdated, Begun, Mark, Overrides, changes
from lash_py._archive.records import Delivery, Record, Said
from lash_py._data.plain import from_data
from lash_py._errors import FormatError, ProtocolError
from lash_py._values.builtins import BUILTIN_TOOLS
from lash_py._values.messages import AssistantMessage, ErrorKind, ToolCall, ToolResult, UserMessage
from lash_py._values.scripts import Waking
from lash_py._values.session import Rewound, Task
from lash_py._values.spec import Gate, ToolSpec
from lash_py.events import RewindRequested
from lash_py.machine import cancel, endings, goals, offers, tasks, tree, words
from lash_py.machine.records import Input, Run, Urgency
from lash_py.machine.state import State

_TURNED_AWAY = ErrorKind.UNKNOWN_TOOL, ErrorKind.INVALID_ARGUMENTS
# The kind of an error does not say whether the call had started: a hook can withhold a result.
_NEVER_STARTED = words.NOT_STARTED.partition(":")[0], words.DENIED_BY_HOOK.partition(":")[0]


def is_repeat(s: State, event: RewindRequested) -> bool:
    return event.key in s.archive.rewinds


def check(s: State, event: RewindRequested) -> None:
    if not is_repeat(s, event):
        _find(s, event.turn, _backdated(s, event))


def _unmarked(s: State) -> int:
    """Count the first turns that have no mark."""
    count = sum(s.root.turns_by_agent.values())
    return next(iter(s.archive.marks.all), count + 1) - 1


def _backdated(s: State, event: RewindRequested) -> Backdated:
    """Read the marks that an event brings, unless an earlier one has brought them."""
    marks = s.archive.marks
    if event.earlier is None or any(each.values is not None for each in marks.all.values()):
        return Backdated()
    try:
        past: Backdated = from_data(event.earlier, Backdated)
    except FormatError as error:
        raise ProtocolError(f"a rewind's `earlier` cannot be read: {error}") from error
    end = min((each.position - 1 for each in marks.all.values()), default=len(s.archive.records))
    numbers = [0, *(each.begun.number for each in past.turns), _unmarked(s) + 1]
    positions = [1, *(each.position for each in past.turns), end]
    is_ours = all(
        each.begun.run_id in s.archive.logs and each.begun.offer < len(s.archive.offers)
        for each in past.turns
    )
    if not is_ours or numbers != sorted(set(numbers)) or positions != sorted(positions):
        raise ProtocolError("a rewind's `earlier` is not of this session's turns")
    return past


def _find(s: State, turn: int, past: Backdated) -> Begun:
    marks, earlier = s.archive.marks, [each.begun for each in past.turns]
    line = earlier + [each.begun for each in marks.line]
    numbers = [each.number for each in line]
    prompted = [each for each in line if each.prompted]
    number = prompted[turn].number if -len(prompted) <= turn < 0 else turn
    begun = next((each for each in line if each.number == number), None)
    # A turn that has been taken back will do, if all that came before it still stands.
    if begun is None and (mark := marks.all.get(number)) and mark.after in (0, *numbers):
        begun = mark.begun
    if begun is None:
        raise ProtocolError(_why_not(s, turn, numbers))
    agent_id = begun.agent_id
    is_gone = agent_id and all(each.name != agent_id for each in s.spec.walk())
    if is_gone and begun.run_id != s.root_id:
        raise ProtocolError(f"turn {turn} was {agent_id}'s, and the session has no such agent now")
    return begun


def _why_not(s: State, turn: int, numbers: list[int]) -> str:
    marks, lacking = s.archive.marks, _unmarked(s) if 1 not in numbers else 0
    problem = f"there is no turn {turn}"
    if turn in marks.all:
        problem = f"turn {turn} has been taken back, with the one before it"
    elif lacking and turn and turn <= lacking:
        problem = f"turn {turn} ran under rules 1, and no journal here replays up to it"
    elif turn < 0:
        problem += " among those that a prompt began"
    listed = ", ".join(map(str, numbers if len(numbers) < 9 else ["...", *numbers[-8:]]))
    return f"{problem}: choose from {listed}" if listed else problem


def on_requested(s: State, event: RewindRequested) -> None:
    archive, past = s.archive, _backdated(s, event)
    number = _find(s, event.turn, past).number
    if past.turns:
        archive.add(past)
    mark = archive.marks.all[number]
    _cancel_since(s, mark)
    undone = tuple(archive.turns()[len(archive.marks.kept(mark)) :])
    rewound = Rewound(
        mark.begun.number,
        turns=undone,
        calls=_calls_since(s, mark),
        dropped=max(len(archive.history(mark.begun.run_id)) - len(mark.log), 0),
        writes=changes(s.values, archive.values_at(mark)),
        key=event.key,
    )
    left = {s.root_id, *(each.run_id for each in undone)} - {mark.begun.run_id}
    archive.add(rewound)
    root = restore(s, mark)
    s.publish(root, rewound)
    if left:
        _take_back_tasks(s, mark, left)
    _retell(s, root, mark)


# Work


def _stays(s: State, task: Task, mark: Mark) -> bool:
    """Say whether a task belongs to work from before the mark, or to the application itself."""
    while above := s.task(task.parent):
        task = above
    return tree.number(task.id) <= mark.begun.task_count or tasks.is_hosts_reminder(task)


def _ended_before(s: State, mark: Mark) -> set[str]:
    records = s.archive.records[: mark.position]
    return {each.id for each in records if type(each) is Task} - {*mark.begun.resumed}


def _cancel_since(s: State, mark: Mark) -> None:
    endings.interrupt(s, s.root, ErrorKind.CANCELLED, words.CANCELLED)
    running = tree.descendants(s, s.root_id)
    newer = [each for each in running if not _stays(s, s.tasks[each], mark)]
    cancel.cancel_all(s, newer, words.REWOUND)
    cancel.reap(s)
    for task_id in sorted(s.tasks.keys() & _ended_before(s, mark), key=tree.order):
        if task_id in s.tasks and s.tasks[task_id].owner == s.root_id:  # it was resumed since
            cancel.stop_tree(s, task_id, words.REWOUND, quiet=True)
    for question_id, each in list(s.questions.items()):
        if (orphan := s.task(each.task_id)) and not _stays(s, orphan, mark):
            s.drop_question(question_id)
    cancel.cancel_session(s, keep_tasks=True)
    if s.goal is not None and s.goal.goal_id != mark.begun.goal_id:
        goals.clear(s)


def _records_since(s: State, mark: Mark) -> Iterator[Record]:
    """Give the records since a mark, latest first, less those that were taken back already."""
    records, position = s.archive.records, len(s.archive.records)
    while position > mark.position:
        position -= 1
        if type(record := records[position]) is Rewound:
            position = s.archive.marks.all[record.turn].position
        else:
            yield record


def _calls_since(s: State, mark: Mark) -> tuple[ToolCall, ...]:
    """List the calls that had started, sub-agents' too. The built-in tools touch nothing."""
    every = (s.archive.tasks | s.tasks).values()
    ended = _ended_before(s, mark)
    stay = {task.run_id for task in every if task.id not in ended and _stays(s, task, mark)}
    calls: dict[str, ToolCall] = {}
    ran = []
    for record in reversed(list(_records_since(s, mark))):
        if type(record) is ToolCall:  # as it was approved
            calls[record.id] = record
        elif type(record) is Waking and record.script_id in calls:
            calls |= {call.id: call for call in record.calls if type(call) is ToolCall}
        elif type(record) is Delivery and _has_run(record.result):
            ran.append(record.result.call_id)
        elif type(record) is not Said or record.run_id in stay:
            continue
        elif isinstance(record.message, AssistantMessage):
            calls |= {call.id: call for call in record.message.calls}
        elif isinstance(record.message, ToolResult) and _has_run(record.message):
            ran.append(record.message.call_id)
    for record in s.archive.records if mark.values is not None else ():
        if type(record) is Backdated:
            calls |= {call.id: call for call in record.edited if call.id in calls}
    started = set(ran)
    return tuple([c for c in calls.values() if c.id in started and c.name not in BUILTIN_TOOLS])


def _has_run(result: ToolResult) -> bool:
    if result.error in (None, ErrorKind.FAILED):
        return True
    return result.error not in _TURNED_AWAY and not result.text.startswith(_NEVER_STARTED)


# State


def restore(s: State, mark: Mark) -> Run:
    """Make the root and the tools' state what they were. The archive has gone back already."""
    begun, before, own = mark.begun, s.root, s.spec.name
    agent_id, turns, turns_as = before.agent_id, before.turns, before.turns_as
    bound_by = before.bound_by
    if begun.run_id != before.id:
        agent_id, turns_as = begun.agent_id or own, before.turns_by_agent
        bound_by = tuple([each or own for each in begun.bound_by])
        had = (each.begun for each in s.archive.marks.all.values())
        turns = max(turns_as.get(agent_id, 0), *(b.turn for b in had if b.run_id == begun.run_id))
    root = Run(
        begun.run_id,
        agent_id,
        bound_by=bound_by,
        turns=turns,
        turns_as=turns_as,
        busy=before.busy,
        offer=begun.offer,
        inherited=begun.inherited,
    )
    del s.runs[before.id]
    s.root_id, s.runs[root.id] = root.id, root
    if (values := s.archive.values_at(mark)) or s.values:
        s.set_values(values)
    overrides = _up_to_date(s, mark, s.archive.marks.overrides_at(mark))
    if overrides == s.overrides:
        offers.renew(s, [root])
    else:
        s.overrides = overrides
        s.toolsets.clear()
        offers.renew(s, s.runs.values())
        for run in s.runs.values():
            s.wake(run)
    s.retry_inputs = begun.retry_inputs
    return root


def _up_to_date(s: State, mark: Mark, overrides: Overrides) -> Overrides:
    """Bring past changes to the tools into line with the specs that have come since."""
    spec = s.archive.specs[mark.spec_count - 1]
    then = {agent.name: {tool.name for tool in agent.tools} for agent in spec.walk()}
    current: Overrides = {}
    for name, levels in sorted(overrides.items(), key=lambda each: each[0] == spec.name):
        agent = s.spec if name == spec.name else s.agents[name]
        listed = {tool.name: tool for tool in agent.tools}
        current[agent.name] = {
            tool: offers.followed(old, listed[tool])
            if isinstance(old, ToolSpec) and tool in listed
            else old
            for tool, old in levels.items()
            if isinstance(old, str) or tool in listed or tool not in then.get(name, ())
        }
    return current


def _take_back_tasks(s: State, mark: Mark, left: set[str]) -> None:
    """Give the root the tasks that its successors took over from it."""
    every = s.archive.tasks | s.tasks
    for task_id in sorted(every, key=tree.order):
        if (task := every[task_id]).owner in left and _stays(s, task, mark):
            parent = s.root_id if task.parent in left else task.parent
            tasks.save(s, evolve(task, parent=parent, owner=s.root_id))
    tree.reindex(s)
    for each in s.questions.values():
        if each.run_id in left:
            each.run_id = s.root_id


def _retell(s: State, root: Run, mark: Mark) -> None:
    """Leave for the next turn what the model had not read then, and how older tasks have ended."""
    has_gate = Gate.PROMPT in s.agents[root.agent_id].gates
    for message in mark.begun.unread:
        screened = not (has_gate and isinstance(message, UserMessage))
        root.inbox.append(Input(message, screened=screened))
    told = _ended_before(s, mark) - {*mark.begun.untold}
    for task in s.archive.tasks.values():
        is_news = task.id not in told and task.id not in s.tasks
        if is_news and task.owner == root.id and _stays(s, task, mark):
            tasks.notify(s, root, task)
    goals.restate(s)
    for item in root.inbox:
        item.urgency = Urgency.QUIET
