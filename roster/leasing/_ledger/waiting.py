"""Why a request has to wait, and whether that wait can ever end."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from itertools import islice

from .borrowing import could_share, why_borrow
from .directory import Directory
from .lines import Line, Lines, in_order
from .records import MAKER, Claim, Offer, Post, Want

_HOLDS_NAMED = 8


def hopes(want: Want, directory: Directory, now: float) -> list[Offer]:
    """The executors that might yet serve ``want``, as its own or as borrowed."""
    lender = directory.offer(want.origin, want.borrow)
    offers = directory.independents(want) + ([lender] if lender else [])
    return [offer for offer in offers if offer.back_within(want.max_wait, now)]


def stuck_around(suspects: Iterable[Line], lines: Lines, directory: Directory, now: float) -> list[Line]:
    """The lines that wait only on each other, among ``suspects`` and those that they wait for.

    A block cannot end while a request inside it waits. A line that has a way out even if none of those blocks
    ends is safe, as most are, and the search stops there. Suppose that all the others are stuck, and strike
    off each that could be served once the other blocks had ended. What is left waits only on itself.
    """
    stuck, unseen = [], [line for line in suspects if line.claims and line.want.within]
    seen: set[Line | Post] = set(unseen)
    while unseen:
        line = unseen.pop()
        if _has_way_out(line.want, lines.inside, directory, now):
            continue
        stuck.append(line)
        posts = [offer.post for offer in hopes(line.want, directory, now) if offer.post not in seen]
        blocks = [claim.block for post in posts for stack in post.stacks.values() for claim in stack]
        inner = {each for block in blocks for each in lines.inside.get(block, ()) if each not in seen}
        seen.update(posts, inner)
        unseen += inner
    while True:
        staying = {block for line in stuck for block in line.want.within}
        left = [line for line in stuck if not _has_way_out(line.want, staying, directory, now)]
        if len(left) == len(stuck):
            return stuck
        stuck = left


def deadlocked(lines: Lines, directory: Directory, now: float) -> Line | None:
    """The line to refuse so that a deadlock ends, if there is one."""
    stuck = in_order(stuck_around(lines.by_want.values(), lines, directory, now))
    # Refusing a request frees its blocks, which helps only if a stuck request is waiting for them.
    while stuck:
        posts = {offer.post for line in stuck for offer in hopes(line.want, directory, now)}
        wanted = {claim.block for post in posts for stack in post.stacks.values() for claim in stack}
        left = [line for line in stuck if wanted.intersection(line.want.within)]
        if len(left) == len(stuck):
            return stuck[-1]
        stuck = left
    return None


def _has_way_out(want: Want, blocks: Container[str], directory: Directory, now: float) -> bool:
    def stays(claim: Claim) -> bool:
        return claim.block in blocks

    for offer in directory.independents(want):
        if offer.back_within(want.max_wait, now) and offer.post.could_give(want.role, stays):
            return True
    lender = directory.offer(want.origin, want.borrow)
    if lender is None or not lender.back_within(want.max_wait, now) or not why_borrow(want, directory, now):
        return False
    return could_share(want, lender.post, stays) or lender.post.could_give(want.role, stays)


def waits_only_for(blocks: Container[str], want: Want, directory: Directory, now: float) -> bool:
    """Whether ``want`` cannot be served before one of these blocks has ended."""
    return not _has_way_out(want, blocks, directory, now)


def considered(want: Want, directory: Directory) -> list[Offer]:
    """The executors that a report speaks of, the avoided ones included."""
    if want.lease is not None:
        return [offer] if (offer := directory.offer_under(want)) else []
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
        if lender.post.is_spent:
            why[lender.spec.id] = _state(lender, want.role, now)
        else:
            why[lender.spec.id] = (
                "lent already" if lender.post.pins else "to be borrowed once it has a free slot"
            )
    return why


def report(want: Want, why: Mapping[str, str]) -> str:
    if not why:
        among = "" if want.only is None else f" among {', '.join(want.only) or 'none'}"
        return f"no executor{among} has the role {want.role}"
    return "; ".join(f"{executor} is {reason}" for executor, reason in why.items())


def _reason(offer: Offer, want: Want, shunned: frozenset[str], now: float) -> str:
    spec = offer.spec
    if shunned.isdisjoint(offer.names):
        return _state(offer, want.role, now)
    kin = [f"family {family}" for family in spec.families if family.casefold() in shunned]
    kin += [f"maker {maker}" for maker in spec.makers if (MAKER + maker).casefold() in shunned]
    avoided = "avoided" if spec.id.casefold() in shunned else f"avoided ({kin[0]})"
    return (
        f"{avoided} and {_state(offer, want.role, now)}"
        if spec.id == want.borrow and not offer.open
        else avoided
    )


def _state(offer: Offer, role: str, now: float) -> str:
    out, post = offer.exclusion, offer.post
    if out and not offer.open:
        if out.trial == "waiting" and out.trial_at is not None:
            return f"out until a trial in {_span(out.trial_at - now)} ({out.reason})"
        if out.trial:
            return f"on trial ({out.reason})"
        span = "" if out.until is None else f" for {_span(out.until - now)}"
        return f"out{span} ({out.reason})"
    if offer.status != "up":
        return "starting" if offer.status == "starting" else "not started"
    if post.is_spent and post.rates:
        until, limit = post.rates.spent()
        return f"busy for {_span(until - now)} ({limit} is spent)"
    if len(post.pinned_slots) >= post.slots:
        holds = [stack[0] for stack in islice(post.stacks.values(), _HOLDS_NAMED)]
        if all(hold.hold for hold in holds):
            labels = ", ".join(dict.fromkeys(hold.label or hold.want.role for hold in holds))
            return f"held for {labels}" + (" and others" if len(post.stacks) > len(holds) else "")
    if post.caps.get(role, post.slots) < post.slots:
        return f"busy ({role} may take {post.caps[role]} of its {post.slots} slots)"
    return "busy"


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
