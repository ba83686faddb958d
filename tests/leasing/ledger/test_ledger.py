"""The ledger against the reference model, over sequences of steps that Hypothesis makes up.

Both take each step and must make the same grants in the same order, which covers picking, arrival order,
borrowing and that nobody waits who could be served. The rules do not say who is refused to end a deadlock,
so the ledger chooses, and the reference confirms that this waiter was stuck.
"""

import copy
import json
import pickle
import re
from dataclasses import replace

import attrs
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from roster.leasing._ledger.commands import Exclude, Join, Leave, Note, Resume, SetStatus, Spend
from roster.leasing._ledger.ledger import Ledger
from roster.leasing._ledger.rates import Rates
from roster.leasing._ledger.records import Claim, Granted, Passed, Refused, Spec, Waiting, Want
from roster.leasing._stores.valkey.wire import dump_ledger, load_ledger
from tests.leasing.ledger.reference import Ask, Listing, Reference

IDS = ("a", "b", "c")
ROLES = ("coder", "reviewer", "verifier")


def mostly(usual, *others, odds=3):
    return st.sampled_from([usual] * odds * len(others) + list(others))


ids, roles = st.sampled_from(IDS), st.sampled_from(ROLES)
origins = mostly("here", "there")
places = st.integers(0, 11)
listings = st.builds(
    Listing,
    origin=origins,
    id=ids,
    priority=mostly(
        dict.fromkeys(ROLES, 1),
        {"coder": 1},
        {"reviewer": 0, "verifier": 2},
        {"coder": 0, "reviewer": 2},
        odds=1,
    ),
    slots=st.sampled_from([2, 1, 1, 3]),
    caps=st.sampled_from([{"coder": 1}, {}, {"reviewer": 1}]),
    family=mostly(None, "big", "small", odds=1),
    maker=st.sampled_from(["them", None]),
    # Whole numbers a second, so that both sides count exactly.
    rpm=mostly(None, 60, odds=3),
    tpm=mostly(None, 600, odds=3),
    status=mostly("up", "starting", "watching", odds=6),
)
# One draw from a list, since a draw for each term would take most of the test's time.
terms = st.sampled_from(
    [{}] * 8
    + [{"strict": True}] * 4
    + [{"avoid": frozenset([name])} for name in (*IDS, "big", "them", "them", "them")]
    + [{"tokens": 650}] * 2
    + [{"avoid": frozenset([id]), "named_lender": id} for id in IDS]
    + [{"prefer": id} for id in IDS]
    + [{"failed": ("a",), "prefer": "a"}, {"failed": ("b",), "prefer": "c"}]
    + [{"only": ("a",)}, {"only": ("b", "c")}, {"max_wait": 10}, {"max_wait": 100}]
)
kinds = st.sampled_from(["hold", "hold", "hold", "lease", "lease", "call", "call", "try"])


