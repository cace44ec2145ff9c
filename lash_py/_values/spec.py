"""What the machine knows of an agent: plain data, recorded with the session."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any

from attrs import Attribute, field, frozen
from attrs.validators import optional

from lash_py._errors import ConfigError
from lash_py._values.builtins import Feature, names_of
from lash_py._values.fields import json_object, maybe_json_object, member, settings, tagged
from lash_py._values.money import Amount, to_bound
from lash_py._values.times import LONGEST, Timedelta, in_seconds
from lash_py.jsonio import clean_text

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def _at_least(least: int, *, optional: bool = False) -> Callable[[Any, Any, Any], None]:
    def check(_: Any, attribute: Attribute[Any], value: Any) -> None:
        if not (value is None and optional) and (type(value) is not int or value < least):
            raise ConfigError(
                f"{attribute.name} must be a whole number of {least} or more, not {value!r}"
            )

    return check


def _seconds(_: Any, attribute: Attribute[Any], value: Any) -> None:
    if value is not None and (type(value) not in (int, float) or not 0 < value < math.inf):
        raise ConfigError(f"{attribute.name} must be a number of seconds above 0, not {value!r}")


def _span(_: Any, attribute: Attribute[Any], value: Any) -> None:
    if type(value) not in (int, float) or not 0.001 <= value <= LONGEST:
        raise ConfigError(
            f"{attribute.name} must be a number of seconds, from 0.001 to 100 years, not {value!r}"
        )


def _duration(value: Timedelta | float) -> float:
    return value.total_seconds() if isinstance(value, Timedelta) else value


def _delay(_: Any, attribute: Attribute[Any], value: Any) -> None:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ConfigError(f"{attribute.name} must be a number of seconds, not {value!r}")


@tagged("retry")
@frozen
class Retry:
    """How often to try a model call or a tool, and how long to wait between attempts.

    Wherever a `Retry` is taken, a number stands for `Retry(number)`.

    - `attempts`: how many there may be, the first included.
    - `delay`: the seconds before the second attempt. It doubles for each one after that. For a
      model, up to a quarter is taken off as jitter.
    - `max_delay`: the most that the delay grows to.

    If a server or a tool asks for a delay, the next attempt comes after that and a jittered extra.
    """

    attempts: int = field(default=3, validator=_at_least(1))
    delay: float = field(default=0.5, validator=_delay, kw_only=True)
    max_delay: float = field(default=30.0, validator=_delay, kw_only=True)


def _retry(value: Retry | int) -> Retry:
    return value if isinstance(value, Retry) else Retry(value)


def _maybe_retry(value: Retry | int | None) -> Retry | None:
    return None if value is None else _retry(value)


@tagged("tool_spec")
@frozen(field_transformer=settings)
class ToolSpec:
    """A tool as the machine knows it: what the model reads, and how its calls are run.

    An `Agent` makes these from its tools. You meet them in a `ModelRequest`, and write them only to
    drive a `Machine` yourself.

    - `name`: 1 to 64 letters, digits, `_` or `-`.
    - `description`: what the tool does, for the model.
    - `schema`: the JSON Schema of its arguments.
    - `guidance`: longer advice, which is added to the instructions.
    - `serial`: its call waits for the calls before it in the reply, and those after it wait for it.
    - `repeatable`: it is safe to run again after a crash or a time-out.
    - `background`: its call is answered at once, and runs as a task.
    - `daemon`: that task is a daemon, which nothing waits for.
    - `external`: its call is a question, and the host's answer is the result.
    - `preflight`: each call gets a `Check` before it starts.
    - `timeout`: the seconds that one attempt may take, or None for no bound.
    - `retry`: a `Retry`, a number of attempts, or None for one attempt.
    - `strict`: its arguments are never mended.
    - `is_format`: a model client that can is to ask for these arguments as the format of the reply,
      and not offer the tool.
    - `result_schema`: the JSON Schema of an external tool's answer, or of the value that a script
      gets. `{}` allows anything.
    - `agent_id`: its call is a run of this sub-agent, whose answer is the result. Such a tool
      cannot also have `background`, `external`, `timeout` or `retry`.
    """

    name: str = field(converter=clean_text)
    description: str = field(default="", converter=clean_text)
    schema: dict[str, Any] = field(
        factory=lambda: {"type": "object", "properties": {}}, converter=json_object, hash=False
    )
    guidance: str = field(default="", converter=clean_text, kw_only=True)
    serial: bool = field(default=False, converter=bool, kw_only=True)
    repeatable: bool = field(default=False, converter=bool, kw_only=True)
    background: bool = field(default=False, converter=bool, kw_only=True)
    daemon: bool = field(default=False, converter=bool, kw_only=True)
    external: bool = field(default=False, converter=bool, kw_only=True)
    preflight: bool = field(default=False, converter=bool, kw_only=True)
    timeout: float | None = field(default=None, validator=_seconds, kw_only=True)
    retry: Retry | None = field(default=None, converter=_maybe_retry, kw_only=True)
    strict: bool = field(default=False, converter=bool, kw_only=True)
    is_format: bool = field(default=False, converter=bool, kw_only=True)
    result_schema: dict[str, Any] = field(
        factory=dict, converter=json_object, hash=False, kw_only=True
    )
    agent_id: str = field(default="", converter=clean_text, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.agent_id and (self.background or self.external or self.timeout or self.retry):
            raise ConfigError(
                f"tool {self.name!r} is an agent, so it takes no background, external, timeout or "
                "retry: bound it with the agent's own Limits"
            )
        if not _NAME.fullmatch(self.name):
            raise ConfigError(
                f"{self.name!r} cannot name a tool: use 1 to 64 letters, digits, '_' or '-'"
            )


class Decision(StrEnum):
    """What a `Policy` says of a tool.

    - `allow`: its calls run.
    - `ask`: each call waits for the host's approval.
    - `deny`: its calls never run, and the model is told so.
    """

    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


def _decision(value: str) -> Decision:
    return member(Decision, value)


def _names(value: str | Iterable[str]) -> tuple[str, ...]:
    if isinstance(value, str):
        return (clean_text(value),)
    given = tuple(value) if isinstance(value, Iterable) else (value,)
    for each in given:
        if not isinstance(each, str):
            raise TypeError(f"expected a name or a list of names, got {type(each).__name__}")
    names = tuple(map(clean_text, given))
    # A set's order differs between processes, which would look like a change of spec.
    return tuple(sorted(names)) if isinstance(value, set | frozenset) else names


@tagged("policy")
@frozen(kw_only=True, field_transformer=settings)
class Policy:
    """Which tools may run, which need an approval first, and which never run.

        Policy(ask=["refund", "send_*"], deny=["drop_table"], expires_after=timedelta(days=2))

    - `allow`, `ask`, `deny`: tools' names, or globs. An exact name beats a glob. At the same level
      `deny` beats `ask`, and `ask` beats `allow`.
    - `default`: what holds for a tool that matches none: `"allow"`, `"ask"` or `"deny"`.
    - `expires_after`: how long an approval may stay open before its call is denied, in seconds or
      as a `timedelta`. With None it stays open for ever. It holds for a hook's approvals too.

    A policy covers the built-in tools, except `finish`. Its `ask` and `deny` lists also bind the
    agent's sub-agents and successors, but its `default` does not. Where several policies bind a
    run, the shortest `expires_after` holds.
    """

    allow: tuple[str, ...] = field(default=(), converter=_names)
    ask: tuple[str, ...] = field(default=(), converter=_names)
    deny: tuple[str, ...] = field(default=(), converter=_names)
    default: Decision = field(default=Decision.ALLOW, converter=_decision)
    expires_after: float | None = field(
        default=None, converter=in_seconds, validator=optional(_span)
    )

    @classmethod
    def allow_all(cls) -> Policy:
        """Give the policy under which every tool may run, which is the default."""
        return cls()

    @classmethod
    def deny_all(cls) -> Policy:
        """Give the policy under which no tool may run."""
        return cls(default=Decision.DENY)

    def decide(self, name: str) -> Decision:
        """Say what happens to a call of the tool `name`."""
        return self.listed(name) or self.default

    def listed(self, name: str) -> Decision | None:
        """Say what the three lists make of the tool `name`, or give None if it matches none."""
        if not (self.deny or self.ask or self.allow):
            return None
        lists = (Decision.DENY, self.deny), (Decision.ASK, self.ask), (Decision.ALLOW, self.allow)
        for decision, names in lists:
            if name in names:
                return decision
        for decision, globs in lists:
            if any(fnmatchcase(name, glob) for glob in globs):
                return decision
        return None


def _max_cost(value: Amount | None) -> Decimal | None:
    return to_bound(value, "max_cost", ConfigError)


@tagged("limits")
@frozen(kw_only=True)
class Limits:
    """The bounds of an agent's work. Where None is allowed, it means no bound.

        Agent(model, limits=Limits(max_cost=0.50, max_seconds=120))

    Four of them wind a turn down. The model gets one last call, with no tools, to say where things
    stand, and the turn ends `limited`. So leave room for that call.

    - `max_model_calls`: the replies in one turn.
    - `max_tokens`: a turn's input and output, with the sub-agents that it waits for.
    - `max_cost`: the same in US dollars, as a number, a text or a `Decimal`. It winds those
      sub-agents down too, and counts what was spent before a hand-off to this turn. Every model
      needs a price, and a reply of unknown cost counts as reaching it.
    - `max_repeats`: the replies in a row that make the same calls and get the same results. It is
      at least 2.

    These also bound a turn:

    - `max_seconds`: its time, with no waiting for the host or downtime counted. Then its work is
      aborted, and it ends `limited`.
    - `max_parallel_calls`: the calls of one run that are under way at once. The rest are held back.
    - `max_result_bytes`: the text of one result. Of a longer one the model sees the start and the
      end, and `ToolResult.full` refers to the whole.
    - `max_answer_retries`: how often a `before_answer` hook may send an answer back. At the next
      denial the turn fails.
    - `model_retry`: a `Retry`, or a number of attempts, for each model. By default there are 5,
      with a delay that doubles from 0.5 s. Then the next fallback model is tried, or the turn
      fails.

    One keeps an agent from running on by itself:

    - `max_auto_turns`: the turns in a row that no prompt started. Then notices wait for a prompt or
      `resume()`, a goal pauses, a sub-agent or a hand-off fails, and a trigger raises `LimitError`.

    The rest bound the whole session, and are read from the root agent. Past one, a tool gets a
    `ContextError` with the code that is named, the model gets an error result, and the host gets a
    `LimitError`.

    - `max_tasks`: the tasks that run at once, reminders included (`too_many_tasks`).
    - `max_depth`: how deep delegations may nest (`too_deep`).
    - `max_reminders`: the reminders that are set at once (`too_many_reminders`).
    - `min_reminder_interval`: the shortest time between a reminder's repeats, in seconds or as a
      `timedelta` (`too_often`).
    """

    max_model_calls: int | None = field(default=100, validator=_at_least(1, optional=True))
    max_tokens: int | None = field(default=None, validator=_at_least(1, optional=True))
    max_cost: Decimal | None = field(default=None, converter=_max_cost)
    max_seconds: float | None = field(default=None, validator=_seconds)
    max_parallel_calls: int = field(default=32, validator=_at_least(1))
    max_result_bytes: int = field(default=64 * 1024, validator=_at_least(1))
    max_tasks: int = field(default=1000, validator=_at_least(0))
    max_depth: int = field(default=5, validator=_at_least(0))
    max_auto_turns: int = field(default=100, validator=_at_least(0))
    max_repeats: int | None = field(default=None, validator=_at_least(2, optional=True))
    model_retry: Retry = field(default=Retry(5), converter=_retry)
    max_answer_retries: int | None = field(default=None, validator=_at_least(0, optional=True))
    max_reminders: int = field(default=100, validator=_at_least(0))
    min_reminder_interval: float = field(default=60.0, converter=_duration, validator=_span)


@tagged("compaction")
@frozen(kw_only=True, field_transformer=settings)
class Compaction:
    """When and how a run's older history is replaced by a summary.

    Whatever these say, that also happens when a request overflows the model, and on
    `session.compact()`. Only what the model sees is shortened: `session.messages` keeps everything.

    - `threshold`: compact before a request of more tokens than this, or with None never. The count
      is the last reply's reported usage, plus four characters a token for what has come since.
    - `keep_tokens`: about how much recent history stays as it is, up to half of it.
    - `prompt`: instructions for the model that writes the summary, in place of the usual ones.
    """

    threshold: int | None = field(default=None, validator=_at_least(1, optional=True))
    keep_tokens: int = field(default=8000, validator=_at_least(0))
    prompt: str = field(default="", converter=clean_text)


def _given(_: Any, attribute: Attribute[Any], value: Any) -> None:
    if value is None:
        raise ConfigError(f"a script is always limited, so {attribute.name} cannot be None")


@tagged("scripts")
@frozen(kw_only=True, field_transformer=settings)
class Scripts:
    """The bounds of each script that the model runs, and the tools that scripts may call.

    Give it as `Agent(scripts=Scripts(...))`, in place of `True`. No bound can be turned off, and a
    script keeps those that it began with.

    - `max_seconds`: its time spent computing, with no wait counted.
    - `max_sleep`: all its sleeps together, in seconds or as a `timedelta`. The default is 30 days.
    - `max_memory`: the bytes of its heap and, apart from that, of all its calls' arguments. The
      default is 128 MiB, and the least is 8 MiB.
    - `max_output_bytes`: the bytes of each of what it prints, its value and `shared`.
    - `max_calls`: its calls and sleeps together.
    - `only`: the tools, by name or glob, that the model can call only from a script.
    - `never`: the tools, by name or glob, that no script can call. This beats `only`.

    The code can have 200,000 characters, and between two waits it can read the clock 100,000 times.

    **The language** is a subset of Python. It has classes, dataclasses, `match`, `asyncio.gather`
    and `create_task`, and modules such as json, re, datetime, csv and decimal. It lacks `yield`,
    `del`, exception subclasses, `return_exceptions`, `wait_for` and the cancelling of tasks. A code
    fence or an indent around the whole script is ignored.

    **Tools** are async functions, with arguments by name or position. A script can also call the
    built-in tools for tasks, sub-agents and reminders, and searchable tools with no search first.
    It cannot call `finish`, `continue_as`, the goal's tools or `run_script`.

    - A call starts when it is awaited. One that never is does not run, and the script fails. So
      it is with the script's own async functions, but not with its methods.
    - A name that Python cannot use, or needs, is changed: `get-page` is `get_page`, `class` is
      `class_`, and `sum` is `sum_`.
    - Values are JSON. A result with attachments is a list of its parts, and an MCP tool gives its
      structured content, if it has any, less the `{"result": ...}` that servers put around a plain
      value. If `after_tool` rewrites a value's text and that is still JSON, the script gets the
      new value.
    - Return types come from a function's hint, an MCP tool's output schema, or a contract's
      `result_schema`. A script may change a record as any dict, but not read a key that nothing
      sets.

    **Each call** has the script's id, a dot and a number, and so an idempotency key of its own. It
    takes one of the run's `max_parallel_calls`, and the script itself takes none. A `serial` call
    waits for its script's earlier calls and for any other call of the run that is running, and none
    starts beside it. `ctx.finish` ends the turn once the script has succeeded. Calls and results
    are steps with a `script_id`. They are not clipped and enter no history: `Machine.script` has
    them. When a script ends, for any reason, its open calls and questions end with it.

    **A call's error** is raised in the script: `denied` as `PermissionError`, `invalid_arguments`
    as `ValueError`, `unknown_tool` as `LookupError`, `failed` as `RuntimeError`, and a repeatable
    tool's `timeout` as `TimeoutError`. A call that may have taken effect stops the script instead.
    That is one that was `interrupted` or, if its tool is not repeatable, one that:

    - timed out, returned what cannot be stored, or had its result withheld by a hook that failed;
    - raised an exception that is, or comes from, a time-out, a cancel, an exit, a lost connection
      or an HTTP status of 500 or above, going by the names of its classes and by its status;
    - got neither a result nor a refusal from its MCP server;
    - is an agent's `as_tool`, and did not finish.

    `wait_task` stops the script too, if a task that the script started was cut off in such a way.
    `agent_run` and `list_tasks` only give a status, so the script decides. As in Python, a `gather`
    that fails leaves its other calls running, and trying it again makes them again.

    **The clock** is the machine's, in UTC, and stands still until the script next waits.
    `asyncio.sleep` and `time.sleep` are alarms, so a sleeping session is at rest. `random` is
    seeded by the call's id.

    **`shared`** is a dict of JSON values, and all that one script leaves to the next. It is
    `session.state["scripts"]`. A script reads it as it was when the script began, and the keys that
    it changed are stored if it succeeds.

    **The result** is the last expression, as text or JSON, and what was printed. It is clipped like
    any other. A failure gives its line, and lists the calls that were made, with the arguments that
    were approved and without their results. If that list is over a quarter of `max_result_bytes`,
    the calls of repeatable tools and those that never started are only counted.

    **Resuming.** A process keeps up to 64 MiB of paused interpreters in memory. It rebuilds any
    other by running the script again against its record, with no call made. A script that put
    `id()` or an object's default `repr` into a call does not match its record, and fails. `replay`
    needs no sandbox, and `replay_agent` takes from the record which calls a script made. The
    simulator runs real scripts.
    """

    max_seconds: float = field(default=10.0, validator=[_given, _seconds])
    max_sleep: float = field(default=30 * 86400.0, converter=_duration, validator=_delay)
    max_memory: int = field(default=128 * 2**20, validator=_at_least(8 * 2**20))
    max_output_bytes: int = field(default=2**20, validator=_at_least(1))
    max_calls: int = field(default=1000, validator=_at_least(0))
    only: tuple[str, ...] = field(default=(), converter=_names)
    never: tuple[str, ...] = field(default=(), converter=_names)

    def __attrs_post_init__(self) -> None:
        if both := set(self.only) & set(self.never):
            raise ConfigError(f"{min(both)!r} is in both only and never, so nothing could call it")

    def allows(self, name: str) -> bool:
        """Say whether a script may call the tool `name`. `never` beats `only`."""
        return not any(fnmatchcase(name, glob) for glob in self.never)

    def reserves(self, name: str) -> bool:
        """Say whether only a script may call the tool `name`."""
        return self.allows(name) and any(fnmatchcase(name, glob) for glob in self.only)


class Gate(StrEnum):
    """A point at which hooks can judge a run. `TurnResult.denied_by` names one.

    The machine sends its driver a `Check` at each gate that `AgentSpec.gates` lists.

    - `prompt`: before a prompt enters the history (`before_turn`).
    - `call`: before a call runs (`before_tool`).
    - `answer`: before a turn's answer is given (`before_answer`).
    - `request`: before a request goes to a model (`before_model`).
    """

    PROMPT = "prompt"
    CALL = "call"
    ANSWER = "answer"
    REQUEST = "request"


class Recovery(StrEnum):
    """What becomes of a sub-agent that was running in the background at a crash.

    - `ask`: the host gets a question of the kind `recovery`.
    - `resume`: it goes on from its stored history.
    - `leave`: it stays `stopped`, and its parent is told.
    """

    ASK = "ask"
    RESUME = "resume"
    LEAVE = "leave"


def _gates(value: Iterable[str]) -> tuple[Gate, ...]:
    return tuple(sorted({member(Gate, gate) for gate in value}))


def _recovery(value: str) -> Recovery:
    return member(Recovery, value)


def to_tools(value: Iterable[ToolSpec]) -> tuple[ToolSpec, ...]:
    return tuple(value)


def _agents(value: Iterable[AgentSpec]) -> tuple[AgentSpec, ...]:
    return tuple(value)


@tagged("agent_spec")
@frozen(kw_only=True, field_transformer=settings)
class AgentSpec:
    """An agent as data: all that the machine needs in order to decide for it.

    An `Agent` makes its own, so you write one only to drive a `Machine` yourself. It is stored with
    the session, and holds no code or key.

    - `name`: its name, which no other agent of the session may have.
    - `description`: what it is good for, which its parent's model reads.
    - `instructions`: its system prompt.
    - `tools`: the tools on offer, apart from the built-in ones.
    - `subagents`: the agents that it can delegate to.
    - `hidden`: the names of the sub-agents that only tools start. The model is not told of them.
    - `policy`, `limits`, `compaction`, `recovery`: see `Policy`, `Limits`, `Compaction` and
      `Recovery`.
    - `models`: the names of its models, in the order of fallback.
    - `output_schema`: adds the tool `finish`, whose arguments have this schema and are the turn's
      output.
    - `native_output`: marks that tool as `is_format`.
    - `goals`, `tasks`, `hand_off`, `timers`: each adds the built-in tools for that feature.
    - `scripts`: adds the tool `run_script`, with these settings.

    The rest tell the machine about its driver:

    - `gates`: the points at which the driver has hooks, and wants a `Check`.
    - `holds_text`: no step has what the model writes until that has passed the `answer` gate.
    - `reads_results`: it has the tool `read_result`, so a result that is cut says how to read on.
    - `late_tools`: the driver may resolve tools that are not on offer, so such calls get a `Check`.
    - `attended`: the driver answers questions in place, so callers are not told `waiting`.
    - `after_tool`: how many hooks see its calls' results. Only a replay reads this.
    - `pinned`: set by a driver that gave the session models of its own, so that no other runs it
      with others by mistake. The machine only keeps it, and `==` passes over it.
    """

    name: str = field(default="agent", converter=clean_text)
    description: str = field(default="", converter=clean_text)
    instructions: str = field(default="", converter=clean_text)
    tools: tuple[ToolSpec, ...] = field(default=(), converter=to_tools)
    subagents: tuple[AgentSpec, ...] = field(default=(), converter=_agents)
    hidden: tuple[str, ...] = field(default=(), converter=_names)
    policy: Policy = Policy()
    limits: Limits = Limits()
    compaction: Compaction = Compaction()
    models: tuple[str, ...] = field(default=(), converter=_names)
    output_schema: dict[str, Any] | None = field(
        default=None, converter=maybe_json_object, hash=False
    )
    goals: bool = field(default=False, converter=bool)
    tasks: bool = field(default=False, converter=bool)
    hand_off: bool = field(default=False, converter=bool)
    timers: bool = field(default=False, converter=bool)
    recovery: Recovery = field(default=Recovery.ASK, converter=_recovery)
    gates: tuple[Gate, ...] = field(default=(), converter=_gates)
    late_tools: bool = field(default=False, converter=bool)
    attended: bool = field(default=False, converter=bool)
    after_tool: int = field(default=0, validator=_at_least(0))
    native_output: bool = field(default=False, converter=bool)
    holds_text: bool = field(default=False, converter=bool)
    reads_results: bool = field(default=False, converter=bool)
    pinned: str = field(default="", converter=clean_text, eq=False)
    scripts: Scripts | None = None

    def __attrs_post_init__(self) -> None:
        if not self.name.strip():
            raise ConfigError("an agent's name cannot be empty")
        if self.native_output and self.output_schema is None:
            raise ConfigError("native_output needs an output type: give the agent `output=`")
        if self.holds_text and Gate.ANSWER not in self.gates:
            raise ConfigError(
                "text is held until before_answer passes it, and there is no such hook"
            )
        expected = [(self.policy, Policy), (self.limits, Limits), (self.compaction, Compaction)]
        for value, kind in (
            *expected,
            *([] if self.scripts is None else [(self.scripts, Scripts)]),
            *((tool, ToolSpec) for tool in self.tools),
            *((agent, AgentSpec) for agent in self.subagents),
        ):
            if not isinstance(value, kind):
                raise ConfigError(f"expected a {kind.__name__}, got {type(value).__name__}")
        names = set(self.builtins)
        for tool in self.tools:
            if tool.name in names:
                other = "a built-in tool" if tool.name in self.builtins else "another tool"
                raise ConfigError(f"the name {tool.name!r} is taken by {other}: rename the tool")
            names.add(tool.name)
        wanted = {*self.hidden, *(tool.agent_id for tool in self.tools if tool.agent_id)}
        if missing := wanted - {each.name for each in self.subagents}:
            raise ConfigError(f"{min(missing)!r} is not one of the subagents of {self.name!r}")
        agents: dict[str, AgentSpec] = {}
        for agent in self.walk():
            if (first := agents.setdefault(agent.name, agent)) is not agent and first != agent:
                raise ConfigError(f"two agents are named {agent.name!r}: give each its own name=")

    @property
    def builtins(self) -> tuple[str, ...]:
        """The names of the built-in tools that this spec turns on."""
        has_background = any(tool.background for tool in self.tools)
        delegates = bool(shown_subagents(self))
        is_on = {
            Feature.TASKS: self.tasks or self.timers or delegates or has_background,
            Feature.SUBAGENTS: delegates,
            Feature.GOALS: self.goals,
            Feature.HAND_OFF: self.hand_off,
            Feature.TIMERS: self.timers,
            Feature.SCRIPTS: self.scripts,
            Feature.OUTPUT: self.output_schema is not None,
        }
        return names_of(*[feature for feature, on in is_on.items() if on])

    def walk(self) -> Iterator[AgentSpec]:
        """Yield this agent, and its sub-agents at every depth."""
        return _walk(self, lambda agent: agent.subagents)


def shown_subagents(spec: AgentSpec) -> list[AgentSpec]:
    """List the sub-agents that the model can start by name."""
    return [each for each in spec.subagents if each.name not in spec.hidden]


def walk_shown(spec: AgentSpec) -> Iterator[AgentSpec]:
    return _walk(spec, shown_subagents)


def _walk(top: AgentSpec, below: Callable[[AgentSpec], Sequence[AgentSpec]]) -> Iterator[AgentSpec]:
    stack, seen = [top], set()
    while stack:
        if id(agent := stack.pop()) not in seen:
            seen.add(id(agent))
            yield agent
            stack.extend(reversed(below(agent)))
