"""The public face of supervision. ``_branch`` has the machine behind it."""

from __future__ import annotations

import inspect
import math
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from .._base.tasks import task_group
from ..events import EventBus
from ._actor import Actor
from ._branch import Branch, OnGiveUp
from ._cell import Cell
from ._errors import ActorError, TooManyRestarts
from ._keyed import Keyed, Keys
from ._letters import OnUndelivered
from ._node import GRACE, ActorSnapshot, Node
from ._pool import Pool, Workers
from ._ref import ActorRef
from ._settings import Expected, Policy, Recipe, Restart, Strategy, Travels, check_count, check_seconds
from ._tree import Tree
from ._turns import wait_for_end, wait_unless_stuck, waiting_for

K = TypeVar("K", bound=Hashable)
M = TypeVar("M")
R = TypeVar("R")


class Supervisor:
    """Starts children, and restarts them when they crash. ``open_supervisor`` makes the first one."""

    def __init__(self, branch: Branch) -> None:
        self._branch = branch

    def __repr__(self) -> str:
        return f"<Supervisor {self._branch.path!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Supervisor) and self._branch is other._branch

    def __hash__(self) -> int:
        return hash(self._branch)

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
        expected: Expected = (),
        context: Travels = "all",
    ) -> ActorRef[M, R]:
        """Start an actor made by ``factory()``, and return its ref once ``on_start`` has finished.

        A ``permanent`` actor is restarted whenever it ends, a ``transient`` one only after a crash, and a
        ``temporary`` one never. Senders wait while ``mailbox`` messages are queued. If this first start
        fails, it raises ``ActorCrashed`` and nothing is restarted.

        An error of an ``expected`` class from ``receive`` is no crash: the asker gets it as it is, or else it
        is logged. With ``context="scope"``, no context variable but roster's scope travels with a message.
        """
        return await Cell.spawn(self._here(), Recipe(factory, mailbox, expected, context), name, restart)

    async def spawn_pool(
        self,
        factory: Callable[[], Actor[M, R]],
        *,
        size: int,
        name: str | None = None,
        mailbox: int = 1000,
        expected: Expected = (),
        context: Travels = "all",
    ) -> Pool[M, R]:
        """Start ``size`` workers that share one mailbox, and return their ref once all have started.

        A worker that ends is restarted alone. Each has this supervisor's limit of restarts; past it, the
        whole pool counts as one crashed child. The other arguments are those of ``spawn``.
        """
        branch, recipe = self._here(), Recipe(factory, mailbox, expected, context)
        _check_factory(factory, "no arguments")
        check_count("size", size)
        await anyio.lowlevel.checkpoint_if_cancelled()
        workers = Workers(branch, branch.free_name(recipe.name) if name is None else name, recipe)
        branch.adopt(workers)
        await workers.first_start(size)
        return workers.ref

    async def spawn_keyed(
        self,
        factory: Callable[[K], Actor[M, R]],
        *,
        name: str | None = None,
        idle: float | None = None,
        limit: int | None = None,
        mailbox: int = 1000,
        expected: Expected = (),
        context: Travels = "all",
    ) -> Keyed[K, M, R]:
        """Have an actor for each key, made by ``factory(key)`` when a message for it arrives.

        One stops when nothing has been sent to it for ``idle`` seconds. At most ``limit`` are alive: the
        longest idle makes room, or else senders wait. After a crash one is restarted if it has messages, and
        never counts against this supervisor. The other arguments are those of ``spawn``, for each key.
        """
        branch, recipe = self._here(), Recipe(factory, mailbox, expected, context)
        _check_factory(factory, "the key as its one argument", "key")
        if idle is not None:
            check_seconds("idle", idle)
        if limit is not None:
            check_count("limit", limit)
        await anyio.lowlevel.checkpoint()
        name = branch.free_name(recipe.name) if name is None else name
        keys = Keys(branch, name, recipe, math.inf if idle is None else idle, limit or math.inf)
        branch.adopt(keys)
        return keys.ref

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
        parent = self._here()
        drain = parent.policy.drain if drain is None else drain
        policy = Policy(
            strategy=strategy, max_restarts=max_restarts, within=within, backoff=backoff, drain=drain
        )
        await anyio.lowlevel.checkpoint()
        name = parent.free_name("supervisor") if name is None else name
        branch = Branch(parent.tree, parent, name, restart, policy, _checked(on_give_up))
        parent.adopt(branch)
        return Supervisor(branch)

    def find(self, name: str) -> Any:
        """What ``spawn`` or one of its kin returned for the child of that name, or ``None`` if there is none.

        A path leads further down, as in ``"parsers/json"``, or ``"sessions/alice"`` while that key is alive.
        """
        if not isinstance(name, str):
            raise TypeError(f"name must be a string, not {name!r}")
        node = _descendant(self._here(), name)
        if isinstance(node, Branch):
            return Supervisor(node)
        return node.ref if isinstance(node, (Cell, Workers, Keys)) else None

    def snapshot(self) -> ActorSnapshot:
        """This supervisor and all that is under it, as they are now."""
        return self._here().snapshot()

    async def stop(self) -> None:
        """Stop the children in reverse order, draining within ``drain``, then stop for good.

        It waits for that, unless one of its actors is the caller or is waiting for it. Cancelling the wait
        does not undo the stop.
        """
        branch = self._here()
        branch.begin_stop(math.inf)
        await wait_unless_stuck(branch, branch.closing())

    async def stopped(self) -> BaseException | None:
        """Wait until it has stopped for good. Return ``TooManyRestarts`` if that is why, else ``None``.

        Raises ``ActorDeadlock`` if one of its actors is the caller or is waiting for it.
        """
        return await wait_for_end(self._here())

    def _forget_restarts(self) -> None:
        """For the roster, whose executor must not use up its restarts on the bugs of single requests."""
        self._branch.forget_restarts()

    def _here(self) -> Branch:
        self._branch.tree.require_own_loop("a supervisor")
        return self._branch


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
    on_undelivered: OnUndelivered | None = None,
) -> AsyncIterator[Supervisor]:
    """Supervise actors for a block.

    ``strategy`` says who restarts with a crashed child: nobody (``one_for_one``), all the children
    (``one_for_all``) or those spawned after it (``rest_for_one``). A restart waits ``backoff`` seconds,
    doubled for each other recent one. After more than ``max_restarts`` in ``within`` seconds the supervisor
    gives up: it stops its children, cancels the block and raises ``TooManyRestarts``. With ``on_give_up``,
    that function gets the error instead, and the block goes on.

    Leaving the block stops the children in reverse order. They share ``drain`` seconds to finish their
    messages, or none if the block was cancelled. ``on_undelivered``, a plain or async function, gets each
    message in the whole tree that ``tell`` accepted and that was not handled to its end.
    """
    policy = Policy(strategy=strategy, max_restarts=max_restarts, within=within, backoff=backoff, drain=drain)
    if on_undelivered is not None and not callable(on_undelivered):
        raise TypeError(f"on_undelivered must be a function, not a {type(on_undelivered).__name__}")
    block = anyio.CancelScope()
    tree = Tree(bus, on_undelivered, patience=max(drain, GRACE))
    root = Branch(tree, None, name, "temporary", policy, _checked(on_give_up) or (lambda _: block.cancel()))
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
                await _drain(root)
                raise
            await _drain(root)
        finally:
            root.begin_stop(anyio.current_time())


