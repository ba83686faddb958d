"""A store whose ledger is one of many copies, all fed by one log on a Valkey server.

Nothing is decided here: a request is written to the log, and is answered when it is read back. A process is
in one of four states.

=========== ============================================================ ==================================
attaching   reads the checkpoint and the entries since                   requests wait
greeting    has written its ``hello``, and not yet read it back          requests are written, and wait
in step     applies each entry as it comes                               requests are answered
away        the server has failed it (``problem`` says how)              requests wait, and are told why
=========== ============================================================ ==================================

Any error, or any gap in the entries' numbers, ends the session, and the next begins by attaching. Leases in
force go on through all of this, until ``lease_ttl`` has nearly passed since the last entry that came back.

A namespace has format 1 for as long as a process of the first release may be there (see ``released``). The
first process that leases and sees none changes it, which ends every session: each ``hello`` that follows
states its process's executors and waiters in full.

The client is the synchronous one, on threads, because it works alike under asyncio and trio and no
cancellation can leave a connection half used.
"""

from __future__ import annotations

import json
import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

import anyio
from anyio.abc import TaskStatus

from ...._base.backend import running_backend
from ...._base.errors import ConfigError
from ...._base.tasks import task_group
from ...._base.threads import in_thread
from ...._base.valkey import without_password
from ....events import Event, EventBus
from ..._events import StoreRestored, StoreUnavailable
from ..._ledger.commands import Command
from ..._ledger.records import Claim, Decision, Excluded, Refused, Resumed, Waiting
from ..memory import Client, Store
from . import log as limits
from . import released, wire
from .account import Account, Item, Outbox
from .book import ValkeyBook
from .link import Link
from .log import CURRENT, RELEASED, Entry, Log, OutOfStep, ServerFull, has_restarted
from .relay import Incoming, Outgoing
from .replica import Replica
from .session import Session

_RECONNECT = 0.1
#: Each attempt reads the stream again, which would keep a core busy while a server refuses our writes.
_REST_PER_WORK = 10
_LONGEST_REST = 0.4
_OPEN_PATIENCE = 2.0
#: How long a new server keeps its gate closed for processes that it knows nothing of.
_RESTART_WINDOW = 0.5
#: Events gather for this long, so that a busy process makes few writes of them.
_GATHER = 0.01
#: A process gives up its leases this much before the others would take them, so that its calls have ended.
_SAFE_PART = 0.9


