"""One life of an actor, in one task: make it, start it, serve its mailbox, stop it."""

from __future__ import annotations

import logging
import math
import os
import traceback
from time import perf_counter
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel

from ..events import printable
from ._actor import Actor
from ._errors import ActorCrashed, ActorStopped, caused
from ._events import ActorFailed, ActorStarted
from ._mailbox import Envelope
from ._node import BATCH
from ._turns import begin_turn, run_in

if TYPE_CHECKING:
    from ._cell import Cell

_log = logging.getLogger("roster.actors")

# Seconds past a deadline in which `on_stop` may still await.
_GRACE = 1.0
# Seconds after which a batch of slow messages is cut short, for other tasks to run.
_SLICE = 0.002
# These are meant for the program, not for the actor.
_FATAL = (KeyboardInterrupt, SystemExit, GeneratorExit)


class Incarnation:
    __slots__ = (
        "_began",
        "_cause",
        "_deadline",
        "_ended",
        "_halted",
        "_in_hand",
        "_life",
        "_ready",
        "_served",
        "_serving",
        "_started",
        "_taking",
        "cell",
    )

    def __init__(self, cell: Cell, ready: anyio.Event) -> None:
        self.cell = cell
        self._ready: anyio.Event | None = ready
        self._ended: anyio.Event | None = None
        # The hooks share `_life` and no other scope, so `on_stop` can leave a block that `on_start` entered.
        self._life = anyio.CancelScope()
        self._serving = anyio.CancelScope()
        self._deadline = math.inf
        self._began = self._started = self._served = self._halted = False
        self._taking = True
        self._in_hand: Envelope | None = None
        self._cause: BaseException | None = None

    @property
    def in_transition(self) -> bool:
        return self._ready is not None or self._halted or self.cell.stopping

    def quit(self) -> None:
        """Take no more messages."""
        if self._taking:
            self._taking = False
            self.cell.mailbox.wake_reader()

    def halt(self, deadline: float) -> None:
        """End, for a restart that another child has caused, after the message in hand."""
        self._halted = True
        self.quit()
        self.drain(deadline)

    def drain(self, deadline: float) -> None:
        """End when the mailbox is closed and empty, or at ``deadline``."""
        self._limit(deadline)
        if deadline <= anyio.current_time():
            self._taking = False
        if self._began:
            self.cell.mailbox.wake_reader()
        elif not self._taking or not self.cell.mailbox:
            self._halted = True
            self._end()  # not left to its task, which asyncio can cancel before its first step

    def _limit(self, deadline: float) -> None:
        self._deadline = self._serving.deadline = min(self._deadline, deadline)
        self._life.deadline = self._deadline + (_GRACE if self._started else 0)

    async def wait_ended(self) -> None:
        if self.cell.incarnation is self:
            self._ended = self._ended or anyio.Event()
            await self._ended.wait()

    async def live(self) -> None:
        if self.cell.incarnation is not self:
            return  # ended before its task began
        self._began = True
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
            self._end()

    async def _start(self) -> Actor[Any, Any]:
        cell = self.cell
        begin_turn(cell)
        actor = cell.factory()
        if not isinstance(actor, Actor):
            raise TypeError(f"the factory must return an Actor, not {type(actor).__name__}")
        object.__setattr__(actor, "_incarnation", self)  # the class may be frozen
        await actor.on_start()
        cell.turn = None
        self._started = cell.has_started = True
        self._limit(self._deadline)
        cell.tree.bus.publish(
            ActorStarted(actor=cell.name, supervisor=cell.parent.path, incarnation=cell.incarnations)
        )
        return actor

    async def _serve_and_run(self, actor: Actor[Any, Any]) -> None:
        async with anyio.create_task_group() as tasks:
            begun = anyio.Event()
            tasks.create_task(self._run(actor, begun, tasks.cancel_scope), name=f"{self.cell.name}.run")
            try:
                await begun.wait()
                del begun
                await self._serve(actor)
            finally:
                tasks.cancel_scope.cancel()

    async def _run(self, actor: Actor[Any, Any], begun: anyio.Event, scope: anyio.CancelScope) -> None:
        begun.set()
        del begun  # an idle actor should not keep it
        try:
            await actor.run()
        except BaseException as error:
            if _is_cancellation(error) and anyio.current_effective_deadline() == -math.inf:
                raise
            self._crash(error)
            scope.cancel()

    async def _serve(self, actor: Actor[Any, Any]) -> None:
        cell, mailbox = self.cell, self.cell.mailbox
        if self._taking:
            self._served = True
            cell.failed_starts = 0
            self._signal_ready()
        left, pause_at = BATCH, perf_counter() + _SLICE
        while self._taking:
            envelope = self._in_hand = mailbox.take()
            if envelope is not None:
                try:
                    await run_in(envelope.context, self._handle(actor, envelope))
                except Exception as error:
                    self._crash(error)  # here, so that its asker need not wait for `run` to end
                cell.turn = None
                left -= 1
                if left and perf_counter() < pause_at:
                    continue
                await anyio.lowlevel.checkpoint()
            elif mailbox.closed:
                return
            else:
                await mailbox.on_arrival(cell.tree.backend.create_event()).wait()
            left, pause_at = BATCH, perf_counter() + _SLICE

    async def _handle(self, actor: Actor[Any, Any], envelope: Envelope) -> None:
        begin_turn(self.cell)
        reply = await actor.receive(envelope.message)
        if envelope.asks:
            envelope.settle(reply)
        self._in_hand = None

    async def _stop(self, actor: Actor[Any, Any]) -> None:
        self._taking = False
        if envelope := self._in_hand:
            self._in_hand = None
            envelope.settle(error=ActorStopped(f"{self.cell.path} was stopped before it could reply"))
            self.cell.report_undelivered(envelope.message, "interrupted")
        if self._deadline == math.inf:
            self._limit(anyio.current_time() + self.cell.parent.policy.drain)
        begin_turn(self.cell)
        await actor.on_stop()

    def _crash(self, error: BaseException) -> None:
        cell = self.cell
        # A cancellation from a block that `on_start` entered is only the sign of an error that follows.
        if self._cause is None or _is_cancellation(self._cause):
            self._cause = error
        self._taking = False
        answered = not cell.has_started  # by `spawn`
        if envelope := self._in_hand:
            self._in_hand = None
            answered = envelope.settle(error=caused(ActorCrashed, f"{cell.path} crashed", error))
        if isinstance(error, _FATAL):
            *_, root = cell.lineage()
            root.begin_stop(-math.inf)
            raise error
        cell.tree.bus.publish(
            ActorFailed(
                actor=cell.name, supervisor=cell.parent.path, error=type(error).__name__, where=_origin(error)
            )
        )
        level = logging.INFO if answered or cell.tree.observed else logging.ERROR
        _log.log(level, "%s crashed", printable(cell.path), exc_info=error)

    def _signal_ready(self) -> None:
        if self._ready is not None:
            self._ready.set()
            self._ready = None

    def _end(self) -> None:
        self._taking = False
        if not self._served and (self._cause is not None or not self._halted):
            self.cell.failed_starts += 1
        self._signal_ready()
        if self._ended is not None:
            self._ended.set()
        self.cell.incarnation_ended(self._cause, halted=self._halted)


def _has_run(actor: Actor[Any, Any]) -> bool:
    return getattr(actor.run, "__func__", None) is not Actor.run


def _is_cancellation(error: BaseException) -> bool:
    return isinstance(error, anyio.get_cancelled_exc_class())


def _origin(error: BaseException) -> str:
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return f"{os.path.basename(places[-1][0])}:{places[-1][1]}" if places else ""
