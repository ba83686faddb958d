"""One life of an actor, in one task.

    launched ─▶ starting ─▶ started ─────▶ serving ─▶ stopping ─▶ ended
                on_start()  run() begins   receive()  on_stop()

Its task moves the phase on. It can end from any phase, through ``stopping`` if it has ``started``.
Others only give it an order, which it reads between messages, and a deadline, which cancels it.
"""

from __future__ import annotations

import abc
import logging
import math
import os
import traceback
import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from time import perf_counter
from typing import Any, Literal

import anyio
import anyio.lowlevel

from ..events import printable
from ._actor import Actor
from ._errors import ActorCrashed, ActorStopped, caused
from ._events import ActorFailed, ActorStarted
from ._mailbox import Envelope, Mailbox
from ._node import BATCH, Node, Parent
from ._ref import ActorRef
from ._turns import begin_turn

Phase = Literal["launched", "starting", "started", "serving", "stopping", "ended"]
# `quit`: take no more messages. `halt`: the same, and through no fault of its own. Neither is taken back.
Order = Literal["serve", "quit", "halt"]

_log = logging.getLogger("roster.actors")

# Seconds past a deadline in which `on_stop` may still await.
_GRACE = 1.0
# Seconds after which a batch of slow messages is cut short, for other tasks to run.
_SLICE = 0.002
# These are meant for the program, not for the actor.
_FATAL = (KeyboardInterrupt, SystemExit, GeneratorExit)


class Home(Node):
    """A cell, as its incarnations see it."""

    parent: Parent
    factory: Callable[[], Actor[Any, Any]]
    mailbox: Mailbox
    ref: ActorRef[Any, Any]
    incarnations = 0
    has_started = False

    @abc.abstractmethod
    def incarnation_ended(self, cause: BaseException | None, *, halted: bool) -> None: ...


class Incarnation:
    def __init__(self, cell: Home, ready: anyio.Event) -> None:
        self.cell = cell
        self.ref = cell.ref
        self._phase: Phase = "launched"
        self._order: Order = "serve"
        self._ready: anyio.Event | None = ready  # until it serves
        self._ended: anyio.Event | None = None
        # The hooks share `_life` and no other scope, so `on_stop` can leave a block that `on_start` entered.
        self._life = anyio.CancelScope()
        self._serving = anyio.CancelScope()
        self._deadline = math.inf
        self._in_hand: Envelope | None = None
        self._cause: BaseException | None = None

    @property
    def in_transition(self) -> bool:
        return self._ready is not None or self._order == "halt" or self.cell.stopping

    def quit(self) -> None:
        """Take no more messages."""
        if self._order == "serve":
            self._order = "quit"
            self.cell.mailbox.wake_reader()

    def halt(self, deadline: float) -> None:
        """End, for a restart that another child has caused, after the message in hand."""
        self._order = "halt"
        self.drain(deadline)

    def drain(self, deadline: float) -> None:
        """End when the mailbox is closed and empty, or at ``deadline``."""
        self._limit(deadline)
        if deadline <= anyio.current_time():
            self.quit()
        if self._phase != "launched":
            self.cell.mailbox.wake_reader()
        elif self._order != "serve" or not self.cell.mailbox:
            self._order = "halt"
            self._end()  # not left to its task, which asyncio can cancel before its first step

    def _limit(self, deadline: float) -> None:
        self._deadline = self._serving.deadline = min(self._deadline, deadline)
        self._life.deadline = self._deadline + (0 if self._phase in ("launched", "starting") else _GRACE)

    async def wait_ended(self) -> None:
        if self._phase != "ended":
            self._ended = self._ended or anyio.Event()
            await self._ended.wait()

    async def live(self) -> None:
        if self._phase == "ended":
            return
        self._phase = "starting"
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
        self._phase, cell.has_started = "started", True
        self._limit(self._deadline)
        cell.publish(ActorStarted, incarnation=cell.incarnations)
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
        if self._order == "serve":
            self._phase, cell.failed_starts = "serving", 0
            self._signal_ready()
        left, pause_at = BATCH, perf_counter() + _SLICE
        while self._order == "serve":
            envelope = self._in_hand = mailbox.take()
            if envelope is not None:
                try:
                    await _run_in(envelope.context, self._handle(actor, envelope))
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
                await mailbox.on_arrival(cell.tree.backend.new_event()).wait()
            left, pause_at = BATCH, perf_counter() + _SLICE

    async def _handle(self, actor: Actor[Any, Any], envelope: Envelope) -> None:
        begin_turn(self.cell)
        reply = await actor.receive(envelope.message)
        if envelope.asks:
            envelope.settle(reply)
        self._in_hand = None

    async def _stop(self, actor: Actor[Any, Any]) -> None:
        self._phase = "stopping"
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
        self.quit()
        answered = not cell.has_started  # by `spawn`
        if envelope := self._in_hand:
            self._in_hand = None
            answered = envelope.settle(error=caused(ActorCrashed, f"{cell.path} crashed", error))
        if isinstance(error, _FATAL):
            *_, root = cell.lineage()
            root.begin_stop(-math.inf)
            raise error
        cell.publish(ActorFailed, error=type(error).__name__, where=_origin(error))
        level = logging.INFO if answered or cell.tree.observed else logging.ERROR
        _log.log(level, "%s crashed", printable(cell.path), exc_info=error)

    def _signal_ready(self) -> None:
        if self._ready is not None:
            self._ready.set()
            self._ready = None

    def _end(self) -> None:
        self._phase, halted = "ended", self._order == "halt"
        if self._ready is not None and (self._cause is not None or not halted):
            self.cell.failed_starts += 1
        self._signal_ready()
        if self._ended is not None:
            self._ended.set()
        self.cell.incarnation_ended(self._cause, halted=halted)


@types.coroutine
def _run_in(context: Context, coroutine: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
    """Await ``coroutine`` with ``context`` current at each step. It is far cheaper than a task."""
    step: Any = coroutine.send
    value: Any = None
    while True:
        try:
            request = context.run(step, value)
        except StopIteration:
            return
        try:
            value = yield request
            step = coroutine.send
        except BaseException as error:
            step, value = coroutine.throw, error


def _has_run(actor: Actor[Any, Any]) -> bool:
    return getattr(actor.run, "__func__", None) is not Actor.run


def _is_cancellation(error: BaseException) -> bool:
    return isinstance(error, anyio.get_cancelled_exc_class())


def _origin(error: BaseException) -> str:
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return f"{os.path.basename(places[-1][0])}:{places[-1][1]}" if places else ""
