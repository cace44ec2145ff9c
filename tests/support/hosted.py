"""The sync runtime's API over real `Host`s, so that the behaviour tests run on them too.

A host is reached by its public methods alone. It is polled only when it asks, by `wake` or by
`deadline`, and results are passed on as it gives them, so a lost wake or `Return` shows as a hang.
What is the store's and not a session's (listing, seeding, forking, deleting) is done on the store.
"""

import contextlib
import contextvars
import queue
import threading
import time
from concurrent.futures import Future
from functools import partial

import pytest

from lash_drivers import Agent, Host, RuntimeClosed, StoredSession, Work, sync
from lash_drivers._agent.agent import compile_agent
from lash_drivers._agent.choice import split
from lash_drivers._api.commands import SessionCommands, _id_of, reminder_set_by
from lash_drivers._api.streams import AsyncStream, AsyncSubscription, ResultWait
from lash_drivers._base.waiting import Signal, drive
from lash_drivers._schedulers.threads import BlockingIo
from lash_drivers._stored.ids import id_or_new
from lash_drivers._stored.ledger import open_ledger
from lash_drivers._work.listeners import SUBSCRIBER_BUFFER, Listener
from lash_drivers.testing import ScriptedModel
from lash_py import (
    SessionNotFound,
    Step,
    TurnFailed,
    TurnResult,
    TurnStatus,
    effects,
    events,
)


class HostLoop:
    """A thread that alone sends to a host and polls it. Each `Work` gets a thread of its own."""

    blocks = False  # for `ResultWait`, which takes this for a runtime's session

    def __init__(self, agent, **options):
        self.is_started = False  # a first poll would go on with unfinished work
        self.is_closed = False
        self.running = set()
        self.faults = []
        self._todo, self._gate = queue.SimpleQueue(), threading.Lock()
        self._callers, self._watches, self._listeners = {}, {}, {}
        self._open = partial(Host, wake=lambda: self._todo.put(self._poll), **options)
        self.host = self._open(agent)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    # On the loop's thread

    def _serve(self):
        while not (self.is_closed and self._todo.empty()):
            deadline = self.host.deadline if self.is_started else None
            patience = None if deadline is None else max(deadline - time.time(), 0)
            try:
                step = self._todo.get(timeout=patience)
            except queue.Empty:
                step = self._poll
            step()
            for signal, condition in list(self._watches.items()):
                if signal.done or condition():
                    del self._watches[signal]
                    signal.set()

    def _poll(self):
        if self.is_closed or not self.is_started:
            return
        try:
            items = self.host.poll(now=time.time())
        except Exception as error:
            self._fail(error)
            return
        for item in items:
            match item:
                case Work():
                    self.running.add(item)
                    threading.Thread(target=self._run, args=[item], daemon=True).start()
                case Step():
                    for listener, start in list(self._listeners.items()):
                        if start is None or (item.index is not None and item.index >= start):
                            listener.push(item)
                    if isinstance(item.item, TurnResult):
                        self._end_streams(item.item, items)
                case effects.Return():
                    for key in item.keys:
                        for caller in self._callers.pop(key, ()):
                            caller.set(item.result)

    def _end_streams(self, result, items):
        """A `Return` follows all the steps of its commit, of which some may be the next turn's."""
        for item in items:
            if isinstance(item, effects.Return) and item.result == result:
                for caller in (x for key in item.keys for x in self._callers.get(key, ())):
                    caller.decided.set()

    def _run(self, work):
        try:
            work.run()
        except BaseException as error:
            self.faults.append(error)
        self._todo.put(partial(self.running.discard, work))

    def _fail(self, error):
        waiting = [*(x for each in self._callers.values() for x in each), *self._watches]
        self._callers.clear()
        self._watches.clear()
        for signal in waiting:
            signal.set(error=error)
        if isinstance(error, SessionNotFound | RuntimeClosed):
            self.is_started = False
            for listener in list(self._listeners):
                listener.close()

    def _start(self):
        if not self.is_started:
            self.is_started = True
            self._todo.put(self._poll)

    def _send(self, event):
        counted = self.host.send(event, now=time.time())
        self._start()
        return counted

    # On any thread

    def call(self, fn, *args):
        if threading.current_thread() is self._thread:
            return fn(*args)
        future, context = Future(), contextvars.copy_context()

        def step():
            try:
                if self.is_closed:
                    raise RuntimeClosed
                future.set_result(context.run(fn, *args))
            except BaseException as error:
                future.set_exception(error)

        with self._gate:
            if self.is_closed:
                raise RuntimeClosed
            self._todo.put(step)
        return future.result()

    def wait_until(self, io, condition, timeout=None):
        """Wait for the polls that are owed, and then for `condition`."""
        reached = Signal()
        self.call(self._start)
        self.call(self._watches.__setitem__, reached, condition)
        self.call(lambda: None)  # so that even a time-out of 0 has had its look
        drive(io.wait(reached, timeout))
        came = reached.done
        reached.set()
        reached.result()
        return came

    def submit(self, event):
        return self.call(self._send, event)

    def submit_for(self, event, key, caller):
        def send():
            self._send(event)
            self._callers.setdefault(key, []).append(caller)

        self.call(send)

    def abandon(self, key, caller, cancel):
        def leave():
            if cancel and self._callers.get(key) == [caller]:
                self._send(events.TurnCancelled(key=key))
                self._poll()
            with contextlib.suppress(ValueError):
                self._callers.get(key, []).remove(caller)

        with contextlib.suppress(RuntimeClosed):
            self.call(leave)

    def listen(self, limit, past=None, start=None):
        listener = Listener(limit, lambda each: self._listeners.pop(each, None))

        def add():
            steps = list(past(start)) if past else []
            for step in steps:
                listener.push(step)
            self._listeners[listener] = steps[-1].index + 1 if steps else start

        self.call(add)
        return listener

    def refresh(self):
        """Take in what others have committed, as a runtime does before it is read."""

        def poll():
            self.host._session._next_look = 0  # or a remote store is left for a tenth of a second
            self._poll()

        with contextlib.suppress(RuntimeClosed):
            self.call(poll)

    def reopen(self, agent):
        def reopen():
            self.host.close()
            self.host, self.is_started = self._open(agent, session_id=self.host.id), False

        self.call(reopen)

    def close(self):
        def close():
            with self._gate:
                self.is_closed = True
            try:
                self.host.close()
            finally:
                self._fail(RuntimeClosed())

        with contextlib.suppress(RuntimeClosed):
            self.call(close)
        if self.faults:
            raise AssertionError("Work.run raised") from self.faults.pop()