def nth(things, place):
    return things[place % len(things)]


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger, self.reference = Ledger(), Reference()
        self.stories = {}

    # Executors

    @initialize(first=st.lists(listings, min_size=2, max_size=3))
    def open(self, first):
        for id, listing in zip(IDS, first, strict=False):
            self.join(replace(listing, id=id, origin="here", status="up"))

    @rule(listing=listings)
    def join(self, listing):
        spec = Spec(
            id=listing.id,
            key=listing.id,
            priority=listing.priority,
            slots=listing.slots,
            caps=listing.caps,
            families=(listing.family,) if listing.family else (),
            makers=(listing.maker,) if listing.maker else (),
            rpm=listing.rpm,
            tpm=listing.tpm,
            trials=True,
        )
        self.reference.join(replace(listing))
        self.command(listing.origin, Join(spec, listing.status))

    @precondition(lambda self: self.reference.listings)
    @rule(place=places, change=st.sampled_from(["leave", "starting", "up", "bad key", "resume", "probe"]))
    def change_executor(self, place, change):
        reference = self.reference
        listing = nth(reference.listings, place)
        if change == "leave":
            reference.leave(listing)
            command = Leave(listing.id)
        elif change == "bad key":
            reference.fail(listing, "key")
            command = Note(listing.id, "unusable")
        elif change == "resume":
            reference.resume(listing.id)
            command = Resume(listing.id, "resumed")
        elif change == "probe":
            reference.outages.pop(listing.id, None)
            command = Resume(listing.id, "healthy", "outage")
        else:
            listing.status = change
            reference.wait(0)
            command = SetStatus(listing.id, change)
        self.command(listing.origin, command)

    @precondition(lambda self: self.reference.listings)
    @rule(
        place=places,
        out=st.sampled_from([("pause", None), ("pause", 20), ("limit", 5), ("limit", 50)]),
    )
    def exclude(self, place, out):
        listing, (kind, seconds) = nth(self.reference.listings, place), out
        if kind == "limit":
            self.reference.outages.pop(listing.id, None)
            command = Note(listing.id, "rate_limit", retry_after=seconds)
        else:
            command = Exclude(listing.id, kind, "paused", seconds)
        self.reference.exclude(listing.id, kind, seconds)
        self.command(listing.origin, command)

    @precondition(lambda self: self.reference.listings)
    @rule(place=places, how=st.sampled_from(["outage", "outage", "crash", "success"]))
    def end_calls(self, place, how):
        reference = self.reference
        listing = nth(reference.listings, place)
        if how == "success":
            reference.succeed(listing)
        else:
            is_on_trial = listing.id in reference.outages if how == "outage" else listing.trial
            if not is_on_trial:
                self.ledger.directory.offer(listing.origin, listing.id).crashes = 0
                for _ in range(2):
                    self.command(listing.origin, Note(listing.id, how))
            reference.fail(listing, how)
        self.command(listing.origin, Note(listing.id, how))

    @precondition(lambda self: self.reference.listings)
    @rule(place=places, what=st.sampled_from([650, 650, -300, "reset", "requests"]))
    def spend(self, place, what):
        reference = self.reference
        listing = nth(reference.listings, place)
        if what == "requests":
            while not reference.is_spent(listing.id) and reference.rate(listing.id, "rpm"):
                self.ask_for_pass(listing.origin, listing.id, "none")
        elif what == "reset":
            reference.resets[listing.id] = reference.now + 7
            self.command(listing.origin, Spend(listing.id, reset_in=7))
        else:
            reference.spend(listing.id, "tpm", what)
            self.command(listing.origin, Spend(listing.id, what))

    @precondition(lambda self: self.reference.leases)
    @rule(place=places)
    def call_again(self, place):
        lease = nth(self.reference.leases, place)
        self.ask_for_pass(lease.origin, lease.executor, lease.id)

    def ask_for_pass(self, origin, executor, lease):
        name = f"r{len(self.stories)}"
        self.submit(Ask(name, origin, "reviewer", name, "pass", only=(executor,), under=lease))

    @rule(seconds=st.sampled_from([2, 2, 5, 20, 45, 280]))
    def pass_time(self, seconds):
        self.reference.wait(seconds)
        now = self.reference.now
        self.compare(self.ledger.tick(now) if now >= self.ledger.due else [])

    # Requests

    @rule(origin=origins, role=roles, kind=kinds, terms=terms)
    def ask(self, origin, role, kind, terms):
        name = f"r{len(self.stories)}"
        self.submit(Ask(name, origin, role, f"hold-{name}" if kind == "hold" else name, kind, **terms))

    @rule(origin=origins, terms=terms, lenses=st.integers(0, 3))
    def code_and_review(self, origin, terms, lenses):
        """The usual shape of work, which single steps seldom build."""
        name = f"r{len(self.stories)}"
        self.ask(origin, "coder", "hold", {})
        if name in (lease.id for lease in self.reference.leases):
            for _ in range(lenses):
                lens = f"r{len(self.stories)}"
                self.submit(Ask(lens, origin, "reviewer", lens, "call", (f"hold-{name}",), **terms))

    @precondition(lambda self: self.reference.leases)
    @rule(inner=st.lists(st.tuples(places, roles, kinds, terms), min_size=1, max_size=3))
    def ask_inside_blocks(self, inner):
        for place, role, kind, terms in inner:
            outer, name = nth(self.reference.leases, place), f"r{len(self.stories)}"
            block = f"hold-{name}" if kind == "hold" else name
            self.submit(Ask(name, outer.origin, role, block, kind, (*outer.within, outer.block), **terms))

    @precondition(lambda self: self.reference.leases)
    @rule(place=places)
    def release(self, place):
        self.drop(nth(self.reference.leases, place))

    def holds(self):
        """Those with waiters inside, if there are any."""
        holds = [lease for lease in self.reference.leases if lease.kind == "hold"]
        return [hold for hold in holds if hold not in self.reference.could_end()] or holds

    @precondition(holds)
    @rule(place=places)
    def move_a_hold(self, place):
        hold = nth(self.holds(), place)
        self.drop(hold)
        self.submit(replace(hold, id=f"r{len(self.stories)}", failed=(hold.executor,), executor=None))

    @precondition(lambda self: self.reference.waiters)
    @rule(place=places)
    def cancel(self, place):
        self.drop(nth(self.reference.waiters, place))

    @rule()
    def store_and_load(self):
        self.ledger = load_ledger(json.loads(json.dumps(dump_ledger(self.ledger))))

    # Taking a step on both

    def command(self, origin, command):
        self.compare(command.apply(self.ledger, origin, self.reference.now))

    def submit(self, ask):
        want = Want(
            origin=ask.origin,
            role=ask.role,
            avoid=tuple(sorted(ask.avoid)),
            within=ask.within,
            only=ask.only,
            borrow=ask.named_lender,
            follows_hold=ask.named_lender is None,
            strict=ask.strict,
            max_wait=ask.max_wait,
            lease=ask.under,
        )
        hold = ask.block if ask.kind == "hold" else None
        claim = Claim(
            ask.id,
            want,
            prefer=ask.prefer,
            failed=ask.failed,
            pinned=ask.pins,
            hold=hold,
            waits=ask.kind != "try",
            tokens=ask.tokens,
        )
        self.stories[ask.id] = ""
        self.reference.arrive(ask)
        self.compare(self.ledger.ask(claim, self.reference.now))

    def drop(self, ask):
        self.reference.end(ask)
        self.stories[ask.id] += "d"
        self.compare(self.ledger.drop(ask.id, self.reference.now))

    def compare(self, decisions):
        reference = self.reference
        for decision in decisions:
            if letter := {Waiting: "w", Granted: "g", Passed: "g", Refused: "r"}.get(type(decision)):
                self.stories[decision.claim.id] += letter
        granted = [decision for decision in decisions if isinstance(decision, Granted | Passed)]
        assert [outcome(grant) for grant in granted] == reference.serve()
        self.check_grants([grant for grant in granted if isinstance(grant, Granted)])
        hopeless = {ask.id for ask in reference.refuse()}
        refused = {decision.claim.id for decision in decisions if isinstance(decision, Refused)}
        assert hopeless <= refused
        if victims := refused - hopeless:
            assert victims <= copy.deepcopy(reference).play_out(), "refused, though it was not stuck"
            reference.waiters = [waiter for waiter in reference.waiters if waiter.id not in victims]

    def check_grants(self, granted):
        """What must hold of a grant even if the ledger and the reference share a mistake."""
        for grant in granted:
            claim, spec = grant.claim, grant.offer.spec
            if {spec.id, *spec.families, *spec.makers} & set(claim.want.avoid):
                assert claim.independent is False and claim.because, "avoid is broken in silence"
                assert not claim.want.strict and claim.want.role != "verifier"
            assert not self.reference.time_out(spec.id), "an excluded executor is leased"
            assert claim.borrowed or len(claim.post.stacks) <= self.reference.limit(spec.id), "over its slots"

    # After every step

    @invariant()
    def the_books_agree(self):
        posts = self.ledger.directory.posts.items()
        seated = {
            (id, slot): [c.id for c in stack] for id, post in posts for slot, stack in post.stacks.items()
        }
        expected = {}
        for lease in self.reference.leases:
            expected.setdefault((lease.executor, lease.slot), []).append(lease.id)
        assert seated == expected
        queued = [claim for line in self.ledger.lines.by_want.values() for claim in line.claims.values()]
        in_order = [claim.id for claim in sorted(queued, key=lambda claim: claim.order)]
        assert in_order == [waiter.id for waiter in self.reference.waiters]

    @invariant()
    def the_same_executors_are_in(self):
        offers = {(offer.origin, offer.spec.id): offer.open for offer in self.ledger.directory.offers()}
        assert offers == {
            (each.origin, each.id): self.reference.is_in(each) for each in self.reference.listings
        }

    @invariant()
    def decisions_pair_up(self):
        waiting = {waiter.id for waiter in self.reference.waiters}
        for id, story in self.stories.items():
            assert re.fullmatch("w" if id in waiting else "w?gd?|w?r|wd", story)

    @invariant()
    def no_state_is_a_deadlock(self):
        """If every block that waits for nothing ends, and whoever is out returns, nobody is left."""
        if not self.reference.waiters:
            return
        ledger, now = pickle.loads(pickle.dumps(self.ledger)), self.reference.now
        for post in ledger.directory.posts.values():
            post.rates = Rates()
            for offer in post.offers.values():
                offer.spec = attrs.evolve(offer.spec, rpm=None, tpm=None)
        ledger.tick(now)
        end_all_that_can(ledger, now)
        for offer in list(ledger.directory.offers()):
            if offer.status == "starting":
                ledger.set_status(offer.origin, offer.spec.id, "up", now)
            if offer.probation and offer.probation.is_awaited:
                ledger.note(offer.origin, offer.spec.id, "success", "", now)
            for kind in ("outage", "limit", "pause"):
                ledger.resume(offer.spec.id, "back", now, kind=kind)
        end_all_that_can(ledger, now)
        assert not ledger.claims


