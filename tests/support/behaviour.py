"""What the drivers' behaviour tests share: the set-ups that they run on, and a few props."""

import threading

from lash_drivers import Agent, tool
from lash_drivers.testing import ScriptedModel
from lash_py import AssistantMessage, ToolResult
from tests.support.drivers import PATIENCE, Driver

SETUPS = {  # a driver, whether it is on SQLite, and its options
    "sync": ("sync", False, {}),
    "asyncio": ("asyncio", False, {}),
    "three-workers-sqlite": ("sync", True, {"workers": 3}),
    "trio-sqlite": ("trio", True, {}),
    "host": ("host", False, {}),
    "inline": ("sync", False, {"workers": 0}),
}


class Setup(Driver):
    """A driver with a store and options of its own, which a test's options override."""

    def __init__(self, name, folder):
        driver, on_sqlite, options = SETUPS[name]
        super().__init__(driver)
        self.is_inline = options.get("workers") == 0
        self._options = {"store": folder / "setup.db" if on_sqlite else None, **options}

    def runtime(self, agent, **options):
        return super().runtime(agent, **self._options | options)


@tool
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def scripted(*turns, **settings):
    """Make an agent whose model plays `turns`."""
    return Agent(ScriptedModel(*turns), **settings)


def echo(request):
    """A model's function: reply with the text of the last message."""
    return AssistantMessage(request.messages[-1].text)


def results(session):
    return [each for each in session.messages if isinstance(each, ToolResult)]


def outcomes(session):
    """List each result's error kind, or its text where it has none."""
    return [each.error or each.text for each in results(session)]


def texts(messages):
    return [each.text for each in messages]


class Gate:
    """Holds whoever calls `hold`, deaf to any cancel, until it is opened. `hold` can be a tool."""

    def __init__(self):
        self._arrivals = threading.Semaphore(0)
        self._opened = threading.Event()

    def hold(self) -> str:
        self._arrivals.release()
        assert self._opened.wait(2 * PATIENCE)
        return "released"

    def reached(self, count=1):
        """Wait until `count` more callers are held."""
        for _ in range(count):
            assert self._arrivals.acquire(timeout=PATIENCE)

    def open(self):
        self._opened.set()
