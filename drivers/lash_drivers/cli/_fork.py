"""`lash-py fork`: a new session from a point in a stored one, or in a recording."""

from __future__ import annotations

import os
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

from attrs import evolve

from lash_drivers import StoredSession
from lash_drivers._agent.choice import AgentSource, agent_for
from lash_drivers._agent.pins import CHOSEN
from lash_drivers._api.forks import Point, store_fork
from lash_drivers._base.waiting import drive
from lash_drivers._schedulers.threads import BlockingIo
from lash_drivers._stored.ids import id_or_new
from lash_drivers.cli import _display, _exits, _options, _stored
from lash_drivers.cli._agents import load_agent
from lash_drivers.cli._terminal import say, write_json
from lash_drivers.files import load_recording
from lash_drivers.models import resolve
from lash_drivers.stores import open_store
from lash_py import AgentSpec, ConfigError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SESSION|FILE", help="a session's id, or with --file a recording"
    )
    _options.add_store(parser)
    parser.add_argument("--file", action="store_true", help="fork a recording into the store")
    parser.add_argument("--id", help="the new session's id (default: a random one)")
    parser.add_argument("--at", type=int, metavar="N", help="fork just after event N")
    parser.add_argument("--turn", type=int, metavar="N", help="at the start of turn N; -1 is last")
    parser.add_argument("--after-turn", type=int, metavar="N", help="at the end of turn N")
    parser.add_argument("--agent", metavar="FILE.py[:agent]", help="the agent to go on with")
    _options.add_model(parser)
    _options.add_json(parser)


def run(args: Namespace) -> int:
    point = Point(args.at, args.turn, args.after_turn)
    agent = None if args.agent is None else load_agent(args.agent, model=args.model)[0]
    if args.model is not None:
        resolve(args.model)  # a wrong name is refused now, and not when the fork is resumed
    read_blob: Callable[[str], bytes | None]
    if args.file:
        recording = load_recording(args.source)
        source = point.within(recording)
        metadata, read_blob = recording.metadata, recording.blobs.get
    with closing(open_store(args.store)) if args.file else _stored.writing(args.store) as store:
        if not args.file:
            if os.path.isfile(args.source) and store.info(args.source) is None:
                raise ConfigError(f"there is no session {args.source!r}; for the file, add --file")
            stored = StoredSession(store, args.source)
            source = stored.machine if point == Point() else point.within(stored.recording())
            metadata, read_blob = stored.metadata, partial(store.get_blob, stored.id)
        session_id = id_or_new(args.id)
        spec = None if agent is None else _spec_of(agent, session_id, metadata)
        made = store_fork(
            store,
            session_id,
            source,
            spec=spec,
            metadata=metadata,
            read_blob=read_blob,
            now=time.time(),
        )
    status = "idle" if made.machine.is_idle else "waiting"
    if args.json:
        write_json({"id": made.id, "status": status, "messages": len(made.machine.messages)})
    else:
        say(made.id)
        say("Nothing has run. Go on with: ", _next_command(args, made.id, status), stderr=True)
    return _exits.OK


def _spec_of(source: AgentSource[Any], session_id: str, metadata: Mapping[str, Any]) -> AgentSpec:
    with closing(BlockingIo()) as io:
        agent = drive(agent_for(source, io, session_id, metadata))
        spec = agent.spec(drive(agent.instruct_on(io, metadata, None)))
    return evolve(spec, pinned=CHOSEN) if callable(source) else spec


def _next_command(args: Namespace, session_id: str, status: str) -> str:
    agent = args.agent or "FILE.py"
    words = ["resume", agent, session_id]
    if status == "idle":
        words = ["run", agent, "--session", session_id]
    model = ["--model", args.model] if args.model else []
    return _display.command(*words, *model, store=args.store)
