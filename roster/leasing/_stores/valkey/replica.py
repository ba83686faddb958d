"""One process's copy of a shared ledger. No I/O: equal entries in equal order give equal copies.

An entry is one process's batch of commands, stamped with the server's time. Each copy does the same three
things with it: ``pass_time`` up to that stamp, decide whether it ``accepts`` the entry, and ``apply`` its
commands. So there is no leader and no vote, and nothing here may depend on which process is running it.

To the ledger's own commands, sharing adds these:

``hello``    A process states all that it has and wants, and the books are made to agree. It is now a member.
``mark``     Only what every entry does: it moves time on, and renews its member for ``ttl`` seconds.
``bye``      A member leaves, with its executors, leases and waits. One that is not renewed *lapses* likewise.
``restart``  The server is new, or has forgotten something. All members are struck off and *awaited*.

While anyone is awaited the gate is closed: leases that are still in force may be missing from the books, so
requests are *deferred*, and nothing is granted. Each ``hello`` claims its leases again and names the other
members that it knew. The gate opens once all of those have said ``hello``, or would have lapsed.
"""

from __future__ import annotations

import math
from typing import Any

import attrs

from ..._ledger.borrowing import under_holds
from ..._ledger.commands import Exclude, Resume
from ..._ledger.ledger import Ledger
from ..._ledger.records import Claim, Decision, Post, Refused, Waiting
from ..._snapshot import Exclusion
from . import wire

GATE_CLOSED = "the store has restarted, and leases in force are being claimed again"


@attrs.define
class Member:
    """A process. Each of its entries renews its leases and waits until ``expires``."""

    ttl: float
    expires: float
    seq: int


