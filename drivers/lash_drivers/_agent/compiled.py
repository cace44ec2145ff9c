"""An agent as a driver runs it: its tools, hooks and sub-agents worked out, and its spec."""

from __future__ import annotations

import fnmatch
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from lash_drivers._agent import instructions
from lash_drivers._agent.availability import SEARCH_TOOLS
from lash_drivers._agent.hooks import SEES
from lash_drivers._agent.pricing import Pricing
from lash_drivers._base.extras import needs_extra
from lash_drivers._base.waiting import Io
from lash_drivers._schema.output import AgentOutput
from lash_drivers.models import Model
from lash_drivers.tools._callables import is_async
from lash_drivers.tools._catalog import Catalog
from lash_drivers.tools._tool import agent_of
from lash_py import (
    BUILTIN_TOOLS,
    AgentSpec,
    ConfigError,
    Gate,
    Machine,
    Scripts,
    ToolCall,
    ToolSpec,
    TurnResult,
)

if TYPE_CHECKING:
    from lash_drivers._agent.agent import Agent

_GATES = {
    Gate.PROMPT: "before_turn",
    Gate.CALL: "before_tool",
    Gate.ANSWER: "before_answer",
    Gate.REQUEST: "before_model",
}
# A warning names the line that made the `Agent`: above the warner are `CompiledAgent`, the cached
# property with its descriptor, and the agent's two initialisers.
_AGENTS_MAKER = 7


