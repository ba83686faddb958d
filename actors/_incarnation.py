"""One life of an actor, in one task.

    launched ─▶ starting ─▶ started ─────▶ serving ─▶ stopping ───────────────▶ ended
                on_start()  run() begins   receive()  children, then on_stop()

Its task moves the phase on. It can end from any phase, and calls ``on_stop`` if it has ``started``.
Others only give it an order, which it reads between messages, and a deadline, which cancels it.
"""

from __future__ import annotations

import abc
import logging
import math
import os
import traceback
import types
from collections.abc import Generator
from contextvars import Context
from functools import partial
from time import perf_counter
from typing import Any, Literal

import anyio

from .._base.backend import Wakeup
from ..events import printable
from ._actor import Actor
from ._branch import Branch, Brood
from ._errors import FATAL, ActorCrashed, ActorError, ActorStopped, caused, log
from ._events import ActorFailed, ActorStarted
from ._letters import Reason
from ._mailbox import Envelope
from ._node import GRACE, Recipient
from ._notices import Notices
from ._ref import ActorRef
from ._settings import Recipe, Restart
from ._tree import BATCH
from ._turns import begin_turn, waiting_for

Phase = Literal["launched", "starting", "started", "serving", "stopping", "ended"]
# `quit`: take no more messages. `halt`: the same, and through no fault of its own. Neither is taken back.
Order = Literal["serve", "quit", "halt"]

# Seconds after which a batch of slow messages is cut short, for other tasks to run.
_SLICE = 0.002
_FINISHED = object()


class Home(Recipient):
    """A cell, as its incarnations see it."""

    ref: ActorRef[Any, Any]
    #: Whoever spawned it is waiting for its first start, and will hear of a failure.
    spawning = False

    def make(self) -> object:
        return self.recipe.factory()

    def ran_dry(self) -> None:
        """The incarnation is between turns, and nothing that was sent to it is queued."""

    @staticmethod
    @abc.abstractmethod
    async def spawn(
        parent: Branch, recipe: Recipe, name: str | None, restart: Restart
    ) -> ActorRef[Any, Any]: ...

    @abc.abstractmethod
    def incarnation_ended(self, cause: BaseException | None, *, halted: bool) -> None: ...


