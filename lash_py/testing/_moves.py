"""What can happen next to a session: the one generator behind walks, Hypothesis and `explore`.

It reads only what any driver can see of a machine, and keeps no state of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from attrs import evolve

from lash_py import effects, events, requests
from lash_py._errors import ProtocolError
from lash_py._values.builtins import BUILTIN_TOOLS
from lash_py._values.messages import (
    AssistantMessage,
    ErrorKind,
    Notice,
    ToolCall,
    ToolResult,
    UserMessage,
)
from lash_py._values.model import Delta, DeltaKind, ModelRequest, ToolChoice
from lash_py._values.rules import FIRST
from lash_py._values.session import GoalStatus, Question, QuestionKind, Task, TaskStatus
from lash_py._values.spec import ToolSpec
from lash_py._values.verdicts import (
    Allow,
    Approve,
    Deny,
    NeedsApproval,
    Output,
    Refuse,
    Verdict,
    Writes,
)
from lash_py.machine import Machine
from lash_py.testing import _values as values
from lash_py.testing._dice import Dice

Awaited: TypeAlias = effects.Effect | Question | Task
NEEDS_ANSWER = (
    effects.CallModel
    | effects.CallTool
    | effects.Check
    | effects.RunScript
    | effects.SpawnTask
    | effects.StartTimer
)


def awaited(machine: Machine) -> list[Awaited]:
    """List all that the session waits for: effects, questions and outside work, timers last."""
    outside = [task for task in _running(machine) if task.outside]
    everything = [*machine.pending, *machine.questions, *outside]
    everything.sort(key=lambda each: type(each) is effects.StartTimer)
    return everything if machine.due_at is None else [*everything, effects.SetAlarm(machine.due_at)]


def _running(machine: Machine) -> list[Task]:
    return [task for task in machine.tasks if task.status is TaskStatus.RUNNING]


def _tasks_of(machine: Machine, run_id: str) -> list[Task]:
    run = machine.run(run_id)
    node = run and (run.task_id or run.id)
    return [task for task in machine.tasks if task.owner == node]


def an_answer(dice: Dice, machine: Machine, to: Awaited) -> events.Event:
    """Answer one of the things that `awaited` lists."""
    match to:
        case effects.CallModel(request=request):
            if dice.chance(0.1 if request.attempt == 1 else 0.3):
                return events.ModelFailed(to.id, values.a_model_error(dice))
            tasks = _tasks_of(machine, request.run_id)
            return events.ModelReplied(to.id, values.a_reply(dice, request, tasks))
        case effects.CallTool():
            if dice.chance(0.25):
                return events.ToolFailed(to.id, "it broke", **_a_failure(dice))
            content = values.some_content(dice, "ok")
            output = Output({"n": 1}) if dice.chance(0.04) else None
            writes, is_json = _some_writes(dice), bool(to.call.script_id) and dice.chance(0.5)
            return events.ToolFinished(
                to.id, content, writes=writes, output=output, is_json=is_json
            )
        case effects.Check():
            return _a_check(dice, to)
        case effects.RunScript():
            return _a_waking(dice, machine, to)
        case effects.StartTimer():
            return events.TimerFired(to.id)
        case effects.SetAlarm(at=float(at)):
            return events.AlarmRang(at)
        case Question():
            given = to.expires_at and dice.pick([None, to.asked_at, to.expires_at])
            return events.Answered(to.id, _a_decision(dice, to), at=given)
        case effects.SpawnTask(task=task) | (Task() as task):
            if dice.chance(0.3):
                in_doubt = bool(task.call and task.call.script_id) and dice.chance(0.5)
                return events.TaskFailed(task.id, "it broke", in_doubt=in_doubt, **_a_failure(dice))
            result = dice.pick(["ok", None, {"rows": [1, 2]}, "long " * 300])
            return events.TaskFinished(task.id, result, writes=_some_writes(dice))
    raise ValueError(f"{to!r} takes no answer")


def _a_waking(dice: Dice, machine: Machine, to: effects.RunScript) -> events.ScriptRan:
    """Have a script end, fail, or wait for more. It may ask for anything, as a driver's could."""
    script, printed = machine.script(to.script_id), values.a_text(dice, "")
    is_first = not (script and script.wakings)
    match dice.weighted((1, "ends"), (0.5, "fails"), (10 if is_first else 4, "waits")):
        case "ends":
            return events.ScriptRan(to.id, value="ok", printed=printed, writes=_some_writes(dice))
        case "fails":
            return events.ScriptRan(to.id, error="it broke", printed=printed)
    tools, tasks = script.tools if script else (), _tasks_of(machine, to.run_id)
    calls = [
        dice.pick([0.0, 2.0, 3600.0]) if dice.chance(0.12) else values.a_call(dice, tools, tasks)
        for _ in range(dice.pick([1, 2, 4] if is_first else [0, 0, 1, 3]))
    ]
    return events.ScriptRan(to.id, calls, printed=printed)


