"""Writing one session while this process holds it, and reaching it by its inbox otherwise.

No letter is left behind, because each side looks again after its own write: a sender tries to
hold the session after posting, and a holder looks at the inbox after letting go.

It is called only under the session's order lock: see `live.py`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from itertools import takewhile

from attrs import evolve

from lash_drivers._agent import pins
from lash_drivers._base.log import log
from lash_drivers._sessions.audience import Audience
from lash_drivers._sessions.commits import Committer
from lash_drivers._sessions.services import Services
from lash_drivers._stored.answers import check_fits, dated, has_expired, marked
from lash_drivers._stored.ledger import Ledger
from lash_drivers._stored.session import StoredSession, after, is_open, will_count
from lash_drivers._work.job import Key
from lash_drivers._work.table import JobTable
from lash_drivers.stores import Lease, Letter, SessionInfo
from lash_py import (
    AgentSpec,
    ConfigError,
    ProtocolError,
    SessionBusy,
    SessionNotFound,
    StoreError,
    effects,
    events,
    jsonio,
    to_data,
)


class Writer:
    """It gets the lease, and with it takes the inbox and recovers the work.

    - `spec`: what this process would run the session with. It is recorded before the next event.
    - `fits`: says whether this process's agent may run a session that has a given pin.
    - `chooses`: a function has chosen the agent. Its word is final, and pins the session.
    - `may_hold`: whether this process is able to run the session.
    - `lost`: for a saved game, just which of the pending work cannot start again. The rest then
      starts with no recovery.
    - `may_recover`: whether work that crashes keep cutting off may be started again just now.
    - `must_wait`: picks letters that cannot be taken yet. The first such is `held_back`, and
      whatever comes later, even from this process, queues behind it.
    """

    def __init__(
        self,
        ledger: Ledger,
        table: JobTable,
        audience: Audience,
        services: Services,
        commits: Committer,
    ) -> None:
        self.spec: AgentSpec | None = None
        self.fits: Callable[[str], bool] = lambda pin: not pin
        self.chooses = False
        self.may_hold = services.wake_worker is None
        self.lost: Collection[Key] | None = None
        self.must_wait: Callable[[Letter], bool] | None = None
        self.held_back: Letter | None = None
        self._ledger = ledger
        self._commits = commits
        self._table = table
        self._audience = audience
        self._services = services
        self._now = services.scheduler.now
        self._recorded_spec: AgentSpec | None = None
        self._given_pin: str | None = None
        self._is_taking_mail = False
        self._lacks_agent = False
        self.may_recover: Callable[[], bool] = lambda: True

    def submit(self, event: events.Event) -> None:
        """Commit a host's event after the letters that came before it, or else post it."""
        try:
            with contextlib.suppress(SessionBusy):  # the lease was lost, so nothing was written
                if self._apply_if_held(event):
                    return
            self.post(event)
        except StoreError as error:
            # The work is going to go on by itself, so a cancel must not be forgotten.
            is_cancel = isinstance(event, events.TurnCancelled | events.TaskCancelled)
            if is_cancel and not isinstance(error, SessionNotFound):
                self._commits.keep(event)
            raise

    def _apply_if_held(self, event: events.Event) -> bool:
        ledger = self._ledger
        if ledger.lease is not None:
            self.take_mail()
        elif not self.hold(event):
            return False
        if self.held_back is not None:
            return False
        self.record_spec()
        try:
            self._commits.apply(event)
        except ProtocolError:
            if not self._was_outdated():
                raise
            return False
        return True

    def _was_outdated(self) -> bool:
        """A refusal tries no commit, so a frozen holder may have judged by an old state."""
        ledger = self._ledger
        info = ledger.store.info(ledger.id)
        if info is None or not self.is_behind(info):
            return False
        self._commits.fail(SessionBusy(f"another process has taken over {ledger.id!r}"))
        return True

    def answer(self, event: events.Answered) -> bool:
        """Do as `submit`, and say whether the question was still open."""
        ledger = self._ledger
        self.refresh()
        asked = [question] if (question := ledger.machine.question(event.question_id)) else []
        check_fits(asked, event)
        event = dated(asked, event, self._now())
        in_time = not has_expired(asked, event, self._now())
        try:
            if self.hold(event):
                self.take_mail()
                if self.held_back is None:
                    self.record_spec()
                    return self._answer_as_holder(event) and in_time
        except SessionBusy:  # the lease was lost, so nothing was written
            pass
        except ProtocolError:
            if not self._was_outdated():
                raise
        return self._post_answer(event) and in_time

    def _answer_as_holder(self, event: events.Answered) -> bool:
        """Even the holder's answer queues in the inbox, or two could each be told it was first."""
        ledger = self._ledger
        counts = is_open(ledger.machine, event)
        if not (counts and self._services.has_inbox):
            self._commits.apply(event)
            return counts
        ledger.machine.validate(event)
        number = ledger.store.post(ledger.id, jsonio.dumps(to_data(event)))
        with contextlib.suppress(StoreError):  # the letter is safe: see `post`
            ahead = [each for each in ledger.store.inbox(ledger.id) if each.number < number]
            counts = is_open(after(ledger.machine, ahead), event)
            self.take_mail()
        return counts

    def _post_answer(self, event: events.Answered) -> bool:
        reader = StoredSession(self._ledger.store, self._ledger.id)
        was_open = is_open(reader.machine, event)
        self.post(event := marked(event, reader.machine))
        with contextlib.suppress(StoreError):  # the letter is safe: see `post`
            return will_count(reader, event) if event.nonce else was_open
        return was_open

    def post(self, event: events.Event) -> None:
        try:
            number = self._audience.awaited_letter = self._ledger.post(event)
        finally:
            self._catch_up()
        if self._services.wake_worker is not None:
            self._services.wake_worker(self._ledger.id)
        try:
            self.hold()
        except SessionNotFound:
            raise
        except (StoreError, ConfigError) as error:  # to raise would invite a second letter
            self._audience.awaited_letter = number
            log.warning("could not take over the session %r: %s", self._ledger.id, error)

    def hold(self, event: events.Event | None = None) -> bool:
        """Hold the session, with its unfinished work under way and its inbox taken, if we can.

        An `event` that is going to be refused is refused first, so that it starts nothing.
        """
        if self._ledger.lease is None:
            if not (self.may_hold or (self._lacks_agent and self._services.wake_worker is None)):
                return False
            try:
                self._begin(self._ledger.acquire(), event)
            except SessionBusy:
                if self._commits.stoppage is not None:
                    self._commits.look_for_heir()
                    self.refresh()
                return False
        return self._ledger.lease is not None

    def _begin(self, lease: Lease, event: events.Event | None) -> None:
        self._recorded_spec, self.held_back, self._commits.has_failed = None, None, False
        if self._commits.stoppage is None:
            self._commits.has_work = False
        else:
            self._commits.end_stoppage(self._commits.stoppage, lease)
        self._catch_up()
        machine = self._ledger.machine
        if event is not None and not lease.has_mail:
            machine.validate(event)
        if not (self._commits.has_work or machine.is_at_rest or self._recover()):
            self._ledger.release()
            return
        self._commits.has_work = True
        if not lease.head and machine.due_at is not None:
            self._record_due()
        if lease.has_mail:
            self.take_mail()
        self._audience.awaited_letter = 0

    def _recover(self) -> bool:
        """Get the pending effects under way, and say whether they are."""
        ledger = self._ledger
        is_ours = self._commits.dropped_work or not self._services.counts_crashes
        crashed = not (is_ours or ledger.ended_cleanly())
        if crashed and ledger.machine.crashes and not self.may_recover():
            return False
        self.record_spec()
        lost, self.lost, self._commits.dropped_work = self.lost, None, False
        if lost is None:
            self._commits.apply(events.Recovered(crashed=crashed))
            return True
        # A lost job is noted too. Its answer takes it off the table before anything starts.
        machine = ledger.machine
        self._table.note([*machine.pending, *map(effects.Ask, machine.questions)])
        for key in lost:
            if (job := self._table.jobs.get(key)) and job.settle_for_less() and job.answer:
                self._table.finish(job)
                job.stop.set()
                self._commits.apply(job.answer)
        return True

    def take_mail(self) -> None:
        # A callback that brings an event of its own must not take the same letters again.
        if self._is_taking_mail or not self._services.has_inbox:
            return
        if not (letters := self._letters_to_take()):
            return
        self.record_spec()
        self._is_taking_mail = True
        try:
            for event, made in self._ledger.take_mail(self._now(), letters):
                self._commits.carry_out(event, made)
        except BaseException as error:
            self._commits.fail(error)
            raise
        finally:
            self._is_taking_mail = False
        self._audience.release_known()

    def _letters_to_take(self) -> Sequence[Letter]:
        letters = self._ledger.store.inbox(self._ledger.id)
        if self.must_wait is not None:
            self.held_back = next(filter(self.must_wait, letters), None)
        return letters if self.held_back is None else letters[: letters.index(self.held_back)]

    def discard(self, numbers: Collection[int]) -> list[int]:
        """Take these letters out unread, as far as they lead the inbox, and give their numbers."""
        ledger = self._ledger
        with contextlib.ExitStack() as stack, contextlib.suppress(SessionBusy):
            if ledger.lease is None:
                ledger.acquire()
                stack.callback(ledger.release)
            inbox = (letter.number for letter in ledger.store.inbox(ledger.id))
            if leading := list(takewhile(numbers.__contains__, inbox)):
                ledger.discard_mail(leading[-1], self._now())
                self.held_back = None
            return leading
        return []

    def record_spec(self) -> None:
        spec = self.spec
        if spec is not None and spec is not self._recorded_spec and not self._lacks_agent:
            stored = self._ledger.machine.spec
            if stored.pinned or self.chooses or (spec is not stored and spec != stored):
                self._replace_spec(spec)
            self._recorded_spec = spec

    def _replace_spec(self, spec: AgentSpec) -> None:
        pin = pins.CHOSEN if self.chooses else self._ledger.machine.spec.pinned
        if self._given_pin is not None:
            pin = self._given_pin
        elif pin and not (self.chooses or self.fits(pin)):
            self._ledger.release()
            raise ConfigError(pins.refusal(pin, self._ledger.id))
        self._pin(spec, pin)

    def submit_without_agent(self, event: events.Event) -> None:
        """Do as `submit`, for an event that leaves nothing to run, and so record no spec."""
        # A setup may end meanwhile, on any thread, so `spec` and `may_hold` are left to it.
        self._lacks_agent = True
        try:
            self.submit(event)
        finally:
            self._lacks_agent = False

    def configure(self, pin: str) -> bool:
        """Record the spec with this `pin`, whatever the last was, if the session can be held."""
        self._given_pin = pin
        try:
            if is_held := self.hold():
                self._pin(self.spec or self._ledger.machine.spec, pin)
                self._recorded_spec = self.spec
        finally:
            self._given_pin = None
        return is_held

    def _pin(self, spec: AgentSpec, pin: str) -> None:
        if (stored := self._ledger.machine.spec) != spec or stored.pinned != pin:
            self._commits.apply(events.Configured(evolve(spec, pinned=pin) if pin else spec))

    def ring(self) -> bool:
        """Ring the alarm if it is due, and say whether it was. It may raise `SessionBusy`."""
        if self._ledger.lease is not None:
            self.take_mail()
        elif self._commits.stoppage is not None:
            self.try_again()
        else:
            self.hold()
        if self._ledger.lease is None:
            raise SessionBusy(f"the session {self._ledger.id!r} cannot be held just now")
        at = self._ledger.machine.due_at
        if at is None or at > self._now():
            self._record_due()  # or else whatever said that it was due would go on saying so
            return False
        self.record_spec()
        self._commits.apply(events.AlarmRang(at))
        return True

    def _record_due(self) -> None:
        try:
            self._table.note([effects.SetAlarm(self._ledger.record_due(self._now()))])
        except BaseException as error:
            self._commits.fail(error)
            raise

    def try_again(self) -> None:
        """Try to end a stoppage. A failure only puts off the next try."""
        try:
            self.hold()
        except SessionNotFound:
            raise
        except Exception as error:
            self._commits.put_off(error)

    def let_go(self) -> None:
        """Release the session, and then look for a letter whose sender saw it still held."""
        ledger = self._ledger
        try:
            while not self._table.jobs and ledger.lease is not None:
                ledger.release()
                may_have_mail = self._services.has_inbox and self.held_back is None
                if may_have_mail and ledger.store.with_mail([ledger.id]):
                    self.hold()
        except (StoreError, ConfigError) as error:
            log.warning("session %r could not take its mail: %s", ledger.id, error)

    # While another process holds it, or nobody

    def is_behind(self, info: SessionInfo) -> bool:
        """Say whether the store has more than this process has seen. Any thread may ask."""
        ledger = self._ledger
        return self._commits.has_failed or (info.nonce, info.head) != (ledger.nonce, ledger.head)

    def refresh(self) -> None:
        if self._ledger.lease is None and self._commits.stoppage is None:
            self._ledger.refresh()
            self._catch_up()
            self._commits.has_failed = False

    def _catch_up(self) -> None:
        if self._commits.stoppage is None:  # its end says whose the new rows are
            self._audience.catch_up()
            self._table.catch_up(self._ledger.machine)

    def attend(self, *, take_over: bool = True, await_mail: bool = False) -> None:
        """Catch up, and with `take_over` carry on any work or mail that has no holder.

        With `await_mail`, every letter that is now in the inbox counts as one of ours.
        """
        ledger = self._ledger
        if self._commits.stoppage is not None and take_over:
            self.hold()
        if ledger.lease is not None:
            with contextlib.suppress(SessionBusy):
                self.take_mail()
                return
        # The inbox comes first, so that a letter that has left it is in what is read next.
        letters = ledger.store.inbox(ledger.id)
        self.refresh()
        if letters and await_mail:
            self._audience.awaited_letter = letters[-1].number
        elif not letters or letters[0].number > self._audience.awaited_letter:
            self._audience.awaited_letter = 0
        if (
            take_over
            and self._commits.stoppage is None
            and (letters or not ledger.machine.is_at_rest or ledger.is_dormant)
        ):
            self.hold()
