"""lash-py in a few seconds: an agent fixes a bug, is killed half way, recovers, and is replayed.

    python examples/demo.py [FOLDER]

The model is a script, so there is no key and no network. The tools, the files, the SQLite store
and the kill are real. They are left in FOLDER, which is `build/demo` by default.
"""

import multiprocessing
import shlex
import subprocess
import sys
import time
import zipfile
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.text import Text

from lash_drivers import Agent, ToolContext, ToolError, tool
from lash_drivers.files import load_recording, save_recording
from lash_drivers.sync import Runtime
from lash_drivers.testing import ScriptedModel, ScriptedTurn
from lash_py import AssistantMessage, Goal, Progress, Task, ToolCall, ToolResult, replay
from lash_py.effects import CallTool, SpawnTask

OBJECTIVE = "Make the tests pass, get a review, and build a release"
PROJECT = {
    "prices.py": "def discounted(price, percent):\n    return price * percent / 100\n",
    "test_prices.py": "from prices import discounted\n\nassert discounted(80, 25) == 60\n",
}

# What the two models will say

LEAD = ScriptedModel(
    ScriptedTurn()
    .text("First, three calls at once.")
    .tool_calls(("read", {"path": "prices.py"}), ("read", {"path": "test_prices.py"}), ("test", {}))
    .text("It returns the discount instead of the price.")
    .tool_call("edit", {"path": "prices.py", "old": "* percent", "new": "* (100 - percent)"})
    .text("A sub-agent can review while I build in the background.")
    .tool_calls(("agent_run", {"agent_id": "reviewer", "prompt": "Check the fix."}), ("build", {}))
    .tool_call("wait_task", {"task_id": "t2"})
    .text("Fixed, reviewed and built.")
    .with_usage(2900, 240),
    ScriptedTurn()
    .text("The goal is still open, and it asks for evidence.")
    .tool_call("test")
    .tool_call("update_goal", {"status": "complete"})
    .text("The tests pass, and release.zip is ready.")
    .with_usage(1200, 60),
)
REVIEWER = ScriptedModel(
    ScriptedTurn()
    .tool_call("read", {"path": "prices.py"})
    .tool_call("lint", {"path": "prices.py"})
    .text("The fix is right.")
    .with_usage(700, 40)
)


def make_agent(project: Path, *, slow: float) -> Agent:
    """Make the agent. Building and linting each take `slow` seconds longer than they need."""

    def read(path: str) -> str:
        """Read a file."""
        return (project / path).read_text("utf-8")

    def edit(path: str, old: str, new: str) -> str:
        """Replace text in a file."""
        if old not in (text := read(path)):
            raise ToolError(f"{old!r} is not in {path}")
        (project / path).write_text(text.replace(old, new), "utf-8")
        return f"{old} became {new}"

    def test() -> str:
        """Run the tests."""
        command = [sys.executable, "-B", "test_prices.py"]
        run = subprocess.run(command, cwd=project, capture_output=True, text=True)
        if run.returncode:
            raise ToolError(run.stderr.splitlines()[-1])
        return "passed"

    @tool(background=True, repeatable=True)
    def build(ctx: ToolContext) -> str:
        """Pack the release."""
        ctx.progress("packing release.zip")
        ctx.wait_cancelled(slow)
        with zipfile.ZipFile(project / "release.zip", "w") as release:
            for name in PROJECT:
                release.write(project / name, name)
        return f"release.zip, {(project / 'release.zip').stat().st_size} bytes"

    @tool(repeatable=True)
    def lint(ctx: ToolContext, path: str) -> str:
        """Check a file's syntax."""
        ctx.progress(f"linting {path}")
        ctx.wait_cancelled(slow)
        compile(read(path), path, "exec")
        return "clean"

    reviewer = Agent(REVIEWER, name="reviewer", description="Reviews a fix.", tools=[read, lint])
    return Agent(
        LEAD, name="lead", tools=[read, edit, test, build], subagents=[reviewer], goals=True
    )


# The story


def work_until_killed(folder: Path, parent) -> None:
    """Be the first process. Its slow tools are very slow, so that the kill cannot miss them."""
    agent = make_agent(folder / "project", slow=60)
    with Runtime(agent, store=folder / "agent.db") as runtime:
        session, narrator, under_way = runtime.session("demo"), Narrator(), 0
        with session.subscribe() as steps:
            session.set_goal(OBJECTIVE, token_budget=10_000)
            for step in steps:
                narrator.tell(step)
                under_way += isinstance(step.item, Progress)
                if under_way == 2:
                    parent.send("now")
                    parent.recv()


def work_and_kill(folder: Path) -> None:
    heading("1. A goal, parallel tools, a background task and a sub-agent")
    processes = multiprocessing.get_context("spawn")
    ours, theirs = processes.Pipe()
    worker = processes.Process(target=work_until_killed, args=(folder, theirs), daemon=True)
    worker.start()
    theirs.close()
    ours.recv()
    worker.kill()
    worker.join()
    heading("2. A real kill")
    line("✗", "red", f"Process {worker.pid} is killed in the middle of the build and the review.")


