"""Why a request has to wait, and whether that wait can ever end."""

from __future__ import annotations

from collections.abc import Mapping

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


def considered(want: Want, directory: Directory) -> list[Offer]:
    """The executors that a report speaks of, the avoided ones included."""
    offers = directory.with_role(want.origin, want.role)
    if want.only is not None:
        offers = [offer for offer in offers if offer.spec.id in want.only]
    lender = directory.offer(want.origin, want.borrow)
    return [*offers, lender] if lender and lender not in offers else offers


def reasons(want: Want, directory: Directory, now: float) -> dict[str, str]:
    shunned = directory.shunned(want.avoid)
    why = {offer.spec.id: _reason(offer, want, shunned, now) for offer in considered(want, directory)}
    lender = directory.offer(want.origin, want.borrow)
    if lender and lender.open and why_borrow(want, directory, now):
        is_pinned = any(claim.pinned for stack in lender.post.stacks.values() for claim in stack)
        why[lender.spec.id] = "lent already" if is_pinned else "to be borrowed once it has a free slot"
    return why


def report(want: Want, why: Mapping[str, str]) -> str:
    if not why:
        among = "" if want.only is None else f" among {', '.join(want.only) or 'none'}"
        return f"no executor{among} has the role {want.role}"
    return "; ".join(f"{executor} is {reason}" for executor, reason in why.items())


def _reason(offer: Offer, want: Want, shunned: frozenset[str], now: float) -> str:
    state = _state(offer, want.role, now)
    if shunned.isdisjoint(offer.names):
        return state
    kin = next((family for family in offer.spec.families if family.casefold() in shunned), None)
    avoided = "avoided" if offer.spec.id.casefold() in shunned else f"avoided (family {kin})"
    return f"{avoided} and {state}" if offer.spec.id == want.borrow and not offer.open else avoided


def _state(offer: Offer, role: str, now: float) -> str:
    if out := offer.exclusion:
        span = "" if out.until is None else f" for {_span(out.until - now)}"
        return f"out{span} ({out.reason})"
    if offer.status != "up":
        return "starting" if offer.status == "starting" else "not started"
    post = offer.post
    holds = [stack[0] for stack in post.stacks.values() if stack[0].hold]
    if len(holds) >= post.slots:
        return "held for " + ", ".join(dict.fromkeys(hold.label or hold.want.role for hold in holds))
    if post.caps.get(role, post.slots) < post.slots:
        return f"busy ({role} may take {post.caps[role]} of its {post.slots} slots)"
    return "busy"


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
