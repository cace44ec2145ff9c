"""What can be read of a session, whoever runs it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Generic, TypeVar

from lash_drivers._agent.agent import OutputT
from lash_py import (
    Goal,
    History,
    Machine,
    Question,
    Task,
    TurnInfo,
    Usage,
    journal,
    jsonio,
)

T = TypeVar("T")

Visible = Machine | journal.View


class SessionView(ABC, Generic[OutputT]):
    """What can be read of a session. Each property is as of the last commit."""

    @abstractmethod
    def _look(self, fn: Callable[[Machine], T]) -> T: ...

    def _see(self, fn: Callable[[Visible], T]) -> T:
        """Do as `_look`, where the machine may be ahead of what has been committed."""
        return self._look(fn)

    @abstractmethod
    def _identity(self) -> tuple[str, Mapping[str, Any]]:
        """Give the session's id and metadata."""

    @property
    def id(self) -> str:
        """The session's id."""
        return self._identity()[0]

    @property
    def metadata(self) -> Mapping[str, Any]:
        """A copy of the JSON that the session was made with."""
        copy: dict[str, Any] = jsonio.normalize(self._identity()[1])
        return copy

    @property
    def messages(self) -> History:
        """The root run's whole history, with the messages that a summary has replaced.

        In async code, await `refresh(history=True)` before you read those.
        """
        return self._see(lambda machine: machine.messages)

    @property
    def turns(self) -> Sequence[TurnInfo]:
        """The root's turns that are in the conversation, oldest first.

        In async code, await `refresh(history=True)` first.
        """
        return self._see(lambda machine: machine.turns)

    @property
    def agent_id(self) -> str:
        """The name of the agent that has the conversation, which a hand-off changes."""
        return self._see(lambda machine: machine.agent_id)

    @property
    def goal(self) -> Goal | None:
        """The goal, if there is one."""
        return self._see(lambda machine: machine.goal)

    @property
    def tasks(self) -> Sequence[Task]:
        """All the tasks and delegations, in id order.

        In async code, await `refresh(history=True)` first.
        """
        return self._see(lambda machine: machine.tasks)

    @property
    def questions(self) -> Sequence[Question]:
        """The open questions, oldest first."""
        return self._see(lambda machine: machine.questions)

    @property
    def state(self) -> Mapping[str, Any]:
        """A copy of the tools' durable state."""
        return self._see(lambda machine: machine.state)

    @property
    def usage(self) -> Usage:
        """The usage of every reply in the session."""
        return self._see(lambda machine: machine.usage)

    @property
    def usage_by_source(self) -> Mapping[str, Usage]:
        """Usage by agent, with `compaction` and the labels of direct completions apart."""
        return self._see(lambda machine: machine.usage_by_source)

    @property
    def usage_by_model(self) -> Mapping[str, Usage]:
        """Usage by the name of the model, which is empty where that was not recorded."""
        return self._see(lambda machine: machine.usage_by_model)

    @property
    def own_usage(self) -> Usage:
        """`usage`, less what a fork inherited. Add this up over sessions to count nothing twice."""
        return self._see(lambda machine: machine.own_usage)

    @property
    def cost(self) -> Decimal | None:
        """What `usage` cost in US dollars, or None if the cost of any reply is unknown."""
        return self._see(lambda machine: machine.cost)

    @property
    def is_idle(self) -> bool:
        """Whether there is no turn, question or running task, daemons aside."""
        return self._see(lambda machine: machine.is_idle)

    def history(self, run_id: str) -> History:
        """Give the whole history of any run, such as a sub-agent's. An unknown run has none.

        In async code, await `refresh(history=True)` first.
        """
        return self._see(lambda machine: machine.history(run_id))

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"