def _a_failure(dice: Dice) -> dict[str, Any]:
    return {
        "retryable": dice.chance(0.7),
        "retry_after": dice.pick([None, 1.5]),
        "traceback": dice.pick(["", "Traceback"]),
    }


def _some_writes(dice: Dice) -> Writes | None:
    writes = Writes({"cart": [1]}), Writes({"n": 2}, removed=["cart"])
    return dice.pick(writes) if dice.chance(0.15) else None


def _a_check(dice: Dice, check: effects.Check) -> events.Checked:
    verdicts: list[tuple[float, Verdict]] = [(12, Allow()), (1, Deny("no")), (1, Deny())]
    tool = output = arguments = None
    text = revision = None
    verdicts += [(0.4, Deny("never", final=True))]
    if isinstance(subject := check.subject, UserMessage):
        verdicts += [(2, Allow(prompt=f"{subject.text}!")), (2, Allow(notice="Mind the rules."))]
    elif isinstance(subject, ToolCall):
        verdicts += [(3, NeedsApproval("Sure?")), (1, Deny("no", kind=ErrorKind.INVALID_ARGUMENTS))]
        if not check.offered and dice.chance(0.8):
            tool = _a_late_tool(dice, subject.name)
        if subject.name == "finish" and dice.chance(0.5):
            output = Output({"n": 2})
        elif subject.name not in BUILTIN_TOOLS and dice.chance(0.1):
            arguments = '{"mended":true}'
    elif isinstance(subject, ModelRequest):
        verdicts += [(30, Allow())]
        revision = check.revise(_a_change(dice, subject))
    elif isinstance(subject, AssistantMessage):
        output = Output({"n": 3}, exact=dice.pick([None, [3]])) if dice.chance(0.7) else None
    else:
        verdicts += [(4, Deny("mend it"))]
        if dice.chance(0.2):
            text, output = "replaced", dice.pick([None, Output({"n": 4})])
    verdict, writes = dice.weighted(*verdicts), _some_writes(dice)
    return events.Checked(
        check.id,
        verdict,
        tool=tool,
        output=output,
        writes=writes,
        arguments=arguments,
        text=text,
        revision=revision,
    )


def _a_change(dice: Dice, request: ModelRequest) -> ModelRequest:
    """Change a request as a hook might, and now and then so that it cannot be sent."""
    messages = list(request.messages)
    prompts = [place for place, each in enumerate(messages) if isinstance(each, UserMessage)]
    cleared = [ToolResult(m.call_id, "gone") if isinstance(m, ToolResult) else m for m in messages]
    options: list[tuple[float, dict[str, Any]]] = [
        (4, {}),
        (3, {"messages": cleared[:-2] + messages[-2:]}),
        (2, {"messages": messages[max(prompts, default=0) :]}),
        (1, {"messages": [*messages, Notice("It is late.")]}),
        (1, {"instructions": f"{request.instructions}\nBe kind.", "tools": request.tools[1:]}),
        (0.5, {"tool_choice": ToolChoice.NONE}),
        (0.5, {"messages": messages[:-1]}),
    ]
    return request.replace(**dice.weighted(*options))


def _a_late_tool(dice: Dice, name: str) -> ToolSpec | None:
    return evolve(dice.pick(values.TOOLS), name=name) if name == "late" else None


