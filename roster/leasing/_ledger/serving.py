"""How the ledger decides: granting, serving the waiters, and refusing those that cannot be served."""

from __future__ import annotations

import math
from collections.abc import Iterable
from heapq import heappop

from .borrowing import borrow, under_holds
from .directory import Directory
from .lines import Line, Lines, in_order
from .probation import LAST_AWAITED_TRIAL
from .queues import Queues
from .records import (
    Claim,
    Decision,
    Granted,
    Offer,
    Passed,
    Post,
    Refused,
    Want,
)
from .waiting import considered, deadlocked, hopes, reasons, report, stuck_around

_DEADLOCK = (
    "waiting would deadlock, as each slot that it could use belongs to its own open lease or to a block"
    " that is waiting too (work that nests needs hold(), and borrowing or another slot)"
)


class Serving:
    """The ledger's books, and the steps that each of its commands ends with."""

    def __init__(self) -> None:
        self.directory = Directory()
        self.lines = Lines()
        self._queues = Queues(self.directory)
        self.claims: dict[str, Claim] = {}
        self.holds: dict[str, Claim] = {}
        #: Orders arrivals, grants and joins.
        self.counter = 0
        #: When an exclusion, a trial or a spent rate next changes, and so when ``tick`` is next needed.
        self.due = math.inf
        # Moves on whenever a line's report might read differently.
        self._version = 0
        # The lines whose hopes have changed, until ``_settle`` has judged them.
        self._unjudged: dict[Line, None] = {}

    def _take(self, claim: Claim, now: float, decided: list[Decision], line: Line | None = None) -> bool:
        """Grant ``claim``, which may be waiting in ``line``, if it can be served now."""
        want, directory = claim.want, self.directory
        if want.lease is not None:
            return self._pass(claim, want.lease, now, decided, line)
        post = directory.pick(want, claim.prefer, claim.failed)
        if claim.hold and post is not None and post.offers[want.origin].exclusion:
            # A hold would stay and wait on the trials, so it leaves them to single calls if it can.
            on_trial = [offer.spec.id for offer in directory.independents(want) if offer.exclusion]
            post = directory.pick(want, claim.prefer, (*claim.failed, *on_trial))
        if post is not None:
            self._grant(claim, post, None, now, decided, line)
            return True
        if want.borrow is not None and (pick := borrow(want, directory, now)):
            claim.because = pick.because
            self._grant(claim, pick.post, pick.slot, now, decided, line)
        return claim.post is not None

    def _pass(self, claim: Claim, lease: str, now: float, decided: list[Decision], line: Line | None) -> bool:
        offer = self.directory.offer_under(claim.want)
        if offer and offer.post.is_spent:
            return False
        if line is not None:
            self.lines.remove(claim, line)
        del self.claims[claim.id]
        if offer:
            self._start_call(offer, claim, lease, now)
        decided.append(Passed(claim))
        return True

    def _grant(
        self,
        claim: Claim,
        post: Post,
        shared_slot: int | None,
        now: float,
        decided: list[Decision],
        line: Line | None,
    ) -> None:
        offer = post.offers[claim.want.origin]
        if line is not None:
            if offer.exclusion and offer.spec.id in claim.failed and not claim.because:
                claim = self._queues.first_untried(post) or claim
                offer, line = post.offers[claim.want.origin], self.lines.by_want[claim.want]
            self.lines.remove(claim, line)
        if shared_slot is None:
            claim.slot = heappop(post.spare) if post.spare else len(post.stacks)
        else:
            claim.slot, claim.borrowed = shared_slot, True
            if claim.want.avoid and self.directory.is_independent(offer, claim.want):
                claim.because = None  # The slot is another's, but the executor is no author.
        if claim.because or claim.want.avoid:
            claim.independent = not claim.because
        post.seat(claim)
        claim.since = now
        # From here on its order is that of its grant, which is what puts a restored slot's borrowers in line.
        claim.order = post.last_leased = self.counter = self.counter + 1
        decided.append(Granted(claim, offer))
        if post.rates or offer.exclusion:
            # A hold may not call for a long while, so it takes a trial only with a pass.
            self._start_call(offer, claim, None if claim.hold else claim.id, now)
        if claim.pinned:
            self._pin(claim, post)

    def _start_call(self, offer: Offer, claim: Claim, trial_for: str | None, now: float) -> None:
        """Take a call's share of the rates, and give it the trial if one is due."""
        post = offer.post
        if post.rates:
            post.rates.take(1, claim.tokens, now)
            self._look_at_rates(post, now)
        if trial_for and offer.exclusion and offer.open:
            for probation in offer.probations:
                probation.take(trial_for, now)
                self.due = min(self.due, probation.changes_at)
            for each in post.offers.values():
                each.refresh()

    def _pin(self, claim: Claim, post: Post) -> None:
        """A new pin may leave waiters with no independent executor, or give them a slot to share."""
        if self.lines.by_want:
            self._queues.stir(post)
        if claim.hold:
            self.holds[claim.hold] = claim
            self._version += 1
            # If the hold has moved, the waiters inside it avoid its new holder too.
            if inside := self.lines.inside.get(claim.hold):
                self._unsettle(self.lines.amend(inside, lambda want: under_holds(want, self.holds)))

    def _look_at_rates(self, post: Post, now: float) -> None:
        until = post.rates.spent()[0] if post.rates else 0.0
        was_spent, post.is_spent = post.is_spent, now < until
        if post.is_spent:
            self.due = min(self.due, until)
        elif was_spent:
            post.relist()
            self._queues.stir(post)
        self._version += was_spent != post.is_spent

    def _lines_for(self, posts: Iterable[Post]) -> list[Line]:
        """The lines that could have or borrow one of these executors."""
        ids = {post.spec.id for post in posts}
        roles = {role for post in posts for offer in post.offers.values() for role in offer.spec.priority}
        return [line for want, line in self.lines.by_want.items() if want.role in roles or want.borrow in ids]

    def _unsettle(self, lines: list[Line]) -> None:
        self._queues.unsettle(lines)
        self._unjudged.update(dict.fromkeys(lines))

    def _serve(self, now: float, decided: list[Decision]) -> None:
        """Serve waiters in arrival order, and judge those whose hopes have changed."""
        queues = self._queues
        while True:
            line, post = queues.next()
            if line is None:
                break
            if post is not None:  # It could use no other, so there is no pick.
                self._grant(line.first, post, None, now, decided, line)
                # As after most releases: the slot has gone, and nobody waits for anything but slots.
                if len(post.stacks) >= post.slots and not (
                    self.lines.borrowing or post.rates or self._unjudged
                ):
                    queues.rest()
                    break
            elif not self._take(line.first, now, decided, line):
                queues.park(line, now)
        if self._unjudged:
            judged, self._unjudged = in_order(self._unjudged), {}
            for line in judged:
                if not self._has_hope(line.want, now):
                    decided += self._refuse_line(line, now)
            self._break_deadlocks(judged, now, decided)

    def _settle(self, now: float, decided: list[Decision]) -> list[Decision]:
        self._version += 1
        directory, lines = self.directory, self.lines.by_want.values()
        if directory.is_disturbed or directory.has_released:
            directory.is_disturbed = False
            self._queues.start_over(lines)
            self._unjudged = dict.fromkeys(lines)
        self._serve(now, decided)
        return decided

    def _has_hope(self, want: Want, now: float) -> bool:
        return want.lease is not None or bool(hopes(want, self.directory, now))

    def _may_strand(self, post: Post) -> bool:
        """Whether the end of a pin on ``post`` can have taken a borrower's only way out.

        It cannot if ``post`` could now serve that role itself, as it usually can.
        """
        inside = self.lines.inside
        return self.directory.has_released or not all(
            post.could_give(role, lambda claim: claim.block in inside) for role in self.lines.borrowing
        )

    def _break_deadlocks(self, suspects: Iterable[Line], now: float, decided: list[Decision]) -> None:
        """A new deadlock has one of the ``suspects`` in it."""
        if self.directory.has_released or stuck_around(suspects, self.lines, self.directory, now):
            while line := deadlocked(self.lines, self.directory, now):
                decided += self._refuse_line(line, now, cause=_DEADLOCK)

    def _give_up_on(self, post: Post, now: float, decided: list[Decision]) -> None:
        """End the wait of those who hope only for trials that keep failing, those of ``post`` among them."""
        for line in in_order(self._lines_for([post])):
            offers = hopes(line.want, self.directory, now) if line.want.lease is None else []
            out = next((offer.exclusion for offer in offers if offer.post is post), None)
            if out and all(offer.failed_trials >= LAST_AWAITED_TRIAL for offer in offers):
                for refusal in self._refuse_line(line, now, cause="trial calls keep failing"):
                    refusal.failing = post.spec.id, out
                    decided.append(refusal)

    def _refuse_line(self, line: Line, now: float, *, cause: str = "") -> list[Refused]:
        claims = list(line.claims.values())
        for claim in claims:
            self.lines.remove(claim)
        return [self._refuse(claim, now, cause=cause) for claim in claims]

    def _refuse(self, claim: Claim, now: float, *, cause: str = "") -> Refused:
        del self.claims[claim.id]
        if not claim.waits:
            return Refused(claim, "nothing is free")
        want = claim.want
        why = reasons(want, self.directory, now)
        eligible = hopes(want._replace(max_wait=None), self.directory, now)
        returns = [max(offer.outlook.due_at, now) for offer in eligible if offer.exclusion]
        text = f"{cause}: {report(want, why)}" if cause else report(want, why)
        return Refused(claim, text, why, min(filter(math.isfinite, returns), default=None))

    def report(self, line: Line, now: float) -> str:
        """Why each candidate cannot serve ``line``."""
        if line.report_version != self._version:
            line.report = report(line.want, reasons(line.want, self.directory, now))
            counts_down = any(
                each.exclusion or each.post.is_spent for each in considered(line.want, self.directory)
            )
            # Whether a request may borrow turns on coders' leases too, which do not move the version.
            line.report_version = -1 if counts_down or line.want.borrow else self._version
        return line.report
