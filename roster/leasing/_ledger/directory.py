"""Which executors there are, and which of them a request may have."""

from __future__ import annotations

import math
from collections.abc import Iterator
from heapq import heapify, heappop, heappush, heapreplace

from .probation import Probation
from .records import MAKER, Offer, Post, Spec, Status, Want
from .standing import Standing, end_of

_CACHED_AVOID_LISTS = 4096
_NOBODY: frozenset[str] = frozenset()


class Directory:
    """The posts and offers, indexed by role and by name."""

    def __init__(self) -> None:
        self.posts: dict[str, Post] = {}
        self.standings: dict[str, Standing] = {}
        #: Kept after an executor has left, since its work may still be under review.
        self.families: dict[str, tuple[str, ...]] = {}
        #: Whether the books have changed in a way that calls for judging every waiter again.
        self.is_disturbed = False
        #: Whether any offer is of the first release, whose processes must find the same deadlocks.
        self.has_released = False
        #: Whether any executor has a ``tpm``, so that requests need their tokens estimated.
        self.counts_tokens = False
        #: False only if no executor is on probation, so that most requests need not look.
        self.has_probation = True
        self._free: dict[tuple[str, str], FreeList] = {}
        self._shunned: dict[tuple[str, ...], frozenset[str]] = {}

    def offer(self, origin: str, executor: str | None) -> Offer | None:
        post = self.posts.get(executor) if executor else None
        return post.offers.get(origin) if post else None

    def offer_under(self, want: Want) -> Offer | None:
        """The executor that a pass is for."""
        return self.offer(want.origin, want.only[0]) if want.only else None

    def offers(self) -> Iterator[Offer]:
        for post in self.posts.values():
            yield from post.offers.values()

    def with_role(self, origin: str, role: str) -> list[Offer]:
        free = self._free.get((origin, role))
        return list(free.offers.values()) if free else []

    def add(self, origin: str, spec: Spec, status: Status, rank: int) -> Offer:
        post = self.posts.setdefault(spec.id, Post(spec))
        standing = self.standings.setdefault(spec.key, Standing())
        if spec.account and standing.account not in (None, spec.account):
            standing.forgive()
            standing.account = None
        offer = post.offers[origin] = Offer(origin, spec, post, standing, status, rank)
        offer.refresh()
        for role in spec.priority:
            self._free.setdefault((origin, role), FreeList(role)).add(offer)
        families = {family for other in post.offers.values() for family in other.spec.families}
        self.families[spec.id.casefold()] = tuple(sorted(families))
        self._shunned.clear()
        self.has_released |= not spec.trials
        self.counts_tokens |= spec.tpm is not None
        self._after_change(post)
        return offer

    def remove(self, offer: Offer) -> None:
        post = offer.post
        del post.offers[offer.origin]
        post.unlisted = [entry for entry in post.unlisted if entry[1] is not offer]
        for role in offer.spec.priority:
            free = self._free[offer.origin, role]
            free.remove(offer)
            if not free.offers:
                del self._free[offer.origin, role]
        if self.has_released:
            self.has_released = not all(other.spec.trials for other in self.offers())
        self._after_change(post)

    def _after_change(self, post: Post) -> None:
        self.is_disturbed = True
        post.agree()
        post.relist()

    def pass_time(self, now: float) -> float:
        """Bring exclusions and trials up to ``now``, and return when the next of them changes."""
        ends, in_use, self.has_probation = [], set(), False
        for offer in self.offers():
            in_use.add(offer.spec.key)
            if offer.probation is None:  # A process that reconnects states only that it is unusable.
                offer.begin_probation(now, None, is_awaited=False)
            if offer.probation and offer.probation.at(now):
                ends.append(offer.probation.changes_at)
            self.has_probation |= bool(offer.probation or offer.standing.probation)
        for key, standing in list(self.standings.items()):
            standing.expire(now)
            if key not in in_use:
                standing.leave_unused()
                if not standing.exclusions:
                    del self.standings[key]
            ends += map(end_of, standing.exclusions.values())
            if standing.probation:
                ends.append(standing.probation.changes_at)
        return min(ends, default=math.inf)

    def forget_if_gone(self, post: Post) -> None:
        if not post.offers and not post.stacks:
            del self.posts[post.spec.id]

    def shunned(self, avoid: tuple[str, ...]) -> frozenset[str]:
        """The names in ``avoid`` and their families, in one letter case. One that is no id may be a maker."""
        names = self._shunned.get(avoid)
        if names is None:
            if len(self._shunned) >= _CACHED_AVOID_LISTS:
                self._shunned.clear()
            given = [name.casefold() for name in avoid]
            kin = [family.casefold() for name in given for family in self.families.get(name, ())]
            makers = [MAKER + name for name in given if name not in self.families]
            names = self._shunned[avoid] = frozenset(given + kin + makers)
        return names

    def independents(self, want: Want) -> list[Offer]:
        """The executors that have the role and are not avoided, free or not."""
        shunned = self.shunned(want.avoid)
        return [
            offer for offer in self.with_role(want.origin, want.role) if admits(offer, shunned, want.only)
        ]

    def is_independent(self, offer: Offer, want: Want) -> bool:
        """Whether this offer of the asker's process is among the ``independents``."""
        return want.role in offer.spec.priority and admits(offer, self.shunned(want.avoid), want.only)

    def probations_for(self, want: Want) -> list[Probation]:
        """Those whose end would give a request another executor."""
        offers = self.independents(want) if want.lease is None else []
        return [probation for offer in offers for probation in offer.probations]

    def pick(self, want: Want, prefer: str | None, failed: tuple[str, ...]) -> Post | None:
        """The free independent executor that a request should have."""
        role = want.role
        free = self._free.get((want.origin, role))
        if free is None:
            return None
        shunned = self.shunned(want.avoid) if want.avoid else _NOBODY
        best = free.best(shunned, want.only, failed)
        if best is None and failed:
            best = free.best(shunned, want.only)
        if best is None:
            return None
        if prefer is not None and prefer not in failed:
            liked = free.offers.get(prefer)
            if (
                liked
                and liked.open
                and liked.spec.priority[role] == best.spec.priority[role]
                and liked.post.has_room(role)
                and admits(liked, shunned, want.only)
            ):
                return liked.post
        return best.post