def _a_decision(dice: Dice, question: Question) -> Any:
    if question.kind is QuestionKind.RECOVERY:
        return not dice.chance(0.3)
    if question.kind is QuestionKind.EXTERNAL:
        return dice.pick(["ok", {"n": 1}, False, Refuse("no")])
    fuller = Refuse("no"), Approve(remember=True), Approve(arguments={"edited": True})
    return dice.pick([True, True, True, True, False, *fuller, Approve(remember=True, exact=True)])


def a_request(dice: Dice, machine: Machine, ticket: int) -> events.Event | None:
    """Have a running tool, hook or task ask something of its context."""
    askers = [
        each
        for each in machine.pending
        if isinstance(each, effects.CallTool | effects.Check | effects.SpawnTask)
    ]
    if not askers:
        return None
    asker = dice.pick(askers)
    tasks = _tasks_of(machine, asker.run_id)
    if isinstance(asker, effects.SpawnTask):
        asker_id: int | str = asker.task.id
        tasks = [task for task in machine.tasks if task.parent == asker_id]
    else:
        asker_id = asker.id
    agents = [agent.name for agent in machine.spec.walk()]
    return events.Requested(asker_id, _what_to_ask(dice, tasks, agents), ticket=ticket)


def _what_to_ask(dice: Dice, tasks: Sequence[Task], agents: Sequence[str]) -> requests.Request:
    runs = [task for task in tasks if task.agent_id and task.status is TaskStatus.RUNNING]
    task, run = values.a_task_name(dice, tasks), values.a_task_name(dice, runs or tasks)
    name, agent_id = dice.pick(values.TASK_NAMES), dice.pick([*agents, *agents, "stranger"])
    some_task, some_run = 2 if tasks else 0.2, 2 if runs else 0.2
    keep, heir = [task, run][: dice.below(3)], dice.pick([None, agent_id])
    allowed = dice.some(["read", "pay", "late", "consult", "continue_as", "run_script"])
    options: list[tuple[float, requests.Request]] = [
        (3, requests.Complete([UserMessage("classify this")])),
        (5, requests.Spawn(name=name, daemon=dice.chance(0.15), outside=dice.chance(0.2))),
        (4, requests.StartRun(agent_id, "help", name=name, fork_context=dice.chance(0.2))),
        (1, requests.Schedule("look", name=name, **_when(dice))),
        (1.5, requests.StartRun(agent_id, "help", instructions="Be kind.", tools=allowed)),
        (0.5, requests.Complete([UserMessage("and this")], model_index=1)),
        (0.7, requests.HandOff(dice.pick(["", "a note"]), agent_id=heir, keep=keep, history=True)),
        (some_task * 1.5, requests.AwaitTask(task)),
        (some_task / 2, requests.Cancel(task)),
        (some_run * 2, requests.AwaitTurn(run)),
        (some_run, requests.PromptRun(run, "and then")),
        (some_run / 2, requests.CloseRun(run)),
        (0.7, requests.OfferTools(offer=[evolve(dice.pick(values.TOOLS), name="late")])),
        (0.5, requests.OfferTools(withdraw=[dice.pick(["late", "read", "pay", "finish"])])),
        (0.2, requests.OfferTools(shelve=["late", "write"])),
        (0.3, requests.OfferTools(restore=["late", "read", "pay"])),
        (0.4, requests.Cancel()),
        (1, requests.HandOff("carry on", agent_id=heir, keep=keep, writes=_some_writes(dice))),
    ]
    return dice.weighted(*options)


def _when(dice: Dice) -> dict[str, Any]:
    times: list[dict[str, Any]] = [{"after": 30}, {"after": 0}, {"at": 50}, {"every": 60}]
    return dice.pick([*times, {"at": -5, "every": 90}, {"every": 1}]) | {"daemon": dice.chance(0.2)}


