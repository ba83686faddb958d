"""The seat from which a question is asked: who may answer, and whose slot it may borrow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from ...leasing import Roster, RosterExhausted
from ...models import Model, fallback
from .cast import Candidate

_SHARES: ContextVar[bool] = ContextVar("roster.review.shares", default=False)


@contextmanager
def sharing_held_slots() -> Iterator[None]:
    """In the block, a reviewer whose slots are all held by other work is borrowed, and not waited for."""
    token = _SHARES.set(True)
    try:
        yield
    finally:
        _SHARES.reset(token)


def seat_for(
    roster: Roster, role: str, hand: Sequence[Candidate], lender: Candidate | None, max_wait: float | None
) -> Model:
    """A seat for the independent executors in ``hand``. The author ``lender`` is the last resort."""

    def seat(borrowed: Candidate | None) -> Model:
        return roster.seat(
            role,
            only=[each.id for each in hand or filter(None, [lender])],
            prefer=hand[0].id if hand else None,
            borrow=borrowed.id if borrowed else None,
            independence="borrow" if borrowed else "strict",
            max_wait=max_wait,
        )

    if not (_SHARES.get() and hand):
        return seat(lender)
    # A request names one executor to borrow, so each gets a seat of its own.
    lenders = [*sorted(hand, key=lambda each: each.state.exclusion is not None), *filter(None, [lender])]
    first, *others = map(seat, lenders)
    return fallback(first, *others, on=RosterExhausted) if others else first
