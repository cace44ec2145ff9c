"""A session that is recorded the first time, and replayed from then on."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

from lash_drivers import files
from lash_drivers._agent.agent import Agent, OutputT
from lash_drivers._agent.choice import AgentSource
from lash_drivers._api.commands import SessionCommands
from lash_drivers._sessions.audience import Keyed
from lash_drivers._sessions.services import DepsFactory
from lash_drivers._stored.answers import has_expired
from lash_drivers._stored.session import is_open
from lash_drivers.sync import Runtime, Session
from lash_drivers.testing._replay.diff import Difference, Mask, ReplayDiffers, as_text
from lash_drivers.testing._replay.findings import Options
from lash_drivers.testing._replay.recording import RecordingReplay
from lash_py import (
    Attachment,
    ConfigError,
    Goal,
    LashError,
    Machine,
    ProtocolError,
    Recording,
    Rewound,
    Step,
    TurnFailed,
    TurnResult,
    TurnStatus,
    effects,
    events,
    one_turn,
    to_data,
)

T = TypeVar("T")

__tracebackhide__ = True  # pytest then shows the line of the test, and the diff

_HOSTS_ALONE = (
    events.Prompted
    | events.Triggered
    | events.Scheduled
    | events.Resumed
    | events.RetryRequested
    | events.RewindRequested
    | events.CompactionRequested
    | events.GoalSet
    | events.GoalEdited
    | events.GoalCleared
)


class RecordingMissing(LashError):
    """A test has no recording, and this is CI, where none is made."""


@contextmanager
def recorded_session(
    path: str | os.PathLike[str],
    agent: AgentSource[OutputT],
    *,
    record: bool = False,
    run_tools: bool | Collection[str] = False,
    mask: Mask | None = None,
    allow: Collection[str] = (),
    renamed: Mapping[str, str] | None = None,
    update: bool = False,
    deps: DepsFactory | None = None,
    metadata: Mapping[str, Any] | None = None,
    keep: Callable[[], bool] = lambda: True,
) -> Iterator[Session[OutputT]]:
    """Give a blocking session that is real the first time, and replayed from then on.

    If `path` does not exist, the session is real, and is saved there when the block ends without an
    exception. Where the environment variable `CI` is set, that raises `RecordingMissing` instead.

    If `path` exists, the session is replayed as by `replay_agent`. It raises `ReplayDiffers` if the
    agent differs, and also if the block sends other prompts or answers, or fewer. A replayed
    session is for one thread. It has no `subscribe` or `fork`, and its streams have no deltas or
    progress.

    - `record`: make a real session even if the file exists, or `CI` is set.
    - `run_tools`, `mask`, `allow`, `renamed`: as for `replay_agent`.
    - `update`: rewrite a file whose only differences are allowed, as `AgentReplay.updated` does.
    - `deps`, `metadata`: as for a runtime and a session.
    - `keep`: called when the block ends. If it gives False, nothing is saved, and a replay need not
      have reached its end.

    The pytest fixture `lash_recorded` calls this with a path that is made from the test's name.
    """
    path = Path(path)
    options = Options(run_tools=run_tools, mask=mask, allow=allow, renamed=renamed or {}, deps=deps)
    if path.exists() and not record:
        with closing(RecordingReplay(files.load_recording(path), agent, options)) as replay:
            replay.begin()
            played = _Played(replay, path)
            played.expect("the session's metadata", replay.metadata, metadata or {})
            yield Session(played)
            if keep():
                played.finish()
                if update and replay.findings.allowed:
                    _update(path, replay)
        return
    if not record and os.environ.get("CI", "").lower() not in ("", "0", "false", "no"):
        raise RecordingMissing(
            f"{path} does not exist, and nothing is recorded in CI: "
            "run the test on your own machine, and commit the file"
        )
    with Runtime(agent, deps=deps) as runtime:
        session = runtime.session("recorded", metadata=metadata)
        yield session
        if keep():
            path.parent.mkdir(parents=True, exist_ok=True)
            files.save_recording(session.recording(), path)


def _update(path: Path, replay: RecordingReplay) -> None:
    try:
        files.save_recording(replay.updated(), path)
    except ConfigError as error:
        raise ConfigError(f"{path} is not updated: {error}") from None


class _Played(SessionCommands[Any]):
    """Checks each of the host's calls against the recording, and replays what followed from it."""

    def __init__(self, replay: RecordingReplay, path: Path) -> None:
        self.replay = replay
        self._path = path

    def _identity(self) -> tuple[str, Mapping[str, Any]]:
        return self.replay.machine.session_id, self.replay.metadata

    def _look(self, fn: Callable[[Machine], T]) -> T:
        return fn(self.replay.machine)

    def expect(self, what: str, recorded: Any, today: Any) -> None:
        old, new = (None if each is None else as_text(each) for each in (recorded, today))
        if found := self.replay.findings.between("course", what, old, new):
            self.replay.end(found)
        self._check()

    def _check(self) -> None:
        """Fail if anything differs, with all that the rest of the recording shows too."""
        if self.replay.findings.differences:
            self.replay.run_out()
            error = ReplayDiffers(*self.replay.findings.differences)
            remedy = "If this is as it should be, allow it or record again."
            error.add_note(f"The recording is {self._path}. {remedy}")
            raise error

    def step(self) -> list[effects.Effect]:
        self._check()
        if not self.replay.entries:
            self.replay.end(Difference(what="the recording ends before this result"))
            self._check()
        made = self.replay.step()
        self._check()
        return made

    def _upcoming(self) -> events.Event | None:
        return self.replay.entries[0].event if self.replay.entries else None

    def _skip_to(self, kind: Any) -> events.Event | None:
        """Replay up to an event of this kind, or another that only the host can have sent."""
        while (event := self._upcoming()) and not isinstance(event, kind | _HOSTS_ALONE):
            self.step()
        return event

    def reach(self, event: events.Event) -> Any:
        """Replay up to the recorded form of a host's event, and give that."""
        self._check()
        recorded = self._skip_to(type(event))
        if recorded is None or type(recorded) is not type(event):
            self.replay.machine.validate(event)  # what was refused was not recorded
        self.expect("what the test sends", recorded and _sent(recorded), _sent(event))
        return recorded

    def finish(self) -> None:
        self._check()  # even if the test has caught the failure
        if left := self._skip_to(_HOSTS_ALONE):
            self.expect("what the test sends", _sent(left), None)

    async def _submit(self, event: events.Event) -> None:
        self.reach(event)
        self.step()

    async def _answer(self, event: events.Answered) -> bool:
        recorded = self.reach(event)
        machine, now = self.replay.machine, self.replay.entries[0].time
        counts = is_open(machine, event) and not has_expired(machine.questions, recorded, now)
        self.step()
        return counts

    async def _run(self, event: Keyed) -> TurnResult[Any]:
        return await _Playing(self, event).run()

    def _stream(self, event: Keyed, *, detach: bool) -> _Playing:
        return _Playing(self, event)

    async def _edit_goal(self, event: events.Event) -> Goal:
        await self._submit(event)
        assert self.goal is not None
        return self.goal

    async def _rewind(self, event: events.RewindRequested) -> Rewound:
        key = self.reach(event).key
        self.step()
        rewound = self.replay.machine.rewound(key)
        assert rewound is not None
        return rewound

    async def wait_idle(self, *, timeout: float | None = None) -> bool:
        while not self.is_idle and not isinstance(self._upcoming(), _HOSTS_ALONE | None):
            self.step()
        return self.is_idle

    async def configure(self, agent: Agent[Any]) -> None:
        recorded = self._skip_to(events.Configured)
        self.replay.change_agent(agent)
        if isinstance(recorded, events.Configured):
            self.step()

    async def attach(self, data: bytes, media_type: str, *, name: str = "") -> Attachment:
        attachment = Attachment.of(data, media_type, name=name)
        self.replay.blobs[attachment.sha256] = bytes(data)
        return attachment

    async def read(self, attachment: Attachment) -> bytes:
        if attachment.sha256 not in self.replay.blobs:
            raise ProtocolError(f"the recording has no attachment {attachment.sha256[:12]}")
        return self.replay.blobs[attachment.sha256]

    async def recording(self, *, turn: int | None = None) -> Recording:
        whole = self.replay.recording
        done = whole.entries[: len(whole.entries) - len(self.replay.entries)]
        so_far = Recording(whole.start, done, blobs=whole.blobs, metadata=whole.metadata)
        return so_far if turn is None else one_turn(so_far, turn)

    async def refresh(self, *, history: bool = False) -> None:
        """There is no other process."""

    def subscribe(self, **_: Any) -> NoReturn:
        raise ConfigError("a replayed session has no subscribers: read its steps with stream()")

    async def fork(self, *_: Any, **__: Any) -> NoReturn:
        raise ConfigError("a replayed session cannot be forked, as a fork would need a model")


