"""Reading a stored session, which writes nothing and needs no leave of its writer."""

from __future__ import annotations

from contextlib import AbstractContextManager, closing, suppress
from typing import Any

from lash_drivers import StoredSession
from lash_drivers.stores import SessionInfo, SessionStatus, Store, open_store
from lash_py import Machine, ProtocolError, Recording, from_data
from lash_py.events import Event
from lash_py.journal import Journal
from lash_py.jsonio import loads


def reading(target: str) -> AbstractContextManager[Store]:
    return closing(open_store(target, read_only=True))


def writing(target: str) -> AbstractContextManager[Store]:
    """Open a store to change it. A mistyped path does not become a new one."""
    return closing(open_store(target, create=False))


def read_machine(store: Store, session_id: str) -> tuple[SessionInfo, Machine]:
    """Give a private copy of a session's machine, as of its last commit."""
    saved = store.load(session_id)
    return saved.info, Journal.open(saved.checkpoint, saved.records, saved.tail).machine


def read_inbox(store: Store, session_id: str) -> list[Event]:
    return [from_data(loads(letter.event), Event) for letter in store.inbox(session_id)]


def foresee(store: Store, session_id: str) -> tuple[Machine, list[Event]]:
    """Give a private machine as it will be once its inbox is taken, and the events in that."""
    while True:
        inbox = read_inbox(store, session_id)
        info, machine = read_machine(store, session_id)
        if read_inbox(store, session_id) == inbox:  # or a writer has taken some meanwhile
            break
    for event in inbox:
        with suppress(ProtocolError):
            machine.handle(event, info.updated_at)
    return machine, inbox


def is_run_elsewhere(store: Store, session_id: str) -> bool:
    """Say whether a live process is at work on a session, without contending for it."""
    info = store.info(session_id)
    if info is None or info.status is not SessionStatus.WORKING:
        return False
    after = None
    while page := store.abandoned(after=after):
        if session_id in page:
            return False
        after = page[-1]
    return True


def read_recording(store: Store, session_id: str) -> Recording:
    return StoredSession(store, session_id).recording()


def describe(info: SessionInfo) -> dict[str, Any]:
    return {
        "id": info.id,
        "status": info.status.value,
        "events": info.head,
        "created_at": info.created_at,
        "updated_at": info.updated_at,
        "metadata": info.metadata,
    }
