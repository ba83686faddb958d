"""Keyed actors: one for each key, alive only while it has work.

A key has a cell from its first message until an incarnation ends with the mailbox empty. So a message that
arrives while an actor stops is simply queued for the next, and a key that has gone leaves nothing behind.

A cell runs only while it has one of ``limit`` places. With none free, it becomes the heir of the actor that
has been idle longest, which is told to stop. With nobody idle it waits in line, and its mailbox has no room,
so that its senders wait too.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import anyio

from ._errors import ActorError
from ._group import Group, Member
from ._mailbox import Mailbox
from ._node import Needs, Node, Parent, Recipient, State
from ._ref import ActorRef, M_contra, R_co
from ._settings import Recipe
from ._turns import wait_unless_stuck

K_contra = TypeVar("K_contra", bound=Hashable, contravariant=True)


class Keyed(Generic[K_contra, M_contra, R_co]):
    """Keyed actors, from ``Supervisor.spawn_keyed``. ``keyed[key]`` is a ref, and starts nothing."""

    __slots__ = ("_keys",)
    __iter__ = None  # or a loop over it would ask for the keys 0, 1, 2 and so on for ever

    def __init__(self, keys: Keys) -> None:
        self._keys = keys

    def __repr__(self) -> str:
        return f"<Keyed {self._keys.path!r}>"

    def __getitem__(self, key: K_contra) -> ActorRef[M_contra, R_co]:
        return KeyRef(self._keys, key)

    async def stop(self) -> None:
        """Stop all the keys for good, as ``ActorRef.stop`` stops one actor."""
        await ActorRef(self._keys).stop()

    async def stopped(self) -> BaseException | None:
        """Wait until they have stopped for good. Return the failure that ended them, or ``None``."""
        return await ActorRef(self._keys).stopped()


class KeyRef(ActorRef[Any, Any]):
    """Reaches whichever actor its key has, and stays valid while it has none."""

    __slots__ = ("_key",)
    _node: Keys

    def __init__(self, keys: Keys, key: Hashable) -> None:
        self._node, self._key = keys, key

    def __repr__(self) -> str:
        return f"<ActorRef {f'{self._node.path}/{self.name}'!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KeyRef) and (self._node, self._key) == (other._node, other._key)

    def __hash__(self) -> int:
        return hash((self._node, self._key))

    @property
    def name(self) -> str:
        return str(self._key) or repr(self._key)

    async def stop(self) -> None:
        """End the key's present actor, after what is queued. A later message starts another."""
        if cell := self._present():
            await wait_unless_stuck(cell, cell.wind_down())

    def _recipient(self) -> Recipient:
        keys = self._node
        keys.tree.require_own_loop("an actor")
        cell = keys.members.get(self._key)
        if cell is None:
            # Once they are stopping, their own mailbox refuses it. That is all it is for.
            return keys if keys.stopping else keys.add(self)
        keys.idle_since.pop(cell, None)
        return cell

    def _present(self) -> KeyCell | None:
        self._node.tree.require_own_loop("an actor")
        return self._node.members.get(self._key)


class _WindDown(NamedTuple):
    """A key's ``stop()``. It outlasts the crashes and the waits for a place that come before its end."""

    last_arrival: int
    deadline: float
    done: anyio.Event


class KeyCell(Member):
    parent: Keys
    #: The cell that gets its place, and the one whose place it gets.
    heir: KeyCell | None = None
    predecessor: KeyCell | None = None
    _wind_down: _WindDown | None = None

    def __init__(self, keys: Keys, ref: KeyRef) -> None:
        super().__init__(keys, ref.name, "transient", keys.recipe, Mailbox(0))
        self.key, self.ref, self.down = ref._key, ref, True

    @property
    def has_place(self) -> bool:
        return self in self.parent.placed

    def make(self) -> object:
        return self.recipe.factory(self.key)

    def ran_dry(self) -> None:
        self.parent.went_idle(self)

    def wind_down(self) -> anyio.Event:
        """Have its actor end after what is queued. Return an event that is set when one has."""
        deadline = anyio.current_time() + self.parent.policy.drain
        done = self._wind_down.done if self._wind_down else anyio.Event()
        self._wind_down = _WindDown(self.mailbox.arrivals, deadline, done)
        if self.incarnation is not None:
            self.incarnation.quit_after_queued(deadline)
        return done

    def launch(self) -> anyio.Event:
        ready = super().launch()
        if self._wind_down and self.incarnation:
            self.incarnation.quit_after_queued(anyio.current_time() + self.parent.policy.drain)
        return ready

    def incarnation_ended(self, cause: BaseException | None, *, halted: bool) -> None:
        if (stop := self._wind_down) and (
            self.mailbox.next_arrival > stop.last_arrival or anyio.current_time() >= stop.deadline
        ):
            stop.done.set()
            self._wind_down = None
        super().incarnation_ended(cause, halted=halted)

    def close(self) -> None:
        if self._wind_down:
            self._wind_down.done.set()
        super().close()

    def sender_left(self) -> None:
        if self.down and not self.mailbox.is_wanted:
            self.begin_stop(math.inf)

    def begin_stop(self, deadline: float, cause: BaseException | None = None) -> None:
        if self.mailbox and not self.has_place and cause is None and deadline > anyio.current_time():
            self.refuse_messages()  # and it drains once another has stopped
        else:
            super().begin_stop(deadline, cause)

    def needed_for(self, event: anyio.Event | None) -> Needs:
        if self._wind_down and event is self._wind_down.done:
            return self.needed_to_end()
        return super().needed_for(event)

    def needs(self) -> Needs:
        if self.has_place or self.closed:
            return super().needs()
        return [*super().needs(), (self.predecessor,) if self.predecessor else self.parent.placed]

    def state(self) -> State:
        return super().state() if self.has_place or self.stopping else "waiting"

    def stopped_error(self) -> ActorError:
        return (
            self.start_error() if self.failed_starts and not self.parent.stopping else super().stopped_error()
        )