def _sent(event: events.Event) -> dict[str, Any]:
    """Callers' keys and nonces are drawn at random, and an answer is dated: all are left out."""
    added = ("nonce", "at") if isinstance(event, events.Answered) else ("key", "nonce", "earlier")
    return {name: value for name, value in to_data(event).items() if name not in added}


class _Playing:
    """A recorded wait for a result: what `run` awaits, and what a stream reads."""

    def __init__(self, session: _Played, event: events.Event) -> None:
        self._session = session
        self._event: Any = event
        self._steps: deque[Step] = deque()
        self._result: TurnResult[Any] | None = None

    async def __aenter__(self) -> Self:
        self._key = self._session.reach(self._event).key
        self._advance()
        self._result = self._result or self._session.replay.machine.result(self._key)
        return self

    async def __aexit__(self, *_: object) -> None:
        # A stream that was left early cancelled its turn, unless that ended first or was detached.
        ahead = (entry.event for entry in self._session.replay.entries)
        if self._result is None and events.TurnCancelled(key=self._key) in ahead:
            while self._result is None:
                self._advance()

    def _advance(self) -> None:
        first = self._session.replay.step_count
        made = self._session.step()
        published = [each for each in made if isinstance(each, effects.Publish)]
        for index, each in enumerate(published, first):
            self._steps.append(Step(index, each.run_id, each.turn, each.item))
        for effect in made:
            if isinstance(effect, effects.Return) and self._key in effect.keys:
                self._result = effect.result

    def _take(self) -> None:
        """No step is ready before it is asked for: asking is what plays the recording on."""

    async def _next(self) -> Step | None:
        while not self._steps and self._result is None:
            self._advance()
        if not self._steps:
            self.result  # noqa: B018 (a failure is raised here, as `run` raises it)
        return self._steps.popleft() if self._steps else None

    async def run(self) -> TurnResult[Any]:
        await self.__aenter__()
        while self._result is None:
            self._advance()
        return self.result

    @property
    def result(self) -> TurnResult[Any]:
        if self._result is None:
            raise ConfigError("the stream has no result yet: read its steps to the end")
        if self._result.status is TurnStatus.FAILED:
            raise TurnFailed(self._result)
        return self._session.replay.typed(self._result)
