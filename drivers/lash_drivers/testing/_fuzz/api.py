"""`fuzz_agent`, and its account of what it reached."""

from __future__ import annotations

import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from random import Random
from typing import Any

from attrs import asdict, evolve, frozen

from lash_drivers._agent.agent import Agent, OutputT, with_stand_ins
from lash_drivers.testing._fuzz.clues import shape_of
from lash_drivers.testing._fuzz.model import GeneratedModel
from lash_drivers.testing._fuzz.plans import Like, Overrides, Planner
from lash_drivers.testing._fuzz.steps import Plan
from lash_drivers.testing._simulation.case import Case, Simulation, SimulationFailed, Trial, run
from lash_drivers.testing._simulation.faults import EVERY_FAULT, Faults, fault_name
from lash_drivers.testing._simulation.report import report
from lash_drivers.testing._simulation.script import results_of
from lash_drivers.testing._simulation.shrink import quietly, shrink
from lash_py import BUILTIN_TOOLS, ConfigError, ContentLike, ErrorKind, TaskStatus, effects

DEFAULTS: dict[str, Any] = {
    "faults": evolve(EVERY_FAULT, tool_errors=0.2, timeouts=0.2, cancels=0.05),
    "fail_on": AssertionError,
    "virtual_sleep": True,
}
_SHARE_OF_PAIRS = 0.35  # of the runs; the rest change examples at random


@frozen
class CallCounts:
    """How many of a tool's calls ended in each way."""

    succeeded: int = 0
    failed: int = 0
    denied: int = 0


@frozen
class Reach:
    """What `fuzz_agent` reached, when it found no failure. It prints as a table.

    - `runs`: how many simulations it ran.
    - `tools`: by each tool's name, how many of its calls `succeeded`, `failed` and were `denied`,
      as attributes of those names. A tool that returns a refusal as text counts as succeeding.
    - `raised`: how often tools and hooks raised each exception that is not one of lash-py's, such
      as a `KeyError`. These may be faults in your fakes.
    """

    runs: int
    tools: Mapping[str, CallCounts]
    raised: Mapping[str, int]

    def __str__(self) -> str:
        rows: list[tuple[Any, ...]] = [(f"{self.runs} runs", "succeeded", "failed", "denied")]
        rows += [(name, *asdict(calls).values()) for name, calls in self.tools.items()]
        width = max(len(row[0]) for row in rows)
        lines = [f"{name:{width}} {a:>10} {b:>7} {c:>7}" for name, a, b, c in rows]
        lines += [f"{n} time{'s' * (n != 1)}, {what}" for what, n in self.raised.items()]
        return "\n".join(lines)


