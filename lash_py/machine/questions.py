"""Asking the host, and applying its answers."""

from __future__ import annotations

import json
import re
from typing import Any

from attrs import evolve

from lash_py._errors import ContextError, ProtocolError
from lash_py._values.messages import ErrorKind, NoticeKind, ToolCall
from lash_py._values.rules import Rule
from lash_py._values.session import Question, QuestionKind, Task
from lash_py._values.verdicts import Approve, Refuse
from lash_py.effects import Ask
from lash_py.events import Answered
from lash_py.jsonio import dumps_text
from lash_py.machine import delegation, goals, results, tasks, words
from lash_py.machine.records import Holder, OpenQuestion, Run, Urgency
from lash_py.machine.state import State
from lash_py.machine.transitions import CallStatus

_ID = re.compile(r"q([1-9][0-9]{0,17})|recover-(.+)-([1-9][0-9]{0,17})")


def ask_about_call(s: State, run: Run, index: int, kind: QuestionKind) -> None:
    batch = results.batch_of(run)
    call = batch.calls[index]
    s.question_count += 1
    call.move(CallStatus.ASKING)
    call.question_id = f"q{s.question_count}"
    batch.asking += 1
    if kind is QuestionKind.EXTERNAL:
        text = f"What is the result of {call.call.name}?"
    else:
        text = call.concern or f"May {call.call.name} run?"
    question = Question(
        call.question_id, kind=kind, text=text, call=call.call, run_id=run.id, agent_id=run.agent_id
    )
    if kind is QuestionKind.EXTERNAL and call.tool is not None:
        question = evolve(question, schema=call.tool.result_schema)
    asked = OpenQuestion(_dated(s, question), run.id, index=index)
    if kind is QuestionKind.APPROVAL and (seconds := _time_to_answer(s, run)) is not None:
        asked.question = evolve(asked.question, expires_at=s.now + seconds)
        asked.alarm = s.start_alarm(s.now + seconds, Holder.QUESTION, question.id)
    _ask(s, run, asked)


def _time_to_answer(s: State, run: Run) -> float | None:
    """Give the shortest that the run's own policy, or one that binds it, allows."""
    policies = [s.agents[agent_id].policy for agent_id in (run.agent_id, *run.bound_by)]
    return min(filter(None, [each.expires_after for each in policies]), default=None)


def expire(s: State, asked: OpenQuestion) -> None:
    results.settle(s, s.runs[asked.run_id], asked.index, words.EXPIRED, ErrorKind.DENIED)


def ask_about_orphan(s: State, owner: Run, task: Task) -> None:
    question = Question(
        delegation.recovery_id(task),
        kind=QuestionKind.RECOVERY,
        text=f"Run {task.id} of the agent {task.agent_id} was interrupted by a restart. Resume it?",
        run_id=task.id,
        agent_id=task.agent_id or "",
    )
    _ask(s, owner, OpenQuestion(_dated(s, question), owner.id, task_id=task.id))


def _dated(s: State, question: Question) -> Question:
    return evolve(question, asked_at=s.now) if s.follows(Rule.QUESTIONS_ARE_DATED) else question


def _ask(s: State, run: Run, open_question: OpenQuestion) -> None:
    s.add_question(open_question)
    s.out.append(Ask(open_question.question))
    s.publish(run, open_question.question)


def check_answer(s: State, event: Answered) -> None:
    open_question = s.questions.get(event.question_id)
    if open_question is None:
        if not _was_asked(s, event.question_id):
            known = ", ".join(s.questions) or "none"
            raise ProtocolError(f"no question {event.question_id!r} was asked; open ones: {known}")
        return
    kind, value = open_question.question.kind, event.value
    if kind is QuestionKind.APPROVAL and not isinstance(value, bool | Approve | Refuse):
        wanted = "True, False, an Approve or a Refuse"
    elif kind is QuestionKind.RECOVERY and not isinstance(value, bool):
        wanted = "True or False"
    elif kind is QuestionKind.EXTERNAL and isinstance(value, Approve):
        wanted = "the call's result, or a Refuse"
    else:
        return
    raise ProtocolError(f"question {event.question_id} takes {wanted}, not {value!r:.80}")


