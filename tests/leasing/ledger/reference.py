"""The leasing rules, written as plainly as can be: lists, no indexes, and all judged afresh at each step."""

import math
from dataclasses import dataclass, field


@dataclass
class Listing:
    """An executor, as one process lists it."""

    origin: str
    id: str
    priority: dict
    slots: int
    caps: dict
    family: str | None
    status: str
    maker: str | None = None
    rpm: int | None = None
    tpm: int | None = None
    joined: int = 0
    #: What a bad key or crashes have put this listing alone on.
    trial: "Trial | None" = None


@dataclass(eq=False)
class Trial:
    kind: str  # outage, crash or key
    since: float
    failed_at: float
    failures: int = 0
    lease: str | None = None
    taken_at: float = 0
    early_at: float = math.inf

    @property
    def next_at(self):
        return self.failed_at + (60 if self.kind == "key" else min(2 * 2**self.failures, 300))

    @property
    def opens_at(self):
        return min(self.next_at, self.early_at)

    def hasten(self, limit, now):
        if self.kind != "key" and max(self.failed_at - self.since, self.next_at - now) <= limit:
            self.early_at = min(self.early_at, max(self.since + limit + 0.001, self.failed_at + 2))


@dataclass(eq=False)
class Ask:
    id: str
    origin: str
    role: str
    block: str
    kind: str  # call, lease, try, hold or pass
    within: tuple = ()
    avoid: frozenset = frozenset()
    only: tuple | None = None
    prefer: str | None = None
    failed: tuple = ()
    named_lender: str | None = None
    strict: bool = False
    max_wait: float | None = None
    tokens: int = 0
    #: For a pass, the lease that it is for.
    under: str | None = None

    shunned: set = field(default_factory=set)
    lender: str | None = None
    executor: str | None = None
    slot: int | None = None
    borrowed: bool = False

    @property
    def pins(self):
        return self.kind == "hold" or (self.role == "coder" and self.kind not in ("call", "pass"))