class ValkeyStore(Store):
    answer_time = 0.25
    is_shared = True

    def __init__(self, client: Client, url: str, ttl: float) -> None:
        super().__init__(client)
        self.origin += released.KNOWS_CURRENT
        self.is_current = False
        self._url = url
        self.book: ValkeyBook = ValkeyBook(url, self.origin, ttl)
        self._exits.callback(self.book.close)
        self._account = Account(self.origin, ttl)
        self._outgoing, self._incoming = Outgoing(), Incoming(self.epoch_time)
        self._replica = Replica()
        self._epoch: str | None = None
        self._session: Session | None = None
        self._session_scope = anyio.CancelScope()
        self._outbox = Outbox()
        self._replay_time = 0.0
        #: How far the ledger's clock is ahead of the event loop's, and of the one that threads can read.
        self._offset = self._thread_offset = 0.0
        self._heard_at = self._wrote_at = self.clock()
        self._safe_until = math.inf
        self._has_left = False
        self._was_full = self._has_said_what_waits = False
        self._work = anyio.Event()
        self._has_events = anyio.Event()
        self._progress = anyio.Event()
        self._thread = threading.get_ident()
        self._backend = running_backend()

    # The roster's side

    def now(self) -> float:
        return self.clock() + self._offset

    def ask(self, claim: Claim, clock_time: float) -> list[Decision]:
        claim.since = clock_time + self._offset
        self._account.waiting[claim.id] = claim
        if self._session is not None:
            self._send(Item(["ask", wire.dump_request(claim)], []))
        if self.problem or (self._session is None and not claim.waits):
            self._turn_away([claim])
        return []

    def drop(self, lease: str, clock_time: float) -> list[Decision]:
        self._account.forget(lease)
        if self._session is not None:
            self._send(Item(["drop", lease], []))
        return []

    def submit(self, command: Command, *, then: Callable[[], object] | None = None) -> None:
        is_covered = self._account.covers(command)
        self._send(Item(wire.dump_command(command), [then] if then else [], resend=not is_covered))
        if then and self._is_away():
            self._go_on_without_store()

    def is_granting(self) -> bool:
        return self._is_in_step() and not self._replica.awaited

    def stale_since(self) -> float | None:
        return None if self.is_granting() else time.time() - (self.clock() - self._heard_at)

    def unheard(self) -> list[Claim]:
        return [claim for claim in self._account.waiting.values() if claim.id not in self.ledger.claims]

    def check(self) -> None:
        if self.clock() >= self._safe_until:
            self._lapse()

    async def flush(self) -> None:
        done = anyio.Event()
        self._send(Item(["mark", None], [done.set], resend=True))
        # While it reconnects, the ledger that the roster sees is still the old one.
        while not (self._is_away() or self._has_left):
            if done.is_set() and self._is_in_step() and not self._is_upgrade_due():
                return
            await self._progress.wait()

    async def finish(self) -> None:
        if not self.problem:
            self._publish()
            self._send(Item(["bye", None], [self._leave], resend=True))
        while not (self.problem or self._has_left):
            await self._progress.wait()

    def _start_relaying(self, shared: EventBus) -> None:
        self._incoming.follow(shared, self.now(), in_own_stream=self.is_current)
        if self._session:
            self._session.link.events_after = self._incoming.after
            self._send(Item(["mark", None], []))  # which ends the read that is waiting for the log alone

    # Staying connected

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        self._exits.enter_context(self.client.bus.listen(self._on_event))
        try:
            async with task_group() as tasks:
                tasks.start_soon(self._keep_connected)
                tasks.start_soon(self._keep_time)
                while self._epoch is None:
                    await self._progress.wait()
                with anyio.move_on_after(2 * _RESTART_WINDOW):
                    while not self.is_granting():
                        await self._progress.wait()
                task_status.started()
        finally:
            self._leave()

    async def _keep_connected(self) -> None:
        give_up_at = self.clock() + _OPEN_PATIENCE
        while not self._has_left:
            # Also after a lapse, or a `lease_ttl` that is shorter than a round trip would spin here.
            next_attempt = self.clock() + _RECONNECT
            try:
                with anyio.CancelScope() as self._session_scope, suppress(OutOfStep):
                    await self._hold_session()
            except Exception as error:
                cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                problem = f"the store {without_password(self._url)} is unavailable: {cause}"
                was_full, self._was_full = self._was_full, isinstance(cause, ServerFull)
                if self._was_full and not was_full:  # Cutting the log may be all that it takes.
                    continue
                if self._epoch is not None:
                    self._on_trouble(problem, str(cause))
                elif isinstance(cause, ValueError) or self.clock() > give_up_at:
                    is_about_url = str(cause).startswith("the store ")
                    raise ConfigError(str(cause) if is_about_url else problem) from None
                rest = min(self._replay_time * _REST_PER_WORK, _LONGEST_REST)
                next_attempt = self.clock() + max(rest, _RECONNECT)
            self._replay_time = 0.0
            if not self._has_left and (self.problem or not self._is_upgrade_due()):
                await anyio.sleep_until(next_attempt)

    async def _hold_session(self) -> None:
        async with AsyncExitStack() as stack:
            log = await in_thread(partial(Log, self._url, lambda: time.monotonic() + self._thread_offset))
            stack.callback(log.close)
            session = await self._attach(log)
            link = session.link = Link(log, after=session.last.id, is_expecting=self._is_expecting)
            link.events_after = self._incoming.after
            stack.push_async_callback(link.close)
            stack.callback(setattr, self, "_session", None)
            self._say_hello(session)
            self._publish()  # before any `bye` that is waiting
            async with task_group() as tasks:
                tasks.start_soon(self._keep_writing, session)
                tasks.start_soon(self._keep_publishing)
                while not self._has_left:
                    entries, parcels = await link.receive()
                    self._incoming.take_parcels(parcels)
                    for entry in entries:
                        self._follow(session, entry)
                    self._attend(session)
                tasks.cancel_scope.cancel()

    async def _attach(self, log: Log) -> Session:
        restart = json.dumps([["restart", _RESTART_WINDOW]])
        quick = json.dumps([["restart", 0]]) if self._epoch is None else None
        version = CURRENT if self.is_current else RELEASED
        found = await in_thread(partial(log.attach, version=version, restart=restart, quick_restart=quick))
        if self._epoch is not None and has_restarted(self._epoch, found.epoch):
            # Before our `hello`, which new leases wait for. If it fails, the next posting says why.
            with suppress(Exception):
                await in_thread(self.book.restore)
        began, tail = self.clock(), found.tail
        if self._epoch is None:
            self._set_time(found.time)
        replica = Replica.load(json.loads(found.checkpoint)) if found.checkpoint else Replica()
        session = Session(self.origin, log, replica, found.version, found.epoch, tail[0])
        self._incoming.attached(found.epoch, found.history, found.time)
        if member := replica.members.get(self.origin):
            self._outbox.confirm_through(member.seq)
        for entry in tail[1:] if found.checkpoint else tail:
            self._apply(session, entry)
        self._replay_time = self.clock() - began
        size = sum(len(entry.commands) + len(entry.events) for entry in tail)
        # Those whose turn it was have left, or only know format 1, which sets no limit in bytes.
        is_long = len(tail) > 2 * limits.CHECKPOINT_ENTRIES or size > 2 * limits.CHECKPOINT_BYTES
        if is_long or self._was_full:
            await in_thread(session.checkpoint(cut_all=self._was_full))
        return session

    def _say_hello(self, session: Session) -> None:
        if self.clock() >= self._safe_until:
            self._lose_all()
        self._turn_away([claim for claim in self._account.waiting.values() if not claim.waits])
        hello = self._account.hello(
            self._replica,
            restarted=self._epoch is not None and has_restarted(self._epoch, session.epoch),
            now=self.now(),
            away=self.clock() - self._heard_at,
        )
        self._outgoing.start_over(self._outbox.start_over(hello))
        self._session = session

    def _on_greeted(self, session: Session) -> None:
        session.greeted, self._was_full, self.is_current = True, False, not session.is_released
        self._replica, self.ledger, self._epoch = session.replica, session.replica.ledger, session.epoch
        if self.problem:
            self.problem = None
            self.client.bus.publish(StoreRestored())
        for lease in [lease for lease in self._account.held if lease not in self.ledger.claims]:
            self._lose(lease, "its slot went to another while the store was away")

    def _on_trouble(self, problem: str, reason: str) -> None:
        is_news, self.problem = self.problem is None, problem
        if is_news:
            self.client.bus.publish(StoreUnavailable(reason=reason))
            self._turn_away(list(self._account.waiting.values()))
        self._go_on_without_store()
        self._made_progress()

    def _is_in_step(self) -> bool:
        return self._session is not None and self._session.greeted

    def _is_expecting(self) -> bool:
        """Whether the next entry may matter to us. The reading thread asks."""
        return bool(self._outbox.sent or self._account.waiting) or not self.is_granting()

    def _is_upgrade_due(self) -> bool:
        """An observer does not lock older processes out, since they may only be between two deployments."""
        known = (*self._replica.members, *self._replica.awaited)
        return not self.is_current and self._account.leases and not released.any_among(known)

    def _is_away(self) -> bool:
        return self.problem is not None and self._session is None

    def _go_on_without_store(self) -> None:
        """Let executors join and leave at once. Nothing is granted before a ``hello`` has said so."""
        for then in self._outbox.take_covered():
            then()

    def _turn_away(self, claims: list[Claim]) -> None:
        why = self.problem or "the store is reconnecting"
        self.client.act_on([Waiting(claim, why) if claim.waits else Refused(claim, why) for claim in claims])

    def _leave(self) -> None:
        self._has_left = True
        self._made_progress()

    # Writing

    def _send(self, item: Item) -> None:
        self._outbox.unsent.append(item)
        self._work.set()

    def _on_event(self, event: Event) -> None:
        self._outgoing.unsent.append(event)
        if threading.get_ident() == self._thread:
            self._has_events.set()
        else:
            self._backend.call_soon(lambda: self._has_events.set())

    async def _keep_writing(self, session: Session) -> None:
        """Write all that has gathered as one entry, whenever few enough are still on their way."""
        outbox = self._outbox
        while True:
            if self._has_more_for_log(session) and outbox.has_room:
                self._wrote_at = self.clock()
                batch = outbox.seal(self._outgoing.take() if session.is_released else [], self._wrote_at)
                session.append(outbox.seq, batch)
            self._work = self._backend.new_event()
            await self._work.wait()

    def _has_more_for_log(self, session: Session) -> bool:
        return bool(self._outbox.unsent or (session.is_released and self._outgoing.unsent))

    async def _keep_publishing(self) -> None:
        while True:
            self._has_events = self._backend.new_event()
            if not self._outgoing.unsent:
                await self._has_events.wait()
            await anyio.sleep(_GATHER)
            self._publish()

    def _publish(self) -> None:
        if self._session is None or self._session.is_released:
            self._work.set()
        else:
            self._session.publish(self._outgoing)

    # Reading

    def _follow(self, session: Session, entry: Entry) -> None:
        if entry.epoch != session.epoch or entry.number != session.last.number + 1:
            raise OutOfStep
        if self._has_left:
            return
        # The server's verdict matters too, since its clock may have jumped.
        expires = session.replica.members[self.origin].expires if session.greeted else math.inf
        if self.clock() >= self._safe_until or entry.time >= expires:
            self._lapse()
        if session is not self._session:
            raise OutOfStep
        self._apply(session, entry)

    def _attend(self, session: Session) -> None:
        """Do what the entries just read have made due."""
        self._heard_at = self.clock()
        if session.log.is_checkpoint_due:
            session.log.is_checkpoint_due = False
            session.link.write(session.checkpoint())
        if self._has_more_for_log(session):
            self._work.set()
        if session.replica.due < self._alarm.deadline + self._offset:
            self._alarm.cancel()
        if self.is_current or not session.greeted or self._has_left:
            return
        if self._is_upgrade_due():
            session.link.write(partial(session.log.upgrade, session.last.id))
        elif (
            self._account.leases
            and not self._has_said_what_waits
            and released.any_among(self._replica.members)
        ):
            self._has_said_what_waits = True
            logging.getLogger("roster.leasing").warning(
                "a process of an older roster shares %s. Until it has gone, these wait: %s",
                without_password(self._url),
                released.WAITING_FEATURES,
            )

    def _apply(self, session: Session, entry: Entry) -> None:
        replica, commands = session.replica, json.loads(entry.commands)
        session.last = entry
        members = len(replica.members)
        lapsed, decisions = replica.pass_time(entry.time)
        accepted = replica.accepts(entry.origin, entry.seq, commands, entry.time)
        has_lapses = len(replica.members) < members
        self._incoming.take_entry(entry, lapsed if has_lapses else None, accepted=accepted)
        batch = self._outbox.sent.pop(entry.seq, None) if accepted and entry.origin == self.origin else None
        self._act_on(session, decisions, ours=batch is not None)
        is_live = session is self._session
        if batch and is_live:
            self._set_time(entry.time)
            self._safe_until = batch.sent_at + self._account.ttl * _SAFE_PART
        for index, command in enumerate(commands if accepted else ()):
            decisions = replica.apply(entry.origin, entry.seq, command, entry.time)
            for then in batch.items[index].then if batch else ():
                then()
            if batch and is_live and command[0] == "hello":
                self._on_greeted(session)
            self._act_on(session, decisions, ours=batch is not None)
            if command[0] not in ("ask", "drop"):
                self._made_progress()
        if lapsed or len(replica.members) < members:
            self._made_progress()

    def _act_on(self, session: Session, decisions: list[Decision], *, ours: bool) -> None:
        """An exclusion is announced by the one process whose entry brought it about."""
        if not decisions:
            return
        heeded = [
            each for each in decisions if (ours if isinstance(each, Excluded | Resumed) else session.greeted)
        ]
        self._account.note(heeded)
        self.client.act_on(heeded)
        if len(heeded) < len(decisions):
            self._made_progress()

    def _made_progress(self) -> None:
        self._progress.set()
        self._progress = anyio.Event()
        self.client.changed()

    # Keeping time

    def _set_time(self, now: float) -> None:
        self._offset, self._thread_offset = now - self.clock(), now - time.monotonic()

    async def _keep_time(self) -> None:
        """Renew our leases, give them up if that fails, and write an entry when something falls due."""
        beat = self._account.ttl / 3
        while True:
            self.check()
            now = self.clock()
            due = min(self._wrote_at + beat, self._replica.due - self._offset)
            if due <= now and self._session and not (self._outbox.unsent or self._outbox.sent):
                self._send(Item(["mark", None], []))
            wake_at = min(
                max(due, now + min(beat / 4, 0.01 if self._session else _RECONNECT)), self._safe_until
            )
            with anyio.CancelScope(deadline=wake_at) as self._alarm:
                await anyio.sleep_forever()

    def _lapse(self) -> None:
        self._session = None
        self._session_scope.cancel()
        self._lose_all()

    def _lose_all(self) -> None:
        self._safe_until = math.inf
        for lease in list(self._account.held):
            self._lose(lease, f"it could not be renewed within lease_ttl ({self._account.ttl:g} s)")

    def _lose(self, lease: str, reason: str) -> None:
        self._account.forget(lease)
        self.client.lose(lease, reason)
