"""What a driver does with an answer before the machine gets it: mark it, check it and date it.

Whether it is in time goes by when it was given, and not by when it is taken.
"""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from lash_drivers._schema.problems import Mismatch, listed
from lash_drivers._schema.validator import Validator
from lash_drivers._stored.ids import new_nonce
from lash_py import Approve, Machine, ProtocolError, Question, QuestionKind, Refuse, Rule, events


def marked(event: events.Answered, machine: Machine) -> events.Answered:
    """Give an answer a nonce, unless the first release may take it, which would throw it away."""
    if not machine.follows(Rule.QUESTIONS_ARE_DATED):
        return event
    return evolve(event, nonce=new_nonce())


def check_fits(questions: Iterable[Question], event: events.Answered) -> None:
    """Raise unless an external call's result fits the schema that its tool declared, if any."""
    question = next((each for each in questions if each.id == event.question_id), None)
    if question is None or question.kind is not QuestionKind.EXTERNAL or not question.schema:
        return
    if isinstance(event.value, Approve | Refuse):
        return
    if isinstance(event.value, tuple):
        raise ProtocolError(f"question {question.id} takes JSON that fits its schema, not parts")
    try:
        Validator(question.schema, f"question {question.id}").check(event.value)
    except Mismatch as error:
        lines = [f"question {question.id} takes another answer:", *listed(error, "the answer")]
        raise ProtocolError("\n".join(lines)) from None


def dated(questions: Iterable[Question], event: events.Answered, now: float) -> events.Answered:
    """Note the time on an answer, if its question expires."""
    if event.at is None and _expiry(questions, event) is not None:
        return evolve(event, at=now)
    return event


def has_expired(questions: Iterable[Question], event: events.Answered, now: float) -> bool:
    """Say whether an answer comes too late for a question whose alarm nobody has rung."""
    expiry = _expiry(questions, event)
    return expiry is not None and expiry <= (now if event.at is None else event.at)


def _expiry(questions: Iterable[Question], event: events.Answered) -> float | None:
    return next((each.expires_at for each in questions if each.id == event.question_id), None)
