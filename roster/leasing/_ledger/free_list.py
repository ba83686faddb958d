"""Finds the best free executor for a role without looking at the others."""

from __future__ import annotations

from heapq import heapify, heappop, heappush, heapreplace

from .records import Offer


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
            elif (
                not offer.open
                or len(post.stacks) >= post.slots
                or (post.caps and not post.has_room(self.role))
            ):
                heappop(heap)
                post.unlisted.append((self, offer))
            elif (failed and offer.spec.id in failed) or (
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
