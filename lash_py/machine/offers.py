"""Which tools a run is offered, and the generations that changes to them start."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

from attrs import evolve

from lash_py._archive.changes import Offer
from lash_py._errors import ContextError
from lash_py._values import stubs
from lash_py._values.builtins import BUILTIN_TOOLS, BUILTINS, Builtin, Feature, names_of, schema
from lash_py._values.messages import ToolCall
from lash_py._values.rules import Rule
from lash_py._values.spec import AgentSpec, Decision, Scripts, ToolSpec, shown_subagents, walk_shown
from lash_py.machine import words
from lash_py.machine.records import Brief, Run
from lash_py.machine.state import State, Toolset
from lash_py.requests import OfferTools

_LONGEST = 128  # of a name that is compared with others


def toolset(s: State, run: Run) -> Toolset:
    key = run.agent_id, not run.task_id, run.brief
    found = s.toolsets.get(key)
    if found is None:
        found = s.toolsets[key] = _build(
            s, s.agents[run.agent_id], run.brief or Brief(), is_root=key[1]
        )
    return found


def _build(s: State, spec: AgentSpec, brief: Brief, *, is_root: bool) -> Toolset:
    listed = {tool.name: tool for tool in spec.tools} | s.overrides.get(spec.name, {})
    tools = {
        name: tool
        for name, tool in listed.items()
        if isinstance(tool, ToolSpec) and brief.allows(name)
    }
    guidance = [
        words.GUIDANCE.format(name=tool.name, guidance=tool.guidance)
        for tool in tools.values()
        if tool.guidance
    ]
    names = [name for name in spec.builtins if BUILTINS[name].feature is not Feature.GOALS]
    if any(tool.background for tool in tools.values()):
        names += [name for name in names_of(Feature.TASKS) if name not in tools]
    if is_root and (spec.goals or s.spec.goals):
        names += [name for name in names_of(Feature.GOALS) if name not in tools]
    rows = [_under_rules(s, BUILTINS[name]) for name in names]
    builtins = {row.name: row for row in rows if brief.allows(row.name) or row.arguments is None}
    tools |= {name: _as_offered(s, spec, row) for name, row in builtins.items()}
    own = spec.instructions if brief.instructions is None else brief.instructions
    instructions = "\n\n".join(filter(None, [own, *guidance]))
    built = Toolset(tools, builtins, instructions)
    return _with_scripts(built, spec.scripts) if spec.scripts else built


def _under_rules(s: State, row: Builtin) -> Builtin:
    if row.before is None or s.follows(row.before[0]):
        return row
    return evolve(row, arguments=row.before[1])


def successors(s: State, spec: AgentSpec) -> list[str]:
    """Name the agents that the model of `spec` can hand off to."""
    known = {each.name for each in s.spec.walk()}
    shown = (each.name for top in (s.spec, spec) for each in walk_shown(top))
    return [name for name in dict.fromkeys(shown) if name in known]


def _with_scripts(plain: Toolset, settings: Scripts) -> Toolset:
    """Give `run_script` its stubs, and take off offer the tools that only it may call."""
    for_scripts = {name: tool for name, tool in plain.tools.items() if suits(settings, name)}
    reserved = {name for name in for_scripts if settings.reserves(name)}
    tools = {name: tool for name, tool in plain.tools.items() if name not in reserved}
    (runner_name,) = names_of(Feature.SCRIPTS)
    if (runner := tools.get(runner_name)) is None:  # the run's brief leaves it out
        return Toolset(tools, plain.builtins, plain.instructions)
    text = runner.description + words.SCRIPT_TOOLS.format(
        calls=settings.max_calls,
        seconds=settings.max_seconds,
        stubs=stubs.for_the_model(stubs.functions(for_scripts.values()), reserved),
    )
    tools[runner.name] = evolve(runner, description=text)
    return Toolset(tools, plain.builtins, plain.instructions, for_scripts)


def suits(settings: Scripts | None, name: str) -> bool:
    """Say whether a script may call a tool. It may not end the turn, or judge the goal."""
    row = BUILTINS.get(name)
    is_fit = row is None or row.feature in (Feature.TASKS, Feature.SUBAGENTS, Feature.TIMERS)
    return is_fit and settings is not None and settings.allows(name)


def for_script(s: State, run: Run, call: ToolCall) -> ToolSpec | None:
    return toolset(s, run).for_scripts.get(call.name) if call.script_id else None


def is_withdrawn(s: State, run: Run, call: ToolCall) -> bool:
    """Say whether an override bars a call. A script need not search for a searchable tool."""
    return not (call.script_id and s.overrides[run.agent_id][call.name] == "searchable")


def may_resolve(spec: AgentSpec, call: ToolCall) -> bool:
    """Say whether a driver is to look for the tool of a call that is not on offer."""
    is_reserved = spec.scripts is not None and spec.scripts.reserves(call.name)
    return bool(call.script_id) or (spec.late_tools and not is_reserved)


def _as_offered(s: State, spec: AgentSpec, row: Builtin) -> ToolSpec:
    subagents = (
        f"- {each.name}: {each.description}".rstrip(": ") for each in shown_subagents(spec)
    )
    text = s.wording(words.TOOLS[row.name]).format(
        subagents="\n".join(subagents), agents=", ".join(successors(s, spec))
    )
    if row.arguments is None:
        return ToolSpec(
            row.name, text, spec.output_schema or {}, preflight=True, is_format=spec.native_output
        )
    return ToolSpec(row.name, text, schema(row.arguments), serial=row.serial)


def current(s: State, run: Run) -> Offer:
    """Give the offer for a run's next request, starting a generation if one is due."""
    if run.stale:
        is_change = s.archive.offers and s.follows(Rule.CHANGES_ARE_ARCHIVED)
        number = s.archive.keep_offer(toolset(s, run).offer(), run.agent_id if is_change else None)
        if number != run.offer:
            run.inherited = len(s.archive.window(run.id).messages)
            # A run that was stopped while the rules changed got no new generation then.
            s.generation += run.offer >= 0 and run.generation == s.generation
        run.offer, run.generation, run.stale = number, s.generation, False
    return s.archive.offers[run.offer]


