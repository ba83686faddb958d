"""The ledger's records, and the decisions that it returns.

An executor id has one ``Post``, which owns the slots. Each process that lists the id makes an ``Offer``
on that post; a roster with no shared store is simply the only process. A request is a ``Claim`` from the
moment that it arrives until it is dropped.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from heapq import heappush
from typing import Literal, NamedTuple, TypeAlias

import attrs

from .._snapshot import Exclusion
from .standing import COOLDOWNS, Standing, end_of

#: ``watching`` is an observer's: it knows the executor, and never leases it.
Status: TypeAlias = Literal["up", "starting", "watching"]


@attrs.frozen(kw_only=True)
class Spec:
    """All that the ledger knows of an executor. ``priority`` has an entry for each of its roles."""

    id: str
    #: The id with its provider, model and URL: what an exclusion belongs to.
    key: str
    priority: Mapping[str, int]
    slots: int = 1
    caps: Mapping[str, int] = attrs.Factory(dict)
    families: tuple[str, ...] = ()
    model: str | None = None
    context_window: int = 0
    cooldowns: Mapping[str, float] = COOLDOWNS


class Want(NamedTuple):
    """What decides whether a request can be served. Requests with equal wants wait in one line."""

    origin: str
    role: str
    avoid: tuple[str, ...] = ()
    #: The blocks (holds and open leases) that cannot end while this request waits, outermost first.
    within: tuple[str, ...] = ()
    only: tuple[str, ...] | None = None
    borrow: str | None = None
    #: Whether ``borrow`` follows the innermost enclosing hold, as it does when the caller named nobody.
    follows_hold: bool = True
    strict: bool = False
    max_wait: float | None = None
    borrow_after: float = 30.0

    @property
    def patience(self) -> float:
        """How long an executor that is out is waited for, before borrowing or moving."""
        return self.borrow_after if self.max_wait is None else min(self.borrow_after, self.max_wait)


@attrs.define(eq=False, weakref_slot=False)
class Claim:
    """A request, and once it has a ``post``, a lease."""

    id: str
    want: Want
    label: str | None = None
    purpose: str | None = None
    prefer: str | None = None
    #: Executors that have failed this call: taken only when no other is free.
    failed: tuple[str, ...] = ()
    pinned: bool = False
    #: Set for a hold, and the same for each lease that the hold moves to.
    hold: str | None = None
    waits: bool = True

    order: int = 0
    since: float = 0.0
    post: Post | None = None
    slot: int = 0
    borrowed: bool = False
    independent: bool | None = None
    because: str | None = None

    @property
    def block(self) -> str:
        """Its name in the ``within`` of the requests that it encloses."""
        return self.hold or self.id


@attrs.define(eq=False)
class Post:
    """The slots of one executor id."""

    spec: Spec
    slots: int = 0
    caps: Mapping[str, int] = attrs.Factory(dict)
    offers: dict[str, Offer] = attrs.Factory(dict)
    #: For each slot in use, its lease and then its borrower. A borrowing hold may have a borrower in turn.
    stacks: dict[int, list[Claim]] = attrs.Factory(dict)
    #: A heap of the free slot numbers that have been used before.
    spare: list[int] = attrs.Factory(list)
    #: How many slots each role has, counted only while there are caps.
    taken: dict[str, int] = attrs.Factory(dict)
    last_leased: int = 0
    #: Its offers that a free list has dropped, each with the way to put it back when there is room.
    unlisted: list[tuple[Callable[[Offer], None], Offer]] = attrs.Factory(list)

    def has_room(self, role: str) -> bool:
        return len(self.stacks) < self.slots and (
            role not in self.caps or self.taken.get(role, 0) < self.caps[role]
        )

    def room(self, role: str) -> int:
        by_role = self.caps.get(role, self.slots) - self.taken.get(role, 0)
        return max(min(self.slots - len(self.stacks), by_role), 0)

    def could_give(self, role: str, stays: Callable[[Claim], bool]) -> bool:
        """Whether there would be room for ``role`` once all leases had ended but those that ``stays``."""
        staying = [kept for stack in self.stacks.values() if (kept := list(filter(stays, stack)))]
        of_role = sum(claim.want.role == role and not claim.borrowed for kept in staying for claim in kept)
        return len(staying) < self.slots and of_role < self.caps.get(role, self.slots)

    def seat(self, claim: Claim) -> None:
        claim.post = self
        if claim.slot in self.stacks:
            self.stacks[claim.slot].append(claim)
        else:
            self.stacks[claim.slot] = [claim]
        if self.caps and not claim.borrowed:
            role = claim.want.role
            self.taken[role] = self.taken.get(role, 0) + 1

    def unseat(self, claim: Claim) -> None:
        stack = self.stacks.pop(claim.slot)
        if len(stack) > 1:
            stack.remove(claim)
            self.stacks[claim.slot] = stack
        else:
            heappush(self.spare, claim.slot)
        if self.caps and not claim.borrowed:
            self.taken[claim.want.role] -= 1

    def relist(self) -> None:
        """Let picks see it again, after anything that may have given it room."""
        while self.unlisted:
            put_back, offer = self.unlisted.pop()
            put_back(offer)

    def reseat(self, claim: Claim) -> None:
        """Seat a lease that was granted earlier, in the slot that it had."""
        self.seat(claim)
        self.stacks[claim.slot].sort(key=lambda seated: (seated.borrowed, seated.since, seated.order))
        self.spare = [slot for slot in range(max(self.stacks)) if slot not in self.stacks]

    def workers(self) -> list[Offer]:
        """The offers of the processes that lease it, and do not only watch."""
        return [offer for offer in self.offers.values() if offer.status != "watching"]

    def agree(self) -> None:
        """Take the lowest of the limits that the processes name."""
        specs = [offer.spec for offer in self.workers() or self.offers.values()]
        if specs:
            self.spec = specs[0]
            self.slots = min(spec.slots for spec in specs)
            capped = {role for spec in specs for role in spec.caps}
            self.caps = {role: min(spec.caps.get(role, spec.slots) for spec in specs) for role in capped}
            seated = [claim for stack in self.stacks.values() for claim in stack if not claim.borrowed]
            self.taken = dict(Counter(claim.want.role for claim in seated)) if self.caps else {}


@attrs.define(eq=False)
class Offer:
    """One process's executor."""

    origin: str
    spec: Spec
    post: Post
    standing: Standing
    status: Status
    #: Its place in the order of joining, which breaks ties between executors that were never leased.
    rank: int
    #: A bad key or too many restarts, which concern this process alone.
    unusable: Exclusion | None = None

    # Derived from the above by ``refresh``, since every pick reads them.
    exclusion: Exclusion | None = None
    open: bool = False
    names: frozenset[str] = frozenset()

    def refresh(self) -> None:
        self.exclusion = self.unusable or max(self.standing.exclusions.values(), key=end_of, default=None)
        self.open = self.status == "up" and self.exclusion is None
        self.names = frozenset(name.casefold() for name in (self.spec.id, *self.spec.families))

    @property
    def is_serving(self) -> bool:
        return self.open

    def back_within(self, seconds: float | None, now: float) -> bool:
        """Whether it is in, or due back that soon. With ``None``, whether it can come back at all."""
        if self.unusable or self.status == "watching":
            return False
        return self.exclusion is None or seconds is None or end_of(self.exclusion) - now <= seconds


class Pick(NamedTuple):
    """Where a request borrows: ``slot`` is the pinned slot that it shares, or ``None`` for a free one."""

    post: Post
    slot: int | None
    because: str


@attrs.define(weakref_slot=False)
class Waiting:
    claim: Claim
    report: str


@attrs.define(weakref_slot=False)
class Granted:
    claim: Claim
    offer: Offer


@attrs.define
class Refused:
    """The claim is off the books: it can never be served, or it would not wait."""

    claim: Claim
    report: str
    reasons: Mapping[str, str] = attrs.Factory(dict)
    retry_at: float | None = None


@attrs.define
class Excluded:
    executor: str
    exclusion: Exclusion


@attrs.define
class Resumed:
    executor: str
    exclusion: Exclusion
    reason: str


Decision: TypeAlias = Waiting | Granted | Refused | Excluded | Resumed
