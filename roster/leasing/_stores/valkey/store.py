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

The client is the synchronous one, on threads, because it works alike under asyncio and trio and no
cancellation can leave a connection half used.
"""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

import anyio
import attrs
from anyio.abc import TaskStatus

from ...._base.backend import running_backend
from ...._base.errors import ConfigError
from ...._base.tasks import task_group
from ...._base.valkey import without_password
from ....events import Event, EventBus
from ..._events import StoreRestored, StoreUnavailable
from ..._ledger.commands import Command
from ..._ledger.records import Claim, Decision, Excluded, Refused, Resumed, Waiting
from ..memory import Client, Store, in_thread
from . import wire
from .account import Account, Item, Outbox
from .book import ValkeyBook
from .log import Entry, Link, Log, OutOfStep
from .relay import Relay, encode
from .replica import Replica

_RECONNECT = 0.1
#: Each attempt reads the stream again, which would keep a core busy while a server refuses our writes.
_REST_PER_WORK = 10
_LONGEST_REST = 0.4
_OPEN_PATIENCE = 2.0
#: How long a new server keeps its gate closed for processes that it knows nothing of.
_RESTART_WINDOW = 0.5
_CHECKPOINT_EVERY = 1000
#: A process gives up its leases this much before the others would take them, so that its calls have ended.
_SAFE_PART = 0.9


@attrs.define
class _Session:
    """One connection, from its ``hello`` to its first error."""

    log: Log
    replica: Replica
    epoch: str
    last: Entry
    #: Decisions about our claims count from our ``hello`` on. Earlier ones are about what it replaces.
    greeted: bool = False
    checkpoint: tuple[Entry, str] | None = None


class ValkeyStore(Store):
    answer_time = 0.25

    def __init__(self, client: Client, url: str, ttl: float) -> None:
        super().__init__(client)
        self._url = url
        self.book = book = ValkeyBook(url, self.origin, ttl)
        self._exits.callback(book.close)
        self._account = Account(self.origin, ttl)
        self._relay = Relay()
        self._replica = Replica()
        self._epoch: str | None = None
        self._session: _Session | None = None
        self._session_scope = anyio.CancelScope()
        self._outbox = Outbox()
        self._replay_time = 0.0
        self._offset = 0.0
        self._heard_at = self._wrote_at = self.clock()
        self._safe_until = math.inf
        self._has_left = False
        self._work = anyio.Event()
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

    def unheard(self) -> list[Claim]:
        return [claim for claim in self._account.waiting.values() if claim.id not in self.ledger.claims]

    def check(self) -> None:
        if self.clock() >= self._safe_until:
            self._lapse()

    async def flush(self) -> None:
        done = anyio.Event()
        self._send(Item(["mark", None], [done.set], resend=True))
        # While it reconnects, the ledger that the roster sees is still the old one.
        while not ((done.is_set() and self._is_in_step()) or self._is_away() or self._has_left):
            await self._progress.wait()

    async def finish(self) -> None:
        if not self.problem:
            self._send(Item(["bye", None], [self._leave], resend=True))
        while not (self.problem or self._has_left):
            await self._progress.wait()

    def _start_relaying(self, shared: EventBus) -> None:
        self._relay.attach(shared)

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
                if self._epoch is not None:
                    self._on_trouble(problem, str(cause))
                elif isinstance(cause, ValueError) or self.clock() > give_up_at:
                    is_about_url = str(cause).startswith("the store ")
                    raise ConfigError(str(cause) if is_about_url else problem) from None
                rest = min(self._replay_time * _REST_PER_WORK, _LONGEST_REST)
                next_attempt = self.clock() + max(rest, _RECONNECT)
            if not self._has_left:
                self._replay_time = 0.0
                await anyio.sleep_until(next_attempt)

    async def _hold_session(self) -> None:
        async with AsyncExitStack() as stack:
            log = await in_thread(partial(Log, self._url))
            stack.callback(log.close)
            session = await self._attach(log)
            link = Link(log, after=session.last.id)
            stack.push_async_callback(link.close)
            stack.callback(setattr, self, "_session", None)
            self._say_hello(session)
            async with task_group() as tasks:
                tasks.start_soon(self._keep_writing, session, link)
                while not self._has_left:
                    for entry in await link.receive():
                        self._follow(session, entry)
                    self._heard_at = self.clock()
                tasks.cancel_scope.cancel()

    async def _attach(self, log: Log) -> _Session:
        restart = json.dumps([["restart", _RESTART_WINDOW]])
        quick = json.dumps([["restart", 0]]) if self._epoch is None else None
        epoch, checkpoint, tail, time = await in_thread(
            partial(log.attach, restart=restart, quick_restart=quick)
        )
        began = self.clock()
        if self._epoch is None:
            self._offset = time - began
        replica = Replica.load(json.loads(checkpoint)) if checkpoint else Replica()
        session = _Session(log, replica, epoch, tail[0])
        if member := replica.members.get(self.origin):
            self._outbox.confirm_through(member.seq)
        for entry in tail[1:] if checkpoint else tail:
            self._apply(session, entry)
        if len(tail) > 2 * _CHECKPOINT_EVERY:  # Those whose turn it was had left.
            session.checkpoint = session.last, json.dumps(replica.dump())
        self._replay_time = self.clock() - began
        return session

    def _say_hello(self, session: _Session) -> None:
        if self.clock() >= self._safe_until:
            self._lose_all()
        self._turn_away([claim for claim in self._account.waiting.values() if not claim.waits])
        hello = self._account.hello(
            self._replica,
            restarted=self._epoch not in (None, session.epoch),
            now=self.now(),
            away=self.clock() - self._heard_at,
        )
        self._relay.unsent.extend(self._outbox.start_over(hello) + self._relay.take_unsent())
        self._session = session

    def _on_greeted(self, session: _Session) -> None:
        session.greeted = True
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
        self._relay.unsent.append(event)
        if threading.get_ident() == self._thread:
            self._work.set()
        else:
            self._backend.call_soon(lambda: self._work.set())

    async def _keep_writing(self, session: _Session, link: Link) -> None:
        """Write all that has gathered as one entry, whenever few enough are still on their way."""
        outbox = self._outbox
        while True:
            if not outbox.unsent:  # A task that a grant has woken may be about to add to the grant's event.
                await self._backend.checkpoint()
            if session.checkpoint:
                link.write(partial(session.log.checkpoint, *session.checkpoint))
                session.checkpoint = None
            if (outbox.unsent or self._relay.unsent) and outbox.has_room:
                self._wrote_at = self.clock()
                batch = outbox.seal(self._relay.take_unsent(), self._wrote_at)
                commands = json.dumps([item.command for item in batch.items])
                link.write(
                    partial(session.log.append, self.origin, outbox.seq, commands, encode(batch.events))
                )
            self._work = self._backend.new_event()
            await self._work.wait()

    # Reading

    def _follow(self, session: _Session, entry: Entry) -> None:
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
        if entry.number % _CHECKPOINT_EVERY == 0 and entry.origin == self.origin:
            session.checkpoint = entry, json.dumps(session.replica.dump())
        if session.checkpoint or self._outbox.unsent or self._relay.unsent:
            self._work.set()
        if session.replica.due < self._alarm.deadline + self._offset:
            self._alarm.cancel()

    def _apply(self, session: _Session, entry: Entry) -> None:
        replica, commands = session.replica, json.loads(entry.commands)
        session.last = entry
        lapsed, decisions = replica.pass_time(entry.time)
        accepted = replica.accepts(entry.origin, entry.seq, commands, entry.time)
        self._relay.receive(entry, lapsed, accepted=accepted)
        batch = self._outbox.sent.pop(entry.seq, None) if accepted and entry.origin == self.origin else None
        self._act_on(session, decisions, ours=batch is not None)
        is_live = session is self._session
        if batch and is_live:
            self._offset = entry.time - self.clock()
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
        if lapsed:
            self._made_progress()

    def _act_on(self, session: _Session, decisions: list[Decision], *, ours: bool) -> None:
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