class Incarnation:
    def __init__(self, cell: Home) -> None:
        self.cell = cell
        self.ref = cell.ref
        self.phase: Phase = "launched"
        self.ready: anyio.Event | None = anyio.Event()  # until it serves
        self.in_hand: Envelope | None = None
        self.taken_at = 0.0  # of the message in hand, to within a slice
        self.brood: Brood | None = None
        self._order: Order = "serve"
        self._notices: Notices | None = None
        self._asleep: Wakeup | None = None
        self._ended: anyio.Event | None = None
        # The hooks share `_life` and no other scope, so `on_stop` can leave a block that `on_start` entered.
        self._life = anyio.CancelScope()
        self._serving = anyio.CancelScope()
        self._deadline = math.inf
        self._cause: BaseException | None = None

    # What its cell asks of it

    @property
    def in_transition(self) -> bool:
        return self.ready is not None or self._order == "halt" or self.cell.stopping

    def quit(self) -> None:
        """Take no more messages."""
        if self._order == "serve":
            self._order = "quit"
            self._wake()

    def quit_after_queued(self, deadline: float) -> None:
        self._limit(deadline)
        self.notices().after_queued(self.quit)

    def halt(self, deadline: float) -> None:
        """End, for a restart that another child has caused, after the message in hand."""
        self._order = "halt"
        self.drain(deadline)

    def drain(self, deadline: float) -> None:
        """End when the mailbox is closed and empty, or at ``deadline``."""
        self._limit(deadline)
        if deadline <= anyio.current_time():
            self.quit()
        if self.phase != "launched":
            self._wake()
        elif self._order != "serve" or not self.cell.mailbox:
            self._order = "halt"
            self._end()  # not left to its task, which asyncio can cancel before its first step

    def ending(self) -> anyio.Event:
        """An event that will be set when it has ended."""
        self._ended = self._ended or anyio.Event()
        return self._ended

    def _limit(self, deadline: float) -> None:
        self._deadline = self._serving.deadline = min(self._deadline, deadline)
        self._life.deadline = self._deadline + (0 if self.phase in ("launched", "starting") else GRACE)
        if self.phase == "stopping" and self.brood is not None and self._deadline < self.brood.deadline:
            self.brood.begin_stop(self._deadline)

    def _wake(self) -> None:
        if self._asleep is not None:
            self.cell.mailbox.readers.pop(self._asleep, None)
            self._asleep.set()

    # What its actor asks of it

    def require_own_loop(self) -> None:
        self.cell.tree.require_own_loop("an actor")

    def notices(self) -> Notices:
        if self._notices is None:
            self._notices = Notices(self.cell, self._wake)
            self._notices.ended = self.phase in ("stopping", "ended")
        return self._notices

    async def spawn(self, recipe: Recipe, name: str | None, restart: Restart) -> ActorRef[Any, Any]:
        if self.phase in ("stopping", "ended"):
            raise ActorStopped(f"{self.cell.path} is stopping, and can have no more children")
        if self.brood is None:
            self.brood = Brood(self.cell, self.cell.parent.policy, self._interrupt)
        return await self.cell.spawn(self.brood, recipe, name, restart)

    # Its task

    async def live(self) -> None:
        if self.phase == "ended":
            return
        self.phase = "starting"
        try:
            with self._life:
                actor = await self._start()
                try:
                    with self._serving:
                        await (self._serve(actor) if not _has_run(actor) else self._serve_and_run(actor))
                except BaseException as error:
                    if not (self._life.cancel_called and _is_cancellation(error)):
                        self._crash(error)
                finally:
                    await self._stop(actor)
        except BaseException as error:
            self._crash(error)
        finally:
            try:
                await self._let_go()  # of what an `on_start` that failed had set up
            finally:
                self._end()

    async def _start(self) -> Actor[Any, Any]:
        cell = self.cell
        begin_turn(cell)
        actor = cell.make()
        if not isinstance(actor, Actor):
            raise TypeError(f"the factory must return an Actor, not {type(actor).__name__}")
        object.__setattr__(actor, "_incarnation", self)  # the class may be frozen
        await actor.on_start()
        cell.turn = None
        self.phase, cell.spawning = "started", False
        self._limit(self._deadline)
        cell.publish(ActorStarted, incarnation=cell.starts)
        return actor

    async def _serve_and_run(self, actor: Actor[Any, Any]) -> None:
        async with anyio.create_task_group() as tasks:
            begun = anyio.Event()
            tasks.create_task(self._run(actor, begun), name=f"{self.cell.name}.run")
            try:
                await begun.wait()
                del begun
                await self._serve(actor)
            finally:
                tasks.cancel_scope.cancel()

    async def _run(self, actor: Actor[Any, Any], begun: anyio.Event) -> None:
        begun.set()
        del begun  # an idle actor should not keep it
        try:
            await actor.run()
        except BaseException as error:
            if _is_cancellation(error) and anyio.current_effective_deadline() == -math.inf:
                raise
            self._interrupt(error)

    async def _serve(self, actor: Actor[Any, Any]) -> None:
        cell, mailbox, backend = self.cell, self.cell.mailbox, self.cell.tree.backend
        if self._order == "serve":
            self.phase, cell.failed_starts = "serving", 0
            self._signal_ready()
        self.taken_at, left, pause_at = backend.clock(), BATCH, perf_counter() + _SLICE
        try:
            while self._order == "serve":
                envelope = self.in_hand = mailbox.take() if self._notices is None else self._notices.take()
                if envelope is not None:
                    steps = self._handle(actor, envelope).__await__()
                    try:
                        if (request := envelope.context.run(next, steps, _FINISHED)) is not _FINISHED:
                            await _go_on_in(envelope.context, steps, request)
                            self.taken_at, request = backend.clock(), None
                    except Exception as error:
                        self._crash(error)  # here, so that its asker need not wait for `run` to end
                    cell.turn = None
                    if self._notices is not None and not mailbox and self._order == "serve":
                        cell.ran_dry()  # notices may never let it sleep
                    left -= 1
                    if left and perf_counter() < pause_at:
                        continue
                    await backend.checkpoint()
                elif mailbox.closed or self._order != "serve":
                    return
                else:
                    self._asleep = backend.new_wakeup()
                    mailbox.readers[self._asleep] = None
                    cell.ran_dry()
                    await self._asleep.wait()
                    self._asleep = None
                self.taken_at, left, pause_at = backend.clock(), BATCH, perf_counter() + _SLICE
        finally:
            self._wake()
            mailbox.pass_on()

    async def _handle(self, actor: Actor[Any, Any], envelope: Envelope) -> None:
        begin_turn(self.cell)
        try:
            reply = await actor.receive(envelope.message)
        except self.cell.recipe.expected as error:
            if not envelope.settle(error=error):
                kind = type(envelope.message).__name__
                log.warning("%s could not handle a %s", printable(self.cell.path), kind, exc_info=error)
        else:
            if envelope.asks:
                envelope.settle(reply)
        self.in_hand = None

    async def _stop(self, actor: Actor[Any, Any]) -> None:
        self._give_up_message("interrupted")
        try:
            await self._let_go()
        finally:
            begin_turn(self.cell)
            await actor.on_stop()

    async def _let_go(self) -> None:
        """End its notices, and wait for its children to stop."""
        self.phase = "stopping"
        if self._notices is not None:
            self._notices.end()
        deadline = self._deadline
        if deadline == math.inf:
            deadline = anyio.current_time() + self.cell.parent.policy.drain
        if self.brood is None or self.brood.closed:
            self._limit(deadline)
            return
        begin_turn(self.cell)
        with waiting_for(self.brood, self.brood.closing()), anyio.CancelScope(shield=True):
            self.brood.begin_stop(deadline)  # only now, so that a child that waits for this actor is seen to
            self._limit(deadline)
            await self.brood.wait_closed()

    def _end(self) -> None:
        self.phase, halted = "ended", self._order == "halt"
        if self.ready is not None and (self._cause is not None or not halted):
            self.cell.failed_starts += 1
        self._signal_ready()
        if self._ended is not None:
            self._ended.set()
        self.cell.incarnation_ended(self._cause, halted=halted)

    def _signal_ready(self) -> None:
        if self.ready is not None:
            self.ready.set()
            self.ready = None

    # Its failures

    def _interrupt(self, error: BaseException) -> None:
        """Crash for a failure of ``run`` or of its children. The message in hand is cancelled."""
        self._serving.cancel()
        self._crash(error, in_turn=False)

    def _crash(self, error: BaseException, *, in_turn: bool = True) -> None:
        cell = self.cell
        # A cancellation from a block that `on_start` entered is only the sign of an error that follows.
        if self._cause is None or _is_cancellation(self._cause):
            self._cause = error
        self.quit()
        heard = cell.spawning or (self.in_hand is not None and self.in_hand.settled is not None)
        if isinstance(error, FATAL):
            *_, root = cell.lineage()
            root.begin_stop(-math.inf)
        else:
            cell.publish(ActorFailed, error=type(error).__name__, where=_origin(error))
            level = logging.INFO if heard or cell.tree.observed else logging.ERROR
            log.log(level, "%s crashed", printable(cell.path), exc_info=error)
        if in_turn:
            self._give_up_message("crashed", error)
        if isinstance(error, FATAL):
            raise error

    def _give_up_message(self, reason: Reason, cause: BaseException | None = None) -> None:
        if envelope := self.in_hand:
            self.in_hand = None
            self.cell.give_up_on(envelope, reason, partial(self._failure, cause or self._cause))

    def _failure(self, cause: BaseException | None) -> ActorError:
        if cause is None:
            return ActorStopped(f"{self.cell.path} was stopped before it could reply")
        return caused(ActorCrashed, f"{self.cell.path} crashed", cause)


@types.coroutine
def _go_on_in(context: Context, steps: Generator[Any, Any, None], request: Any) -> Generator[Any, Any, None]:
    """Await the rest of a coroutine, which has made ``request`` of the loop, with ``context`` at each step.

    It is far cheaper than a task.
    """
    while True:
        step: Any = steps.send
        try:
            value = yield request
        except BaseException as error:
            step, value = steps.throw, error
        try:
            request = context.run(step, value)
        except StopIteration:
            return


def _has_run(actor: Actor[Any, Any]) -> bool:
    return getattr(actor.run, "__func__", None) is not Actor.run


def _is_cancellation(error: BaseException) -> bool:
    return isinstance(error, anyio.get_cancelled_exc_class())


def _origin(error: BaseException) -> str:
    """The line that raised it. For a stray cancellation, the actor's own line that met it."""
    places = list(traceback.walk_tb(error.__traceback__))
    if _is_cancellation(error):
        runtime = ("asyncio.", "anyio.", "trio.", "roster.actors.")
        places = [place for place in places if not place[0].f_globals.get("__name__", "").startswith(runtime)]
    return f"{os.path.basename(places[-1][0].f_code.co_filename)}:{places[-1][1]}" if places else ""
