"""`lash-py replay`: recordings on a new machine, and transcripts through a driver and a store."""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from lash_drivers.cli import _exits, _options
from lash_drivers.cli._inputs import Inputs, place_of
from lash_drivers.cli._terminal import counted, write_json
from lash_py import Recording, events, replay
from lash_py.wire.transcripts import Conversation

if TYPE_CHECKING:
    from lash_drivers.cli._drivers import Driver
    from lash_drivers.stores import Store

_COUNTS = (
    "conversations",
    "replayed",
    "diverged",
    "held_by_server",
    "recordings",
    "prompts",
    "replies",
    "tool_calls",
)


def configure(parser: ArgumentParser) -> None:
    _options.add_files(parser)
    parser.add_argument("--driver", choices=_options.DRIVERS, help="(default: sync)")
    parser.add_argument("--store", help="keep the sessions: a SQLite file or a postgresql:// URL")
    _options.add_json(parser)


def run(args: Namespace) -> int:
    with ExitStack() as stack:
        inputs = stack.enter_context(Inputs(args.files, format=args.format, quiet=args.json))
        replayer = _Replayer(args, inputs, stack)
        for file, found in inputs:
            replayer.take(file, found)
        counts = replayer.counts
        if counts["conversations"]:
            replayer.summarise()
    if args.json:
        details = {"divergences": replayer.divergences, "sessions": replayer.sessions}
        write_json({name: counts[name] for name in _COUNTS} | details | {"errors": inputs.errors})
    return _exits.ERROR if inputs.errors else _exits.FOUND if counts["diverged"] else _exits.OK


class _Replayer:
    def __init__(self, args: Namespace, inputs: Inputs, stack: ExitStack) -> None:
        self.counts: Counter[str] = Counter()
        self.divergences: list[dict[str, Any]] = []
        self.sessions: list[str] = []
        self._args = args
        self._inputs = inputs
        self._stack = stack
        self._numbers: Counter[str] = Counter()
        # Opened on first need, so that a file that cannot be read leaves no store behind.
        self._driver: Driver | None = None
        self._store: Store | None = None

    def take(self, file: str, found: Recording | Conversation) -> None:
        self.counts["conversations"] += 1
        self._numbers[file] += 1
        if isinstance(found, Recording):
            is_same = self._replay_recording(file, found)
        elif found.held_by_server:
            self.counts["held_by_server"] += 1
            self._inputs.note_held(file, found)
            return
        else:
            is_same = self._play(file, found, self.counts)
        self.counts["replayed" if is_same else "diverged"] += 1

    def summarise(self) -> None:
        counts = self.counts
        total = counted(counts["conversations"], "conversation")
        share = (
            "" if counts["replayed"] == counts["conversations"] else f"{counts['replayed']:,} of "
        )
        self._inputs.say(
            f"Replayed {share}{total}: {counted(counts['prompts'], 'prompt')}, ",
            f"{counted(counts['replies'], 'reply', 'replies')}, ",
            f"{counted(counts['tool_calls'], 'tool call')}; ",
            (f"{counts['diverged']:,} diverged", "bold red")
            if counts["diverged"]
            else ("no divergence", "green"),
            f"; {counts['held_by_server']:,} held by the server" * bool(counts["held_by_server"]),
            ".",
        )

    def _replay_recording(self, file: str, recording: Recording) -> bool:
        outcome = replay(recording)
        self.counts["recordings"] += 1
        for entry in recording.entries[: outcome.entries]:
            self.counts["prompts"] += isinstance(entry.event, events.Prompted)
            if isinstance(entry.event, events.ModelReplied):
                self.counts["replies"] += 1
                self.counts["tool_calls"] += len(entry.event.message.calls)
        if (found := outcome.divergence) is not None:
            self._report(file, f"{file}: {found}", line=found.line, position=f"entry {found.index}")
            return False
        if self._args.driver or self._args.store:
            return self._play(file, Conversation.from_recording(recording), Counter())
        return True

    def _play(self, file: str, conversation: Conversation, counts: Counter[str]) -> bool:
        from lash_drivers.cli._drivers import open_driver
        from lash_drivers.cli._playback import play
        from lash_drivers.stores import MemoryStore, open_store

        if self._driver is None:
            if self._args.store is not None:
                self._store = self._stack.enter_context(closing(open_store(self._args.store)))
            self._driver = self._stack.enter_context(open_driver(self._args.driver or "sync"))
        stem = PurePath(file).name.strip("<>.").partition(".")[0]
        name = f"{stem}-{self._numbers[file]}"
        store = MemoryStore() if self._store is None else self._store
        played = play(conversation, self._driver, store, name, self._inputs.tick)
        counts.update(played.counts)
        if self._store is not None and played.session_id is not None:
            self.sessions.append(played.session_id)
        if (found := played.difference) is None:
            return True
        line = re.match(r"line (\d+)", conversation.place or found.position)
        text = f"{place_of(file, conversation)}: {found}"
        self._report(file, text, line=int(line[1]) if line else None, position=found.position)
        return False

    def _report(self, file: str, text: str, *, line: int | None, position: str) -> None:
        self.divergences.append({"file": file, "line": line, "position": position, "message": text})
        self._inputs.say(text)