def some_news(dice: Dice, machine: Machine) -> events.Event | None:
    """Stream a piece of a reply, or report progress."""
    news: list[events.Event] = []
    for each in machine.pending:
        if isinstance(each, effects.CallModel):
            kind = dice.pick([DeltaKind.ANSWER, DeltaKind.ANSWER, DeltaKind.THINKING])
            news.append(events.ModelStreamed(each.id, Delta("so ", kind=kind)))
            if dice.chance(0.5) and (usage := values.a_usage(dice)):
                news.append(events.ModelStreamed(each.id, Delta(""), usage=usage))
        elif isinstance(each, effects.CallTool | effects.Check):
            news.append(events.ToolProgressed(each.id, "working"))
    for task in _running(machine):
        news.append(events.ToolProgressed(task.id, "halfway"))
        news.append(events.TaskReported(task.id, "found one", notify=dice.chance(0.5)))
    return dice.pick(news) if news else None


def an_input(dice: Dice, number: int) -> events.Event:
    """Make a prompt, a steer, a trigger, a reminder, a resume, a retry or a request to compact."""
    key = None if dice.chance(0.2) else f"k{number}"
    inputs = {"user": number} if dice.chance(0.15) else None
    content = values.some_content(dice, f"prompt {number}")
    options: list[tuple[float, events.Event]] = [
        (8, events.Prompted(content, key=key, inputs=inputs)),
        (4, events.Prompted(content, key=key, inputs=inputs, steer=True)),
        (2, events.Triggered(f"trigger {number}")),
        (2, events.Resumed(key=key)),
        (3, events.RetryRequested(key=key)),
        (2, events.Scheduled(f"reminder {number}", **_when(dice))),
        (1.5, events.CompactionRequested(key=key)),
    ]
    return dice.weighted(*options)


def a_cancel(dice: Dice, machine: Machine, keys: Sequence[str]) -> events.Event:
    tasks = _running(machine) if not dice.chance(0.2) else machine.tasks
    options: list[tuple[float, events.Event]] = [
        (2, events.TurnCancelled()),
        (2, events.TurnCancelled(keep_tasks=True)),
        (4 if keys else 0.5, events.TurnCancelled(key=dice.pick([*keys, *keys, "k1"]))),
    ]
    if turns := machine.turns:
        turn = dice.pick([-1, -2, dice.pick(turns).number, 1 + dice.below(turns[-1].number)])
        rewind = events.RewindRequested(turn, key=dice.pick([None, None, f"w{turn}"]))
        options += [(5, rewind)] * accepts(machine, rewind)
    if tasks:
        options.append((5, events.TaskCancelled(dice.pick(tasks).id, quiet=dice.chance(0.3))))
    return dice.weighted(*options)


def a_goal_edit(dice: Dice, machine: Machine) -> events.Event:
    """Set, edit or clear the goal. The machine may refuse an edit."""
    goal, budget = machine.goal, dice.pick([None, 40, 150, 600])
    money = dice.pick([None, None, "0.1", "0.5"])
    if goal is None or dice.chance(0.15):
        return events.GoalSet("finish the work", token_budget=budget, cost_budget=money)
    options: list[tuple[float, events.Event]] = [
        (3, events.GoalEdited(status=GoalStatus.ACTIVE, token_budget=goal.tokens_used + 100)),
        (3, events.GoalEdited(status=dice.pick(list(GoalStatus)))),
        (2, events.GoalEdited(objective=f"{goal.objective[:40]}.", expected_goal_id=goal.goal_id)),
        (2, events.GoalEdited(token_budget=budget, unlimited=budget is None)),
        (1, events.GoalEdited(cost_budget=money, unlimited_cost=money is None)),
        (1, events.GoalCleared()),
    ]
    return dice.weighted(*options)


def a_new_spec(dice: Dice, machine: Machine, *, free: bool) -> events.Configured:
    """Change the instructions, or where the spec is `free` to change, anything."""
    spec = machine.spec
    match dice.below(6) if free else 0:
        case 0:
            spec = evolve(spec, instructions=dice.pick(["Be exact.", spec.instructions]))
        case 1:
            spec = evolve(spec, limits=values.some_limits(dice))
        case 2:
            spec = evolve(spec, tools=dice.some(values.TOOLS, 0.6))
        case _:
            spec = values.a_spec(dice, dice.pick(["agent", "agent", "renamed"]))
    return events.Configured(spec)


