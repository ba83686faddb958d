"""When a request may give up its independence, and where it then sits."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import attrgetter

from .directory import Directory
from .records import Claim, Pick, Post, Want
from .roles import rules_of

_is_pinned: Callable[[Claim], bool] = attrgetter("pinned")


def under_holds(want: Want, holds: Mapping[str, Claim]) -> Want:
    """``want``, avoiding the present holders around it, and with the executor that it may borrow."""
    enclosing = [holds[block] for block in want.within if block in holds]
    holders = [hold.post.spec.id for hold in enclosing if hold.post and hold.want.role != want.role]
    borrow = want.borrow
    if holders and want.follows_hold:
        borrow = holders[-1] if want.only is None or holders[-1] in want.only else None
    if want.strict or not rules_of(want.role).may_be_author:
        borrow = None
    return want._replace(avoid=tuple(sorted({*want.avoid, *holders})), borrow=borrow)


def why_borrow(want: Want, directory: Directory, now: float) -> str | None:
    """Why independence cannot be had, or ``None`` while it is worth waiting for."""
    others = [offer for offer in directory.independents(want) if offer.back_within(None, now)]
    if not others:
        return "nobody"
    near = [offer for offer in others if offer.back_within(want.patience, now)]
    if not near:
        return "out"
    if any(offer.post.could_give(want.role, _is_pinned) for offer in near):
        return None
    return "held"


def shareable_slot(want: Want, post: Post, stays: Callable[[Claim], bool] | None = None) -> int | None:
    """A pinned slot of ``post`` with no borrower; with ``stays``, one whose borrower will not stay."""
    pins = [claim for _, stack in sorted(post.stacks.items()) for claim in stack if claim.pinned]
    own = [claim for claim in pins if claim.block in want.within]
    if own:
        hosts = [max(own, key=lambda claim: want.within.index(claim.block))]
    else:
        hosts = [claim for claim in pins if post.stacks[claim.slot][0] is claim]
    for host in hosts:
        stack = post.stacks[host.slot]
        borrowers = stack[stack.index(host) + 1 :]
        if not (any(map(stays, borrowers)) if stays else borrowers):
            return host.slot
    return None


def borrow(want: Want, directory: Directory, now: float) -> Pick | None:
    """Where ``want`` borrows now, given that no independent executor is free."""
    lender = directory.offer(want.origin, want.borrow)
    if lender is None or not lender.open:
        return None
    slot = None
    if not lender.post.has_room(want.role) and (slot := shareable_slot(want, lender.post)) is None:
        return None
    because = why_borrow(want, directory, now)
    return Pick(lender.post, slot, because) if because else None
