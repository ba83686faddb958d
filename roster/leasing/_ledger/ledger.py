"""Who has which slot, and who gets the next one.

The ledger does no I/O and reads no clock: each method takes the time and returns the decisions that
follow. Its outcome depends only on the calls made, so processes that make the same calls agree. That is
all that a shared store does, and so a change to what a call decides is a change to the store's format.

A request is a claim, and is in one of three places::

    ask ──> seated on a post ── drop ──> off the books
      │        ^ Granted                    ^
      └──> in a line ── drop, or Refused ───┘

Between calls three things hold, and each call ends by restoring whichever it may have broken:

1. No waiter could be served (``_serve``). That is why a newcomer may take whatever is free, and why a slot
   is assigned before its waiter wakes.
2. Each waiter has an executor that may yet serve it (``hopes``).
3. No waiters wait only on each other (``_break_deadlocks``).

A freed slot can break only the first, unless it was pinned. A change to an executor or an exclusion can
break any, and so ends in ``_settle``. The ``Directory`` says which executor a request gets, ``borrowing``
when it may have its author instead, and ``Lines`` who is first.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from heapq import heappop
from itertools import takewhile

from .._snapshot import Exclusion, ExclusionKind
from .borrowing import borrow, under_holds
from .directory import Directory, admits
from .lines import Line, Lines
from .records import Claim, Decision, Excluded, Granted, Offer, Post, Refused, Resumed, Spec, Status, Waiting
from .standing import Signal, Standing, end_of
from .waiting import considered, deadlocked, hopes, reasons, report

_DEADLOCK = (
    "waiting would deadlock, as each slot that it could use belongs to its own open lease or to a block"
    " that is waiting too (work that nests needs hold(), and borrowing or another slot)"
)


class Ledger:
    """Slots, priorities, queues, borrowing and exclusions."""

    def __init__(self) -> None:
        self.directory = Directory()
        self.lines = Lines()
        self.claims: dict[str, Claim] = {}
        self.holds: dict[str, Claim] = {}
        #: Orders arrivals, grants and joins.
        self.counter = 0
        #: When the next exclusion ends, and so when ``tick`` is next needed.
        self.due = math.inf
        # Moves on whenever a line's report might read differently.
        self._version = 0

    # Requests

    def ask(self, claim: Claim, now: float) -> list[Decision]:
        """Grant ``claim``, queue it, or refuse it."""
        decided = self.tick(now) if now >= self.due else []
        want = claim.want
        if want.within or want.borrow is not None:
            want = claim.want = under_holds(want, self.holds)
        claim.order = self.counter = self.counter + 1
        claim.since = now
        self.claims[claim.id] = claim
        lines = self.lines
        line = lines.by_want.get(want) if lines.in_order else None
        if line is not None and claim.waits:  # Others wait for the same, so there is nothing to judge.
            line.claims[claim.id] = claim
            decided.append(Waiting(claim, self.report(line, now)))
        elif line is None and self._take(claim, now, decided):
            if claim.pinned and lines.in_order:
                self._after_pin(claim, now, decided)
        elif not claim.waits or not hopes(want, self.directory, now):
            decided.append(self._refuse(claim, now))
        else:
            line = lines.add(claim)
            if want.within:
                self._break_deadlocks(now, decided)
            if claim.id in self.claims:
                decided.append(Waiting(claim, self.report(line, now)))
        return decided

    def drop(self, lease: str, now: float) -> list[Decision]:
        """End a lease or a wait, and hand on what that frees. An unknown id is ignored."""
        claim = self.claims.get(lease)
        if claim is not None:
            self.strike_off(claim)
        if now >= self.due:
            return self.tick(now)
        decided: list[Decision] = []
        if claim is not None and claim.post is not None and self.lines.in_order:
            self._serve(now, decided, freed=claim.post)
            if claim.pinned and self.lines.nested:
                self._break_deadlocks(now, decided)
        return decided

    def strike_off(self, claim: Claim) -> None:
        """Take a claim off the books. The caller serves the waiters afterwards."""
        del self.claims[claim.id]
        post = claim.post
        if post is None:
            self.lines.remove(claim)
            return
        post.unseat(claim)
        if claim.hold:
            del self.holds[claim.hold]
            self._version += 1
        if post.offers:
            post.relist()
        else:
            self.directory.forget_if_gone(post)

    def restore(self, claim: Claim, post: Post | None) -> None:
        """Put back a lease on ``post``, or a waiter, as it was. The caller serves the waiters afterwards."""
        self.claims[claim.id] = claim
        self.counter = max(self.counter, claim.order)
        if post is None:
            self.lines.add(claim)
            return
        post.reseat(claim)
        if claim.hold:
            self.holds[claim.hold] = claim

    # Executors

    def join(self, origin: str, spec: Spec, status: Status, now: float) -> list[Decision]:
        """Add an executor, or replace the one with its id in one step."""
        if former := self.directory.offer(origin, spec.id):
            self.directory.remove(former)
        self.counter += 1
        name, families = spec.id.casefold(), self.directory.families
        before = families.get(name, ())
        self.directory.add(origin, spec, status, self.counter)
        if given_up := set(before).difference(families[name]):
            self._keep_avoiding(name, given_up)
        return self.tick(now) if now >= self.due else self._settle(now, [])

    def _keep_avoiding(self, name: str, families: set[str]) -> None:
        """The work that waiters are to review was written by the model that the id has just given up."""
        lines = [line for line in self.lines.in_order if name in map(str.casefold, line.want.avoid)]
        self.lines.amend(lines, lambda want: want._replace(avoid=tuple(sorted({*want.avoid, *families}))))

    def leave(self, origin: str, executor: str, now: float) -> list[Decision]:
        """Give no more leases on an executor. Those in force go on."""
        if offer := self.directory.offer(origin, executor):
            self.directory.remove(offer)
            self.directory.forget_if_gone(offer.post)
        return self.tick(now)

    def set_status(self, origin: str, executor: str, status: Status, now: float) -> list[Decision]:
        if offer := self.directory.offer(origin, executor):
            offer.status = status
            offer.refresh()
            offer.post.agree()
            offer.post.relist()
        return self.tick(now) if now >= self.due else self._settle(now, [])

    # Exclusions

    def note(
        self,
        origin: str,
        executor: str,
        signal: Signal,
        reason: str,
        now: float,
        *,
        retry_after: float | None = None,
        strikes_seen: int | None = None,
    ) -> list[Decision]:
        """Take in how a call ended, which may put its executor out."""
        offer = self.directory.offer(origin, executor)
        if offer and signal == "unusable":
            offer.unusable = offer.unusable or Exclusion(kind="unusable", reason=reason, until=None)
        elif offer:
            cooldowns = offer.spec.cooldowns
            offer.standing.note(
                signal, reason, now, retry_after=retry_after, strikes_seen=strikes_seen, cooldowns=cooldowns
            )
        return self.tick(now)

    def exclude(self, executor: str, exclusion: Exclusion, now: float) -> list[Decision]:
        """Put an executor out, unless it is out for longer already."""
        for offer in self._offers_of(executor):
            offer.standing.extend(exclusion)
        return self.tick(now)

    def recall(self, key: str, exclusion: Exclusion, *, tolerance: float = 0.0) -> None:
        """Take in a stored exclusion, perhaps before its executor has joined. The caller ticks afterwards."""
        standing = self.directory.standings.setdefault(key, Standing())
        present = standing.exclusions.get(exclusion.kind)
        if present is None or end_of(exclusion) > end_of(present) + tolerance:
            standing.extend(exclusion)
            self.due = min(self.due, end_of(exclusion))

    def resume(
        self, executor: str, reason: str, now: float, *, kind: ExclusionKind | None = None
    ) -> list[Decision]:
        """End an executor's exclusions, or only the one of ``kind``."""
        for offer in self._offers_of(executor):
            if kind is None:
                offer.standing.clear()
                offer.unusable = None
            else:
                offer.standing.exclusions.pop(kind, None)
        return self.tick(now, resumed=reason)

    def tick(self, now: float, *, resumed: str = "resumed") -> list[Decision]:
        """End the exclusions whose time is up, and judge every waiter again."""
        standings = self.directory.standings
        in_use = {offer.spec.key for offer in self.directory.offers()}
        for key, standing in list(standings.items()):
            standing.expire(now)
            if key not in in_use:  # Whoever lists it next tries an outage afresh.
                standing.exclusions.pop("outage", None)
            if not standing.exclusions and key not in in_use:
                del standings[key]
        ends = (end_of(out) for standing in standings.values() for out in standing.exclusions.values())
        self.due = min(ends, default=math.inf)
        decided: list[Decision] = []
        for offer in self.directory.offers():
            before = offer.exclusion
            offer.refresh()
            if offer.exclusion == before:
                continue
            offer.post.relist()
            name = offer.spec.id
            change: Decision
            if offer.exclusion:
                change = Excluded(name, offer.exclusion)
            elif before:
                change = Resumed(name, before, resumed if end_of(before) > now else "time is up")
            # Several processes may offer one executor, and its exclusion is still one event.
            if change not in decided[-len(offer.post.offers) :]:
                decided.append(change)
        return self._settle(now, decided)

    def _offers_of(self, executor: str) -> Iterable[Offer]:
        post = self.directory.posts.get(executor)
        return post.offers.values() if post else ()

    # Deciding

    def _take(self, claim: Claim, now: float, decided: list[Decision], line: Line | None = None) -> bool:
        """Grant ``claim``, which may be waiting in ``line``, if it can be served now."""
        want = claim.want
        if (post := self.directory.pick(want, claim.prefer, claim.failed)) is not None:
            self._grant(claim, post, None, now, decided, line)
        elif want.borrow is not None and (pick := borrow(want, self.directory, now)):
            claim.because = pick.because
            self._grant(claim, pick.post, pick.slot, now, decided, line)
        return claim.post is not None

    def _grant(
        self,
        claim: Claim,
        post: Post,
        shared_slot: int | None,
        now: float,
        decided: list[Decision],
        line: Line | None,
    ) -> None:
        if line is not None:
            self.lines.remove(claim, line)
        if shared_slot is None:
            claim.slot = heappop(post.spare) if post.spare else len(post.stacks)
        else:
            claim.slot, claim.borrowed = shared_slot, True
        if claim.because or claim.want.avoid:
            claim.independent = not claim.because
        post.seat(claim)
        claim.since = now
        # From here on its order is that of its grant, which is what puts a restored slot's borrowers in line.
        claim.order = post.last_leased = self.counter = self.counter + 1
        decided.append(Granted(claim, post.offers[claim.want.origin]))
        if claim.hold:
            self.holds[claim.hold] = claim
            self._version += 1

    def _first_for(self, post: Post) -> Line | None:
        """The earliest line that could have a free slot of ``post`` without borrowing."""
        for line in self.lines.in_order:
            want = line.want
            offer = post.offers.get(want.origin)
            if (
                offer is not None
                and want.role in offer.spec.priority
                and offer.open
                and (not post.caps or post.has_room(want.role))
                and admits(offer, self.directory.shunned(want.avoid), want.only)
            ):
                return line
        return None

    def _after_pin(self, claim: Claim, now: float, decided: list[Decision]) -> None:
        """A new pin may leave waiters with no independent executor, or give them a slot to share."""
        if self._follow_move(claim):
            self._settle(now, decided)
        elif self.lines.borrowing:
            self._serve(now, decided, freed=claim.post)

    def _follow_move(self, claim: Claim) -> bool:
        """Make the waiters inside a hold that has moved avoid its new holder too."""
        if claim.hold is None or not self.lines.nested:
            return False
        inside = [line for line in self.lines.in_order if claim.hold in line.want.within]
        self.lines.amend(inside, lambda want: under_holds(want, self.holds))
        return bool(inside)

    def _serve(self, now: float, decided: list[Decision], *, freed: Post | None = None) -> None:
        """Serve waiters in arrival order. With ``freed``, no other executor has gained room."""
        while (claim := self._serve_one(now, decided, freed)) is not None:
            if claim.hold and self._follow_move(claim):
                self._settle(now, decided)
                return

    def _serve_one(self, now: float, decided: list[Decision], freed: Post | None) -> Claim | None:
        first = self._first_for(freed) if freed and len(freed.stacks) < freed.slots else None
        if freed is None or self.lines.borrowing:
            for line in takewhile(lambda line: line is not first, self.lines.in_order):
                claim = line.first
                if (freed is None or line.want.borrow is not None) and self._take(claim, now, decided, line):
                    return claim
        if freed is None or first is None:
            return None
        claim = first.first
        self._grant(claim, freed, None, now, decided, first)  # It could use no other, so there is no pick.
        return claim

    def _settle(self, now: float, decided: list[Decision]) -> list[Decision]:
        self._version += 1
        self._serve(now, decided)
        for line in list(self.lines.in_order):
            if not hopes(line.want, self.directory, now):
                self._refuse_line(line, now, decided)
        self._break_deadlocks(now, decided)
        return decided

    def _break_deadlocks(self, now: float, decided: list[Decision]) -> None:
        while self.lines.nested and (line := deadlocked(self.lines.in_order, self.directory, now)):
            self._refuse_line(line, now, decided, cause=_DEADLOCK)

    def _refuse_line(self, line: Line, now: float, decided: list[Decision], *, cause: str = "") -> None:
        for claim in list(line.claims.values()):
            self.lines.remove(claim)
            decided.append(self._refuse(claim, now, cause=cause))

    def _refuse(self, claim: Claim, now: float, *, cause: str = "") -> Refused:
        del self.claims[claim.id]
        if not claim.waits:
            return Refused(claim, "nothing is free")
        want = claim.want
        why = reasons(want, self.directory, now)
        eligible = hopes(want._replace(max_wait=None), self.directory, now)
        returns = [offer.exclusion.until for offer in eligible if offer.exclusion and offer.exclusion.until]
        text = f"{cause}: {report(want, why)}" if cause else report(want, why)
        return Refused(claim, text, why, min(returns, default=None))

    def report(self, line: Line, now: float) -> str:
        """Why each candidate cannot serve ``line``."""
        if line.report_version != self._version:
            line.report = report(line.want, reasons(line.want, self.directory, now))
            counts_down = any(offer.exclusion for offer in considered(line.want, self.directory))
            # Whether a request may borrow turns on coders' leases too, which do not move the version.
            line.report_version = -1 if counts_down or line.want.borrow else self._version
        return line.report