def renew(s: State, runs: Iterable[Run]) -> None:
    s.generation += 1
    for run in runs:
        run.stale = True


def rebuild(s: State) -> None:
    """The rules have changed: start a generation for the runs whose offer they change."""
    s.toolsets.clear()
    if changed := [run for run in s.runs.values() if not run.stale and _is_outdated(s, run)]:
        renew(s, changed)


def _is_outdated(s: State, run: Run) -> bool:
    return toolset(s, run).offer() != s.archive.offers[run.offer]


def change(s: State, run: Run, request: OfferTools) -> int:
    """Change what the runs of this run's agent are offered, and give the generation."""
    offered = {tool.name: tool for tool in request.offer}
    hidden = dict.fromkeys(request.withdraw, "off") | dict.fromkeys(request.shelve, "searchable")
    builtins = BUILTIN_TOOLS | toolset(s, run).builtins.keys()
    if taken := sorted(builtins & {*offered, *hidden}):
        raise ContextError("builtin_tool", f"{taken[0]} is built in; a Policy can deny it")
    before = s.overrides.get(run.agent_id, {})
    after = before | offered | hidden
    for name in request.restore:
        after.pop(name, None)
    if after != before:
        s.overrides[run.agent_id] = after
        s.toolsets.clear()
        runs = [each for each in s.runs.values() if each.agent_id == run.agent_id]
        renew(s, runs)
        for each in runs:
            s.wake(each)  # a call that is held back may be of a tool that has gone
    return s.generation if run.stale else run.generation


def follow(s: State, spec: AgentSpec) -> None:
    """Before a new spec is learnt: update the tools that were put on offer, or drop those gone."""
    for agent in spec.walk():
        overrides = s.overrides.get(agent.name, {})
        listed = {tool.name: tool for tool in agent.tools}
        is_own = agent is spec and s.follows(Rule.RENAME_KEEPS_SETTINGS)
        old_name = s.spec.name if is_own else agent.name
        for name, old in list(overrides.items()):
            if not isinstance(old, ToolSpec):
                continue
            if new := listed.get(name):
                overrides[name] = followed(old, new)
            elif any(tool.name == name for tool in s.agents[old_name].tools):
                del overrides[name]


def followed(old: ToolSpec, new: ToolSpec) -> ToolSpec:
    """Whether a tool that was put on offer has guidance is the session's choice, not the spec's."""
    return evolve(new, guidance=old.guidance and (new.guidance or old.guidance))


def decide(s: State, run: Run, name: str) -> Decision:
    """Apply the run's own policy, and the lists of the agents that bind it."""
    if run.brief and not run.brief.allows(name):  # or a provider might still resolve it
        return Decision.DENY
    decision = s.agents[run.agent_id].policy.decide(name)
    for agent_id in run.bound_by:
        listed = s.agents[agent_id].policy.listed(name)
        if listed is Decision.DENY or (listed is Decision.ASK and decision is Decision.ALLOW):
            decision = listed
    return decision


def unknown(s: State, run: Run, name: str) -> str:
    """Say that there is no such tool, and name the nearest of those that may run."""
    text = words.UNKNOWN_TOOL.format(name=name)
    if name in (known_to := toolset(s, run)).for_scripts and name not in known_to.tools:
        return words.SCRIPTS_ONLY.format(name=name)
    if not s.follows(Rule.NEAREST_TOOLS):
        return text
    tools = [each for each in toolset(s, run).tools if each != name]
    known = {each.lower(): each for each in tools if decide(s, run, each) is not Decision.DENY}
    wanted = name[:_LONGEST].lower()
    # A name that has gained or lost a prefix is near, however long the prefix.
    around = [
        each
        for each in known
        if min(len(each), len(wanted)) > 3 and (each in wanted or wanted in each)
    ]
    nearest = list(dict.fromkeys([*get_close_matches(wanted, known), *around]))[:3]
    names = " or ".join(known[each] for each in nearest)
    return text + words.NEAREST_TOOLS.format(names=names) if names else text