class Reference:
    BORROW_AFTER = 30

    def __init__(self):
        self.now = 0
        self.listings = []
        self.leases = []
        self.waiters = []
        self.exclusions = {}  # (executor, kind) to its end
        self.outages = {}  # executor to its Trial
        self.left = {}  # (executor, "rpm" or "tpm") to what is left
        self.resets = {}
        self.families = {}
        self.grants = []  # executors, in the order that they were leased
        self.joins = 0

    # Changes

    def join(self, listing):
        self.listings = [
            each for each in self.listings if (each.origin, each.id) != (listing.origin, listing.id)
        ]
        self.joins += 1
        listing.joined = self.joins
        self.listings.append(listing)
        self.families[listing.id] = {each.family for each in self.listed(listing.id) if each.family}
        self.wait(0)

    def leave(self, listing):
        self.listings.remove(listing)
        if not self.listed(listing.id):
            self.outages.pop(listing.id, None)
        self.forget(listing.id)
        self.wait(0)

    def forget(self, executor):
        """One that has wholly gone comes back as a newcomer."""
        if not self.listed(executor) and not self.on(executor):
            self.grants = [each for each in self.grants if each != executor]
            self.left = {key: left for key, left in self.left.items() if key[0] != executor}
            self.resets.pop(executor, None)

    def wait(self, seconds):
        self.now += seconds
        for executor in {listing.id for listing in self.listings}:
            for rate in ("rpm", "tpm"):
                if size := self.rate(executor, rate):
                    left = self.left.get((executor, rate), size)
                    self.left[executor, rate] = min(left + seconds * size / 60, size)
                else:
                    self.left.pop((executor, rate), None)
        for executor, trial in list(self.outages.items()):
            if self.is_free(trial) and self.now >= trial.next_at + 300:
                del self.outages[executor]

    def spend(self, executor, rate, amount):
        if (executor, rate) in self.left:
            size = self.rate(executor, rate) or math.inf
            self.left[executor, rate] = min(self.left[executor, rate] - amount, size)

    def start_call(self, ask, listing, trial_for):
        if trial_for and self.is_in(listing):
            for trial in self.trials(listing):
                trial.lease, trial.taken_at = trial_for, self.now
        self.spend(listing.id, "rpm", 1)
        self.spend(listing.id, "tpm", ask.tokens)

    def fail(self, listing, kind):
        """Three outages or crashes in a row, or a bad key."""
        trial = self.outages.get(listing.id) if kind == "outage" else listing.trial
        if trial is None or (kind, trial.kind) == ("key", "crash"):
            trial = Trial(kind, self.now, self.now)
            if kind == "outage":
                self.outages[listing.id] = trial
            else:
                listing.trial = trial
        elif self.now >= trial.opens_at:
            trial.failures += self.now >= trial.next_at
            trial.failed_at, trial.lease, trial.early_at = self.now, None, math.inf
        if trial.failed_at == self.now:
            for waiter in self.waiters:
                self.hasten(waiter, trial)
            for hold in self.on(listing.id):
                if hold.kind == "hold" and any(
                    trial in self.trials(own) for own in self.own(hold, listing.id)
                ):
                    trial.hasten(self.patience(hold), self.now)

    def hasten(self, ask, only=None):
        """A request gets a trial when it is about to give up, or to borrow."""
        limits = [ask.max_wait, self.patience(ask) if ask.lender else None]
        for trial in (trial for listing in self.independents(ask) for trial in self.trials(listing)):
            for limit in limits:
                if limit is not None and only in (None, trial) and ask.kind not in ("try", "pass"):
                    trial.hasten(limit, self.now)

    def succeed(self, listing):
        listing.trial = None
        self.outages.pop(listing.id, None)

    def exclude(self, executor, kind, seconds):
        until = math.inf if seconds is None else self.now + seconds
        self.exclusions[executor, kind] = max(until, self.exclusions.get((executor, kind), 0))

    def resume(self, executor):
        self.exclusions = {key: until for key, until in self.exclusions.items() if key[0] != executor}
        for listing in self.listed(executor):
            self.succeed(listing)

    def arrive(self, ask):
        ask.shunned, ask.lender = set(ask.avoid), ask.named_lender
        self.look_around(ask)
        self.waiters.append(ask)
        ask.shunned.update(*(self.families.get(name, ()) for name in list(ask.shunned)))
        self.hasten(ask)

    def end(self, ask):
        (self.leases if ask.executor else self.waiters).remove(ask)
        self.forget(ask.executor)
        for trial in (trial for listing in self.listings for trial in self.trials(listing)):
            if trial.lease == ask.id and self.own(ask, ask.executor):
                trial.lease = None
        self.wait(0)

    def look_around(self, ask):
        """Avoid the holders of the enclosing holds, and fall back on the innermost."""
        holds = [lease for block in ask.within for lease in self.leases if lease.block == block]
        holders = [hold.executor for hold in holds if hold.kind == "hold" and hold.role != ask.role]
        ask.shunned.update(holders)
        if holders and ask.named_lender is None:
            ask.lender = holders[-1] if ask.only is None or holders[-1] in ask.only else None
        if ask.strict or ask.role == "verifier":
            ask.lender = None

    def serve(self):
        """Grant the first waiter that can be served, again and again."""
        granted = []
        while True:
            for waiter in self.waiters:
                waiter.shunned.update(*(self.families.get(name, ()) for name in list(waiter.shunned)))
            places = ((waiter, self.place_for(waiter)) for waiter in self.waiters)
            ask, place = next((pair for pair in places if pair[1]), (None, None))
            if ask is None:
                return granted
            if ask.kind == "pass":
                self.waiters.remove(ask)
                granted.append((ask.id, "passed"))
                for listing in self.own(ask, ask.only[0]):
                    self.start_call(ask, listing, ask.under)
                continue
            if self.trials(self.own(ask, place[0])[0]) and place[0] in ask.failed and not any(place[2:]):
                ask = next((each for each in self.waiters if self.could_try(each, place[0])), ask)
            self.start_call(ask, self.own(ask, place[0])[0], None if ask.kind == "hold" else ask.id)
            ask.executor, ask.slot, ask.borrowed, because = place
            self.waiters.remove(ask)
            self.leases.append(ask)
            self.grants.append(ask.executor)
            granted.append((ask.id, *place, False if because else True if ask.shunned else None))
            for waiter in self.waiters:
                if ask.kind == "hold" and ask.block in waiter.within:
                    self.look_around(waiter)

    def refuse(self):
        refused = [waiter for waiter in self.waiters if waiter.kind == "try" or not self.has_hope(waiter)]
        self.waiters = [waiter for waiter in self.waiters if waiter not in refused]
        return refused

    # Judgements

    def listed(self, executor):
        return [listing for listing in self.listings if listing.id == executor]

    def on(self, executor):
        return [lease for lease in self.leases if lease.executor == executor]

    def limit(self, executor, role=None):
        """The slots, or those that ``role`` may take: the lowest that any working process names."""
        listings = [each for each in self.listed(executor) if each.status != "watching"] or self.listed(
            executor
        )
        if role and not any(role in each.caps for each in listings):
            return math.inf
        return min(each.caps.get(role, each.slots) for each in listings)

    def own(self, ask, executor):
        return [listing for listing in self.listed(executor) if listing.origin == ask.origin]

    def rate(self, executor, rate):
        listings = [each for each in self.listed(executor) if each.status != "watching"]
        return min(
            filter(None, (getattr(each, rate) for each in listings or self.listed(executor))), default=None
        )

    def is_spent(self, executor):
        is_empty = any(left < 1 for key, left in self.left.items() if key[0] == executor)
        return is_empty or self.now < self.resets.get(executor, 0)

    def trials(self, listing):
        return [trial for trial in (listing.trial, self.outages.get(listing.id)) if trial]

    def is_free(self, trial):
        return self.now >= trial.opens_at and (trial.lease is None or self.now >= trial.taken_at + 30)

    def is_ready(self, listing):
        return self.is_in(listing) and not self.is_spent(listing.id)

    def could_try(self, ask, executor):
        fits = [each for each in self.independents(ask) if each.id == executor and self.is_ready(each)]
        is_call = ask.kind not in ("hold", "pass")
        return is_call and executor not in ask.failed and fits and self.has_room(executor, ask.role)

    def has_room(self, executor, role, *, counting=lambda lease: True):
        leases = list(filter(counting, self.on(executor)))
        of_role = [lease for lease in leases if lease.role == role and not lease.borrowed]
        return len({lease.slot for lease in leases}) < self.limit(executor) and len(of_role) < self.limit(
            executor, role
        )

    def time_out(self, executor):
        return max([0, *(until - self.now for key, until in self.exclusions.items() if key[0] == executor)])

    def is_in(self, listing):
        is_tried = all(map(self.is_free, self.trials(listing)))
        return listing.status == "up" and is_tried and not self.time_out(listing.id)

    def is_due(self, listing, seconds):
        trials = self.trials(listing)
        gone = any(trial.kind == "key" for trial in trials) or listing.status == "watching"
        spans = [
            span for trial in trials for span in (trial.next_at - self.now, trial.failed_at - trial.since)
        ]
        return not gone and (seconds is None or max([self.time_out(listing.id), *spans]) <= seconds)

    def independents(self, ask):
        return [
            listing
            for listing in self.listings
            if listing.origin == ask.origin
            and ask.role in listing.priority
            and not {listing.id, listing.family, listing.maker} & ask.shunned
            and (ask.only is None or listing.id in ask.only)
        ]

    def lenders(self, ask):
        return self.own(ask, ask.lender)

    def has_hope(self, ask):
        if ask.kind == "pass":
            return True
        return any(self.is_due(each, ask.max_wait) for each in self.independents(ask) + self.lenders(ask))

    def patience(self, ask):
        return min(self.BORROW_AFTER, math.inf if ask.max_wait is None else ask.max_wait)

    def because(self, ask):
        others = [each for each in self.independents(ask) if self.is_due(each, None)]
        near = [each for each in others if self.is_due(each, self.patience(ask))]
        if any(self.has_room(each.id, ask.role, counting=lambda lease: lease.pins) for each in near):
            return None
        return "held" if near else "out" if others else "nobody"

    def place_for(self, ask):
        """The executor, the slot, whether that is shared, and why it is not independent."""

        def rank(listing):
            last = max((n for n, executor in enumerate(self.grants) if executor == listing.id), default=-1)
            return (
                listing.id in failed,
                listing.priority[ask.role],
                listing.id != liked or liked in failed,
                last,
                listing.joined,
            )

        if ask.kind == "pass":
            return not (self.own(ask, ask.only[0]) and self.is_spent(ask.only[0]))
        failed, liked = ask.failed, ask.prefer
        if free := [
            each
            for each in self.independents(ask)
            if self.is_ready(each) and self.has_room(each.id, ask.role)
        ]:
            if ask.kind == "hold" and self.trials(min(free, key=rank)):
                failed = (*failed, *(each.id for each in free if self.trials(each)))
            best = min(free, key=rank).id
            return best, self.lowest_free_slot(best), False, None
        if not any(map(self.is_ready, self.lenders(ask))) or not (because := self.because(ask)):
            return None
        if self.has_room(ask.lender, ask.role):
            return ask.lender, self.lowest_free_slot(ask.lender), False, because
        slot = self.slot_to_share(ask)
        is_no_author = ask.shunned and any(each.id == ask.lender for each in self.independents(ask))
        return None if slot is None else (ask.lender, slot, True, None if is_no_author else because)

    def lowest_free_slot(self, executor):
        return min(set(range(99)) - {lease.slot for lease in self.on(executor)})

    def slot_to_share(self, ask):
        def sharing(pin):
            return [lease for lease in self.on(pin.executor) if lease.slot == pin.slot]

        pins = [lease for lease in self.on(ask.lender) if lease.pins]
        if own := [pin for block in ask.within for pin in pins if pin.block == block]:
            return own[-1].slot if sharing(own[-1])[-1] is own[-1] else None
        return min((pin.slot for pin in pins if sharing(pin) == [pin]), default=None)

    def could_end(self):
        """The leases whose blocks wait for nothing."""
        waiting = {block for waiter in self.waiters for block in waiter.within}
        return [lease for lease in self.leases if lease.block not in waiting]

    def play_out(self):
        """Let every block that can end do so, and every executor return. Whoever still waits is stuck."""
        self.waiters = [waiter for waiter in self.waiters if waiter.kind != "pass"]
        self.left, self.resets = {}, {}
        for listing in self.listings:
            listing.rpm = listing.tpm = None
        for waiter in self.waiters:  # a pin that has yet to be granted is nothing to count on
            waiter.kind = "call"
        for bring_back in (False, True):
            if bring_back:
                for waiter in self.waiters:  # one that is not due within its max_wait counts as gone
                    due = [each.id for each in self.listings if self.is_due(each, waiter.max_wait)]
                    waiter.only = [id for id in due if waiter.only is None or id in waiter.only]
                    waiter.lender = waiter.lender if waiter.lender in due else None
                self.exclusions.clear()
                self.outages.clear()
                for listing in self.listings:
                    if listing.trial and listing.trial.kind == "crash":
                        listing.trial = None
                    listing.status = "up" if listing.status == "starting" else listing.status
            while self.serve() or self.could_end():
                for lease in self.could_end():
                    self.end(lease)
        return {waiter.id for waiter in self.waiters}