def _was_asked(s: State, question_id: str) -> bool:
    match = _ID.fullmatch(question_id)
    if match is None:
        return False
    if match[1]:
        return int(match[1]) <= s.question_count
    task = s.task(match[2])
    return task is not None and task.agent_id is not None and int(match[3]) <= task.launches


def on_answered(s: State, event: Answered) -> None:
    open_question = s.questions[event.question_id]
    expires_at, given_at = open_question.question.expires_at, event.at
    # If nobody was up to ring its alarm, a question is still open after its time.
    if expires_at is not None and expires_at <= (s.now if given_at is None else given_at):
        expire(s, open_question)
        return
    run, index, value = s.runs[open_question.run_id], open_question.index, event.value
    kind = open_question.question.kind
    if kind is QuestionKind.RECOVERY:
        s.drop_question(event.question_id)
        decide_orphan(s, run, s.archive.tasks[open_question.task_id], resume=value)
    elif isinstance(value, Refuse):
        refuse(s, run, index, value.reason)
    elif kind is QuestionKind.EXTERNAL:
        goals.note_progress(s)
        results.settle(s, run, index, _as_content(value), None, not isinstance(value, str))
    elif value is False:
        refuse(s, run, index, "")
    else:
        _approve(s, run, index, Approve() if value is True else value)


def _as_content(value: Any) -> Any:
    return value if isinstance(value, str | tuple) else dumps_text(value)


def refuse(s: State, run: Run, index: int, reason: str) -> None:
    text = words.REFUSED_WITH_REASON.format(reason=reason) if reason else words.REFUSED
    results.settle(s, run, index, text, ErrorKind.DENIED)


def _approve(s: State, run: Run, index: int, answer: Approve) -> None:
    batch = results.batch_of(run)
    call = batch.calls[index]
    results.close_question(s, batch, index)
    call.approved = True
    if answer.arguments is not None:
        call.call = evolve(call.call, arguments=dumps_text(answer.arguments))
        call.checked, call.edited = 0, True
        if s.follows(Rule.TURNS_ARE_MARKED):  # a rewind returns the call as it ran
            s.archive.add(call.call)
        elif notes := s.archive.marks.notes:
            notes.edited.append(call.call)
        text = words.ARGUMENTS_EDITED.format(name=call.call.name, arguments=call.call.arguments)
        s.tell(run, text, NoticeKind.INFO, Urgency.QUIET)
    if answer.remember:
        what = ToolCall(call.call.name, call.call.arguments) if answer.exact else call.call.name
        if what not in (allowed := s.allowed.setdefault(run.agent_id, [])):
            allowed.append(what)
    results.make_ready(s, run, index)


def is_remembered(s: State, run: Run, call: ToolCall) -> bool:
    """Say whether an earlier approval covers a call: one of its tool, or of its very arguments."""
    allowed = s.allowed.get(run.agent_id, ())
    alike = [each for each in allowed if isinstance(each, ToolCall) and each.name == call.name]
    return call.name in allowed or (bool(alike) and _exactly(call) in map(_exactly, alike))


def _exactly(call: ToolCall) -> str:
    """Spacing and the order of keys mean nothing. Python's `==` would take `true` for `1`."""
    return json.dumps(call.parse(), sort_keys=True)


def refuse_approvals(s: State, run: Run) -> None:
    for each in list(s.questions.values()):
        if each.run_id == run.id and each.question.kind is QuestionKind.APPROVAL:
            refuse(s, run, each.index, words.SUPERSEDED)


def decide_orphan(s: State, owner: Run, task: Task, *, resume: bool, why: str = "") -> None:
    """Resume a delegation that a crash stopped, or tell its owner that it stays stopped."""
    text = words.TASK_LEFT.format(label=tasks.label(task))
    if resume:
        try:
            delegation.resume(s, owner, task, None, foreground=False)
            return
        except ContextError as error:
            why = str(error)
    s.tell(
        owner, f"{text} ({why})" if why else text, NoticeKind.TASK, Urgency.WAKE, task_id=task.id
    )