def recover(folder: Path) -> None:
    heading("3. Another process opens the store, and resumes")
    with Runtime(make_agent(folder / "project", slow=0.3), store=folder / "agent.db") as runtime:
        session = runtime.session("demo", create=False)
        narrator = Narrator(session.goal)
        with session.stream() as steps:
            for step in steps:
                narrator.tell(step)
        save_recording(session.recording(), folder / "demo.jsonl")


def play_back(folder: Path) -> None:
    heading("4. The replay, with no model and no tools")
    recording = load_recording(folder / "demo.jsonl")
    replayed = replay(recording)
    if not replayed.ok:
        sys.exit(f"The replay differs: {replayed.divergence}")
    line("✓", "green", f"{replayed.entries} events gave exactly the effects that were recorded.")

    effects = [effect for entry in recording.entries for effect in entry.effects]
    starts = Counter(call for each in effects if (call := started_call(each)))
    again = sorted(call.name for call, count in starts.items() if count > 1)
    line("✓", "green", f"Only the calls that the kill cut off ran again: {' and '.join(again)}.")
    goal = replayed.machine.goal
    used = f"{goal.tokens_used:,} of {goal.token_budget:,} scripted tokens"
    line("✓", "green", f"The goal is {goal.status}, having used {used}.")


def started_call(effect) -> ToolCall | None:
    match effect:
        case CallTool(call=call) | SpawnTask(task=Task(call=call)):
            return call
    return None


def main(folder: Path) -> None:
    (folder / "project").mkdir(parents=True, exist_ok=True)
    for name, text in PROJECT.items():
        (folder / "project" / name).write_text(text, "utf-8")
    for name in "agent.db", "agent.db-wal", "agent.db-shm", "project/release.zip":
        (folder / name).unlink(missing_ok=True)

    console.print("\n[bold]lash-py[/]  The model is a script. The tools, files and store are real.")
    work_and_kill(folder)
    recover(folder)
    play_back(folder)

    heading("Look around")
    lash = Path(sys.executable).with_name("lash-py")
    lash = lash.relative_to(Path.cwd()) if lash.is_relative_to(Path.cwd()) else lash
    for words in (
        ("show", "demo", "--store", folder / "agent.db"),
        ("view", folder / "demo.jsonl", "-o", folder / "demo.html"),
    ):
        console.print(Text("  " + shlex.join(map(str, (lash, *words)))), soft_wrap=True)
    console.print()


# How it looks

console = Console(highlight=False)
GOAL = Text("goal      ", "yellow")


def heading(title: str) -> None:
    time.sleep(0.4 * console.is_terminal)
    console.print(f"\n[bold cyan]{title}")


def line(mark: str, style: str, *pieces, who: Text | str = "") -> None:
    time.sleep(0.05 * console.is_terminal)  # slowly enough for the eye to follow
    text = Text.assemble("  ", who, (mark, style), " ", *pieces)
    if not console.encoding.startswith("utf"):
        text.plain = text.plain.translate(str.maketrans("✓✗→»…●◆", "+!>:.o*"))
    console.print(text, no_wrap=True, overflow="crop")


class Narrator:
    """Prints one line for each step that matters to the story."""

    def __init__(self, goal: Goal | None = None) -> None:
        self.goal_status = goal and goal.status
        self.turn = 1

    def tell(self, step) -> None:
        is_lead = step.run_id == "r1"
        who = Text("lead      ", "blue") if is_lead else Text("reviewer  ", "magenta")
        if is_lead and step.turn > self.turn:
            self.turn = step.turn
            line("◆", "yellow", f"not yet complete, so turn {step.turn} begins", who=GOAL)
        match step.item:
            case Goal(status=status, objective=objective) if status != self.goal_status:
                self.goal_status = status
                line("◆", "yellow", (f"{status}: ", "bold"), objective, who=GOAL)
            case AssistantMessage(text=text) if text:
                line("»", "", (text, "italic"), who=who)
            case ToolCall(name=name) as call:
                line(
                    "→", "dim", (name, "bold"), " ", next(iter(call.parse().values()), ""), who=who
                )
            case ToolResult(error=error, name=name, text=text) if error:
                line("✗", "red", f"{name}: ", (text, "red"), who=who)
            case ToolResult(name=name, text=text) if not text.startswith("{"):
                line("✓", "green", f"{name}: ", (text.splitlines()[-1].strip(), "dim"), who=who)
            case Progress(text=text, task_id=task_id):
                line("…", "dim", (text, "dim"), who=task_label(task_id) if task_id else who)
            case Task(status="running") as task:
                what = f"the sub-agent {task.agent_id}" if task.agent_id else task.call.name
                verb = "starts" if task.launches == 1 else "starts again"
                line("●", "cyan", f"{what} {verb}", who=task_label(task.id))
            case Task() as task:
                outcome = task.error or str(task.result)
                line("●", "cyan", f"{task.status}: ", (outcome, "dim"), who=task_label(task.id))


def task_label(task_id: str) -> Text:
    return Text(f"task {task_id}".ljust(10), "cyan")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))