def a_recovery(dice: Dice, machine: Machine) -> events.Recovered:
    """Lose every executor, or as in somebody's own host, only some."""
    crashed = dice.chance(0.7)
    if not dice.chance(0.35):
        return events.Recovered(crashed=crashed)
    tasks = [task for task in machine.tasks if dice.chance(0.6 if task.ended_at is None else 0.1)]
    if dice.chance(0.2):
        parent = values.a_task_name(dice, tasks)
        tasks.append(Task(dice.pick(["elsewhere", "t90"]), parent=parent))
    statuses = [TaskStatus.RUNNING] * 8 + list(TaskStatus)
    live = tuple(evolve(task, status=dice.pick(statuses)) for task in tasks)
    return events.Recovered(live, crashed=crashed)


def some_unstarted(dice: Dice, machine: Machine) -> events.Unstarted:
    """Say of some pending work, and of some that is not, that it never began."""
    ids = [
        e.task.id if type(e) is effects.SpawnTask else getattr(e, "id", 0) for e in machine.pending
    ]
    return events.Unstarted(dice.some([*ids, 1, "t1"], 0.6))


def a_wrong_event(dice: Dice, machine: Machine) -> events.Event:
    """Make an event that could never be right."""
    wrong: list[events.Event] = [
        events.ToolFinished(10**9, "ok"),
        events.TimerFired(0),
        events.ToolProgressed("no such task", "working"),
        events.TaskFinished("no such task"),
        events.TaskCancelled("no such task"),
        events.Answered("q999999", True),
        events.Answered("recover-t999999-1", True),
        events.Answered("nonsense", True),
        events.GoalSet(" "),
        events.GoalSet("work", token_budget=0),
        events.GoalEdited(expected_goal_id="no such goal"),
        events.Salvaged(1),
        events.Recovered((Task("r1"),)),
    ]
    wrong += [events.RulesChanged(older) for older in range(FIRST, machine.rules)]
    pointed: list[events.Event] = []
    for each in awaited(machine):
        if isinstance(each, Question):
            value = Approve() if each.kind is QuestionKind.EXTERNAL else "no"
            pointed.append(events.Answered(each.id, value))
        elif isinstance(each, effects.Check) and not isinstance(each.subject, ToolCall):
            pointed.append(events.Checked(each.id, NeedsApproval()))
        elif isinstance(each, effects.CallModel | effects.CallTool | effects.Check):
            pointed.append(events.TimerFired(each.id))
    pointed += [
        events.TaskFinished(task.id) for task in machine.tasks if task.run_id or task.reminder
    ]
    return dice.pick(pointed if pointed and dice.chance(0.6) else wrong)


def any_event(dice: Dice, machine: Machine) -> events.Event:
    """Make an event that the machine accepts, for a caller that keeps no record of its own."""
    waiting, number = awaited(machine), dice.below(256)
    options: list[tuple[float, Callable[[], events.Event | None]]] = [
        (12 * bool(waiting), lambda: an_answer(dice, machine, dice.pick(waiting))),
        (3, lambda: an_input(dice, number)),
        (3, lambda: a_request(dice, machine, number)),
        (1, lambda: some_news(dice, machine)),
        (1, lambda: a_goal_edit(dice, machine)),
        (1, lambda: a_cancel(dice, machine, ())),
        (1, lambda: a_recovery(dice, machine)),
        (0.3, lambda: some_unstarted(dice, machine)),
        (0.2, events.RulesChanged),
    ]
    event = dice.weighted(*options)()
    return event if event and accepts(machine, event) else events.Prompted(f"prompt {number}")


def accepts(machine: Machine, event: events.Event) -> bool:
    """Say whether the machine takes an event. Few kinds of generated event may be refused."""
    try:
        machine.validate(event)
    except ProtocolError:
        if isinstance(
            event,
            events.Triggered
            | events.Scheduled
            | events.GoalEdited
            | events.RewindRequested
            | events.RulesChanged,
        ):
            return False
        raise
    return True
