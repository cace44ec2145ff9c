"""The arguments of the built-in tools."""

from __future__ import annotations

from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from lash_py._errors import ProtocolError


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


class GetGoal(Arguments):
    pass


class CreateGoal(Arguments):
    objective: str


class UpdateGoal(Arguments):
    status: Literal["complete", "blocked"]


ARGUMENTS: dict[str, type[Arguments]] = {
    "list_tasks": ListTasks,
    "wait_task": WaitTask,
    "cancel_task": CancelTask,
    "send_message": SendMessage,
    "agent_run": AgentRun,
    "agent_stop": AgentStop,
    "agent_output": AgentOutput,
    "continue_as": ContinueAs,
    "get_goal": GetGoal,
    "create_goal": CreateGoal,
    "update_goal": UpdateGoal,
}


def parse(name: str, arguments: dict[str, Any]) -> Arguments:
    try:
        return msgspec.convert(arguments, ARGUMENTS[name])
    except (msgspec.ValidationError, UnicodeEncodeError, OverflowError) as error:
        fields = ", ".join(_describe(schema(name))) or "no arguments"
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
def schema(name: str) -> dict[str, Any]:
    """Give a tool's schema with no `$ref`, which some servers do not follow."""
    (root,), parts = msgspec.json.schema_components([ARGUMENTS[name]], ref_template="{name}")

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
