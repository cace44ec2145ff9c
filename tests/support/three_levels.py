"""An agent with three levels of sub-agents, and a process that runs it until it is killed.

    python -m tests.support.three_levels DRIVER FOLDER foreground|background

Each agent logs a call to a file, delegates, and answers. The deepest one hangs in that process.
"""

import sys
import threading
from pathlib import Path

from lash_drivers import Agent, ToolContext
from lash_drivers.testing import FunctionModel
from lash_py import AssistantMessage, ToolCall, ToolResult, jsonio
from tests.support.drivers import PATIENCE, Driver

NAMES = ["root", "first", "second", "third"]


def build(folder, *, background, hang=lambda: None):
    def log(ctx: ToolContext):
        with (folder / "calls.log").open("a") as file:
            print(ctx.agent_id, file=file)

    def dig():
        hang()

    def call(name, **arguments):
        return AssistantMessage((ToolCall(name, jsonio.dumps_text(arguments)),))

    def think(request):
        results = [each for each in request.messages if isinstance(each, ToolResult)]
        below = NAMES[NAMES.index(request.agent_id) + 1 :]
        if not results:
            return call("log")
        last = results[-1]
        if last.name == "log" and not below:
            return call("dig")
        if last.name == "log":
            detach = background and request.agent_id == "root"
            return call("agent_run", agent_id=below[0], prompt="dig", background=detach)
        if last.name == "agent_run" and (report := jsonio.loads(last.text))["status"] == "stopped":
            return call("agent_run", run_id=report["run_id"])
        return f"{request.agent_id} read: {request.messages[-1].text}"

    agents = []
    for name in reversed(NAMES):
        agents = [Agent(FunctionModel(think), name=name, tools=[log, dig], subagents=agents)]
    return agents[0]


def main(driver, folder, mode):
    digging = threading.Event()

    def hang():
        digging.set()
        threading.Event().wait(2 * PATIENCE)

    agent = build(Path(folder), background=mode == "background", hang=hang)
    opened = Driver(driver)
    session = opened.session(agent, store=Path(folder, "agent.db"))
    (session.run if mode == "background" else session.send)("go")
    print("digging" if digging.wait(PATIENCE) else "stuck", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
