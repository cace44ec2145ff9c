"""Going on in a successor run, with a fresh history or with the one so far."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve, frozen

from lash_py._archive.records import Carried
from lash_py._errors import ContextError
from lash_py._values.messages import Content, ErrorKind, Notice, NoticeKind, Text, UserMessage
from lash_py._values.session import Task, TurnStatus
from lash_py.machine import (
    beginnings,
    cancel,
    delegation,
    endings,
    goals,
    offers,
    tasks,
    tree,
    words,
)
from lash_py.machine.records import Brief, Input, Run
from lash_py.machine.state import State


@frozen
class Plan:
    """A hand-off that has passed every check."""

    run_id: str
    agent_id: str
    keep: list[Task]


def plan(
    s: State, run: Run, agent_id: str | None, keep: Sequence[str], *, by_model: bool = False
) -> Plan:
    """Check a hand-off, or raise `ContextError`. This changes nothing."""
    agent_id = agent_id or run.agent_id
    names = [each.name for each in s.spec.walk()]
    if by_model:
        names = offers.successors(s, s.agents[run.agent_id])
    if agent_id not in names:
        raise ContextError("unknown_agent", f"no agent {agent_id!r}; there are {', '.join(names)}")
    if run.auto_turns >= (limit := s.agents[run.agent_id].limits.max_auto_turns):
        raise ContextError("too_many_turns", words.AUTO_TURN_LIMIT.format(limit=limit))
    kept = {}
    for name in keep:
        if (task := tree.find_visible(s, run.node, name)) is None:
            raise ContextError("task_not_found", f"{name!r} is not one of the caller's tasks")
        kept[task.id] = task
    # The model may never have heard of these, so they are not its to drop.
    kept |= {t.id: t for t in tree.running_children(s, run.node) if tasks.is_hosts_reminder(t)}
    siblings = [task.name for task in kept.values() if task.name and task.id in s.tasks]
    if len(set(siblings)) < len(siblings):
        raise ContextError("name_taken", "two of the kept tasks have the same name")
    return Plan(f"r{s.run_count + 1}", agent_id, list(kept.values()))


def carry_out(s: State, run: Run, plan: Plan, prompt: Content, *, history: bool) -> None:
    turn = run.turn
    assert turn is not None
    kept = {each for task in plan.keep for each in (task.id, *tree.descendants(s, task.id))}
    endings.interrupt(s, run, ErrorKind.CANCELLED, words.HANDED_OFF)
    dropped = [each for each in tree.descendants(s, run.node) if each not in kept]
    cancel.cancel_all(s, dropped, words.HANDED_OFF)
    s.doomed = [task_id for task_id in s.doomed if task_id not in kept]
    goal_id = goals.charged_to(s, turn)
    endings.end_turn(s, run, TurnStatus.COMPLETED, reason=words.HANDED_OFF)

    s.run_count += 1
    turns_as = run.turns_by_agent
    heir = Run(
        plan.run_id,
        plan.agent_id,
        run.task_id,
        run.depth,
        delegation.bound_by(run, plan.agent_id),
        turns=turns_as.get(plan.agent_id, 0),
        turns_as=turns_as,
        auto_turns=run.auto_turns,
        queue=run.queue,
        inbox=run.inbox,
        inputs=run.inputs,
        brief=run.brief and _handed_on(run.brief, same_agent=plan.agent_id == run.agent_id),
        foreground=run.foreground,
        compact_for=run.compact_for,
    )
    goals.inherit(heir, goal_id)
    del s.runs[run.id]
    s.runs[heir.id] = heir
    if run.task_id:
        tasks.save(s, evolve(s.tasks[run.task_id], run_id=heir.id))
    else:
        s.root_id = heir.id
    _adopt(s, run, heir, plan.keep, kept)
    if history:
        s.archive.add(Carried(heir.id, run.id))
    if prompt or not history:
        heir.inbox.insert(0, Input(_opening(s, run, prompt, history=history), inputs=turn.inputs))
    begun = beginnings.begin_turn(s, heir, prompted=False)
    if s.has_cost_limit:  # or agents that pass a prompt to and fro would each spend it anew
        begun.handed_on = turn.handed_on + turn.usage
    if history:
        begun.inputs |= turn.inputs
    if not heir.task_id:
        goals.restate(s)
    tasks.restate(s, heir)
    if turn.last_reply is not None and begun.last_reply is not None:
        begun.last_reply = max(1, turn.last_reply - turn.replies)  # a wrap-up does not start again


def _handed_on(brief: Brief, *, same_agent: bool) -> Brief:
    """A run whose tools were narrowed does not get more by handing off."""
    return brief if same_agent else Brief(tools=brief.tools)


def _opening(s: State, run: Run, prompt: Content, *, history: bool) -> UserMessage | Notice:
    """After the user's own words, the model too must be able to tell whose these are."""
    if not history:
        return delegation.prompt_from(s, run, prompt)
    message = UserMessage(prompt)
    data = words.as_data("message", message.text)
    text = words.AGENT_MESSAGE.format(sender=run.agent_id, data=data)
    if files := [part for part in message.parts if not isinstance(part, Text)]:
        return delegation.prompt_from(s, run, (Text(text), *files))  # a notice holds only text
    return Notice(text, kind=NoticeKind.MESSAGE)


def _adopt(s: State, run: Run, heir: Run, keep: list[Task], kept: set[str]) -> None:
    moved = {task.id for task in keep}
    for task_id in sorted(kept, key=tree.order):
        task = s.task(task_id)
        assert task is not None
        if task.owner not in kept:  # a sub-agent that is kept keeps its own tasks
            parent = heir.node if task_id in moved else task.parent
            task = tasks.save(s, evolve(task, parent=parent, owner=heir.node))
            heir.busy += task_id in s.tasks and not task.daemon
            if child := s.run_at(task_id):
                child.foreground = False
    tree.reindex(s)
    for question_id, open_question in list(s.questions.items()):
        if open_question.run_id == run.id:
            open_question.run_id = heir.id
            if open_question.task_id not in kept:
                s.drop_question(question_id)
