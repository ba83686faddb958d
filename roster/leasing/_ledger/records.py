"""The ledger's records, and the decisions that it returns.

An executor id has one ``Post``, which owns the slots. Each process that lists the id makes an ``Offer``
on that post; a roster with no shared store is simply the only process. A request is a ``Claim`` from the
moment that it arrives until it is dropped.

The default of each field that the first release lacks means that release's rule. A shared store relies on
this while both are running.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from heapq import heappush
from typing import Literal, NamedTuple, TypeAlias

import attrs

from .._snapshot import Exclusion
from .probation import FIRST_WAIT, KEY_WAIT, Probation
from .rates import Rates
from .standing import COOLDOWNS, STRIKES, Signal, Standing, end_of

#: ``watching`` is an observer's: it knows the executor, and never leases it.
Status: TypeAlias = Literal["up", "starting", "watching"]
#: Before a name in ``avoid``, says that it is a maker's even if an executor has it as its id.
MAKER = "maker:"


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
    makers: tuple[str, ...] = ()
    rpm: int | None = None
    tpm: int | None = None
    #: A digest of its API key.
    account: str | None = None
    #: Whether trial calls end its exclusions.
    trials: bool = False

    @cached_property
    def names(self) -> frozenset[str]:
        """All that it can be avoided by, in one letter case."""
        names = (self.id, *self.families, *(MAKER + maker for maker in self.makers))
        return frozenset(name.casefold() for name in names)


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
    #: Set for a *pass*: leave for one more call under this lease, whose executor is the one in ``only``. A
    #: pass takes no slot. It waits its turn for a rate, and takes a trial if one is due.
    lease: str | None = None

    @property
    def patience(self) -> float:
        """How long an executor that is out is waited for, before borrowing or moving."""
        return self.borrow_after if self.max_wait is None else min(self.borrow_after, self.max_wait)

    @property
    def limits(self) -> list[float]:
        """The times of an executor's failing after which it gives up on that, or borrows."""
        limits = [] if self.borrow is None else [self.patience]
        return limits if self.max_wait is None else [*limits, self.max_wait]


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
    #: What its grant takes from a ``tpm``. It plays no part in when that comes.
    tokens: int = 0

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
    rates: Rates | None = None
    #: Whether a rate has run out, as of the ledger's last look.
    is_spent: bool = False
    #: Whether it has ever been on probation. Most leases need not look for one as they end.
    trials: bool = False

    # Derived from the stacks, so that no question about pins has to look through the slots.
    pins: dict[str, Claim] = attrs.Factory(dict)
    pinned_slots: set[int] = attrs.Factory(set)
    pinned_roles: defaultdict[str, int] = attrs.Factory(lambda: defaultdict(int))
    #: The slots that have a pin and nothing else.
    lendable: set[int] = attrs.Factory(set)

    def has_room(self, role: str) -> bool:
        return (
            len(self.stacks) < self.slots
            and not self.is_spent
            and (role not in self.caps or self.taken.get(role, 0) < self.caps[role])
        )

    def room(self, role: str, now: float) -> int:
        limits = [self.slots - len(self.stacks), self.caps.get(role, self.slots) - self.taken.get(role, 0)]
        if self.rates and self.rates.requests:
            limits.append(max(int(self.rates.requests.left(now)), 1))
        return 0 if self.is_spent else max(min(limits), 0)

    def could_give(self, role: str, stays: Callable[[Claim], bool]) -> bool:
        """Whether there would be room for ``role`` once all leases had ended but those that ``stays``."""
        slots_over = len(self.stacks) - self.slots
        role_over = self.taken.get(role, 0) - self.caps[role] if role in self.caps else -1
        # The latest lease is the least likely to have a waiter inside it.
        for stack in reversed(self.stacks.values()):
            if slots_over < 0 and role_over < 0:
                break
            ending = [claim for claim in stack if not stays(claim)]
            slots_over -= len(ending) == len(stack)
            role_over -= sum(claim.want.role == role and not claim.borrowed for claim in ending)
        return slots_over < 0 and role_over < 0

    def could_give_unpinned(self, role: str) -> bool:
        """Whether there would be room for ``role`` once all leases had ended but the pinned."""
        return len(self.pinned_slots) < self.slots and self.pinned_roles[role] < self.caps.get(
            role, self.slots
        )

    def seat(self, claim: Claim) -> None:
        claim.post = self
        if claim.slot in self.stacks:
            self.stacks[claim.slot].append(claim)
        else:
            self.stacks[claim.slot] = [claim]
        if self.caps and not claim.borrowed:
            role = claim.want.role
            self.taken[role] = self.taken.get(role, 0) + 1
        if claim.pinned:
            self.pins[claim.block] = claim
            self.pinned_roles[claim.want.role] += not claim.borrowed
        if self.pins:
            self._look_at(claim.slot)

    def unseat(self, claim: Claim) -> None:
        stack = self.stacks.pop(claim.slot)
        if len(stack) > 1:
            stack.remove(claim)
            self.stacks[claim.slot] = stack
        else:
            heappush(self.spare, claim.slot)
        if self.caps and not claim.borrowed:
            self.taken[claim.want.role] -= 1
        if self.pins:
            self._look_at(claim.slot)
        if claim.pinned:
            del self.pins[claim.block]
            self.pinned_roles[claim.want.role] -= not claim.borrowed

    def _look_at(self, slot: int) -> None:
        stack = self.stacks.get(slot, ())
        self.pinned_slots.discard(slot)
        self.lendable.discard(slot)
        for claim in stack:
            if claim.pinned:
                self.pinned_slots.add(slot)
                if len(stack) == 1:
                    self.lendable.add(slot)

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

    def give_back_trials(self, lease: str) -> bool:
        """Make due again the trials that a lease has ended without a verdict on, and say if there are any."""
        running = [each for offer in self.offers.values() for each in offer.probations if each.lease == lease]
        for probation in running:
            probation.give_back()
        return bool(running)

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
            rpm = min((spec.rpm for spec in specs if spec.rpm), default=None)
            tpm = min((spec.tpm for spec in specs if spec.tpm), default=None)
            if self.rates or rpm or tpm:
                self.rates = self.rates or Rates()
                self.rates.resize(rpm, tpm)
            seated = [claim for stack in self.stacks.values() for claim in stack if not claim.borrowed]
            self.taken = dict(Counter(claim.want.role for claim in seated)) if self.caps else {}


