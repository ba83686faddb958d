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
    joined: int = 0
    unusable: bool = False


@dataclass(eq=False)
class Ask:
    id: str
    origin: str
    role: str
    block: str
    kind: str  # call, lease, try or hold
    within: tuple = ()
    avoid: frozenset = frozenset()
    only: tuple | None = None
    prefer: str | None = None
    failed: tuple = ()
    named_lender: str | None = None
    strict: bool = False
    max_wait: float | None = None

    shunned: set = field(default_factory=set)
    lender: str | None = None
    executor: str | None = None
    slot: int | None = None
    borrowed: bool = False

    @property
    def pins(self):
        return self.kind == "hold" or (self.role == "coder" and self.kind != "call")


class Reference:
    BORROW_AFTER = 30

    def __init__(self):
        self.now = 0
        self.listings = []
        self.leases = []
        self.waiters = []
        self.exclusions = {}  # (executor, kind) to its end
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

    def leave(self, listing):
        self.listings.remove(listing)
        if not self.listed(listing.id):
            self.exclusions.pop((listing.id, "outage"), None)
        self.forget(listing.id)

    def forget(self, executor):
        """One that has wholly gone comes back as a newcomer."""
        if not self.listed(executor) and not self.on(executor):
            self.grants = [each for each in self.grants if each != executor]

    def exclude(self, executor, kind, seconds):
        until = math.inf if seconds is None else self.now + seconds
        self.exclusions[executor, kind] = max(until, self.exclusions.get((executor, kind), 0))

    def resume(self, executor):
        self.exclusions = {key: until for key, until in self.exclusions.items() if key[0] != executor}
        for listing in self.listed(executor):
            listing.unusable = False

    def arrive(self, ask):
        ask.shunned, ask.lender = set(ask.avoid), ask.named_lender
        self.look_around(ask)
        self.waiters.append(ask)

    def end(self, ask):
        (self.leases if ask.executor else self.waiters).remove(ask)
        self.forget(ask.executor)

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

    def has_room(self, executor, role, *, counting=lambda lease: True):
        leases = list(filter(counting, self.on(executor)))
        of_role = [lease for lease in leases if lease.role == role and not lease.borrowed]
        return len({lease.slot for lease in leases}) < self.limit(executor) and len(of_role) < self.limit(
            executor, role
        )

    def time_out(self, executor):
        return max([0, *(until - self.now for key, until in self.exclusions.items() if key[0] == executor)])

    def is_in(self, listing):
        return listing.status == "up" and not listing.unusable and not self.time_out(listing.id)

    def is_due(self, listing, seconds):
        gone = listing.unusable or listing.status == "watching"
        return not gone and (seconds is None or self.time_out(listing.id) <= seconds)

    def independents(self, ask):
        return [
            listing
            for listing in self.listings
            if listing.origin == ask.origin
            and ask.role in listing.priority
            and not {listing.id, listing.family} & ask.shunned
            and (ask.only is None or listing.id in ask.only)
        ]

    def lenders(self, ask):
        return [listing for listing in self.listed(ask.lender) if listing.origin == ask.origin]

    def has_hope(self, ask):
        return any(self.is_due(each, ask.max_wait) for each in self.independents(ask) + self.lenders(ask))

    def because(self, ask):
        others = [each for each in self.independents(ask) if self.is_due(each, None)]
        patience = min(self.BORROW_AFTER, math.inf if ask.max_wait is None else ask.max_wait)
        near = [each for each in others if self.is_due(each, patience)]
        if any(self.has_room(each.id, ask.role, counting=lambda lease: lease.pins) for each in near):
            return None
        return "held" if near else "out" if others else "nobody"

    def place_for(self, ask):
        """The executor, the slot, whether that is shared, and why it is not independent."""

        def rank(listing):
            last = max((n for n, executor in enumerate(self.grants) if executor == listing.id), default=-1)
            return (
                listing.id in ask.failed,
                listing.priority[ask.role],
                listing.id != liked,
                last,
                listing.joined,
            )

        liked = None if ask.prefer in ask.failed else ask.prefer
        if free := [
            each for each in self.independents(ask) if self.is_in(each) and self.has_room(each.id, ask.role)
        ]:
            best = min(free, key=rank).id
            return best, self.lowest_free_slot(best), False, None
        if not any(map(self.is_in, self.lenders(ask))) or not (because := self.because(ask)):
            return None
        if self.has_room(ask.lender, ask.role):
            return ask.lender, self.lowest_free_slot(ask.lender), False, because
        slot = self.slot_to_share(ask)
        return None if slot is None else (ask.lender, slot, True, because)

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
        for waiter in self.waiters:  # a pin that has yet to be granted is nothing to count on
            waiter.kind = "call"
        for bring_back in (False, True):
            if bring_back:
                for waiter in self.waiters:  # one that is not due within its max_wait counts as gone
                    due = [each.id for each in self.listings if self.is_due(each, waiter.max_wait)]
                    waiter.only = [id for id in due if waiter.only is None or id in waiter.only]
                    waiter.lender = waiter.lender if waiter.lender in due else None
                self.exclusions.clear()
                for listing in self.listings:
                    listing.status = "up" if listing.status == "starting" else listing.status
            while self.serve() or self.could_end():
                for lease in self.could_end():
                    self.end(lease)
        return {waiter.id for waiter in self.waiters}