def fuzz_agent(
    agent: Agent[OutputT],
    prompt: ContentLike,
    *more: ContentLike,
    check: Callable[[Simulation[OutputT]], object] | None = None,
    reset: Callable[[], object] | None = None,
    like: Like = (),
    arguments: Overrides | None = None,
    runs: int = 1000,
    seed: int = 0,
    **options: Any,
) -> Reach:
    """Simulate an agent's real tools and hooks under generated models, until a rule breaks.

    A generated model stands in for the agent's and for every sub-agent's, and cost limits are
    lifted. A failure is shrunk, and raised as `SimulationFailed`. Otherwise this gives a `Reach`,
    and warns of each tool that never succeeded.

    - `prompt`, `more`: the prompts of each run, or one list of texts. Name in them the ids that a
      user would.
    - `check`: your rules, as a function of the `Simulation`. It fails by raising or by returning
      False.
    - `reset`: puts your fakes back as they were, and is called before each run.
    - `like`: a list of recordings, or of their paths, whose calls are a starting point.
    - `arguments`: Hypothesis strategies that replace the generated values, by tool and then by
      argument: `{"refund": {"cents": st.integers(1, 99)}}`.
    - `runs`: how many simulations to try.
    - `seed`: decides all of them. Another seed tries other cases.

    The other `options` are those of `simulate`, with these differences:

    - `faults`: each run takes a few of these kinds, or none. The default has every kind, and
      `tool_errors`.
    - `moves`: each run makes some of them, perhaps twice or in another order.
    - `answer`: by default, each run either approves every question or refuses every one. None
      leaves them open.
    - `fail_on`: the default is `AssertionError`, so a failed `assert` in a tool or a hook is a
      failure. Give `Exception` to fail on any that is not one of lash-py's, as a `ToolError` is.
    - `virtual_sleep`: the default is True.

    The model starts from the calls in `like`, and from those of earlier runs that reached a new
    line or outcome. It repeats, reorders, drops and changes them, makes them in parallel or from a
    script, moves them between agents, and adds others. A run makes up to about ten calls more than
    the example that it starts from.

    Up to a third of the runs go through the pairs of tools: one is called just before the other, on
    the same things. If both succeed, they are tried in parallel. If the first makes the second
    fail, that guard is tried in a race, across a crash, and from each other agent.

    Arguments fit the schemas, with their bounds, patterns and formats. Most are ids and numbers
    from the prompts, the descriptions and earlier results, or lie just beside one. A text may be a
    whole result, and a list may grow by other ids of its kind. A word of ten characters or more
    that came from a result is used only by a run that was told it. A plain word, in a sentence or
    as a JSON key, is seldom tried unless it is in quotes.
    """
    __tracebackhide__ = True
    if type(runs) is not int or runs < 1:
        raise ConfigError("runs must be a whole number above 0")
    given = Case.of(agent, prompt, more, check=check, reset=reset, seed=seed, **DEFAULTS | options)
    planner, random = Planner(agent, like, arguments, seed), Random(f"{seed}")
    tally, places = _Tally(planner), dict[str, None]()
    for number in range(1, runs + 1):
        case = _varied(given, random, answers="answer" not in options)
        if random.random() < _SHARE_OF_PAIRS and (plan := planner.pair(random)):
            if isinstance(given.faults, Faults):
                case = evolve(case, faults=_crashes(given.faults, plan))
        else:
            plan = planner.plan(random, len(case.prompts) + random.randint(0, len(case.moves)))
            if isinstance(given.faults, Faults) and random.random() < 0.3:
                case = evolve(case, faults=_aimed(given.faults, plan, places, random))
        model = GeneratedModel(planner, plan, random.getrandbits(32))
        trial = Trial(evolve(case, agent=with_stand_ins(agent, model)), review=False)
        try:
            with quietly():
                simulation = run(trial)
        except SimulationFailed as failure:
            first, first.run = failure, number
            break
        places |= dict.fromkeys(trial.world.fate.passed)
        tally.add_errors(trial.world.raised)
        if tally.add(simulation, set(trial.world.reached)):
            planner.remember(simulation.recording)
        if not simulation.faults:
            planner.study(simulation.recording)
    else:
        return tally.reach(runs)
    shrunk = report(shrink(case, first, is_generated=True), given, sys._getframe(1))
    shrunk.run = first.run
    raise shrunk.with_traceback(None)


def _varied(case: Case, random: Random, *, answers: bool) -> Case:
    """Give a run a few kinds of fault, or none. With all at once, few runs would get far."""
    faults = case.faults
    if isinstance(faults, Faults):
        chances = {k: v for k, v in asdict(faults).items() if v and k != "limit"}
        kinds = random.sample(list(chances), min(random.choice([0, 0, 0, 1, 2, 6]), len(chances)))
        scale, limit = random.choice([0.5, 1, 2]), min(random.choice([1, 2, 4]), faults.limit)
        faults = Faults(**{each: min(chances[each] * scale, 1) for each in kinds}, limit=limit)
    moves = [each for each in case.moves for _ in range(random.choice([0, 1, 1, 1, 2]))]
    if random.random() < 0.3:
        random.shuffle(moves)
    answer = random.random() < 0.7 if answers else case.answer
    return evolve(case, seed=random.getrandbits(20), faults=faults, moves=moves, answer=answer)


