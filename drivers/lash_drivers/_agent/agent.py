"""`Agent`: a model, tools and settings, from which the machine's spec is derived."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from types import UnionType
from typing import Any, Generic, TypeAlias

import attrs
from attrs import field
from typing_extensions import TypeVar

from lash_drivers._agent.compiled import CompiledAgent
from lash_drivers._agent.hooks import Hooks
from lash_drivers._agent.instructions import Instructions
from lash_drivers._agent.instructions import check as check_instructions
from lash_drivers._base.arity import check_takes
from lash_drivers.models import Model, resolve
from lash_drivers.models._prices import Pricer, to_prices
from lash_drivers.tools import Tool, ToolProvider
from lash_drivers.tools._tool import agent_tool, with_agent
from lash_py import (
    AgentSpec,
    Compaction,
    ConfigError,
    Limits,
    Policy,
    Question,
    Recovery,
    Scripts,
)

OutputT = TypeVar("OutputT", default=Any)

ToolSource: TypeAlias = Callable[..., Any] | ToolProvider

_PROMPT = {
    "properties": {
        "prompt": {
            "type": "string",
            "minLength": 1,
            "description": "All that it needs to know, as it does not see this conversation.",
        }
    },
    "required": ["prompt"],
    "additionalProperties": False,
}


def _several(given: Any, name: str) -> tuple[Any, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ConfigError(f"{name} must be a list: write {name}=[...]")
    return tuple(given)


def _is(kind: type) -> Callable[[Any, attrs.Attribute[Any], Any], None]:
    def check(_: Any, setting: attrs.Attribute[Any], value: Any) -> None:
        if not isinstance(value, kind):
            raise ConfigError(f"{setting.name} must be a {kind.__name__}, not {value!r}")

    return check


def _like(kind: type, example: str) -> Callable[[Any, attrs.Attribute[Any], Any], None]:
    def check(_: Any, setting: attrs.Attribute[Any], value: Any) -> None:
        if not isinstance(value, kind):
            raise ConfigError(
                f"{setting.name} takes a lash_py.{kind.__name__}, not {value!r}: "
                f"write {setting.name}={kind.__name__}({example}), or leave it out"
            )

    return check


def _all_of(kind: type, given: Any, name: str) -> tuple[Any, ...]:
    for each in (held := _several(given, name)):
        if not isinstance(each, kind):
            raise ConfigError(f"{name} must hold {kind.__name__} objects, not {each!r}")
    return held


def _models(given: str | Model | Sequence[str | Model]) -> Model | tuple[Model, ...]:
    if not isinstance(given, list | tuple):
        return resolve(given)  # type: ignore[arg-type]
    if not given:
        raise ConfigError("an agent needs at least one model")
    return tuple(map(resolve, given))


def _maybe_model(given: str | Model | None) -> Model | None:
    return None if given is None else resolve(given)


def _tools(given: Iterable[ToolSource]) -> tuple[ToolSource, ...]:
    return _several(given, "tools")


def _subagents(given: Iterable[Agent[Any]]) -> tuple[Agent[Any], ...]:
    return _all_of(Agent, given, "subagents")


def _hooks(given: Hooks | Iterable[Hooks] | None) -> tuple[Hooks, ...]:
    if isinstance(given, Hooks):
        return (given,)
    if callable(given):
        raise ConfigError("say when a hook runs: write hooks=Hooks(before_tool=fn), for instance")
    return () if given is None else _all_of(Hooks, given, "hooks")


@attrs.frozen(eq=False, slots=False, repr=False)
class Agent(Generic[OutputT]):
    """A model with instructions, tools and settings, ready to run on any driver.

        agent = Agent("openai:gpt-5", instructions="Be brief.", tools=[search])

    An agent is immutable and holds no conversation, so one can serve any number of sessions.
    `Agent.replace` makes a changed copy. A setting that cannot work raises `ConfigError` at once.

    What it is:

    - `model`: a string such as `"openai:gpt-5"`, a `Model`, or a list of those. Each model in a
      list is tried when the one before it has failed.
    - `name`: what sessions, steps and other agents know it by. No two agents of a session may share
      one.
    - `description`: what it is for. The model of an agent that can delegate to it reads this.
    - `instructions`: text, or a plain or async function that gives text. A function of `(metadata,
      deps)` is called as each prompt is sent, and refuses the prompt if it raises. One with a third
      parameter, which must be named `inputs`, is called before each model call with the inputs of
      that turn's prompt, and fails the turn if it raises. The text is recorded, and a change to it
      costs the provider's prompt cache.
    - `tools`: functions, `Tool`s and `ToolProvider`s. A bare function gets the defaults of `tool`.
    - `output`: the type of `TurnResult.output`. It can be any type that a tool's argument can have,
      or a union of them. The model gives it as the arguments of a tool named `finish`, where a type
      that is not a record is `{"value": ...}`; or as a reply that is just its JSON, with or without
      a Markdown fence; or as prose, if the type is `str` or a union with `str`. A reply that opens
      an object with one of the type's keys is not prose. What does not fit goes back to the model
      with the reasons. A model that ends with no output is reminded twice at most, and then the
      turn fails.
    - `native_output`: have the provider itself hold the reply to the schema of `output`, in place
      of offering `finish`. A request for which the provider cannot do so offers `finish` as usual.
      So does one whose `tool_choice` forces a call, one that is tried again after a refusal, and
      one to a `Model` of your own that does not act on `ToolSpec.is_format`.

    What it may do:

    - `policy`: which tools run, which need approval and which are denied. By default all run.
    - `hooks`: a `Hooks`, or a list of them.
    - `limits`: the bounds of its turns and tasks.
    - `on_question`: a plain or async function that is given each `Question` and returns its answer,
      so that `run` never returns `waiting`. If it raises, or its answer is of the wrong type, the
      call is refused. To record who answered, it returns `events.Answered(question.id, value,
      by=...)`.

    Other agents, and the built-in tools:

    - `subagents`: the agents that it can delegate or hand off to. Each has its own model, tools,
      limits and history. This agent's `deny` and `ask` lists and its tool hooks bind them too, but
      its policy's `default` does not.
    - `hidden`: as a sub-agent, only code can start it or hand off to it. Its parent's model is not
      told of it, and gets no tools for it.
    - `recovery`: what becomes of a background sub-agent that a crash stopped: `ask` the host,
      `resume` it, or `leave` it stopped.
    - `hand_off`: give the model `continue_as`, with which it goes on in a fresh run, or as another
      agent.
    - `tasks`: give the model the tools that list, wait for, cancel and write to tasks. An agent
      with a background tool, or a sub-agent that is not hidden, has them anyway.
    - `goals`: give the model the tools with which it keeps the session's goal.
    - `timers`: give the model `set_reminder`, and the tools for tasks, since a reminder is one.
    - `scripts`: give the model `run_script`, with which it calls tools from Python in a sandbox.
      Give a `Scripts` in place of True for other settings. It needs the `scripts` extra.

    Long sessions, and money:

    - `compaction`: when older history is replaced by a summary.
    - `compaction_model`: the model that writes the summaries, if not `model`.
    - `prices`: a `Price`, or a function from a `Usage` to dollars, for each model's name or glob.
      They come before those of the `prices` extra, and serve the sub-agents too.

    An output's validators, converters and default factories run once, when it is given. What they
    made is stored, and every later reading gives an equal value, in any process. That includes
    attributes that pydantic excludes from a dump, private attributes that differ from a new
    object's, and the value of a `SecretStr`. An output that holds what cannot be stored, such as a
    lock, is loaded anew at each reading, as is one whose class has since gained or lost a field.

    Where one value could fit two classes of a union in an output, at any depth, each gets a field
    `type` for its name (`type_`, if that is taken). In a field of a pydantic model such an object
    is loaded first, so the outer model's `before` validators get an instance in its place.
    """

    model: Model | tuple[Model, ...] = field(converter=_models)
    name: str = field(default="agent", validator=_is(str), kw_only=True)
    description: str = field(default="", validator=_is(str), kw_only=True)
    instructions: Instructions = field(default="", kw_only=True)
    tools: tuple[ToolSource, ...] = field(default=(), converter=_tools, kw_only=True)
    subagents: tuple[Agent[Any], ...] = field(default=(), converter=_subagents, kw_only=True)
    hidden: bool = field(default=False, validator=_is(bool), kw_only=True)
    policy: Policy = field(default=Policy(), validator=_like(Policy, 'ask=["pay"]'), kw_only=True)
    hooks: tuple[Hooks, ...] = field(default=(), converter=_hooks, kw_only=True)
    limits: Limits = field(
        default=Limits(), validator=_like(Limits, "max_model_calls=20"), kw_only=True
    )
    output: type[OutputT] | UnionType | None = field(default=None, kw_only=True)
    native_output: bool = field(default=False, validator=_is(bool), kw_only=True)
    goals: bool = field(default=False, validator=_is(bool), kw_only=True)
    tasks: bool = field(default=False, validator=_is(bool), kw_only=True)
    hand_off: bool = field(default=False, validator=_is(bool), kw_only=True)
    timers: bool = field(default=False, validator=_is(bool), kw_only=True)
    scripts: Scripts | bool = field(default=False, kw_only=True)
    on_question: Callable[[Question], Any] | None = field(default=None, kw_only=True)
    recovery: Recovery | str = field(default=Recovery.ASK, kw_only=True)
    compaction: Compaction = field(
        default=Compaction(), validator=_like(Compaction, "threshold=100_000"), kw_only=True
    )
    compaction_model: Model | None = field(default=None, converter=_maybe_model, kw_only=True)
    prices: Mapping[str, Pricer] = field(factory=dict, converter=to_prices, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.scripts, Scripts | bool):
            raise ConfigError(f"scripts must be True, False or a Scripts, not {self.scripts!r}")
        check_instructions(self.instructions)
        check_takes("on_question", self.on_question, "question")
        self._compiled  # noqa: B018 (whatever is wrong with the agent shows now)

    @cached_property
    def _compiled(self) -> CompiledAgent:
        return CompiledAgent(self)

    @property
    def spec(self) -> AgentSpec:
        """The agent as the machine sees it. Instructions that are a function are left empty."""
        return self._compiled.spec({})

    def spec_for(self, metadata: Mapping[str, Any], *, deps: Any = None) -> AgentSpec:
        """Give the spec of a session that has this metadata and these deps.

        It calls the instructions of the agent and its sub-agents, and raises `ConfigError` if any
        are async.
        """
        return self._compiled.spec(self._compiled.instruct(metadata, deps))

    def as_tool(
        self, name: str | None = None, description: str | None = None, *, input: Any = None
    ) -> Tool[..., Any]:
        """Make a tool whose call is a run of this agent, for another agent's `tools`.

            Agent(model, tools=[translator.as_tool("translate", input=Passage)])

        - `name`, `description`: the tool's. By default they are the agent's.
        - `input`: a record type or a JSON Schema for the arguments. They are checked, and the agent
          gets them as JSON. With none, the tool takes a `prompt`.

        The result is the agent's answer, or its output as JSON. If it fails or reaches a limit, the
        result is an error with the reason and its last words.

        A call is a delegation that the turn waits for, so it goes on after a restart, and the
        caller's policy and tool hooks bind it as they do a sub-agent. It brings no built-in tool
        with it. Use `tool(agent.as_tool(), serial=True)` for a tool's other options, and the
        agent's `Limits.max_seconds` for a time-out.
        """
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", self.name) if name is None else name
        if description is None:
            description = self.description or f"Give work to the agent {self.name}."
        arguments = _PROMPT if input is None else input
        return agent_tool(self, name, description, arguments, self.output or str)

    def replace(self, *, deep: bool = True, **changes: Any) -> Agent[OutputT]:
        """Copy the agent with other settings, such as a scripted `model` for a test.

        - `deep`: a new `model` or `prices` also goes to the sub-agents at every depth, and new
          `tools` replace their tools of the same names. With False, only this agent changes.
        - `changes`: any of the settings of `Agent`. For `model` and `tools`, a mapping from agents'
          names to values changes just those agents.

        An agent that gets a new `model` loses its `compaction_model`, unless that is given too, so
        that a test calls no real model.

            agent.replace(model={"agent": scripted, "checker": other})
        """
        if "tools" in changes and not isinstance(changes["tools"], Mapping):
            changes["tools"] = _tools(changes["tools"])
        return _replace(self, changes, deep=deep)

    def __repr__(self) -> str:
        return f"<Agent {self.name!r} on {', '.join(each.name for each in self._compiled.models)}>"


def compile_agent(agent: Agent[Any]) -> CompiledAgent:
    if not isinstance(agent, Agent):
        raise ConfigError(f"expected an Agent, got {type(agent).__name__}")
    return agent._compiled


def _replace(root: Agent[Any], changes: dict[str, Any], *, deep: bool) -> Agent[Any]:
    """Change the root's own settings, and then copy its team with those that spread downwards."""
    if unknown := changes.keys() - attrs.fields_dict(type(root)).keys():
        raise ConfigError(f"an Agent has no setting {min(unknown)!r}")
    spread = {name: changes.pop(name) for name in ("model", "tools") if name in changes}
    # A new model, its price and a cost limit must come together, or one would be refused alone.
    prices = changes.pop("prices", None)
    limits = {"limits": changes.pop("limits")} if "limits" in changes else {}
    asked_for = {name: each.stands_for for name, each in root._compiled.team.items()}
    root = attrs.evolve(root, **changes)
    for value in spread.values():
        if isinstance(value, Mapping) and (unknown := value.keys() - root._compiled.team.keys()):
            raise ConfigError(f"there is no agent named {min(unknown)!r}")
    copies: dict[str, Agent[Any]] = {}

    def copy(agent: Agent[Any]) -> Agent[Any]:
        if agent.name not in copies:
            own: dict[str, Any] = {"subagents": [copy(each) for each in agent.subagents]}
            for name, value in spread.items():
                if isinstance(value, Mapping):
                    own |= {name: value[agent.name]} if agent.name in value else {}
                elif agent is root or (deep and name == "model"):
                    own[name] = value
                elif deep:
                    by_name = {_name(each): each for each in value if _name(each)}
                    own[name] = [by_name.get(_name(each), each) for each in agent.tools]
            if prices is not None and (agent is root or deep):
                own["prices"] = prices if agent is root else {**agent.prices, **to_prices(prices)}
            own |= limits if agent is root else {}
            own["tools"] = [
                with_agent(each, copy) for each in _tools(own.get("tools", agent.tools))
            ]
            if "model" in own and "compaction_model" not in changes:
                own["compaction_model"] = None
            made = copies[agent.name] = attrs.evolve(agent, **own)
            made._compiled.stands_for = asked_for.get(agent.name, agent._compiled.stands_for)
        return copies[agent.name]

    return copy(root)


def with_stand_ins(agent: Agent[Any], model: Any) -> Agent[Any]:
    """Replace a team's models with a test kit's. Those cost nothing, so cost limits are lifted."""
    copies: dict[str, Agent[Any]] = {}

    def unbounded(each: Agent[Any]) -> Agent[Any]:
        if each.name not in copies:
            limits = attrs.evolve(each.limits, max_cost=None)
            subagents = [unbounded(child) for child in each.subagents]
            tools = [with_agent(source, unbounded) for source in each.tools]
            copies[each.name] = attrs.evolve(each, limits=limits, subagents=subagents, tools=tools)
        return copies[each.name]

    is_bounded = any(each.agent.limits.max_cost for each in agent._compiled.team.values())
    return (unbounded(agent) if is_bounded else agent).replace(model=model)


def _name(source: Any) -> str | None:
    return source.manifest.name if isinstance(source, Tool) else getattr(source, "__name__", None)
