"""Copies of a shared ledger agree, however late each began."""

import json
import random

import pytest

from roster.leasing._ledger.commands import Exclude, Join, Leave, Note, Resume
from roster.leasing._ledger.records import Claim, Refused, Spec, Want
from roster.leasing._stores.valkey import wire
from roster.leasing._stores.valkey.account import Account
from roster.leasing._stores.valkey.replica import Replica

ROLES = ("coder", "reviewer")


def as_read(value):
    return json.loads(json.dumps(value))


def any_change(rng):
    id = rng.choice("ab")
    caps = rng.choice([{}, {"coder": 1}])
    spec = Spec(id=id, key=id, priority=dict.fromkeys(ROLES, 0), slots=rng.randint(1, 2), caps=caps)
    limit = Note(id, "usage_limit", "spent", 0.5)
    return rng.choice(
        [*[Join(spec, "up")] * 5, Leave(id), limit, Exclude(id, "pause", "paused", 1), Resume(id, "resumed")]
    )


def any_command(rng, account, name):
    own = [*account.held, *account.waiting]
    if (luck := rng.random()) < 0.25:
        account.covers(change := any_change(rng))
        return wire.dump_command(change)
    if luck < 0.55 and own:
        account.forget(lease := rng.choice(own))
        return ["drop", lease]
    role = rng.choice(ROLES)
    around = tuple(claim.block for claim in account.held.values() if rng.random() < 0.3)
    claim = Claim(name, Want(account.origin, role, within=around), pinned=role == "coder")
    claim.hold = f"hold {name}" if claim.pinned and rng.random() < 0.5 else None
    account.waiting[name] = claim
    return ["ask", wire.dump_request(claim)]


def apply(replica, origin, seq, command, now):
    _, decisions = replica.pass_time(now)
    if replica.accepts(origin, seq, [command], now):
        decisions += replica.apply(origin, seq, as_read(command), now)
    return decisions


@pytest.mark.parametrize("seed", range(10))
def test_a_copy_from_any_checkpoint_agrees_through_lapses_and_restarts(seed):
    rng, now, live = random.Random(seed), 1000.0, Replica()
    accounts = [Account(origin, ttl) for origin, ttl in [("x", 1), ("y", 3), ("z", 9)]]
    known, late = dict.fromkeys(accounts, live), Replica()
    for seq in range(1, 400):
        now += rng.random() / 10
        account = rng.choice(accounts)
        origin = account.origin
        if rng.random() < 0.03:
            live, late, origin, command = Replica(), Replica(), "-", ["restart", 0]
        elif origin not in live.members or rng.random() < 0.05:
            restarted = known[account] is not live
            hello = account.hello(known[account], restarted=restarted, now=now, away=rng.choice([0, 99]))
            command, known[account] = ["hello", hello], live
        else:
            command = any_command(rng, account, str(seq))
        decisions = apply(live, origin, seq, command, now)
        apply(late, origin, seq, command, now)
        assert as_read(late.dump()) == as_read(live.dump())
        if rng.random() < 0.3:
            late = Replica.load(as_read(live.dump()))
        for each in [each for each in accounts if known[each] is live]:
            each.note(decisions)
            gone = [decision.claim.id for decision in decisions if isinstance(decision, Refused)]
            for lease in gone + [lease for lease in each.held if lease not in live.ledger.claims]:
                each.forget(lease)


def hello_of(origin, *, waiting=(), held=(), **limits):
    account = Account(origin, 10)
    account.covers(Join(Spec(id="a", key="a", priority=dict.fromkeys(ROLES, 0), **limits), "up"))
    hello = account.hello(Replica(), restarted=False, now=0, away=0)
    hello["waiting"] = [wire.dump_request(Claim(id, Want(origin, "coder"), order=at)) for id, at in waiting]
    for id, slot in held:
        request = wire.dump_request(Claim(id, Want(origin, "coder")))
        hello["held"].append([hello["offers"][0][0], [*request, "a", slot, False, None, None]])
    return ["hello", hello]


def test_copies_agree_on_two_waiters_that_bring_back_the_same_place():
    live = Replica()
    apply(live, "x", 1, hello_of("x", held=[("busy", 0)], waiting=[("x1", 30), ("x2", 50)]), 0)
    apply(live, "y", 1, hello_of("y", waiting=[("y1", 50)]), 0)
    apply(live, "x", 2, ["drop", "x1"], 0)
    late = Replica.load(as_read(live.dump()))
    heirs = [apply(copy, "x", 3, ["drop", "busy"], 0)[0].claim.id for copy in (live, late)]
    assert heirs == ["x2", "x2"]


def test_a_lease_that_is_claimed_again_too_late_cannot_exceed_its_roles_slots():
    live, limits = Replica(), {"slots": 2, "caps": {"coder": 1}}
    apply(live, "new", 1, hello_of("new", waiting=[("granted", 0)], **limits), 0)
    apply(live, "old", 1, hello_of("old", held=[("late", 1)], **limits), 0)
    assert list(live.ledger.claims) == ["granted"]
