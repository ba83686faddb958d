"""Who has which slot, and who gets the next one.

The ledger does no I/O and reads no clock: each method takes the time and returns the decisions that
follow. Its outcome depends only on the calls made, so processes that make the same calls agree. That is
all that a shared store does, and so a change to what a call decides is a change to the store's format.

A request is a claim, and is in one of three places::

    ask ──> seated on a post ── drop ──> off the books
      │        ^ Granted                    ^
      └──> in a line ── drop, or Refused ───┘

Between calls three things hold, and each call ends by restoring whichever it may have broken:

1. No waiter could be served (``_serve``). That is why a newcomer may take whatever is free, and why a slot
   is assigned before its waiter wakes.
2. Each waiter has an executor that may yet serve it (``hopes``).
3. No waiters wait only on each other (``_break_deadlocks``).

A freed slot or a refilled rate can break only the first, unless the slot was pinned. A change to an executor
or an exclusion can break any, for the lines that it concerns, and so ends in ``_settle``. The ``Directory``
says which executor a request gets, ``borrowing`` when it may have its author instead, and ``Queues`` who is
next.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from heapq import heappop

from .._snapshot import Exclusion, ExclusionKind
from .borrowing import borrow, under_holds
from .directory import Directory
from .lines import Line, Lines, in_order
from .probation import LAST_AWAITED_TRIAL
from .queues import Queues
from .rates import Rates
from .records import (
    Claim,
    Decision,
    Excluded,
    Granted,
    Offer,
    Passed,
    Post,
    Refused,
    Resumed,
    Spec,
    Status,
    TrialDue,
    Waiting,
    Want,
)
from .standing import Signal, Standing, end_of
from .waiting import considered, deadlocked, hopes, reasons, report, stuck_around

_DEADLOCK = (
    "waiting would deadlock, as each slot that it could use belongs to its own open lease or to a block"
    " that is waiting too (work that nests needs hold(), and borrowing or another slot)"
)


class Ledger:
    """Slots, priorities, queues, borrowing, exclusions and rates."""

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

    # Requests

    def ask(self, claim: Claim, now: float) -> list[Decision]:
        """Grant ``claim``, queue it, or refuse it."""
        decided = self.tick(now) if now >= self.due else []
        want = claim.want
        if want.within or want.borrow is not None:
            want = claim.want = under_holds(want, self.holds)
        claim.order = self.counter = self.counter + 1
        claim.since = now
        self.claims[claim.id] = claim
        lines = self.lines
        line = lines.by_want.get(want) if lines.by_want else None
        if line is not None and claim.waits:  # Others wait for the same, so there is nothing to judge.
            line.claims[claim.id] = claim
            decided.append(Waiting(claim, self.report(line, now)))
        elif line is None and self._take(claim, now, decided):
            if claim.pinned and lines.by_want:
                self._serve(now, decided)
        elif not claim.waits or not self._has_hope(want, now):
            decided.append(self._refuse(claim, now))
        else:
            line = lines.add(claim)
            self._queues.park(line, now)
            if want.within:
                self._break_deadlocks([line], now, decided)
            if claim.id in self.claims:
                decided.append(Waiting(claim, self.report(line, now)))
        return decided

    def drop(self, lease: str, now: float) -> list[Decision]:
        """End a lease or a wait, and hand on what that frees. An unknown id is ignored."""
        claim = self.claims.get(lease)
        post = claim.post if claim else None
        if claim is not None:
            self._remove(claim)
        decided: list[Decision] = []
        if claim is None or post is None:
            return self.tick(now) if now >= self.due else decided
        offer = post.offers.get(claim.want.origin)
        if offer and offer.exclusion and offer.trial_of(lease):  # It has ended with no verdict.
            for probation in offer.probations:
                if probation.lease == lease:
                    probation.give_back()
            self.due = now
        if self.lines.by_want or claim.pinned:
            self._queues.vacate(claim, post)
        if now >= self.due:
            decided = self.tick(now)
        elif self.lines.by_want:
            self._serve(now, decided)
        if claim.pinned and self.lines.inside and self._may_strand(post):
            self._break_deadlocks(self.lines.by_want.values(), now, decided)
        return decided

    def strike_off(self, claim: Claim) -> None:
        """Take a claim off the books. The caller ticks afterwards."""
        self._remove(claim)
        self.directory.is_disturbed = True

    def _remove(self, claim: Claim) -> None:
        del self.claims[claim.id]
        post = claim.post
        if post is None:
            self.lines.remove(claim)
            return
        post.unseat(claim)
        if claim.hold:
            del self.holds[claim.hold]
            self._version += 1
        if post.offers:
            post.relist()
        else:
            self.directory.forget_if_gone(post)

    def restore(self, claim: Claim, post: Post | None) -> None:
        """Put back a lease on ``post``, or a waiter, as it was. The caller ticks afterwards."""
        self.directory.is_disturbed = True
        self.claims[claim.id] = claim
        self.counter = max(self.counter, claim.order)
        if post is None:
            self._queues.unsettle([self.lines.add(claim)])
            return
        post.reseat(claim)
        if claim.hold:
            self.holds[claim.hold] = claim

    # Executors

    def join(self, origin: str, spec: Spec, status: Status, now: float) -> list[Decision]:
        """Add an executor, or replace the one with its id in one step."""
        if former := self.directory.offer(origin, spec.id):
            self.directory.remove(former)
        self.counter += 1
        name, families = spec.id.casefold(), self.directory.families
        before = families.get(name, ())
        self.directory.add(origin, spec, status, self.counter)
        if given_up := set(before).difference(families[name]):
            self._keep_avoiding(name, given_up)
        return self.tick(now) if now >= self.due or spec.trials else self._settle(now, [])

    def _keep_avoiding(self, name: str, families: set[str]) -> None:
        """The work that waiters are to review was written by the model that the id has just given up."""
        lines = [line for line in self.lines.by_want.values() if name in map(str.casefold, line.want.avoid)]
        self.lines.amend(lines, lambda want: want._replace(avoid=tuple(sorted({*want.avoid, *families}))))

    def leave(self, origin: str, executor: str, now: float) -> list[Decision]:
        """Give no more leases on an executor. Those in force go on."""
        if offer := self.directory.offer(origin, executor):
            self.directory.remove(offer)
            self.directory.forget_if_gone(offer.post)
        return self.tick(now)

    def set_status(self, origin: str, executor: str, status: Status, now: float) -> list[Decision]:
        if offer := self.directory.offer(origin, executor):
            offer.status = status
            offer.refresh()
            offer.post.agree()
            offer.post.relist()
            self._unsettle(self._lines_for([offer.post]))
        return self.tick(now) if now >= self.due or (offer and offer.post.rates) else self._settle(now, [])

    # Exclusions

    def note(
        self,
        origin: str,
        executor: str,
        signal: Signal,
        reason: str,
        now: float,
        *,
        retry_after: float | None = None,
        strikes_seen: int | None = None,
    ) -> list[Decision]:
        """Take in how a call ended, which may put its executor out."""
        offer = self.directory.offer(origin, executor)
        if offer is None:
            return self.tick(now)
        spec, failed_before = offer.spec, offer.failed_trials
        if signal in ("success", "unusable", "crash", "broken"):
            offer.note(signal, reason, now, retry_after)
        if signal in ("success", "usage_limit", "rate_limit", "outage"):
            offer.standing.account = spec.account if signal != "success" else offer.standing.account
            offer.standing.note(
                signal,
                reason,
                now,
                retry_after=retry_after,
                strikes_seen=strikes_seen,
                cooldowns=spec.cooldowns,
                trials=spec.trials,
            )
        decided = self.tick(now, resumed="a call succeeded" if signal == "success" else None)
        if offer.failed_trials > max(failed_before, LAST_AWAITED_TRIAL - 1):
            self._give_up_on(offer.post, now, decided)
        return decided

    def _give_up_on(self, post: Post, now: float, decided: list[Decision]) -> None:
        """End the wait of those who hope only for trials that keep failing, those of ``post`` among them."""
        for line in in_order(self._lines_for([post])):
            offers = hopes(line.want, self.directory, now) if line.want.lease is None else []
            out = next((offer.exclusion for offer in offers if offer.post is post), None)
            if out and all(offer.failed_trials >= LAST_AWAITED_TRIAL for offer in offers):
                for refusal in self._refuse_line(line, now, cause="trial calls keep failing"):
                    refusal.failing = post.spec.id, out
                    decided.append(refusal)

    def exclude(self, executor: str, exclusion: Exclusion, now: float) -> list[Decision]:
        """Put an executor out, unless it is out for longer already."""
        for offer in self._offers_of(executor):
            offer.standing.extend(exclusion)
        return self.tick(now)

    def recall(self, key: str, exclusion: Exclusion, *, tolerance: float = 0.0) -> None:
        """Take in a stored exclusion, perhaps before its executor has joined. The caller ticks afterwards."""
        standing = self.directory.standings.setdefault(key, Standing())
        present = standing.exclusions.get(exclusion.kind)
        if present is None or end_of(exclusion) > end_of(present) + tolerance:
            standing.extend(exclusion)
            self.due = min(self.due, end_of(exclusion))

    def resume(
        self, executor: str, reason: str, now: float, *, kind: ExclusionKind | None = None
    ) -> list[Decision]:
        """End an executor's exclusions, or only the one of ``kind``."""
        for offer in self._offers_of(executor):
            if kind is None:
                offer.standing.forgive()
                offer.standing.exclusions.clear()
                offer.unusable, offer.probation, offer.crashes = None, None, 0
            else:
                offer.standing.lift(kind)
        return self.tick(now, resumed=reason)

    def _offers_of(self, executor: str) -> Iterable[Offer]:
        post = self.directory.posts.get(executor)
        return post.offers.values() if post else ()

    # Rates and time

    def spend(self, executor: str, tokens: int, reset_in: float | None, now: float) -> list[Decision]:
        """Take tokens or give them back, and note when a rate that the provider says is spent resets."""
        decided = self.tick(now) if now >= self.due else []
        if post := self.directory.posts.get(executor):
            rates = post.rates = post.rates or Rates()
            rates.take(0, tokens, now)
            if reset_in is not None:
                rates.reset_at = max(rates.reset_at, now + reset_in)
            self._look_at_rates(post, now)
            self._serve(now, decided)
        return decided

    def _look_at_rates(self, post: Post, now: float) -> None:
        until = post.rates.spent()[0] if post.rates else 0.0
        was_spent, post.is_spent = post.is_spent, now < until
        if post.is_spent:
            self.due = min(self.due, until)
        elif was_spent:
            post.relist()
            self._queues.stir(post)
        self._version += was_spent != post.is_spent

    def tick(self, now: float, *, resumed: str | None = None) -> list[Decision]:
        """Bring exclusions, trials and rates up to ``now``, and judge the waiters whom that concerns."""
        self.due = self.directory.pass_time(now)
        decided: list[Decision] = []
        changed = []
        for post in self.directory.posts.values():
            if post.rates:
                self._look_at_rates(post, now)
            changes: list[Decision] = []
            for offer in post.offers.values():
                before, was_open, outlook = offer.exclusion, offer.open, offer.outlook
                offer.refresh()
                if offer.open and not was_open:
                    post.relist()
                    self._queues.stir(post)
                    changes += [TrialDue(offer.spec.id)] if offer.exclusion else []
                if offer.outlook != outlook:
                    changed.append(post)
                # Several processes may offer one executor, and its exclusion is still one event.
                if (change := _change_of(offer, before, resumed, now)) and change not in changes:
                    changes.append(change)
            decided += changes
        if changed:
            self._unsettle(self._lines_for(changed))
        return self._settle(now, decided)

    # Deciding

    def _take(self, claim: Claim, now: float, decided: list[Decision], line: Line | None = None) -> bool:
        """Grant ``claim``, which may be waiting in ``line``, if it can be served now."""
        want, directory = claim.want, self.directory
        if want.lease is not None:
            return self._pass(claim, want.lease, now, decided, line)
        post = directory.pick(want, claim.prefer, claim.failed)
        if post is not None and claim.hold and post.offers[want.origin].exclusion:
            # A hold would stay and wait on the trials, so it leaves them to single calls if it can.
            on_trial = [offer.spec.id for offer in directory.independents(want) if offer.exclusion]
            post = directory.pick(want, claim.prefer, (*claim.failed, *on_trial))
        if post is not None:
            self._grant(claim, post, None, now, decided, line)
        elif want.borrow is not None and (pick := borrow(want, directory, now)):
            claim.because = pick.because
            self._grant(claim, pick.post, pick.slot, now, decided, line)
        return post is not None or claim.post is not None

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


def _change_of(offer: Offer, before: Exclusion | None, resumed: str | None, now: float) -> Decision | None:
    if offer.exclusion and offer.exclusion != before:
        return Excluded(offer.spec.id, offer.exclusion)
    if offer.exclusion or before is None:
        return None
    is_early = end_of(before) > now or (before.trial and resumed)
    return Resumed(offer.spec.id, before, (resumed or "resumed") if is_early else "time is up")
