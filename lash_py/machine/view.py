"""A picture of a session at one moment, which later events do not change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

from lash_py._archive.records import Archive
from lash_py._values.history import History, view
from lash_py._values.messages import Usage
from lash_py._values.session import Goal, Question, Task, TurnInfo
from lash_py.jsonio import normalize
from lash_py.machine import spending, tree
from lash_py.machine.state import State


class View:
    """The read-only properties of a `Machine`, as they were. Any thread may read them.

    It is cheap to take, since it marks how far the archive had grown and copies none of it. So
    `tasks`, `turns` and the `history` of a run other than the root, look through the archive.
    """

    __slots__ = (
        "_archive",
        "_goal",
        "_has_unreported",
        "_inherited",
        "_length",
        "_log",
        "_questions",
        "_records",
        "_root_id",
        "_running",
        "_usage",
        "_values",
        "agent_id",
        "is_idle",
    )

    def __init__(self, s: State) -> None:
        archive = self._archive = s.archive
        log = self._log = archive.logs.get(s.root_id)
        self._records = len(archive.records)
        self._root_id = s.root_id
        self._length = len(log.messages) if log else 0
        self._running = s.tasks.copy()
        self._questions = s.open_questions()
        self._usage = s.usage.copy()
        self._inherited = s.inherited
        self._has_unreported = s.has_unreported
        self._values = s.values  # `State.set_values` replaces it, and never changes it
        self._goal = s.goal
        self.is_idle = s.is_idle
        self.agent_id = s.runs[s.root_id].agent_id

    @property
    def messages(self) -> History:
        """The root run's whole history."""
        return self.history(self._root_id)

    @property
    def turns(self) -> Sequence[TurnInfo]:
        """The root's turns that are in the conversation, oldest first."""
        return self._archive_then().turns()

    @property
    def goal(self) -> Goal | None:
        """The session's goal, if it has one."""
        return self._goal

    @property
    def tasks(self) -> Sequence[Task]:
        """All the session's tasks, in id order."""
        records = islice(self._archive.records, self._records)
        tasks = {each.id: each for each in records if type(each) is Task} | self._running
        return [tasks[task_id] for task_id in sorted(tasks, key=tree.order)]

    @property
    def questions(self) -> Sequence[Question]:
        """The open questions, oldest first."""
        return list(self._questions)

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the tools' durable state."""
        return {key: normalize(value) for key, value in self._values.items()}

    @property
    def usage(self) -> Usage:
        """The usage of every reply in the session."""
        return spending.total(self._inherited, self._usage)

    @property
    def usage_by_source(self) -> Mapping[str, Usage]:
        """Usage by agent, with `compaction` and the labels of direct completions apart."""
        return spending.by_source(self._inherited, self._usage)

    @property
    def usage_by_model(self) -> Mapping[str, Usage]:
        """Usage by the name of the model, which is empty where that was not recorded."""
        return spending.by_model(self._inherited, self._usage)

    @property
    def own_usage(self) -> Usage:
        """`usage`, less what the session inherited when it was forked."""
        return spending.total(self._usage)

    @property
    def cost(self) -> Decimal | None:
        """What `usage` cost in US dollars, or None if the cost of any reply is unknown."""
        return spending.cost(self.usage, self._has_unreported)

    def history(self, run_id: str) -> History:
        """Give the whole history of any run that the session had had; empty if there was none."""
        if run_id != self._root_id:
            return self._archive_then().history(run_id)
        return view(self._log, self._length) if self._log else History()

    def _archive_then(self) -> Archive:
        archive = Archive()
        for record in islice(self._archive.records, self._records):
            archive.add(record)
        return archive
