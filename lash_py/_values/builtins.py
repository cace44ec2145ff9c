"""The table of built-in tools, and their arguments.

To add one, give it a row here, a description in `machine/words.py`, and a case for its arguments
in `machine/builtins.py`.
"""

from __future__ import annotations

from enum import Enum, auto
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from attrs import field, frozen
from msgspec import Meta, Struct

from lash_py._errors import ProtocolError
from lash_py._values.rules import Rule


class Arguments(Struct, forbid_unknown_fields=True):
    pass


class CancelTarget(Arguments):
    relation: Literal["self", "child"]
    name: str | None = None

    def __post_init__(self) -> None:
        _need_name(self.relation, self.name)


class MessageTarget(Arguments):
    relation: Literal["parent", "child"]
    name: str | None = None

    def __post_init__(self) -> None:
        _need_name(self.relation, self.name)


def _need_name(relation: str, name: str | None) -> None:
    if relation == "child" and not (name and name.strip()):
        raise ValueError("missing `name`, which the relation `child` needs")


class ListTasks(Arguments):
    pass


class WaitTask(Arguments):
    task_id: str
    timeout: Annotated[float, Meta(ge=0, le=86400)] = 60


class CancelTask(Arguments):
    target: CancelTarget


class SendMessage(Arguments):
    target: MessageTarget
    message: str


class AgentRun(Arguments):
    agent_id: str | None = None
    prompt: str | None = None
    run_id: str | None = None
    background: bool = False
    fork_context: bool = False

    def __post_init__(self) -> None:
        if not self.run_id and not (self.agent_id and self.prompt):
            raise ValueError("give `agent_id` and `prompt`, or the `run_id` of a stopped run")


class AgentStop(Arguments):
    run_id: str


class AgentOutput(Arguments):
    run_id: str


class ContinueAs(Arguments):
    prompt: str
    agent_id: str | None = None
    keep: list[str] = []


class ContinueWithHistory(ContinueAs):
    history: bool = False


class GetGoal(Arguments):
    pass


class CreateGoal(Arguments):
    objective: str


class UpdateGoal(Arguments):
    status: Literal["complete", "blocked"]


class SetReminder(Arguments):
    text: str
    after: float | None = None
    at: str | None = None
    every: float | None = None
    name: str | None = None


class RunScript(Arguments):
    code: Annotated[str, Meta(max_length=200_000)]


class Feature(Enum):
    """What an agent turns on to get a group of built-in tools."""

    TASKS = auto()
    SUBAGENTS = auto()
    GOALS = auto()
    HAND_OFF = auto()
    TIMERS = auto()
    OUTPUT = auto()
    SCRIPTS = auto()


@frozen
class Builtin:
    """A tool that the machine answers itself.

    - `arguments`: None if they are the turn's output, which has the agent's own schema. Such a
      call is never denied or asked about, and the driver validates it.
    - `delegates`: the task that its call waits for is its own, and is cancelled along with it.
    - `before`: a rule, and the arguments that it has in sessions that do not follow that.
    - `reserved`: no other tool may have its name, even in an agent that has not turned it on. A
      name that a release left free is not, since users' tools may have it.
    """

    name: str
    feature: Feature
    arguments: type[Arguments] | None
    serial: bool = field(default=False, kw_only=True)
    delegates: bool = field(default=False, kw_only=True)
    reserved: bool = field(default=True, kw_only=True)
    before: tuple[Rule, type[Arguments]] | None = field(default=None, kw_only=True)


_ROWS = (
    Builtin("list_tasks", Feature.TASKS, ListTasks),
    Builtin("wait_task", Feature.TASKS, WaitTask),
    Builtin("cancel_task", Feature.TASKS, CancelTask),
    Builtin("send_message", Feature.TASKS, SendMessage),
    Builtin("agent_run", Feature.SUBAGENTS, AgentRun, delegates=True),
    Builtin("agent_stop", Feature.SUBAGENTS, AgentStop),
    Builtin("agent_output", Feature.SUBAGENTS, AgentOutput),
    Builtin("get_goal", Feature.GOALS, GetGoal),
    Builtin("create_goal", Feature.GOALS, CreateGoal),
    Builtin("update_goal", Feature.GOALS, UpdateGoal),
    Builtin(
        "continue_as",
        Feature.HAND_OFF,
        ContinueWithHistory,
        serial=True,
        before=(Rule.HAND_OFF_TAKES_HISTORY, ContinueAs),
    ),
    Builtin("set_reminder", Feature.TIMERS, SetReminder, reserved=False),
    Builtin("run_script", Feature.SCRIPTS, RunScript, reserved=False),
    Builtin("finish", Feature.OUTPUT, None),
)
BUILTINS = {row.name: row for row in _ROWS}

BUILTIN_TOOLS = frozenset(row.name for row in _ROWS if row.reserved)
"""The names that only the machine's own tools can have.

`set_reminder` and `run_script` are not among them: those are taken only in an agent that turns them
on. `AgentSpec.builtins` lists one agent's built-in tools.
"""


@cache
def names_of(*features: Feature) -> tuple[str, ...]:
    return tuple(row.name for row in _ROWS if row.feature in features)


def parse(kind: type[Arguments], values: dict[str, Any]) -> Arguments:
    try:
        return msgspec.convert(values, kind)
    except (msgspec.ValidationError, UnicodeEncodeError, OverflowError) as error:
        fields = ", ".join(_describe(schema(kind))) or "no arguments"
        raise ProtocolError(f"{error}. It takes {fields}") from None


def _describe(schema: dict[str, Any], prefix: str = "") -> list[str]:
    names = []
    for name, each in schema["properties"].items():
        if "properties" in each:
            names += _describe(each, f"{name}.")
        else:
            choices = f" ({' or '.join(each['enum'])})" if "enum" in each else ""
            names.append(f"`{prefix}{name}`{choices}")
    return names


@cache
def schema(kind: type[Arguments]) -> dict[str, Any]:
    """Give a tool's schema with no `$ref`, which some servers do not follow."""
    (root,), parts = msgspec.json.schema_components([kind], ref_template="{name}")

    def inline(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" not in node:
            return {"type": "string", **node} if "enum" in node else node
        part = parts[node["$ref"]]
        return {
            "type": "object",
            "properties": {key: inline(each) for key, each in part["properties"].items()},
            "required": part["required"],
            "additionalProperties": False,
        }

    return inline(root)
