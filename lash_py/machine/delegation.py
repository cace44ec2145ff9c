"""Sub-agents' runs: launching, resuming and finishing them."""

from __future__ import annotations

from attrs import evolve

from lash_py._archive.records import Said
from lash_py._data.plain import from_data
from lash_py._errors import ContextError
from lash_py._values.messages import (
    AssistantMessage,
    Content,
    Message,
    Notice,
    NoticeKind,
    ToolCall,
    UserMessage,
)
from lash_py._values.rules import Rule
from lash_py._values.session import Task, TaskStatus, TurnStatus
from lash_py._values.spec import Gate
from lash_py.machine import budget, cancel, goals, tasks, tree, waiters, words
from lash_py.machine.records import Brief, Input, Run
from lash_py.machine.state import State
from lash_py.requests import AwaitTurn


def launch(
    s: State,
    owner: Run,
    parent: str,
    call: ToolCall | None,
    agent_id: str,
    prompt: Content,
    *,
    foreground: bool,
    fork_context: bool,
    name: str | None = None,
    brief: Brief | None = None,
) -> Task:
    """Start a run of `agent_id`, or raise `ContextError` with nothing changed."""
    if owner.depth >= (limit := s.spec.limits.max_depth):
        raise ContextError("too_deep", f"delegation may go at most {limit} deep; do the work here")
    _check_budget(s, owner, foreground)
    task = tasks.draft(s, owner, parent, call, name)
    run = Run(task.id, agent_id, task.id, owner.depth + 1, bound_by(owner, agent_id), brief=brief)
    if fork_context:
        for message in s.archive.window(owner.id).messages:
            if visible := _visible(message):
                s.archive.add(Said(visible, run.id))
    _enter(s, owner, run, foreground)
    give_prompt(s, owner, run, prompt)
    return tasks.add(s, evolve(task, agent_id=agent_id, run_id=run.id))


def check_subagent(s: State, run: Run, agent_id: str) -> None:
    """Raise `ContextError` unless a tool of this run may start a run of that agent."""
    spec = s.agents[run.agent_id]
    names = [spec.name, *(each.name for each in spec.subagents)]
    if agent_id not in names:
        problem = f"no agent {agent_id!r} can be started here; these can: {', '.join(names)}"
        raise ContextError("unknown_agent", problem)


def bound_by(run: Run, agent_id: str) -> tuple[str, ...]:
    """List the agents that bind a child or successor of `run` which is `agent_id`."""
    return tuple(each for each in dict.fromkeys((*run.bound_by, run.agent_id)) if each != agent_id)


def _check_budget(s: State, owner: Run, foreground: bool) -> None:
    if not foreground and budget.is_winding_down(s, owner.turn):
        raise ContextError("budget_spent", f"nothing new can start, because {goals.why_spent(s)}")


def _visible(message: Message) -> Message | None:
    if isinstance(message, Notice):
        return message if message.kind is NoticeKind.SUMMARY else None
    if isinstance(message, UserMessage) and message.text:
        return evolve(message, content=message.text)
    if isinstance(message, AssistantMessage) and message.text:
        return AssistantMessage(message.text)
    return None


def _enter(s: State, owner: Run, run: Run, foreground: bool) -> None:
    run.foreground, run.quiet, run.stale = foreground, False, True
    run.inputs = dict(owner.turn.inputs if owner.turn else owner.inputs)
    goals.inherit(run, goals.charged_to(s, owner.turn))
    s.runs[run.id] = run
    s.wake(run)


def prompt_from(s: State, author: Run, prompt: Content) -> UserMessage:
    is_named = s.follows(Rule.PROMPTS_NAME_THEIR_AUTHOR)
    return UserMessage(prompt, author=author.agent_id if is_named else "")


def give_prompt(s: State, owner: Run, run: Run, prompt: Content) -> None:
    screened = Gate.PROMPT not in s.agents[run.agent_id].gates
    run.queue.append(Input(prompt_from(s, owner, prompt), screened=screened))
    s.wake(run)


def resume(s: State, owner: Run, task: Task, prompt: str | None, *, foreground: bool) -> Task:
    """Start a stopped delegation again, from its stored history."""
    _check_budget(s, owner, foreground)
    tasks.check_room(s, task.parent, task.name)
    if recovery_id(task) in s.questions:
        s.drop_question(recovery_id(task))
    tasks.mark_told(owner, task)
    run: Run = from_data(s.archive.parked[task.id], Run)
    run.auto_turns, run.busy, run.last = 0, 0, None
    # Its owner may have become another agent meanwhile, by a hand-off or a new spec.
    run.bound_by = tuple(dict.fromkeys((*run.bound_by, *bound_by(owner, run.agent_id))))
    _enter(s, owner, run, foreground)
    if prompt:
        give_prompt(s, owner, run, prompt)
    else:
        run.queue.append(Input(Notice(words.RESUMED)))
    running = evolve(task, status=TaskStatus.RUNNING, result=None, error=None, ended_at=None)
    return tasks.add(s, evolve(running, launches=task.launches + 1))


def can_resume(s: State, task: Task) -> bool:
    return task.status is TaskStatus.STOPPED and task.id in s.archive.parked


def recovery_id(task: Task) -> str:
    return f"recover-{task.id}-{task.launches}"


def has_failed(s: State, run: Run) -> bool:
    """Say whether a delegation must end now. A tool that holds one open may try it again."""
    failed = run.last is not None and run.last.status is TurnStatus.FAILED
    return failed and run.task_id not in s.holds


def rest(s: State, run: Run) -> None:
    """A sub-agent has nothing left to answer: finish it, once its own tasks have."""
    if run.task_id in s.holds:
        for number in waiters.on_task(s, run.task_id, AwaitTurn):
            waiters.respond(s, number, run.last)
    elif run.has_news:
        limit = s.agents[run.agent_id].limits.max_auto_turns
        finish(s, run, TaskStatus.FAILED, words.AUTO_TURN_LIMIT.format(limit=limit))
    elif not run.busy and not any(each.run_id == run.id for each in s.questions.values()):
        finish(s, run, TaskStatus.COMPLETED, run.last.reason if run.last else "")


def finish(s: State, run: Run, status: TaskStatus, error: str) -> None:
    cancel.cancel_all(s, tree.descendants(s, run.task_id), words.OWNER_ENDED)
    answer = tasks.latest_answer(s, run)
    if run.last is not None and run.last.exact is not None:
        s.tasks[run.task_id] = evolve(s.tasks[run.task_id], exact=run.last.exact)
    cancel.retire(s, run)
    if status is TaskStatus.COMPLETED:
        goals.note_progress(s)
    tasks.end(s, run.task_id, status, result=answer, error=error or None, quiet=run.quiet)