async def _drain(root: Branch) -> None:
    root.tree.require_own_loop("a supervisor")
    # If the block is in an actor's turn, those that are to stop must not wait for that actor.
    with waiting_for(root, root.closing()):
        root.begin_stop(math.inf)
        await root.wait_closed()


async def _keep(root: Branch, ready: anyio.Event) -> None:
    # Shielded, so that the host's clean-up can still use its actors, and they stop in order even when the
    # host is cancelled. The host's `finally` is what ends them, and it awaits nothing.
    with anyio.CancelScope(shield=True):
        async with task_group() as root.tree.tasks:
            ready.set()
            try:
                with anyio.CancelScope() as until_closed:
                    root.watchers[lambda _: until_closed.cancel()] = None
                    if not root.closed:
                        await root.tree.alarms.ring()
            finally:
                root.tree.dead_letters.hurry()
                root.begin_stop(anyio.current_time())


def _descendant(node: Node, path: str) -> Node | None:
    """Names may have slashes of their own, so each way to split the path is tried."""
    found, cut = node.child(path), -1
    while found is None and (cut := path.find("/", cut + 1)) != -1:
        if child := node.child(path[:cut]):
            found = _descendant(child, path[cut + 1 :])
    return found


def _check_factory(factory: Callable[..., object], takes: str, *arguments: object) -> None:
    """Refuse what can make no actor. For keys, nothing else would say so until the first message."""
    if inspect.iscoroutinefunction(factory):
        raise TypeError("factory must be a plain function; an actor awaits what it needs in on_start()")
    if isinstance(factory, type) and not issubclass(factory, Actor):
        raise TypeError(f"factory must make an Actor, and {factory.__name__} is no subclass of it")
    try:
        inspect.signature(factory).bind(*arguments)
    except TypeError as error:
        raise TypeError(f"factory must take {takes}: {error}") from None
    except ValueError:
        pass  # it has no signature to check


def _checked(on_give_up: OnGiveUp | None) -> OnGiveUp | None:
    if on_give_up is not None and (not callable(on_give_up) or inspect.iscoroutinefunction(on_give_up)):
        raise TypeError("on_give_up must be a plain function; async code awaits stopped()")
    return on_give_up
