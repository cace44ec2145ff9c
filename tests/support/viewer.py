"""Sessions for the viewer's tests, and a way to read a page's data without a browser."""

import json
import re
import runpy
from functools import cache
from pathlib import Path

from lash_py import (
    AgentSpec,
    AssistantMessage,
    Limits,
    Machine,
    Recorder,
    ToolCall,
    ToolSpec,
    Usage,
    events,
)

ROOT = Path(__file__).parents[2]


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.DOTALL)[1])


@cache
def rich_session():
    """The README's: sub-agents, a task, a goal, a retry, an approval, a crash and a cancel."""
    return runpy.run_path(str(ROOT / "docs/images/timeline.py"))["Script"]().run()


def long_session(calls):
    """One turn of `calls` tool calls, which is twice as many events."""
    limits = Limits(max_model_calls=None)
    spec = AgentSpec(instructions="Add up. " * 500, tools=[ToolSpec("add")], limits=limits)
    recorder = Recorder(Machine(spec, session_id="long"))
    effects = recorder.handle(events.Prompted("Count."), 0)
    for n in range(calls):
        reply = AssistantMessage([ToolCall("add", f'{{"a":{n},"b":1}}')], Usage(10, 2))
        effects = recorder.handle(events.ModelReplied(effects[-1].id, reply), n + 0.7)
        effects = recorder.handle(events.ToolFinished(effects[-1].id, f"sum is {n + 1}."), n + 1)
    return recorder.recording()