class Keys(Group[KeyCell]):
    """The node of keyed actors. It need never give up, since each restart uses up a message."""

    kind = "keyed"

    def __init__(self, parent: Parent, name: str, recipe: Recipe, idle: float, limit: float) -> None:
        super().__init__(parent, name, recipe, Mailbox(0))
        self.ref: Keyed[Any, Any, Any] = Keyed(self)
        self.placed: set[KeyCell] = set()
        self.idle_since: OrderedDict[KeyCell, float] = OrderedDict()
        self._idle, self._limit = idle, limit
        self._line: OrderedDict[KeyCell, None] = OrderedDict()
        self._by_name: dict[str, KeyCell] = {}  # a key need not be a string
        self._sweep: int | None = None
        self._placing = False

    def add(self, ref: KeyRef) -> KeyCell:
        cell = self.members[ref._key] = KeyCell(self, ref)
        self._by_name[cell.name] = cell
        self._claim_place(cell)
        return cell

    def child(self, name: str) -> Node | None:
        return self.members.get(name) or self._by_name.get(name)

    # Places

    def _claim_place(self, cell: KeyCell) -> None:
        # An idle actor that is handling a tick may be the sender, or be waiting for it.
        idle = (other for other in self.idle_since if other.turn is None)
        if len(self.placed) >= self._limit and (longest := next(idle, None)):
            self._bequeath(longest, cell)
        else:
            cell.mailbox.resize(0)
            self._line[cell] = None
            self._fill_places()

    def _bequeath(self, cell: KeyCell, heir: KeyCell) -> None:
        cell.heir, heir.predecessor = heir, cell
        heir.mailbox.resize(self.recipe.mailbox)
        self._dismiss(cell)

    def _dismiss(self, cell: KeyCell) -> None:
        self.idle_since.pop(cell, None)
        assert cell.incarnation is not None
        cell.incarnation.quit()

    def _vacate(self, cell: KeyCell) -> None:
        self.placed.discard(cell)
        heir, cell.heir = cell.heir, None
        if heir is not None and not heir.closed:
            heir.predecessor = None
            self._line[heir] = None
            self._line.move_to_end(heir, last=False)
        self._fill_places()

    def _fill_places(self) -> None:
        if self._placing:  # a loop, not recursion, for the cells that close as soon as they are placed
            return
        self._placing = True
        while self._line and len(self.placed) < self._limit:
            cell = self._line.popitem(last=False)[0]
            self.placed.add(cell)
            cell.mailbox.resize(self.recipe.mailbox)
            if self.stopping:
                cell.begin_stop(self.deadline, self.cause)
            else:
                self.revive(cell)
        self._placing = False

    # Idling

    def went_idle(self, cell: KeyCell) -> None:
        if self._line:
            self._bequeath(cell, self._line.popitem(last=False)[0])
        elif cell not in self.idle_since:
            self.idle_since[cell] = now = self.tree.backend.clock()
            if self._sweep is None and self._idle != math.inf:
                self._sweep = self.tree.alarms.set(now + self._idle, self._dismiss_idle)

    def _dismiss_idle(self) -> None:
        self._sweep, now = None, anyio.current_time()
        while self.idle_since:
            cell, since = next(iter(self.idle_since.items()))
            if since + self._idle > now:
                self._sweep = self.tree.alarms.set(since + self._idle, self._dismiss_idle)
                return
            self._dismiss(cell)

    # Endings

    def child_ended(self, child: Node, cause: BaseException | None, *, paused: bool = False) -> None:
        assert isinstance(child, KeyCell)
        self.idle_since.pop(child, None)
        if child.heir is not None:
            self._vacate(child)
        super().child_ended(child, cause, paused=paused)
        if child.down and not child.has_place:
            self._claim_place(child)

    def recover(self, member: KeyCell, cause: BaseException | None) -> None:
        # As with `spawn`, a first start is not tried again.
        allowed = self.policy.max_restarts if member.starts > 1 else 0
        if member.failed_starts > allowed or not member.mailbox.is_wanted:
            member.begin_stop(-math.inf, cause)
        elif member.has_place and cause is None:
            self.revive(member)
        elif member.has_place:
            self.revive_after(member, member.next_backoff(self.policy, member.failed_starts))

    def allows_restart_now(self, child: Node) -> bool:
        return child.last_crash is None or not self.policy.backoff

    async def start(self) -> None:
        if not self.stopping:
            self.count_start()
            self.down, self._awaiting = False, None
            for cell in [cell for cell in self.below() if cell.has_place]:
                self.revive(cell)

    def child_closed(self, child: Node) -> None:
        assert isinstance(child, KeyCell)
        self._line.pop(child, None)
        if self._by_name.get(child.name) is child:
            del self._by_name[child.name]
        self._vacate(child)
        super().child_closed(child)

    def close(self) -> None:
        self.tree.alarms.cancel(self._sweep)
        super().close()