class FreeList:
    """One process's offers of one role, as a heap by priority and then by how long ago each was leased.

    Entries are mended only when they reach the top. That is sound because a stale entry can only rank
    too high, and it makes a lease and its release cost one heap operation between them.
    """

    __slots__ = ("_heap", "offers", "role")

    def __init__(self, role: str) -> None:
        self.role = role
        self.offers: dict[str, Offer] = {}
        self._heap: list[tuple[int, int, int, Offer]] = []

    def add(self, offer: Offer) -> None:
        self.offers[offer.spec.id] = offer
        self.relist(offer)

    def relist(self, offer: Offer) -> None:
        heappush(self._heap, (offer.spec.priority[self.role], offer.post.last_leased, offer.rank, offer))

    def remove(self, offer: Offer) -> None:
        del self.offers[offer.spec.id]
        self._heap = [entry for entry in self._heap if entry[3] is not offer]
        heapify(self._heap)

    def best(
        self, shunned: frozenset[str], only: tuple[str, ...] | None, failed: tuple[str, ...] = ()
    ) -> Offer | None:
        """The best free offer that has no ``shunned`` name, is among ``only``, and has not ``failed``."""
        heap = self._heap
        passed_over = []
        found = None
        while heap:
            priority, last_leased, rank, offer = heap[0]
            post = offer.post
            if last_leased != post.last_leased:
                heapreplace(heap, (priority, post.last_leased, rank, offer))
            elif not offer.open or not post.has_room(self.role):
                heappop(heap)
                post.unlisted.append((self.relist, offer))
            elif offer.spec.id in failed or (
                (shunned or only is not None) and not admits(offer, shunned, only)
            ):
                passed_over.append(heappop(heap))
            else:
                found = offer
                break
        for entry in passed_over:
            heappush(heap, entry)
        return found


def admits(offer: Offer, shunned: frozenset[str], only: tuple[str, ...] | None) -> bool:
    return shunned.isdisjoint(offer.names) and (only is None or offer.spec.id in only)