class Replica:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.members: dict[str, Member] = {}
        #: The processes that may still claim leases, and until when. ``"-"`` stands for any unknown one.
        self.awaited: dict[str, float] = {}
        self.deferred: dict[str, Claim] = {}
        #: When each key was last paused or resumed, which tells whose memory counts after a restart.
        self.steered: dict[str, float] = {}

    @property
    def due(self) -> float:
        """When time alone will next change something."""
        expiries = [member.expires for member in self.members.values()]
        return min(self.ledger.due, *expiries, *self.awaited.values(), math.inf)

    def pass_time(self, now: float) -> tuple[list[Claim], list[Decision]]:
        """Return the claims of processes that have lapsed, and what follows from all that is due."""
        if now < self.due:
            return [], []
        dead = [origin for origin, member in self.members.items() if member.expires <= now]
        lapsed = [claim for origin in dead for claim in self._evict(origin)]
        self.awaited = {origin: until for origin, until in self.awaited.items() if until > now}
        return lapsed, self._settle(now)

    def accepts(self, origin: str, seq: int, commands: list[list[Any]], now: float) -> bool:
        """Whether an entry counts. One that was sent twice, or comes from a lapsed process, does not."""
        member = self.members.get(origin)
        if member is None:
            return bool(commands) and commands[0][0] in ("hello", "restart")
        if seq <= member.seq:
            return False
        member.seq, member.expires = seq, now + member.ttl
        return True

    def apply(self, origin: str, seq: int, command: list[Any], now: float) -> list[Decision]:
        name, body = command
        if name == "ask":
            claim, _ = wire.load_claim(body)
            return self._defer(claim, now) if self.awaited else self.ledger.ask(claim, now)
        if name == "drop":
            self.deferred.pop(body, None)
            return self.ledger.drop(body, now)
        if name == "mark":
            return []
        if name == "hello":
            return self._greet(origin, seq, body, now)
        if name == "bye":
            self._evict(origin)
            return self._settle(now)
        if name == "restart":
            self.awaited |= {origin: member.expires for origin, member in self.members.items()}
            self.awaited["-"] = now + body
            for member in list(self.members):
                self._evict(member)
            return []
        change = wire.load_command(name, body)
        is_steering = isinstance(change, Exclude | Resume) and change.kind in ("pause", None)
        if is_steering and (post := self.ledger.directory.posts.get(body["executor"])):
            self.steered |= {offer.spec.key: now for offer in post.offers.values()}
        return change.apply(self.ledger, origin, now)

    def _greet(self, origin: str, seq: int, hello: dict[str, Any], now: float) -> list[Decision]:
        """Make the books agree with all that a process has and wants, whatever they said before."""
        self.members[origin] = Member(hello["ttl"], now + hello["ttl"], seq)
        self._recall(hello, now)
        for other, seconds in hello["awaited"].items():
            if other not in self.members:
                self.awaited[other] = max(self.awaited.get(other, now), now + seconds)
        held = {claim[0] for _, claim in hello["held"]}
        stale = [claim for claim in self._claims_of(origin) if claim.id not in held]
        for claim in stale:
            self._strike_off(claim)
        self._set_offers(origin, hello["offers"])
        for spec, data in hello["held"]:
            self._reclaim(spec, data)
        places = {claim.id: claim.order for claim in stale}
        for claim, _ in map(wire.load_claim, hello["waiting"]):
            # Its own word comes first, since a grant that it never heard of has moved it back.
            claim.order = claim.order or places.get(claim.id, 0)
            claim.since = now - max(hello["now"] - claim.since, 0) if "now" in hello else now
            self.deferred[claim.id] = claim
        self.awaited.pop(origin, None)
        return self._settle(now)

    def _recall(self, hello: dict[str, Any], now: float) -> None:
        """Take in the exclusions that a process remembers. Of two accounts of a pause, the later counts."""
        theirs: dict[str, float] = hello.get("steered", {})
        for key, time in theirs.items():
            if time > self.steered.get(key, 0):
                self.steered[key] = time
                if standing := self.ledger.directory.standings.get(key):
                    standing.exclusions.pop("pause", None)
        for key, kind, reason, seconds in hello["exclusions"]:
            if kind != "pause" or theirs.get(key, 0) >= self.steered.get(key, 0):
                until = None if seconds is None else now + seconds
                age = hello.get("ages", {}).get(f"{kind} {key}")
                out = Exclusion(
                    kind=kind, reason=reason, until=until, since=None if age is None else now - age
                )
                self.ledger.recall(key, out, tolerance=1.0)

    def _set_offers(self, origin: str, offers: list[list[Any]]) -> None:
        ledger, directory = self.ledger, self.ledger.directory
        former = {offer.spec.key: offer for offer in directory.offers() if offer.origin == origin}
        for offer in former.values():
            directory.remove(offer)
        for data, status, unusable in offers:
            ledger.counter += 1
            offer = directory.add(origin, wire.load_spec(data), status, ledger.counter)
            known = former.get(offer.spec.key)
            offer.unusable = known.unusable if known else wire.load_exclusion(unusable)
            offer.refresh()
        for offer in former.values():
            directory.forget_if_gone(offer.post)

    def _reclaim(self, spec: dict[str, Any], data: list[Any]) -> None:
        """Seat a lease again, unless its slot has gone to another. Its process then finds it missing."""
        claim, _ = wire.load_claim(data)
        if claim.id in self.ledger.claims:
            return
        directory = self.ledger.directory
        post = directory.posts.setdefault(spec["id"], Post(wire.load_spec(spec), slots=spec["slots"]))
        stack = post.stacks.get(claim.slot)
        if stack is None:
            # An executor that everyone has removed gives no new leases, so none can be in the way.
            fits = bool(self.awaited) or not post.offers or post.could_give(claim.want.role, lambda _: True)
        else:
            shares = claim.borrowed or all(other.borrowed for other in stack)
            fits = shares and (bool(self.awaited) or stack[0].want.origin == claim.want.origin)
        if fits:
            self.ledger.restore(claim, post)

    def _defer(self, claim: Claim, now: float) -> list[Decision]:
        if not claim.waits:
            return [Refused(claim, GATE_CLOSED)]
        claim.since = now
        self.deferred[claim.id] = claim
        return [Waiting(claim, GATE_CLOSED)]

    def _settle(self, now: float) -> list[Decision]:
        """Keep all waiters out of the ledger while the gate is closed, and let them in once it opens."""
        ledger = self.ledger
        if self.awaited:
            for claim in [claim for claim in ledger.claims.values() if claim.post is None]:
                ledger.strike_off(claim)
                self.deferred[claim.id] = claim
            return [*ledger.tick(now), *(Waiting(claim, GATE_CLOSED) for claim in self.deferred.values())]
        admitted = sorted(self.deferred.values(), key=lambda claim: claim.order or math.inf)
        self.deferred.clear()
        # A place from before a restart may be taken. Copies would break a tie each in its own way.
        taken = {claim.order for claim in ledger.claims.values() if claim.post is None}
        for claim in admitted:
            ledger.counter += 1
            claim.order, claim.want = claim.order or ledger.counter, under_holds(claim.want, ledger.holds)
            while claim.order in taken:
                claim.order += 1
            taken.add(claim.order)
            ledger.restore(claim, None)
        decided = ledger.tick(now)
        for claim in admitted:
            if claim.post is None and claim.id in ledger.claims:
                decided.append(Waiting(claim, ledger.report(ledger.lines.by_want[claim.want], now)))
        return decided

    def _claims_of(self, origin: str) -> list[Claim]:
        claims = (*self.ledger.claims.values(), *self.deferred.values())
        return [claim for claim in claims if claim.want.origin == origin]

    def _strike_off(self, claim: Claim) -> None:
        if self.deferred.pop(claim.id, None) is None:
            self.ledger.strike_off(claim)

    def _evict(self, origin: str) -> list[Claim]:
        del self.members[origin]
        claims = self._claims_of(origin)
        for claim in claims:
            self._strike_off(claim)
        self._set_offers(origin, [])
        return claims

    def dump(self) -> dict[str, Any]:
        return {
            "ledger": wire.dump_ledger(self.ledger),
            "members": {origin: [m.ttl, m.expires, m.seq] for origin, m in self.members.items()},
            "awaited": self.awaited,
            "steered": self.steered,
            "deferred": [wire.dump_claim(claim) for claim in self.deferred.values()],
        }

    @classmethod
    def load(cls, data: dict[str, Any]) -> Replica:
        replica = cls()
        replica.ledger = wire.load_ledger(data["ledger"])
        replica.members = {
            origin: Member(ttl, expires, seq) for origin, (ttl, expires, seq) in data["members"].items()
        }
        replica.awaited = data["awaited"]
        replica.steered = data.get("steered", {})
        replica.deferred = {claim.id: claim for claim, _ in map(wire.load_claim, data["deferred"])}
        return replica