def outcome(grant):
    claim = grant.claim
    if isinstance(grant, Passed):
        return claim.id, "passed"
    return claim.id, grant.offer.spec.id, claim.slot, claim.borrowed, claim.because, claim.independent


def end_all_that_can(ledger, now):
    while True:
        claims = list(ledger.claims.values())
        waiting = {block for claim in claims if claim.post is None for block in claim.want.within}
        free_to_end = [claim for claim in claims if claim.post and claim.block not in waiting]
        if not free_to_end:
            return
        ledger.drop(free_to_end[0].id, now)


TestLedger = LedgerMachine.TestCase
TestLedger.settings = settings(
    max_examples=120, stateful_step_count=40, phases=[Phase.generate, Phase.shrink]
)


def test_a_stored_slot_keeps_its_borrowers_in_the_order_of_their_grants():
    machine = LedgerMachine()
    machine.join(Listing("here", "a", {"coder": 1}, slots=1, caps={}, family=None, status="up"))
    machine.ask("here", "coder", "hold", {})
    machine.ask_inside_blocks([(0, "judge", "hold", {})])
    machine.ask("here", "reviewer", "call", {"named_lender": "a"})
    machine.ask_inside_blocks([(1, "planner", "hold", {})])
    machine.release(0)
    machine.release(0)
    assert [lease.role for lease in machine.reference.leases] == ["planner", "reviewer"]
    machine.store_and_load()
    machine.the_books_agree()