def _aimed(faults: Faults, plan: Plan, places: Iterable[str], random: Random) -> tuple[str, ...]:
    """Name a fault or two at the plan's calls, most often between their work and its commit."""
    tools = [wish.call.name for step in plan for wish in step.wishes if wish.call]
    names = []
    for tool in random.sample(tools, min(random.choice([1, 1, 2]), faults.limit, len(tools))):
        own = [p for p in places if p.endswith(f" {tool}") and _chance_of(p, faults)]
        own += [p for p in own if re.match(r"tool_error|crash before \w+Finished", p)] * 4
        number = random.randint(1, tools.count(tool))
        names += [fault_name(random.choice(own), number)] if own else []
    return tuple(names)


def _crashes(faults: Faults, plan: Plan) -> tuple[str, ...]:
    """Name the crashes that the plan asks for, if crashes are allowed."""
    names, tools = [], list[str]()
    for step in plan if faults.crashes and faults.limit else ():
        tools += [wish.call.name for wish in step.wishes if wish.call]
        if step.crash:
            place = f"crash {step.crash} ToolFinished of {tools[-1]}"
            names.append(fault_name(place, tools.count(tools[-1])))
    return tuple(names)


def _chance_of(place: str, faults: Faults) -> float:
    kind = place.partition(" ")[0]
    return float(getattr(faults, "crashes" if kind == "crash" else f"{kind}s"))


class _Tally:
    def __init__(self, planner: Planner) -> None:
        self._team = planner.compiled.team
        self._offered: dict[str, None] = {}
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._reached: set[Hashable] = set()
        self._shapes: defaultdict[str, set[str]] = defaultdict(set)
        self._raised: Counter[str] = Counter()
        self._first: dict[tuple[str, type], str] = {}

    def add_errors(self, raised: Iterable[tuple[str, Exception]]) -> None:
        """Count exceptions by their work and class, under the words of the first."""
        for work, error in raised:
            words = f"{work} raised {type(error).__name__}: {str(error)[:200]}"
            self._raised[self._first.setdefault((work, type(error)), words)] += 1

    def add(self, simulation: Simulation[Any], reached: set[Hashable]) -> bool:
        """Count a run's calls, and say whether it reached a line or an outcome that is new."""
        before = ""
        for name, ending, text in self._endings(simulation):
            self._counts[name][ending] += 1
            if len(self._shapes[name]) < 8:  # async tools' lines are not seen, but their texts are
                self._shapes[name].add(shape := shape_of(text[:12]))
                reached.add((name, shape))
            reached.add((before, name) if ending == "succeeded" else (name, ending))
            before = name if ending == "succeeded" else before
        is_new = not reached <= self._reached
        self._reached |= reached
        return is_new

    def _endings(self, simulation: Simulation[Any]) -> Iterator[tuple[str, str, str]]:
        background = set()
        for entry in simulation.recording.entries:
            for effect in entry.effects:
                if isinstance(effect, effects.CallModel):
                    names = (each.name for each in effect.request.tools)
                    self._offered |= {each: None for each in names if each not in BUILTIN_TOOLS}
        for task in simulation.machine.tasks:
            if task.background and task.call:  # the call's own result says only that it began
                background.add(task.call.id)
                is_well = task.status in (TaskStatus.COMPLETED, TaskStatus.RUNNING)
                yield task.call.name, "succeeded" if is_well else "failed", ""
        for result in results_of(simulation.recording):
            if result.call_id not in background:
                ending = {None: "succeeded", ErrorKind.DENIED: "denied"}.get(result.error, "failed")
                yield result.name, ending, result.text

    def reach(self, runs: int) -> Reach:
        listed = [m.catalog.manifests() for m in self._team.values() if not m.catalog.dynamic]
        own = dict.fromkeys([*(tool.name for each in listed for tool in each), *self._offered])
        tools = {name: CallCounts(**self._counts[name]) for name in [*own, *sorted(self._counts)]}
        for name in own:
            if not (calls := tools[name]).succeeded:
                raised = (words for (work, _), words in self._first.items() if work == name)
                why = next(raised, "show one in like=, or give its arguments=")
                warnings.warn(
                    f"no call of {name!r} succeeded in {runs} runs ({calls.failed} failed, "
                    f"{calls.denied} denied): {why}",
                    stacklevel=3,
                )
        return Reach(runs, tools, dict(self._raised.most_common()))
