"""Finds the waiters that nothing will ever serve. No I/O."""

from __future__ import annotations

from .borrowing import shareable_slot, why_borrow
from .directory import Directory
from .lines import Line
from .records import Claim, Offer, Want


def hopes(want: Want, directory: Directory, now: float) -> list[Offer]:
    """The executors that might yet serve ``want``, as its own or as borrowed."""
    lender = directory.offer(want.origin, want.borrow)
    offers = directory.independents(want) + ([lender] if lender else [])
    return [offer for offer in offers if offer.back_within(want.max_wait, now)]


def deadlocked(lines: list[Line], directory: Directory, now: float) -> Line | None:
    """The line to refuse so that a deadlock ends, if there is one.

    A block cannot end while a request inside it waits. So suppose that every nested request is stuck,
    and strike off each one that could be served once all the other blocks had ended. What is left waits
    only on itself.
    """
    stuck = [line for line in lines if line.want.within]
    while True:
        blocks = {block for line in stuck for block in line.want.within}
        left = [line for line in stuck if not _has_way_out(line.want, blocks, directory, now)]
        if len(left) == len(stuck):
            break
        stuck = left
    # Refusing a request frees its blocks, which helps only if a stuck request is waiting for them.
    while stuck:
        posts = {offer.post for line in stuck for offer in hopes(line.want, directory, now)}
        wanted = {claim.block for post in posts for stack in post.stacks.values() for claim in stack}
        left = [line for line in stuck if wanted.intersection(line.want.within)]
        if len(left) == len(stuck):
            return stuck[-1]
        stuck = left
    return None


def _has_way_out(want: Want, blocks: set[str], directory: Directory, now: float) -> bool:
    def stays(claim: Claim) -> bool:
        return claim.block in blocks

    for offer in directory.independents(want):
        if offer.back_within(want.max_wait, now) and offer.post.could_give(want.role, stays):
            return True
    lender = directory.offer(want.origin, want.borrow)
    if lender is None or not lender.back_within(want.max_wait, now) or not why_borrow(want, directory, now):
        return False
    return lender.post.could_give(want.role, stays) or shareable_slot(want, lender.post, stays) is not None
