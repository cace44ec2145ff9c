"""The one table of a session's jobs: which effects start one, and which stop one.

The runtimes, `Host` and `Performer` all work from it, so a feature exists once. It has no lock of
its own: its owner calls it from one thread at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from lash_drivers._base.log import log
from lash_drivers._base.waiting import Io, Signal
from lash_drivers._work import checks, observers, perform, questions, scripts
from lash_drivers._work.job import (
    Cause,
    Chore,
    Job,
    JobSession,
    Key,
    Observation,
    Perform,
    Performable,
    Spawned,
)
from lash_drivers.tools._callables import is_async
from lash_py import ContextError, LashError, Machine, Task, TaskStatus, effects, events
from lash_py.effects import Publish

_PERFORM: dict[type, Perform] = {
    effects.CallModel: perform.call_model,
    effects.CallTool: perform.call_tool,
    effects.Check: checks.check,
    effects.RunScript: scripts.run_script,
}


class JobTable:
    """Effects are first noted, and their jobs start and stop together at the next `flush`.

    So a job that is aborted by the same batch of events that caused it never starts.
    """

    def __init__(self, session: JobSession) -> None:
        self.jobs: dict[Key, Job] = {}
        self.observers: list[Job] = []
        self._session = session
        self._starting: list[Job] = []
        self._stopping: list[Job] = []
        self._questions: set[str] = set()  # those that `on_question` is answering
        self._tickets: dict[int, tuple[Signal[Any], Spawned | None]] = {}
        self._ticket_count = 0
        self._spawned: dict[str, Spawned] = {}
        self._on_cancel: dict[str, Callable[[], Any]] = {}  # of outside tasks that still run
        self._shown: tuple[str, ...] = ()  # calls whose own jobs have shown `after_tool` a result

    @property
    def has_requests(self) -> bool:
        return bool(self._tickets)

    @property
    def is_busy(self) -> bool:
        return bool(self.jobs or self.observers or self._on_cancel)

    def is_running(self, job: Job) -> bool:
        return job in self.observers if job.key is None else self.jobs.get(job.key) is job

    # Effects

    def note(self, made: list[effects.Effect]) -> None:
        """Take note of committed effects."""
        observes = self._session.compiled.has_observers
        effect: Any
        for effect in made:
            kind = type(effect)
            if kind is Publish:
                if observes:
                    self._observe(effect)
            elif kind in _PERFORM:
                job = self.jobs[effect.id] = Job(self._session, effect.id, effect, _PERFORM[kind])
                self._starting.append(job)
            elif kind is not effects.Return:
                self._note(effect)
        if self._questions:
            self._stop_closed_questions()

    def add(self, effect: Performable) -> Job:
        """Put the job for an effect on the books. Whoever calls this sees that it runs."""
        if not isinstance(effect, effects.SpawnTask):
            return self._put(effect.id, effect, _PERFORM[type(effect)])
        key, spawned = effect.task.id, self._spawned.pop(effect.task.id, None)
        work = partial(perform.run_function, spawned) if spawned else perform.run_task_tool
        return self._put(key, effect, work)

    def _put(self, key: Key, effect: Cause, work: Perform) -> Job:
        job = self.jobs[key] = Job(self._session, key, effect, work)
        return job

    def _note(self, effect: effects.Effect) -> None:
        match effect:
            case effects.SpawnTask():
                self._starting.append(self.add(effect))
            case effects.StartTimer():
                timer = self._put(effect.id, effect, perform.fire)
                timer.deadline = effect.deadline
                self._starting.append(timer)
            case effects.SetAlarm(at=at):
                self._session.note_alarm(at)
            case effects.Abort(id=effect_id):
                self._stop(effect_id)
            case effects.CancelTask(task_id=task_id):
                self._stop(task_id)
            case effects.UpdateTask(task=task) if task.outside:
                self._check_outside(task)
            case effects.Respond():
                self._respond(effect)
            case effects.Ask(question=question):
                if handler := questions.handler_for(self._session, question.run_id):
                    answer = partial(questions.answer_in_place, handler)
                    job = self._put(question.id, effect, answer)
                    self._questions.add(question.id)
                    self._starting.append(job)

    def _observe(self, step: effects.Publish) -> None:
        if (call_id := observers.answered_call(step)) in self._shown:
            self._shown = tuple(each for each in self._shown if each != call_id)
        elif job := observers.job_for(self._session, step):
            self.observers.append(job)
            self._starting.append(job)

    def withdraw_observers(self) -> None:
        """Drop the hooks that only observe, and that the next `flush` would have started."""
        self._starting = [job for job in self._starting if type(job.effect) is not Observation]
        self.observers.clear()

    def _stop(self, key: Key) -> None:
        if job := self.jobs.pop(key, None):
            self._stopping.append(job)

    def _stop_closed_questions(self) -> None:
        still_open = map(attrgetter("id"), self._session.look(attrgetter("questions")))
        for question_id in sorted(self._questions.difference(still_open)):
            self._questions.remove(question_id)
            self._stop(question_id)

    def add_chore(self, chore: Chore, work: Perform) -> None:
        """Have something run at the next `flush`, for which nobody waits."""
        self._starting.append(Job(self._session, None, chore, work))

    # Jobs

    def finish(self, job: Job) -> bool:
        """Take a job off the books, and say whether it was still wanted."""
        if job.key is None:
            if job in self.observers:
                self.observers.remove(job)
            return not job.stop.done
        if self.jobs.get(job.key) is not job:
            return False
        del self.jobs[job.key]
        if self._session.compiled.has_after_tool and (call_id := _settled_call(job)):
            self._shown += (call_id,)
        return True

    def flush(self, chain: bool) -> Job | None:
        """Stop and start jobs. With `chain`, keep a lone job back, and give it."""
        while self._stopping:
            self._stopping.pop(0).stop.set()
        if not self._starting:
            return None
        starting, self._starting = self._starting, []
        if chain and len(starting) == 1 and starting[0].deadline is None:
            return starting[0]  # if it has been stopped, running it does nothing
        for job in starting:
            if not job.stop.done:
                self._session.start(job)
        return None

    def withdraw_unstarted(self) -> tuple[Key, ...]:
        """Stop the calls and tasks that no worker has begun, and give their keys."""
        waiting = {k: job for k, job in self.jobs.items() if _is_a_call(job) and not job.has_begun}
        for job in waiting.values():
            job.stop.set()
        # A job sets `has_begun` before it looks at `stop`, so one of us sees the other.
        return tuple(key for key, job in waiting.items() if not job.has_begun)

    def stop_all(self, error: LashError) -> None:
        """Stop every job, and raise `error` in those that wait for a response."""
        jobs, self.jobs = [*self.jobs.values(), *self._stopping, *self.observers], {}
        tickets, self._tickets, self._spawned, self._shown = self._tickets, {}, {}, ()
        self._starting, self._stopping, self.observers, self._questions = [], [], [], set()
        for job in jobs:
            job.stop.set()
        for response, _ in tickets.values():
            response.set(error=error)

    # Tools' requests

    def open_ticket(self, response: Signal[Any], spawned: Spawned | None) -> int:
        self._ticket_count += 1
        self._tickets[self._ticket_count] = response, spawned
        return self._ticket_count

    def drop_ticket(self, ticket: int) -> None:
        self._tickets.pop(ticket, None)

    def _respond(self, effect: effects.Respond) -> None:
        response, spawned = self._tickets.pop(effect.ticket, (Signal(), None))
        if spawned is not None and isinstance(effect.value, Task):
            self._spawned[effect.value.id] = spawned
        error = None if effect.error is None else ContextError(effect.error, effect.message)
        response.set(effect.value, error)

    # Outside tasks

    def watch_task(self, task_id: str, on_cancel: Callable[[], Any]) -> None:
        self._on_cancel[task_id] = on_cancel
        if task := self._session.look(lambda machine: machine.task(task_id)):
            self._check_outside(task)

    def unwatch_task(self, task_id: str) -> None:
        """Forget a task's callback. Any thread may call this."""
        self._on_cancel.pop(task_id, None)

    def unwatch_all(self) -> None:
        self._on_cancel = {}

    def catch_up(self, machine: Machine) -> None:
        """Take note of the outside tasks that another writer has ended."""
        for task_id in list(self._on_cancel):
            if task := machine.task(task_id):
                self._check_outside(task)

    def _check_outside(self, task: Task) -> None:
        """Call an outside task's callback if it was cancelled, and forget it once it has ended."""
        if task.status is TaskStatus.RUNNING:
            return
        callback = self._on_cancel.pop(task.id, None)
        if callback is not None and task.status in (TaskStatus.CANCELLED, TaskStatus.STOPPED):
            self.add_chore(Chore("hook", "on_cancel"), partial(_call_back, callback))


def _is_a_call(job: Job) -> bool:
    if isinstance(job.effect, effects.SpawnTask):
        return job.effect.task.background
    return isinstance(job.effect, effects.CallTool)


def _settled_call(job: Job) -> str | None:
    """Name the call whose result a job's answer is going to be, unless it is to be tried again."""
    effect, answer = job.effect, job.answer
    if not isinstance(effect, effects.CallTool):
        return None
    may_retry = isinstance(answer, events.ToolFailed) and answer.retryable
    return None if may_retry and effect.attempt < effect.max_attempts else effect.call.id


async def _call_back(callback: Callable[[], Any], job: Job[Chore], io: Io) -> None:
    try:
        await io.call(callback, is_async(callback))
    except BaseException as error:
        if io.is_interrupt(error):
            raise
        log.exception("the on_cancel callback of a task in session %r raised", job.session.id)
