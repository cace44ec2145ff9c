"""Running the command line in this process, in a temporary folder with an agent in it."""

import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from lash_drivers.cli import main

DRIVERS = ["sync", "trio", "asyncio"]
STORE = "--store", "a.db"

AGENTS = '''
from pathlib import Path
from threading import Event

from lash_drivers import Agent, Hooks, ToolContext, tool
from lash_drivers.testing import ScriptedModel, ScriptedTurn as Turn
from lash_py import Policy


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def ship(version: str) -> str:
    """Ship a version."""
    with Path("shipped").open("a") as log:
        log.write(version + "\\n")
    return "shipped"


def hang(ctx: ToolContext) -> str:
    """Never finish."""
    ctx.progress("hanging")
    ctx.wait_cancelled()
    return "too late"


@tool(background=True)
def build() -> str:
    """Build, once the turn that asked for it has had its last reply."""
    replied.wait()
    return "built"


@tool(background=True, daemon=True)
def watch(ctx: ToolContext) -> None:
    """Watch for ever."""
    ctx.wait_cancelled()


def order(ctx: ToolContext) -> str:
    """Order something that arrives days later."""
    return ctx.register_task().id


def playing(*turns, **options):
    return Agent(ScriptedModel(*turns), tools=[add, ship, hang], **options)


agent = playing(
    Turn().text("Let me ").text("add.").tool_call("add", {"a": 2, "b": 3}).text("It is 5."),
    Turn().text("Bye."),
)
careful = playing(
    Turn().tool_call("ship", {"version": "1"}).text("Done."), policy=Policy(ask="ship")
)
replied = Event()
patient = Agent(
    ScriptedModel(Turn().tool_call("build").text("Started."), Turn().text("It is built.")),
    tools=[build],
    hooks=Hooks(after_turn=lambda *_: replied.set()),
)
endless = Agent(
    ScriptedModel(Turn().tool_call("watch").tool_call("order").text("Ordered.")),
    tools=[watch, order],
)
stuck = playing(Turn().tool_call("hang"), Turn().text("Back."))
broken = playing(Turn().fail("auth", "no such key"))
driven = playing(
    Turn().tool_call("update_goal", {"status": "complete"}).text("Done.").with_usage(400, 100),
    goals=True,
)
leaf = playing(Turn().text("A leaf."), name="leaf")
branch = playing(
    Turn().tool_call("agent_run", {"agent_id": "leaf", "prompt": "Go"}).text("A branch."),
    name="branch",
    subagents=[leaf],
)
delegate = "agent_run", {"agent_id": "branch", "prompt": "Go"}
tree = playing(Turn().tool_call(*delegate).tool_call(*delegate).text("A tree."), subagents=[branch])
'''


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command_line(tmp_path, monkeypatch, capsys):
    """Give a function that runs `lash-py` with some words."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("LASH_DEBUG", "")
    for name in "LASH_STORE", "FORCE_COLOR", "TTY_COMPATIBLE":
        monkeypatch.delenv(name, raising=False)
    Path("agents.py").write_text(AGENTS)

    def lash(*words, stdin=""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), encoding="utf-8"))
        try:
            code = main(words)
        finally:
            sys.modules.pop("agents", None)
        outcome = Outcome(code, *capsys.readouterr())
        assert "LASH_DEBUG" not in outcome.err, outcome.err
        return outcome

    return lash