class _Wait(ResultWait):
    def result(self):
        """The output is as the host typed it."""
        if (result := self.caller.result()).status is TurnStatus.FAILED:
            raise TurnFailed(result)
        return result


class _Commands(SessionCommands):
    def __init__(self, runtime, agent, **options):
        self.runtime, self.agent, self.io = runtime, agent, runtime.io
        self.loop = HostLoop(agent, store=runtime.store, deps=runtime.deps, **options)

    def stored(self):
        return StoredSession(self.runtime.store, self.id)

    def view(self):
        """Give what a property is read from: the host, unless it has yet to be polled."""
        if self.runtime.is_shared and not self.loop.is_closed:
            if not self.loop.is_started:
                return self.stored().machine
            if self.runtime.store.info(self.id) is None:
                raise SessionNotFound(f"the session {self.id!r} has been deleted")
            self.loop.refresh()
        with contextlib.suppress(RuntimeClosed):
            self.loop.call(lambda: None)  # a poll that the host has asked for comes first
        return self.loop.host

    def _look(self, fn):
        return fn(self.view())

    def _identity(self):
        return self.loop.host.id, self.loop.host.metadata

    def _has_work(self, *kinds_or_names):
        return any({each.kind, each.name} & {*kinds_or_names} for each in self.loop.running)

    def _has_mail(self):
        return bool(self.runtime.store.inbox(self.id))

    async def _submit(self, event):
        counted = self.loop.submit(event)
        if threading.current_thread() is not self.loop._thread:
            is_cancel = isinstance(event, events.TurnCancelled)
            self.loop.wait_until(self.io, lambda: is_cancel or not self._has_work("setup"))
        return counted

    async def _answer(self, event):
        return await self._submit(event)

    def _wait_for(self, event):
        async def ready(event):
            pass

        return _Wait(self.loop, self.io, event, ready)

    async def _run(self, event):
        return await self._wait_for(event).run()

    def _stream(self, event, *, detach):
        return AsyncStream(self._wait_for(event), detach=detach, is_shared=True)

    async def _edit_goal(self, event):
        def edit():
            self.loop.submit(event)
            return self._has_mail(), self.loop.host.goal

        is_posted, goal = self.loop.call(edit)
        self.loop.wait_until(self.io, lambda: not self._has_mail())
        return self.goal if is_posted else goal

    async def _rewind(self, event):
        await self._submit(event)
        self.loop.wait_until(self.io, lambda: not self._has_mail())
        return self.stored().machine.rewound(event.key)

    async def _schedule(self, event):
        self.loop.submit(event)
        self.loop.wait_until(self.io, lambda: not self._has_mail())
        return reminder_set_by(event, self.tasks)

    async def cancel_task(self, task_id):
        receipt = self.stored().machine.cancel_receipt(task_id := _id_of(task_id))
        if receipt.error is None:
            await self._submit(events.TaskCancelled(task_id))
        return receipt

    async def refresh(self, *, history=False):
        self.loop.refresh()

    async def wait_idle(self, *, timeout=None):
        def is_idle():
            if self._has_mail() or self._has_work("setup", "after_turn", "after_tool"):
                return False
            return self.loop.host.is_idle and self.stored().machine.is_idle

        self.loop.refresh()
        return self.loop.wait_until(self.io, is_idle, timeout)

    def subscribe(self, *, start=None, live=False):
        if live:
            pytest.skip("a Host gives every delta to its one loop, so nobody joins late")
        if start is None:
            listener = self.loop.listen(SUBSCRIBER_BUFFER)
        else:
            listener = self.loop.listen(None, self.stored().steps, start)
        if self.stored().machine.is_at_rest or not self.runtime.is_abandoned(self.id):
            self.loop.wait_until(self.io, lambda: True)
        return AsyncSubscription(listener, self.io)

    async def configure(self, agent):
        if not self.stored().machine.is_at_rest:
            pytest.skip("a Host changes its agent by reopening, which interrupts its work")
        self.loop.reopen(agent)
        self.agent = agent

    async def attach(self, data, media_type, *, name=""):
        return self.loop.host.attach(data, media_type, name=name)

    async def read(self, attachment):
        return self.loop.host.read(attachment)

    async def recording(self, *, turn=None):
        return self.loop.host.recording(turn=turn)

    async def fork(self, id=None, *, agent=None, model=None, **point):
        agent = compile_agent(agent or self.agent).agent
        agent = agent if model is None else agent.replace(model=model)
        return self.runtime.open(agent, self.runtime.clerk.session(self.id).fork(id, **point).id)


