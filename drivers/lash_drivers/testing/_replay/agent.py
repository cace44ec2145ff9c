"""Replaying a recording or a transcript against today's agent."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

from lash_drivers import files
from lash_drivers._agent.choice import AgentSource
from lash_drivers._base.misuse import check_awaited
from lash_drivers._sessions.services import DepsFactory
from lash_drivers.files._load import display_name
from lash_drivers.testing._replay.diff import AgentReplay, Mask
from lash_drivers.testing._replay.findings import Options
from lash_drivers.testing._replay.recording import RecordingReplay
from lash_drivers.testing._replay.stage import Stage
from lash_drivers.testing._replay.transcript import TranscriptReplay
from lash_py import ConfigError, FormatError, Recording
from lash_py.wire.transcripts import Conversation


def replay_agent(
    recording: Recording | Conversation | str | os.PathLike[str],
    agent: AgentSource[Any],
    *,
    run_tools: bool | Collection[str] = False,
    mask: Mask | None = None,
    allow: Collection[str] = (),
    renamed: Mapping[str, str] | None = None,
    deps: DepsFactory | None = None,
    timeout: float = 60.0,
) -> AgentReplay:
    """Run today's agent on recorded replies, in the recorded order, and say what differs.

        replay_agent("refund.jsonl", agent, run_tools=["price"]).check()

    - `recording`: a `Recording`, another tool's transcript as a `Conversation`, or the path of
      either.
    - `agent`, `deps`: as for a runtime. The one agent stands in for every spec in the recording, so
      if the session's agent changed on the way, replay a turn at a time.
    - `run_tools`: True, or a list of names, to run those tools with their real side effects. The
      others answer from the recording.
    - `mask`: hides what always differs. It is given both sides of each text that differs, with
      structured values as JSON, and returns the text without that part. If the two then agree, the
      replay goes on with the recorded value.
    - `allow`: the kinds of `Difference` to accept. Any but `course` can be allowed.
    - `renamed`: tools' new names by their old ones, as for `Recording.rename_tools`.
    - `timeout`: the seconds to wait for one hook or tool.

    What runs in a replay:

    - No model is called, and no script's code is run. Each reply costs what it did then.
    - Prompts, answers, cancels, crashes and timers come from the recording, at their recorded
      times. `on_question` is not called.
    - An instructions function runs for each prompt, and wherever the recorded spec changed.
    - `deps` is built at the start. It is built again after a restart in mid-turn, or one that shows
      in the instructions. Any other restart between turns leaves no mark in a recording.
    - `before_turn`, `before_model`, `before_tool` and `before_answer` run, with the recorded
      metadata and inputs. `after_turn` does not, as it can change nothing.
    - `after_tool` runs with a tool that runs. A recorded result has been through it already, so
      there only the number of hooks is compared.
    - Tool providers are opened, so an MCP server is started or contacted. They are listed for each
      prompt and after each call.
    - A tool or task that does not run gives its recorded result, context requests and state. What
      it did to a provider's tools or to the instructions is also taken from the recording, and
      named in `unchecked`.

    Tools that run do so one at a time, in the order in which they ended. If one takes more than a
    quarter of a second, those that ran beside it are started too. A call that never answered,
    because it was cancelled, timed out or was lost in a crash, does not run, unless it had made a
    request or a report. Nor does a call that today's agent would have stopped or asked about.

    A tool or hook that reads the state, the inputs, the messages, the tasks or the catalog sees the
    session as it was when the recorded one read it. Of more than 16 readings of one thing, the
    later ones all see the last. A recording from lash-py 0.1 or from a `Performer` lacks those
    moments, so its work sees the session as it was when the work ended. The world outside is not
    recorded: a hook that depends on what a tool did to `deps` or to a database needs that tool in
    `run_tools`.

    These are not differences: the models and their names, the order of tools, a hook that lets
    everything be, tracebacks, progress, the delay before a retry, and a limit that the recorded
    work stays within.

    A transcript says less than a recording:

    - Instructions and tools are compared only if it has them, and results only by their content.
    - A call that needs approval gets it. An external call gets the transcript's result.
    - It has no replies for a sub-agent or a direct completion, so reaching one is a difference.
    - Its prompts are those that the model saw, so a `before_turn` that rewrites them again differs.
    """
    options = Options(
        run_tools=run_tools,
        mask=mask,
        allow=allow,
        renamed=renamed or {},
        deps=deps,
        timeout=timeout,
    )
    source = _load(recording) if isinstance(recording, str | os.PathLike) else recording
    if isinstance(source, Conversation):
        with closing(TranscriptReplay(source, agent, options)) as transcript:
            transcript.run()
            return _outcome(transcript, None)
    if not isinstance(source, Recording):
        check_awaited(source)
        raise ConfigError(
            f"expected a Recording, a Conversation or a path, not {type(source).__name__}"
        )
    with closing(RecordingReplay(source, agent, options)) as replay:
        replay.begin()
        replay.run_out()
        return _outcome(replay, replay.updated)


def _load(path: str | os.PathLike[str]) -> Recording | Conversation:
    first, *others = islice(files.load(path), 2)
    if others:
        raise FormatError(
            f"{display_name(path)}: it holds several conversations or recordings; "
            "replay each one that lash_drivers.files.load yields"
        )
    return first


def _outcome(stage: Stage, update: Callable[[], Recording] | None) -> AgentReplay:
    result, differences = stage.machine.result(), stage.findings.differences
    if result is not None and not differences:
        result = stage.typed(result)
    return AgentReplay(
        stage.machine,
        differences[0] if differences else None,
        result=result,
        differences=tuple(differences),
        allowed=tuple(stage.findings.allowed),
        unchecked=tuple(stage.unchecked()),
        _update=update,
    )
