"""When a request may give up its independence, and where it then sits."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from .directory import Directory
from .records import Claim, Offer, Pick, Post, Want
from .roles import rules_of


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


def awaited_independent(want: Want, directory: Directory, now: float) -> Offer | None:
    """An independent executor that is worth waiting for: it is due soon, and has a slot that will end."""
    for offer in directory.independents(want):
        if offer.back_within(want.patience, now) and offer.post.could_give_unpinned(want.role):
            return offer
    return None


def why_borrow(want: Want, directory: Directory, now: float) -> str | None:
    """Why independence cannot be had, or ``None`` while it is worth waiting for."""
    if awaited_independent(want, directory, now):
        return None
    others = [offer for offer in directory.independents(want) if offer.back_within(None, now)]
    if not others:
        return "nobody"
    return "held" if any(offer.back_within(want.patience, now) for offer in others) else "out"


def own_pin(want: Want, post: Post) -> Claim | None:
    """The innermost block around ``want`` that pins a slot of ``post``."""
    blocks = [block for block in want.within if block in post.pins]
    return post.pins[max(blocks, key=want.within.index)] if blocks else None


def shareable_slot(want: Want, post: Post) -> int | None:
    """A pinned slot of ``post`` with no borrower. If its own block has one, only that will do."""
    if pin := own_pin(want, post):
        return pin.slot if post.stacks[pin.slot][-1] is pin else None
    return min(post.lendable, default=None)


def could_share(want: Want, post: Post, stays: Callable[[Claim], bool]) -> bool:
    """Whether there would be a shareable slot once all borrowers had left but those that ``stays``."""
    own = own_pin(want, post)
    for pin in (own,) if own else post.pins.values():
        stack = post.stacks[pin.slot]
        if (own or stack[0] is pin) and not any(map(stays, stack[stack.index(pin) + 1 :])):
            return True
    return False


def borrow(want: Want, directory: Directory, now: float) -> Pick | None:
    """Where ``want`` borrows now, given that no independent executor is free."""
    lender = directory.offer(want.origin, want.borrow)
    if lender is None or not lender.open or lender.post.is_spent:
        return None
    slot = None
    if not lender.post.has_room(want.role) and (slot := shareable_slot(want, lender.post)) is None:
        return None
    because = why_borrow(want, directory, now)
    return Pick(lender.post, slot, because) if because else None