class HostedRuntime:
    """A `Host` for each session. `clerk` sees to the store, and never runs a turn."""

    def __init__(self, agent, *, store=None, deps=None, cache=None):
        split(agent)
        self.agent, self.deps, self.is_shared = agent, deps, store is not None
        self.clerk, self.io = (
            sync.Runtime(Agent(ScriptedModel()), store=store, wake_all=False),
            BlockingIo(),
        )
        self.store, self.sessions = self.clerk.store, self.clerk.sessions
        self.questions, self.purge = self.clerk.questions, self.clerk.purge
        self._open, self._lock = {}, threading.RLock()
        self._closing = contextlib.ExitStack()
        self._closing.callback(self.io.close)
        self._closing.callback(self.clerk.close)

    def open(self, agent, session_id, metadata=None):
        commands = _Commands(self, agent, session_id=session_id, metadata=metadata)
        self._closing.callback(commands.loop.close)
        self._open[commands.id, self.store.info(commands.id).nonce] = commands
        return commands

    def session(self, id=None, *, metadata=None, history=None, blobs=None, create=True):
        with self._lock:
            self.clerk.__enter__()  # `RuntimeClosed`, once it is
            if not create:
                self.clerk.session(id, create=False)
            if history is not None:
                seed = {"metadata": metadata, "history": history, "blobs": blobs}
                spec = compile_agent(self.agent).outline()
                id = open_ledger(self.store, id_or_new(id), spec, **seed, now=time.time()).id
            info = isinstance(id, str) and self.store.info(id)
            known = info and self._open.get((id, info.nonce))
            return sync.Session(known or self.open(self.agent, id, metadata))

    def host(self, id):
        return self.session(id)._inner.loop.host

    def delete(self, id):
        self.clerk.delete(id)

    def is_abandoned(self, id):
        return id in self.store.abandoned()

    def resume_abandoned(self):
        found = []
        while page := self.store.abandoned(after=found[-1] if found else None):
            found += page
        for each in found:
            commands = self.session(each)._inner
            commands.loop.wait_until(self.io, lambda x=commands: not x._has_work("setup"))
        return found

    def close(self):
        self._closing.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
