"""`lash-py cancel`: stop a session's work, or one task's."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from lash_drivers.cli import _exits, _options, _post, _stored
from lash_drivers.cli._terminal import say
from lash_py import GoalStatus, Machine, TaskStatus
from lash_py.events import Event, TaskCancelled, TurnCancelled


def configure(parser: ArgumentParser) -> None:
    _options.add_session(parser)
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--task", metavar="ID", help="only this task and those under it")
    scope.add_argument("--keep-tasks", action="store_true", help="let background tasks run on")


def run(args: Namespace) -> int:
    event: Event = TurnCancelled(keep_tasks=args.keep_tasks)
    if args.task is not None:
        event = TaskCancelled(args.task)
    with _stored.writing(args.store) as store:
        machine, _ = _stored.foresee(store, args.session)
        machine.validate(event)
        if not _has_work(machine):
            say("There is nothing to cancel.")
        elif _post.deliver(store, args.session, event):
            say("Cancelled.")
        else:
            _post.say_posted("The cancel", args.session, args.store)
    return _exits.OK


def _has_work(machine: Machine) -> bool:
    return (
        not machine.is_idle
        or any(task.status in (TaskStatus.RUNNING, TaskStatus.STOPPED) for task in machine.tasks)
        or (machine.goal is not None and machine.goal.status is GoalStatus.ACTIVE)
    )