class CompiledAgent:
    """What follows from an `Agent`, worked out once.

    Its *team* is itself and its sub-agents at every depth. The `all_` and `has_` attributes speak
    of the team, so that the hot paths can skip what no member uses.
    """

    def __init__(self, agent: Agent[Any]) -> None:
        self.agent = agent
        self.models = agent.model if isinstance(agent.model, tuple) else (agent.model,)
        self.stands_for = self.models  # in a copy, the models that its tools may still ask for
        self.scripts = Scripts() if agent.scripts is True else agent.scripts or None
        self.catalog = Catalog(agent.tools, is_typed=bool(self.scripts))
        self.output = None if agent.output is None else AgentOutput(agent.output)
        self.hooks: dict[str, list[Callable[..., Any]]] = {
            name: [hook for hooks in agent.hooks if (hook := getattr(hooks, name))] for name in SEES
        }
        self.instructs: Callable[..., Any] | None = None  # for the spec
        self.reads_inputs = instructions.reads_inputs(agent.instructions)
        if callable(given := agent.instructions):
            if self.reads_inputs:
                self.hooks["before_model"].insert(0, instructions.as_hook(agent.name, given))
            else:
                self.instructs = given

        self._gather_team()
        team = self.team.values()
        self.all_providers = _distinct(each.catalog.providers for each in team)
        self.all_models = _distinct(each._callable_models() for each in team)
        self.has_scripts = any(each.scripts for each in team)
        self.has_providers = any(each.catalog.dynamic for each in team)
        self.has_after_tool = any(each.hooks["after_tool"] for each in team)
        self.has_observers = self.has_after_tool or any(each.hooks["after_turn"] for each in team)
        self._instructed = {each.agent.name: each.instructs for each in team if each.instructs}
        self.awaits_instructions = any(map(is_async, self._instructed.values()))
        self.is_static = not self.has_providers and not self._instructed
        below = [each.pricing for each in self.children]
        self.pricing: Pricing = Pricing(agent.name, self._callable_models(), agent.prices, below)
        self.accounts = self.pricing.is_on or any(each.agent.compaction_model for each in team)

        self._last: tuple[tuple[Any, ...], AgentSpec] | None = None
        self.builtins = BUILTIN_TOOLS.union(self._build("", (), ()).builtins)

        if self.has_scripts:
            with needs_extra("scripts"):
                import pydantic_monty  # noqa: F401 (only the sandbox's own processes use it)
        if agent.limits.max_cost is not None:
            self.pricing.require(f"the max_cost of {agent.name!r}")
        if not self.has_providers and (agent.policy.ask or agent.policy.deny or self.scripts):
            self._warn_of_misspellings()
        if _holds_text(agent):
            self._warn_of_unheld_text()

    def _gather_team(self) -> None:
        """An agent that is given only as a tool is a hidden sub-agent."""
        agent = self.agent
        as_tools = _distinct([map(agent_of, agent.tools)])
        below = [*agent.subagents, *(each for each in as_tools if each not in agent.subagents)]
        self.children: list[CompiledAgent] = [each._compiled for each in below]
        self._hidden = [each.name for each in below if each.hidden or each not in agent.subagents]
        self.team: dict[str, CompiledAgent] = {agent.name: self}
        for member in (each for child in self.children for each in child.team.values()):
            if self.team.setdefault(member.agent.name, member) is not member:
                raise ConfigError(
                    f"two agents are named {member.agent.name!r}: give each its own name="
                )

    def _callable_models(self) -> list[Model]:
        return _distinct([self.models, [self.agent.compaction_model]])

    def _warn_of_unheld_text(self) -> None:
        if unheld := [name for name, each in self.team.items() if not _holds_text(each.agent)]:
            warnings.warn(
                f"{self.agent.name!r} holds its text back, but its sub-agent {unheld[0]!r} does "
                f"not, so listeners see what that says unchecked: give {unheld[0]!r} a "
                "before_answer hook with hold_text=True too",
                stacklevel=_AGENTS_MAKER,
            )

    def _warn_of_misspellings(self) -> None:
        """A misspelt name guards nothing. It is no error, since agents may share a policy."""
        known = [tool.name for each in self.team.values() for tool in each.catalog.manifests()]
        known += [name for each in self.team.values() for name in each.builtins]
        policy, scripts = self.agent.policy, self.scripts
        named = dict.fromkeys((*policy.ask, *policy.deny), "the policy")
        if scripts:
            named |= dict.fromkeys((*scripts.only, *scripts.never), "the Scripts(...)")
        for name, setting in named.items():
            if not fnmatch.filter(known, name) and (meant := _meant_by(name, known)):
                warnings.warn(
                    f"{setting} of {self.agent.name!r} names {name!r}, which is none of its "
                    f"tools: did you mean {meant!r}?",
                    stacklevel=_AGENTS_MAKER,
                )

    def instruct(self, metadata: Mapping[str, Any], deps: Any) -> dict[str, str]:
        """Call the team's instruction functions, none of which may be async."""
        if self.awaits_instructions:
            raise ConfigError("async instructions need a Runtime or a Host, which can await them")
        return {
            name: instructions.checked(name, fn(metadata, deps))
            for name, fn in self._instructed.items()
        }

    async def instruct_on(self, io: Io, metadata: Mapping[str, Any], deps: Any) -> dict[str, str]:
        return {
            name: instructions.checked(name, await io.call(fn, is_async(fn), metadata, deps))
            for name, fn in self._instructed.items()
        }

    def spec(self, texts: Mapping[str, str]) -> AgentSpec:
        """Give the spec as it now stands: the same object, for as long as nothing has changed."""
        last, agent = self._last, self.agent
        if last is not None and self.is_static:
            return last[1]
        text = agent.instructions if isinstance(agent.instructions, str) else ""
        tools = self.catalog.offered() + (SEARCH_TOOLS,) * self.catalog.has_searchable
        text = "\n\n".join(filter(None, [texts.get(agent.name, text), self.catalog.instructions()]))
        key = text, tools, tuple(each.spec(texts) for each in self.children)
        if last is None or last[0] != key:
            last = self._last = key, self._build(*key)
        return last[1]

    def outline(self) -> AgentSpec:
        """Give as much of the spec as can be had without running any of the user's code."""
        if self.is_static:
            return self.spec({})
        text = self.agent.instructions if isinstance(self.agent.instructions, str) else ""
        return self._build(text, (), tuple(each.outline() for each in self.children))

    def _build(
        self, text: str, tools: tuple[ToolSpec, ...], subagents: tuple[AgentSpec, ...]
    ) -> AgentSpec:
        agent = self.agent
        return AgentSpec(
            name=agent.name,
            description=agent.description,
            instructions=text,
            tools=tools,
            subagents=subagents,
            hidden=self._hidden if subagents else (),
            policy=agent.policy,
            limits=agent.limits,
            compaction=agent.compaction,
            models=[each.name for each in self.models],
            output_schema=self.output.schema if self.output else None,
            goals=agent.goals,
            scripts=self.scripts,
            tasks=agent.tasks,
            hand_off=agent.hand_off,
            timers=agent.timers,
            recovery=agent.recovery,
            gates=[gate for gate, name in _GATES.items() if self.hooks[name]],
            late_tools=self.catalog.dynamic,
            attended=agent.on_question is not None,
            after_tool=len(self.hooks["after_tool"]),
            native_output=agent.native_output,
            holds_text=_holds_text(agent),
            reads_results=any(getattr(each, "reads_results", False) for each in agent.tools),
        )

    def mended(self, call: ToolCall) -> ToolCall:
        """Mend a call by its tool's schema, unless that is strict. It may block on a provider."""
        spec = SEARCH_TOOLS if call.name == SEARCH_TOOLS.name else self.catalog.spec(call.name)
        return call if spec.strict else call.mended(spec.schema)

    def model_index(self, wanted: str | Model) -> int | None:
        """Find a model by itself, its name, or the string that made it."""
        names = (wanted, wanted.partition(":")[2]) if isinstance(wanted, str) else ()
        for models in self.models, self.stands_for:
            for index, each in enumerate(models):
                if each is wanted or each.name in names:
                    return index
        return None

    def typed(self, result: TurnResult[Any]) -> TurnResult[Any]:
        """Turn a result's output from JSON into the agent's output type."""
        if self.output is None or result.output is None:
            return result
        output = self.output.value_of(result.output, result.exact)
        return attrs.evolve(result, output=output, exact=None)

    def speaker(self, machine: Machine) -> CompiledAgent:
        """Give the agent whose results are the session's: it may have been handed off."""
        root = machine.run()
        return self.team.get(root.agent_id if root else "", self)

    def member(self, agent_id: str) -> CompiledAgent:
        if agent_id not in self.team:
            raise ConfigError(f"the agent {agent_id!r} is no longer one of this session's agents")
        return self.team[agent_id]


def _holds_text(agent: Agent[Any]) -> bool:
    return any(each.hold_text for each in agent.hooks)


def _distinct(groups: Iterable[Iterable[Any]]) -> list[Any]:
    return list({id(each): each for group in groups for each in group if each is not None}.values())


def _meant_by(name: str, known: list[str]) -> str | None:
    import difflib

    # In a short name, one capital or one swap of letters is too much for difflib's ratio.
    same_letters = [each for each in known if sorted(each.lower()) == sorted(name.lower())]
    return next(iter(same_letters or difflib.get_close_matches(name, known, cutoff=0.8)), None)
