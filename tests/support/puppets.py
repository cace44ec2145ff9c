"""A model and tools that wait for the test to move them, so that it decides every race.

session, model, jobs = begin(driver)
model.call("background", name="a")  # the model replies with a call, and gets its result
jobs.finish("a", 42)
model.say("done")
"""

import contextlib
import json
import threading

from lash_drivers import Agent, ToolContext, tool
from lash_py import (
    AssistantMessage,
    ContextError,
    ModelError,
    Notice,
    ToolCall,
    ToolResult,
    TurnResult,
    Usage,
)
from tests.support.drivers import PATIENCE


class _Held:
    """A model call or a job, held until the test gives its outcome or it is cancelled."""

    def __init__(self, context, request=None):
        self.context, self.request = context, request
        self._outcome = ModelError("connection", "aborted")
        self._over = threading.Event()
        context.on_cancel(self._over.set)

    @property
    def is_open(self):
        return not (self._over.is_set() or self.context.cancelled)

    def end(self, outcome):
        self._outcome = outcome
        self._over.set()

    def wait(self):
        self._over.wait(2 * PATIENCE)
        return self._outcome


class Puppet:
    """A model whose every reply the test gives. `usage` is what those replies report."""

    def __init__(self, name="puppet", *, usage=None):
        self.name = name
        self.usage = usage and Usage(*usage)
        self.requests = []
        self._held = []
        self._changed = threading.Condition()

    def reply(self, request, context):
        held = _Held(context, request)
        with self._changed:
            self.requests.append(request)
            self._held.append(held)
            self._changed.notify_all()
        return held.wait()

    def _next(self):
        with self._changed:
            held = self._changed.wait_for(
                lambda: next((each for each in self._held if each.is_open), None), PATIENCE
            )
        assert held, f"the model {self.name!r} was not asked"
        return held

    @property
    def request(self):
        """Wait for the oldest request that has no reply, and give it."""
        return self._next().request

    @property
    def news(self):
        """The texts of the notices that have come since the model last replied."""
        texts = []
        for message in self.request.messages:
            if isinstance(message, AssistantMessage):
                texts = []
            elif isinstance(message, Notice):
                texts.append(message.text)
        return texts

    @property
    def results(self):
        """Those of the last reply's calls: an error as a `ToolResult`, and the rest as values."""
        messages = self.request.messages
        reply = next(each for each in reversed(messages) if isinstance(each, AssistantMessage))
        found = {each.call_id: each for each in messages if isinstance(each, ToolResult)}
        return [_value(found[call.id]) for call in reply.calls]

    def give(self, outcome):
        self._next().end(outcome)

    def say(self, text="ok"):
        self.give(AssistantMessage(text, self.usage))

    def fail(self, kind, message="", **options):
        self.give(ModelError(kind, message, **options))

    def start(self, tool, /, **arguments):
        """Reply with a call, and do not wait for its result."""
        self.start_all((tool, arguments))

    def start_all(self, *calls):
        parts = tuple(ToolCall(name, json.dumps(arguments)) for name, arguments in calls)
        self.give(AssistantMessage(parts, self.usage))

    def call(self, tool, /, **arguments):
        """Reply with a call, and give its result."""
        self.start(tool, **arguments)
        return self.results[0]


def _value(result):
    with contextlib.suppress(ValueError):
        return result if result.error else json.loads(result.text)
    return result.text


class Jobs:
    """Named work that runs until the test finishes it. `jobs[name]` is its context."""

    def __init__(self):
        self._held = {}
        self._changed = threading.Condition()
        self.starts = []
        self.tools = [
            tool(self.work),
            tool(self.work, name="background", background=True),
            tool(self.work, name="daemon", background=True, daemon=True),
            tool(self.work, name="repeatable", background=True, repeatable=True),
            tool(echo),
        ]

    def work(self, ctx: ToolContext, name: str):
        held = _Held(ctx)
        with self._changed:
            self._held[name] = held
            self.starts.append(name)
            self._changed.notify_all()
        if isinstance(outcome := held.wait(), Exception):
            raise outcome
        return None if ctx.cancelled else outcome

    def _find(self, name):
        with self._changed:
            assert self._changed.wait_for(lambda: name in self._held, PATIENCE), f"no job {name}"
            return self._held[name]

    def __getitem__(self, name):
        return self._find(name).context

    def spawn(self, parent, *names):
        """Have `parent` spawn a chain of jobs, each under the one before."""
        for name in names:
            self[parent].spawn(self.work, name, name=name)
            parent = name

    def finish(self, name, outcome="done"):
        """End a job with a result or an exception, and wait until the session has taken that in."""
        self._find(name).end(outcome)
        eventually(lambda: _has_ended(self[name]))


def _has_ended(ctx):
    return refusal(ctx.cancel_task, "no such child") == "current_task_unavailable"


def echo(text: str = "") -> str:
    return text


def eventually(condition):
    """Wait for what no step announces."""
    pause = threading.Event()
    assert any(condition() or pause.wait(0.001) for _ in range(PATIENCE * 1000))


def refusal(fn, *args, **options):
    """Give the code of the `ContextError` that a call raises, or None."""
    try:
        fn(*args, **options)
    except ContextError as error:
        return error.code
    return None


def begin(driver, prompt="go", *, model=None, jobs=None, store=None, **settings):
    """Open a session of a puppet with the jobs' tools, and send it the prompt if there is one."""
    model, jobs = model or Puppet(), jobs or Jobs()
    session = driver.session(Agent(model, tools=jobs.tools, **settings), store=store)
    if prompt is not None:
        session.send(prompt)
    return session, model, jobs


def subagent(name, jobs=None, *, usage=None, **settings):
    """Give a puppet, and the agent that it plays."""
    model = Puppet(name, usage=usage)
    return model, Agent(model, name=name, tools=(jobs or Jobs()).tools, **settings)


def settle(session):
    """Wait until the session is idle, and give its last result."""
    assert session.wait_idle(timeout=PATIENCE)
    return session.resume()


def conclude(session, model, text="ok"):
    """End the root's turn with an answer, whatever tasks are running, and give the result."""
    with session.subscribe() as steps:
        run_id = model.request.run_id
        model.say(text)
        return next(s.item for s in steps if s.run_id == run_id and type(s.item) is TurnResult)


def statuses(session):
    return {task.name or task.id: task.status for task in session.tasks}


def notices(messages, kind=None):
    return [m.text for m in messages if isinstance(m, Notice) and kind in (None, m.kind)]