class Outlook(NamedTuple):
    """All that decides whether an executor is worth waiting for."""

    is_gone: bool = False
    due_at: float = -math.inf
    #: From its going out to its last failed trial.
    failing_for: float = 0.0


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
    #: A bad key or crashes, which concern this process alone, and the trials that may end that.
    unusable: Exclusion | None = None
    probation: Probation | None = None
    #: The calls that have crashed it since one last succeeded.
    crashes: int = 0

    # Derived from the above by ``refresh``, since every pick reads them.
    exclusion: Exclusion | None = None
    #: Whether it may be leased. With an ``exclusion``, that is for a trial.
    open: bool = False
    names: frozenset[str] = frozenset()
    outlook: Outlook = Outlook()  # noqa: RUF009 - immutable

    @property
    def probations(self) -> list[Probation]:
        return [probation for probation in (self.probation, self.standing.probation) if probation]

    @property
    def is_doubted(self) -> bool:
        """Whether it is out only for the failures of one call, and so only for that call."""
        probation = self.standing.probation
        return bool(probation and probation.is_doubted and not (self.unusable or self.standing.exclusions))

    @property
    def is_serving(self) -> bool:
        """Whether a new call could have it, or only waits for the verdict of a trial."""
        is_tried = self.exclusion is not None and self.exclusion.trial == "running"
        return self.open or (self.status == "up" and (is_tried or self.is_doubted))

    def room(self, role: str, now: float) -> int:
        """How many leases new calls could have now. A trial is one call."""
        if self.status == "up" and self.is_doubted:
            return self.post.room(role, now)
        return min(self.post.room(role, now), 1 if self.exclusion else self.post.slots) if self.open else 0

    def refresh(self) -> None:
        probations, fixed = self.probations, self.standing.exclusions.values()
        outs = [*fixed, *(probation.exclusion for probation in probations)]
        own = self.probation.exclusion if self.probation else self.unusable
        self.exclusion = own or max(outs, key=end_of, default=None)
        is_barred = bool(fixed) or (self.unusable is not None and self.probation is None)
        self.open = self.status == "up" and not is_barred and all(each.state == "due" for each in probations)
        self.names = self.spec.names
        self.post.trials |= bool(probations)
        is_gone = self.unusable is not None and not (self.probation and self.probation.is_awaited)
        self.outlook = Outlook(
            is_gone or self.status == "watching",
            max((*map(end_of, fixed), *(each.trial_at for each in probations)), default=-math.inf),
            max((each.failed_at - each.since for each in probations), default=0.0),
        )

    @property
    def failed_trials(self) -> int:
        return max((probation.failed_trials for probation in self.probations), default=0)

    def back_within(self, seconds: float | None, now: float) -> bool:
        """Whether it is in, or due back that soon and not failing for longer. With ``None``, ever."""
        is_gone, due_at, failing_for = self.outlook
        return not is_gone and (seconds is None or (due_at - now <= seconds and failing_for <= seconds))

    def trial_of(self, lease: str) -> Probation | None:
        return next((probation for probation in self.probations if probation.lease == lease), None)

    def note(self, signal: Signal, reason: str, now: float, first_wait: float | None) -> None:
        """Take in a signal that concerns this process alone. ``first_wait`` is for one that is no bad key."""
        self.crashes = self.crashes + 1 if signal == "crash" else 0
        probation, is_awaited = self.probation, signal != "unusable"
        if signal == "success":
            if probation:
                self.unusable = self.probation = None
        elif probation and (is_awaited or not probation.is_awaited):
            if probation.state != "waiting":
                probation.fail(reason, now)
        elif signal != "crash" or self.crashes >= STRIKES:
            out = Exclusion(kind="unusable", reason=reason, until=None, since=now)
            self.unusable = out if probation else self.unusable or out
            self.begin_probation(now, FIRST_WAIT if is_awaited else first_wait, is_awaited=is_awaited)

    def begin_probation(self, now: float, first_wait: float | None, *, is_awaited: bool) -> None:
        if self.unusable and self.spec.trials:
            self.probation = Probation(
                kind="unusable",
                reason=self.unusable.reason,
                since=now,
                failed_at=now,
                first=first_wait or KEY_WAIT,
                longest=self.spec.cooldowns["outage"] if first_wait else KEY_WAIT,
                is_awaited=is_awaited,
            )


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
class Passed:
    """A pass is given, and is off the books."""

    claim: Claim


@attrs.define
class Refused:
    """The claim is off the books: it can never be served, or it would not wait."""

    claim: Claim
    report: str
    reasons: Mapping[str, str] = attrs.Factory(dict)
    retry_at: float | None = None
    #: The executor whose trials it has waited on in vain, and why that is out.
    failing: tuple[str, Exclusion] | None = None


@attrs.define
class Excluded:
    executor: str
    exclusion: Exclusion


@attrs.define
class Resumed:
    executor: str
    exclusion: Exclusion
    reason: str


@attrs.define
class TrialDue:
    executor: str


Decision: TypeAlias = Waiting | Granted | Passed | Refused | Excluded | Resumed | TrialDue
