"""An agent that several processes can run, and the means to watch and upset them.

Its tools meet the test in a folder: `wait` runs until the file `open` is there, and `charge`,
which must never be repeated, adds a line to the file `charges`.
"""

import asyncio
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from lash_drivers import Agent, AsyncToolContext, tool
from lash_drivers.testing import FunctionModel
from lash_py import AssistantMessage, Policy, ToolCall, ToolResult, UserMessage, jsonio

ROOT = Path(__file__).parents[2]


def reply(request):
    """Call the tools that the prompt names, one after another, and then repeat the prompt.

    In a turn of a goal, charge once and declare it complete.
    """
    recent = []
    for message in reversed(request.messages):
        if not isinstance(message, AssistantMessage | ToolResult):
            if not recent or isinstance(message, UserMessage) or message.kind == "goal":
                break
        elif isinstance(message, AssistantMessage) and not message.calls:
            break
        else:
            recent.append(message)
    words = message.text if isinstance(message, UserMessage) else "charge update_goal"
    arguments = {
        "agent_run": {"agent_id": "helper", "prompt": "charge look"},
        "update_goal": {"status": "complete"},
    }
    known = {each.name for each in request.tools}
    names = [word for word in words.split() if word in known]
    if names := names[sum(isinstance(each, ToolResult) for each in recent) :]:
        call = ToolCall(names[0], jsonio.dumps_text(arguments.get(names[0], {})))
        return AssistantMessage([call])
    return AssistantMessage(f"did {words}")


def make_agent(folder, *, pause=0.0):
    """`pause` is how long `charge` and `look` take, so that a kill finds some under way."""
    folder = Path(folder)

    @tool(repeatable=True)
    async def wait() -> str:
        """Wait until the test lets it go on."""
        import anyio

        (folder / f"waiting-{os.getpid()}").touch()
        while not (folder / "open").exists():
            await anyio.sleep(0.005)
        return str(os.getpid())

    async def charge(ctx: AsyncToolContext) -> str:
        """Do what must not be done twice."""
        with (folder / "charges").open("a") as lines:
            lines.write(f"{ctx.session_id} {ctx.call_id}\n")
        await look()
        return "charged"

    @tool(repeatable=True)
    async def look() -> str:
        """Do what may be done twice."""
        if pause:
            await asyncio.sleep(pause)
        return "seen"

    def risky() -> str:
        """Do what needs approval."""
        return "done"

    model = FunctionModel(reply, blocking=False)
    return Agent(
        model,
        tools=[wait, charge, look, risky],
        subagents=[Agent(model, name="helper", tools=[charge, look])],
        policy=Policy(ask=["risky"]),
        goals=True,
    )


def let_go(folder):
    (folder / "open").touch()


def is_waiting(folder, pid=None):
    return (folder / f"waiting-{pid or os.getpid()}").exists()


def charges(folder):
    """Count how often each call of `charge` ran."""
    path = folder / "charges"
    return Counter(path.read_text().splitlines() if path.exists() else ())


def prompts(session):
    return [each.text for each in session.messages if isinstance(each, UserMessage)]


def eventually(condition, patience=60):
    """Poll for what another process gives no signal of, and give its value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


class Tapped:
    """A store that calls `before(name)` and `after(name)` around its methods, and counts them."""

    def __init__(self, store, *, before=lambda name: None, after=lambda name: None):
        self.calls = Counter()
        self.threads = set()
        self.blocking, self.remote = store.blocking, store.remote
        for name in dir(store):
            if not name.startswith("_") and callable(method := getattr(store, name)):
                setattr(self, name, self._tap(name, method, before, after))

    def _tap(self, name, method, before, after):
        def tapped(*args, **options):
            self.calls[name] += 1
            self.threads.add(threading.get_ident())
            before(name)
            value = method(*args, **options)
            after(name)
            return value

        return tapped


@contextmanager
def running(*arguments, **options):
    """Run Python in another process, and kill it afterwards."""
    command = [sys.executable, "-u", *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def owner(target, folder, driver):
    """Start a process that reads lines of `SESSION PROMPT`, and prints how each run ends."""
    pipe = subprocess.PIPE
    return running("-m", __name__, target, folder, driver, stdin=pipe, stdout=pipe)


def order(child, session_id, prompt):
    child.stdin.write(f"{session_id} {prompt}\n")
    child.stdin.flush()


def _serve(target, folder, driver):
    from lash_drivers.stores import PostgresStore
    from lash_py import LashError
    from tests.support.drivers import Driver, start

    def run(session_id, prompt):
        try:
            sys.stdout.write(f"{runtime.session(session_id).run(prompt).text}\n")
        except LashError as error:
            sys.stdout.write(f"{type(error).__name__}\n")

    store = PostgresStore(target, lease_seconds=2) if "://" in target else target
    runtime = Driver(driver).runtime(make_agent(folder), store=store)
    for line in sys.stdin:
        start(run, *line.strip().split(" ", 1))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
