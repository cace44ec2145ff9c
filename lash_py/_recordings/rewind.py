"""Going back into a recording: one turn of it on its own, and a new session from any point."""

from __future__ import annotations

from attrs import define, evolve

from lash_py._archive.marks import Backdated, Notes
from lash_py._data.plain import to_data
from lash_py._errors import ConfigError, FormatError
from lash_py._recordings.recording import Recording, with_its_blobs
from lash_py._recordings.replay import difference, replay
from lash_py._values.messages import Message, UserMessage
from lash_py._values.model import Purpose
from lash_py._values.rules import Rule
from lash_py._values.session import Rewound, TurnResult
from lash_py.effects import CallModel, Check, Publish, UpdateTask
from lash_py.events import Checked, RewindRequested, RulesChanged
from lash_py.jsonio import clean_text
from lash_py.machine import goals, spending
from lash_py.machine.machine import Machine, unwrap


@define
class _Extent:
    """A turn in a recording, as counts of the entries that come before each moment."""

    prompted: int  # its prompt has yet to come, or to go to the hooks
    begun: int
    ended: int | None = None


def one_turn(recording: Recording, turn: int) -> Recording:
    """Cut a recording down to one turn, from its prompt to its end.

    What came before is in the snapshot, so the result replays on its own. Turns are the root run's,
    counted from 1 and on through hand-offs, or from the last as -1.

    It raises `ConfigError` if there is no such turn, and `FormatError` if the recording does not
    replay that far.
    """
    extent = _find(recording, turn)
    start = _machine_after(recording, extent.prompted).snapshot()
    entries = recording.entries[extent.prompted : extent.ended]
    return with_its_blobs(Recording(start, entries, metadata=recording.metadata), recording.blobs)


def rewind(
    recording: Recording,
    *,
    at: int | None = None,
    turn: int | None = None,
    after_turn: int | None = None,
) -> Machine:
    """Give the recorded session as it was at one point, by default its end.

    - `at`: just after the entry with this index. In a whole session's recording, 0 is the start.
    - `turn`: when that turn had its prompt, and no reply yet.
    - `after_turn`: when that turn had ended.

    Give at most one of them. Turns are counted, and errors raised, as for `one_turn`.
    """
    if [at, turn, after_turn].count(None) < 2:
        raise ConfigError("name one point in the session: an event, a turn, or the end of a turn")
    count: int | None = len(recording.entries)
    if at is not None:
        first = recording.entries[0].index - 1 if recording.entries else 0
        last = first + len(recording.entries)
        if type(at) is not int or not first <= at <= last:
            raise ConfigError(
                f"there is no event {at!r}: choose from {first}, the start, to {last}"
            )
        count = at - first
    elif turn is not None:
        count = _find(recording, turn).begun
    elif after_turn is not None:
        count = _find(recording, after_turn).ended
    if count is None:
        raise ConfigError(f"turn {after_turn} has not ended")
    return _machine_after(recording, count)


def backdate(event: RewindRequested, recording: Recording) -> RewindRequested:
    """Complete a `RewindRequested`, so that it can reach turns that ran under lash-py 0.1.

    That version did not store where each turn began. This finds out by replaying `recording`, which
    is the whole session's, and gives the event to send in place of `event`. If there is no such
    turn, or the recording does not replay, that is `event` itself.

    Runtimes and `Host` do this for you. Only a program that drives a `Machine` itself needs it.
    """
    past = Machine.restore(recording.start)
    notes = unwrap(past).archive.marks.notes = Notes()
    for entry in recording.entries:
        if past.follows(Rule.TURNS_ARE_MARKED):
            break
        if difference(past, entry):
            return event
    found = Backdated(tuple(notes.turns), tuple(notes.edited))
    return evolve(event, earlier=to_data(found)) if notes.turns else event


def fork(machine: Machine, *, session_id: str, nonce: str) -> Machine:
    """Copy a machine as a new session, which runs under the newest rules.

    Give it a `nonce` of its own, so that its idempotency keys are not the original's. If the copy
    is not at rest, send it `Recovered` first, as after a crash.
    """
    copy = Machine.restore(machine.snapshot())
    s = unwrap(copy)
    s.session_id, s.nonce = clean_text(session_id), clean_text(nonce)
    goals.follow_session(s)
    spending.inherit(s)
    s.streamed.clear()
    s.progress.clear()
    copy.handle(RulesChanged(), s.now)
    return copy


def _machine_after(recording: Recording, count: int) -> Machine:
    outcome = replay(Recording(recording.start, recording.entries[:count], lines=recording.lines))
    if outcome.divergence is not None:
        raise FormatError(f"the session does not replay up to there: {outcome.divergence}")
    return outcome.machine


def _find(recording: Recording, turn: int) -> _Extent:
    first, extents = _turns(recording)
    if type(turn) is int:
        position = len(extents) + turn if turn < 0 else turn - first
        if 0 <= position < len(extents):
            return extents[position]
    known = f"choose from {first} to {first + len(extents) - 1}" if extents else "there is none"
    raise ConfigError(f"there is no turn {turn!r}: {known}")


def _turns(recording: Recording) -> tuple[int, list[_Extent]]:
    """Find the root's turns, on through hand-offs, and give the number of the first."""
    machine = Machine.restore(recording.start)
    root = unwrap(machine).root
    delegated = {task.run_id for task in machine.tasks}
    turns = {(root.id, root.turns): _Extent(0, 0)} if root.turn else {}
    earlier = {(root.id, root.turns), (root.id, 0)}
    screenings: dict[int, int] = {}
    for count, entry in enumerate(recording.entries):
        prompted = count
        if isinstance(entry.event, Checked):
            prompted = screenings.pop(entry.event.id, count)
        for effect in entry.effects:
            match effect:
                case UpdateTask(task=task):
                    delegated.add(task.run_id)
                case Check(subject=UserMessage()):
                    screenings[effect.id] = count
                case CallModel(request=asked) if asked.purpose is Purpose.TURN:
                    if asked.run_id not in delegated:  # a retry begins with no message
                        turns.setdefault((asked.run_id, asked.turn), _Extent(prompted, count + 1))
                case Publish(item=Rewound()):  # a run that comes back has its agent's count
                    earlier.add((effect.run_id, effect.turn))
                case Publish(item=item) if effect.run_id not in delegated:
                    key = effect.run_id, effect.turn
                    if isinstance(item, Message | TurnResult) and key not in earlier:
                        turns.setdefault(key, _Extent(prompted, count + 1))
                    if isinstance(item, TurnResult) and key in turns:
                        turns[key].ended = count + 1
    begun = sum((root.turns_as | {root.agent_id: root.turns}).values())
    return begun + (root.turn is None), list(turns.values())
