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
or an exclusion can break any, for the lines that it concerns, and so ends in ``_settle``. Those steps are in
``Serving``. The ``Directory`` says which executor a request gets, ``borrowing`` when it may have its author
instead, and ``Queues`` who is next.
"""

from __future__ import annotations

from collections.abc import Iterable

from .._snapshot import Exclusion, ExclusionKind
from .borrowing import under_holds
from .probation import LAST_AWAITED_TRIAL, ONE_CALL, Probation
from .rates import Rates
from .records import (
    Claim,
    Decision,
    Excluded,
    Offer,
    Post,
    Resumed,
    Spec,
    Status,
    TrialDue,
    Waiting,
)
from .serving import Serving
from .standing import Signal, Standing, end_of
from .waiting import hopes


class Ledger(Serving):
    """Slots, priorities, queues, borrowing, exclusions and rates."""

    # Requests

    def ask(self, claim: Claim, now: float) -> list[Decision]:
        """Grant ``claim``, queue it, or refuse it."""
        decided = self.tick(now) if now >= self.due else []
        want = claim.want
        if want.within or want.borrow is not None:
            want = claim.want = under_holds(want, self.holds)
        if self.directory.has_probation:
            decided += self._end_doubts(claim, now)
            for limit in want.limits if claim.waits else ():
                for probation in self.directory.probations_for(want):
                    probation.hasten(limit, now)
                    self.due = min(self.due, probation.changes_at)
            decided += self.tick(now) if now >= self.due else []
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

    def _end_doubts(self, claim: Claim, now: float) -> list[Decision]:
        """Bring back the executors that only another call has failed on, unless one as good is free."""
        want = claim.want
        offers = [
            offer for offer in hopes(want._replace(max_wait=None), self.directory, now) if offer.is_doubted
        ]
        if not offers or want.lease is not None:
            return []
        free = self.directory.pick(want, None, claim.failed)
        to_beat = free.offers[want.origin].spec.priority[want.role] if free else None
        decided = []
        for offer in offers:
            is_better = to_beat is None or (
                offer.spec.id != want.borrow and offer.spec.priority[want.role] < to_beat
            )
            if is_better and offer.spec.id not in claim.failed:
                offer.standing.probation = None
                decided += self.tick(now, resumed=ONE_CALL)
        return decided

    def drop(self, lease: str, now: float) -> list[Decision]:
        """End a lease or a wait, and hand on what that frees. An unknown id is ignored."""
        claim = self.claims.get(lease)
        decided: list[Decision] = []
        if claim is not None:
            self._remove(claim)
        if claim is None or (post := claim.post) is None:
            return self.tick(now) if now >= self.due else decided
        if post.trials and post.give_back_trials(lease):
            self.due = now
        if self.lines.by_want or claim.pinned:
            self._queues.vacate(claim, post)
            if now < self.due:
                self._serve(now, decided)
        if now >= self.due:
            decided += self.tick(now)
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
        if post.unlisted:
            post.relist()
        elif not post.offers:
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
        is_repeat: bool = False,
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
                is_repeat=is_repeat,
            )
        for probation in offer.probations:
            if probation.failed_at == now:
                self._hasten(probation, offer.post, now)
        decided = self.tick(now, resumed="a call succeeded" if signal == "success" else None)
        if offer.failed_trials > max(failed_before, LAST_AWAITED_TRIAL - 1):
            self._give_up_on(offer.post, now, decided)
        return decided

    def _hasten(self, probation: Probation, post: Post, now: float) -> None:
        """Time its next trial for those who wait on it: in line, or in a hold of the executor."""
        for line in self._lines_for([post]):
            if line.want.limits and probation in self.directory.probations_for(line.want):
                for limit in line.want.limits:
                    probation.hasten(limit, now)
        for pin in post.pins.values():
            if pin.hold and (offer := post.offers.get(pin.want.origin)) and probation in offer.probations:
                probation.hasten(pin.want.patience, now)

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

    def spend(
        self, executor: str, requests: int, tokens: int, reset_in: float | None, now: float
    ) -> list[Decision]:
        """Take from the rates or give back, and note when a rate that the provider says is spent resets."""
        decided = self.tick(now) if now >= self.due else []
        if post := self.directory.posts.get(executor):
            rates = post.rates = post.rates or Rates()
            rates.take(requests, tokens, now)
            if reset_in is not None:
                rates.reset_at = max(rates.reset_at, now + reset_in)
            self._look_at_rates(post, now)
            self._serve(now, decided)
        return decided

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


def _change_of(offer: Offer, before: Exclusion | None, resumed: str | None, now: float) -> Decision | None:
    if offer.exclusion and offer.exclusion != before:
        return Excluded(offer.spec.id, offer.exclusion)
    if offer.exclusion or before is None:
        return None
    is_early = end_of(before) > now or (before.trial and resumed)
    return Resumed(offer.spec.id, before, (resumed or "resumed") if is_early else "time is up")
