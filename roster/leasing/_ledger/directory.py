"""Which executors there are, and which of them a request may have. No I/O."""

from __future__ import annotations

from collections.abc import Iterator

from .free_list import FreeList, admits
from .records import Claim, Offer, Post, Spec, Status, Want
from .standing import Standing

NOBODY: frozenset[str] = frozenset()
_CACHED_AVOID_LISTS = 4096


class Directory:
    """The posts and offers, indexed by role and by name."""

    def __init__(self) -> None:
        self.posts: dict[str, Post] = {}
        self.standings: dict[str, Standing] = {}
        #: Kept after an executor has left, since its work may still be under review.
        self.families: dict[str, tuple[str, ...]] = {}
        self._free: dict[tuple[str, str], FreeList] = {}
        self._shunned: dict[tuple[str, ...], frozenset[str]] = {}

    def offer(self, origin: str, executor: str | None) -> Offer | None:
        post = self.posts.get(executor) if executor else None
        return post.offers.get(origin) if post else None

    def offers(self) -> Iterator[Offer]:
        for post in self.posts.values():
            yield from post.offers.values()

    def with_role(self, origin: str, role: str) -> list[Offer]:
        free = self._free.get((origin, role))
        return list(free.offers.values()) if free else []

    def add(self, origin: str, spec: Spec, status: Status, rank: int) -> Offer:
        post = self.posts.setdefault(spec.id, Post(spec))
        standing = self.standings.setdefault(spec.key, Standing())
        offer = post.offers[origin] = Offer(origin, spec, post, standing, status, rank)
        offer.refresh()
        for role in spec.priority:
            self._free.setdefault((origin, role), FreeList(role)).add(offer)
        families = {family for other in post.offers.values() for family in other.spec.families}
        self.families[spec.id.casefold()] = tuple(sorted(families))
        self._shunned.clear()
        post.agree()
        post.relist()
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
        post.agree()
        post.relist()

    def forget_if_gone(self, post: Post) -> None:
        if not post.offers and not post.stacks:
            del self.posts[post.spec.id]

    def shunned(self, avoid: tuple[str, ...]) -> frozenset[str]:
        """The names in ``avoid`` and their families, in one letter case."""
        names = self._shunned.get(avoid)
        if names is None:
            if len(self._shunned) >= _CACHED_AVOID_LISTS:
                self._shunned.clear()
            given = [name.casefold() for name in avoid]
            kin = [family.casefold() for name in given for family in self.families.get(name, ())]
            names = self._shunned[avoid] = frozenset(given + kin)
        return names

    def independents(self, want: Want) -> list[Offer]:
        """The executors that have the role and are not avoided, free or not."""
        shunned = self.shunned(want.avoid)
        return [
            offer for offer in self.with_role(want.origin, want.role) if admits(offer, shunned, want.only)
        ]

    def pick(self, claim: Claim) -> Post | None:
        """The free independent executor that ``claim`` should have."""
        want = claim.want
        role = want.role
        free = self._free.get((want.origin, role))
        if free is None:
            return None
        shunned = self.shunned(want.avoid) if want.avoid else NOBODY
        best = free.best(shunned, want.only, claim.failed)
        if best is None and claim.failed:
            best = free.best(shunned, want.only)
        if best is None:
            return None
        if claim.prefer is not None and claim.prefer not in claim.failed:
            liked = free.offers.get(claim.prefer)
            if (
                liked
                and liked.open
                and liked.spec.priority[role] == best.spec.priority[role]
                and liked.post.has_room(role)
                and admits(liked, shunned, want.only)
            ):
                return liked.post
        return best.post
