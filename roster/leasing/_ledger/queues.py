"""Who is next, found without looking at the waiters that a change cannot help.

A line that cannot be served is *parked*: it joins one queue for each thing that could change that, such as
"this executor has room for a reviewer". A change *stirs* the post that it concerns. The next line to try is
then the earliest head among the stirred posts' queues whose conditions hold. A line that is tried in vain is
parked afresh, under conditions that are all false, so serving ends.

After a change with no such condition, such as an exclusion, the lines that it concerns are *unsettled*: they
join the one queue whose condition always holds.

None of this is state. A ledger that unsettles every line decides exactly as one that has parked them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heappush, heapreplace
from typing import TypeAlias

from .borrowing import awaited_independent, own_pin, shareable_slot
from .directory import Directory
from .lines import Line
from .records import Claim, Offer, Post

#: Takes an offer and a role.
Condition: TypeAlias = Callable[[Offer, str], object]


def _has_room(offer: Offer, role: str) -> bool:
    return offer.open and offer.post.has_room(role)


def _can_lend_room(offer: Offer, role: str) -> bool:
    """A queue of its own, since room alone does not give a borrower the right to it."""
    return _has_room(offer, role)


def _can_lend_a_pin(offer: Offer, role: str) -> object:
    return offer.post.lendable


def _is_all_pinned(offer: Offer, role: str) -> bool:
    return not offer.post.could_give_unpinned(role)


def _is_open(offer: Offer, role: str) -> bool:
    return offer.open and not offer.post.is_spent


def _has_rate_left(offer: Offer, role: str) -> bool:
    return not offer.post.is_spent


class Queue:
    """Lines by the arrival of their first waiters.

    Entries are mended only when they reach the top, which is sound because a stale one can only be too early.
    """

    __slots__ = ("_sweep_at", "heap")

    def __init__(self) -> None:
        self.heap: list[tuple[int, int, Line]] = []
        self._sweep_at = 32

    def push(self, line: Line) -> None:
        if len(self.heap) >= self._sweep_at:
            self.heap = [entry for entry in self.heap if entry[1] == entry[2].stamp]
            heapify(self.heap)
            self._sweep_at = 2 * len(self.heap) + 32
        heappush(self.heap, (line.first.order, line.stamp, line))

    def head(self, before: float = math.inf) -> Line | None:
        """Its first line, if that arrived ``before`` that place. Later entries stay unmended."""
        heap = self.heap
        while heap:
            order, stamp, line = heap[0]
            if order >= before:
                break
            if stamp != line.stamp:
                heappop(heap)
            elif order == (present := line.first.order):
                return line
            else:
                heapreplace(heap, (present, stamp, line))
        return None


class Queues:
    __slots__ = ("_behind_pin", "_directory", "_on_post", "_stamp", "_stirred", "_stirred_pins", "_unsettled")

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._on_post: dict[Post, dict[tuple[Condition, Offer, str], Queue]] = {}
        #: Those that wait for the borrower of their own block's slot to leave.
        self._behind_pin: dict[Claim, Queue] = {}
        self._unsettled = Queue()
        self._stirred: list[Post] = []
        self._stirred_pins: list[Claim] = []
        self._stamp = 0

    def park(self, line: Line, now: float) -> None:
        """Queue a line that cannot be served now for all that could change that."""
        want, directory = line.want, self._directory
        line.stamp = self._stamp = self._stamp + 1
        if want.lease is not None:
            if offer := directory.offer_under(want):
                self._wait(line, _has_rate_left, offer)
            return
        for offer in directory.independents(want):
            self._wait(line, _has_room, offer)
        if (lender := directory.offer(want.origin, want.borrow)) is None:
            return
        if independent := awaited_independent(want, directory, now):
            self._wait(line, _is_all_pinned, independent)
        elif shareable_slot(want, lender.post) is not None:
            self._wait(line, _is_open, lender)
        else:
            self._wait(line, _can_lend_room, lender)
            if pin := own_pin(want, lender.post):
                self._behind_pin.setdefault(pin, Queue()).push(line)
            else:
                self._wait(line, _can_lend_a_pin, lender)

    def _wait(self, line: Line, condition: Condition, offer: Offer) -> None:
        queues, key = self._on_post.setdefault(offer.post, {}), (condition, offer, line.want.role)
        if key not in queues:
            queues[key] = Queue()
        queues[key].push(line)

    def unsettle(self, lines: Iterable[Line]) -> None:
        for line in lines:
            line.stamp = self._stamp = self._stamp + 1
            self._unsettled.push(line)

    def start_over(self, lines: Iterable[Line]) -> None:
        """Unsettle all the lines that there are, and let go of the executors that have left."""
        self._on_post.clear()
        self._behind_pin.clear()
        self._stirred_pins.clear()
        self.unsettle(lines)

    def stir(self, post: Post) -> None:
        if post not in self._stirred:
            self._stirred.append(post)

    def vacate(self, claim: Claim, post: Post) -> None:
        """Stir for a lease that has ended."""
        if post in self._on_post and post not in self._stirred:
            self._stirred.append(post)
        if self._behind_pin:
            if (orphans := self._behind_pin.pop(claim, None)) is not None:
                self.unsettle([line for _, stamp, line in orphans.heap if stamp == line.stamp])
            self._stirred_pins += [pin for pin in post.stacks.get(claim.slot, ()) if pin in self._behind_pin]

    def first_untried(self, post: Post) -> Claim | None:
        """The first waiter that could have a free slot of ``post`` now, and has not failed on it.

        It makes the trial, since the call that failed may itself be the fault.
        """
        parked = [entry for queue in self._on_post.get(post, _NO_QUEUES).values() for entry in queue.heap]
        lines = {line for _, stamp, line in (*parked, *self._unsettled.heap) if stamp == line.stamp}
        untried = [
            claim
            for line in lines
            if line.want.lease is None
            and (offer := post.offers.get(line.want.origin)) in self._directory.independents(line.want)
            and offer
            and _has_room(offer, line.want.role)
            for claim in line.claims.values()
            if post.spec.id not in claim.failed and not claim.hold
        ]
        return min(untried, key=lambda claim: claim.order, default=None)

    def next(self) -> tuple[Line | None, Post | None]:
        """The line to try, if any. With it comes the post that it is to have, if no other can be free."""
        best = self._unsettled.head() if self._unsettled.heap else None
        earliest = best.first.order if best else math.inf
        is_sure, only = best is None and len(self._stirred) == 1, None
        for post in self._stirred:
            for (condition, offer, role), queue in self._on_post.get(post, _NO_QUEUES).items():
                if condition(offer, role) and (line := queue.head(earliest)):
                    best, earliest = line, line.first.order
                    only = post if is_sure and condition is _has_room else None
        for pin in self._stirred_pins:
            behind = self._behind_pin.get(pin)
            if (
                behind
                and pin.post
                and pin.post.stacks[pin.slot][-1] is pin
                and (line := behind.head(earliest))
            ):
                best, earliest, only = line, line.first.order, None
        if best is None:
            self.rest()
        return best, only

    def rest(self) -> None:
        """Nobody else can be served until the next change."""
        self._stirred.clear()
        self._stirred_pins.clear()


_NO_QUEUES: dict[tuple[Condition, Offer, str], Queue] = {}
