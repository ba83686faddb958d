"""The public face of supervision. ``_branch`` has the machine behind it."""

from __future__ import annotations

import inspect
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
import anyio.lowlevel

from .._base.tasks import task_group
from ..events import EventBus
from ._actor import Actor
from ._branch import Branch, OnGiveUp
from ._cell import Cell
from ._errors import ActorError, TooManyRestarts
from ._node import Policy, Restart, Strategy, Tree
from ._ref import ActorRef
from ._turns import caller

M = TypeVar("M")
R = TypeVar("R")


class Supervisor:
    """Starts children, and restarts them when they crash. ``open_supervisor`` makes the first one."""

    def __init__(self, branch: Branch) -> None:
        self._branch = branch

    def __repr__(self) -> str:
        return f"<Supervisor {self._branch.path!r}>"

    @property
    def bus(self) -> EventBus:
        """The bus that gets the events of this supervisor's whole tree."""
        return self._branch.tree.bus

    async def spawn(
        self,
        factory: Callable[[], Actor[M, R]],
        *,
        name: str | None = None,
        restart: Restart = "permanent",
        mailbox: int = 1000,
    ) -> ActorRef[M, R]:
        """Start an actor made by ``factory()``, and return its ref once ``on_start`` has finished.

        A ``permanent`` actor is restarted whenever it ends, a ``transient`` one only after a crash, and a
        ``temporary`` one never. Senders wait while ``mailbox`` messages are queued. If this first start
        fails, it raises ``ActorCrashed`` and nothing is restarted.
        """
        if not callable(factory):
            raise TypeError(f"spawn() takes an Actor class or a function, not a {type(factory).__name__}")
        if not isinstance(mailbox, int) or mailbox < 1:
            raise ValueError(f"mailbox must be a whole number of at least 1, not {mailbox!r}")
        await anyio.lowlevel.checkpoint_if_cancelled()
        if name is None:
            name = self._branch.free_name(_name_of(factory))
        cell = Cell(self._branch, name, restart, factory, mailbox)
        self._branch.adopt(cell)
        await cell.first_start()
        return cell.ref

    async def spawn_supervisor(
        self,
        *,
        name: str | None = None,
        restart: Restart = "permanent",
        strategy: Strategy = "one_for_one",
        max_restarts: int = 3,
        within: float = 5.0,
        backoff: float = 0.0,
        drain: float | None = None,
        on_give_up: OnGiveUp | None = None,
    ) -> Supervisor:
        """Add a nested supervisor, with the settings of ``open_supervisor``. ``drain`` is inherited.

        Its giving up is a crash of a child of this supervisor, which restarts it with its children, whose
        refs and queued messages survive. If it is ``temporary`` it stops instead, and disturbs nothing else.
        """
        parent = self._branch
        drain = parent.policy.drain if drain is None else drain
        policy = Policy(
            strategy=strategy, max_restarts=max_restarts, within=within, backoff=backoff, drain=drain
        )
        await anyio.lowlevel.checkpoint()
        name = parent.free_name("supervisor") if name is None else name
        branch = Branch(parent.tree, parent, name, restart, policy, _checked(on_give_up))
        parent.adopt(branch)
        return Supervisor(branch)

    async def stop(self) -> None:
        """Stop the children in reverse order, draining within ``drain``, then stop for good.

        It waits for that, unless one of its own actors is the caller. Cancelling the wait does not undo it.
        """
        self._branch.begin_stop(math.inf)
        waiter = caller()
        if waiter is None or self._branch not in waiter.lineage():
            await self._branch.wait_closed()

    async def stopped(self) -> BaseException | None:
        """Wait until it has stopped for good. Return ``TooManyRestarts`` if that is why, else ``None``."""
        return await self._branch.wait_closed()


@asynccontextmanager
async def open_supervisor(
    *,
    strategy: Strategy = "one_for_one",
    max_restarts: int = 3,
    within: float = 5.0,
    backoff: float = 0.0,
    drain: float = 5.0,
    bus: EventBus | None = None,
    name: str = "supervisor",
    on_give_up: OnGiveUp | None = None,
) -> AsyncIterator[Supervisor]:
    """Supervise actors for a block.

    ``strategy`` says who restarts with a crashed child: nobody (``one_for_one``), all the children
    (``one_for_all``) or those spawned after it (``rest_for_one``). A restart waits ``backoff`` seconds,
    doubled for each other recent one. After more than ``max_restarts`` in ``within`` seconds the supervisor
    gives up: it stops its children, cancels the block and raises ``TooManyRestarts``. With ``on_give_up``,
    that function gets the error instead, and the block goes on.

    Leaving the block stops the children in reverse order. They share ``drain`` seconds to finish their
    messages, or none if the block was cancelled.
    """
    policy = Policy(strategy=strategy, max_restarts=max_restarts, within=within, backoff=backoff, drain=drain)
    block = anyio.CancelScope()
    root = Branch(
        Tree(bus), None, name, "temporary", policy, _checked(on_give_up) or (lambda _: block.cancel())
    )
    try:
        async with _running(root):
            with block:
                yield Supervisor(root)
    except ActorError:
        # After giving up, an asker's error is only a symptom.
        if not block.cancel_called:
            raise
    if block.cancel_called:
        assert isinstance(root.cause, TooManyRestarts)
        raise root.cause


@asynccontextmanager
async def _running(root: Branch) -> AsyncIterator[None]:
    async with task_group() as tasks:
        ready = anyio.Event()
        tasks.start_soon(_keep, root, ready, name=root.name)
        try:
            await ready.wait()
            try:
                yield
            except Exception:
                await Supervisor(root).stop()
                raise
            await Supervisor(root).stop()
        finally:
            root.begin_stop(anyio.current_time())


async def _keep(root: Branch, ready: anyio.Event) -> None:
    # Shielded, so that the host's clean-up can still use its actors, and they stop in order even when the
    # host is cancelled. The host's `finally` is what ends them, and it awaits nothing.
    with anyio.CancelScope(shield=True):
        async with task_group() as root.tree.tasks:
            ready.set()
            try:
                await root.wait_closed()
            finally:
                root.begin_stop(anyio.current_time())


def _name_of(factory: object) -> str:
    name: str = getattr(getattr(factory, "func", factory), "__name__", "")  # `func`: a partial's
    return name if name.isidentifier() else "actor"


def _checked(on_give_up: OnGiveUp | None) -> OnGiveUp | None:
    if on_give_up is not None and (not callable(on_give_up) or inspect.iscoroutinefunction(on_give_up)):
        raise TypeError("on_give_up must be a plain function; async code awaits stopped()")
    return on_give_up
