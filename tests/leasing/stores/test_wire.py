"""Released processes read what these write, so no value here may change."""

import json
from pathlib import Path

import pytest

from roster import Exclusion
from roster.leasing._ledger.commands import Exclude, Join, Leave, Note, Resume, SetStatus, Spend
from roster.leasing._ledger.records import Spec
from roster.leasing._stores.valkey import released, wire
from roster.leasing._stores.valkey.replica import Replica

SAMPLE = json.loads((Path(__file__).parents[2] / "samples" / "shared-roster-v1.json").read_text())
SPEC = {
    "id": "a",
    "key": "a@1",
    "priority": {"coder": 2},
    "slots": 3,
    "caps": {"coder": 1},
    "families": ["f"],
    "model": "m",
    "context_window": 9,
    "cooldowns": {"outage": 5},
    "makers": ["them"],
    "rpm": 60,
    "tpm": 1000,
    "account": "0a1b2c3d",
    "trials": True,
}


def as_read(value):
    return json.loads(json.dumps(value))


@pytest.mark.parametrize(
    ("command", "name", "fields"),
    [
        (
            Join(Spec(**SPEC | {"families": ("f",), "makers": ("them",)}), "up"),
            "Join",
            {"spec": SPEC, "status": "up"},
        ),
        (SetStatus("a", "starting"), "SetStatus", {"executor": "a", "status": "starting"}),
        (Leave("a"), "Leave", {"executor": "a"}),
        (
            Note("a", "rate_limit", "why", 2.5, 7),
            "Note",
            {
                "executor": "a",
                "signal": "rate_limit",
                "reason": "why",
                "retry_after": 2.5,
                "strikes_seen": 7,
                "is_repeat": False,
            },
        ),
        (
            Exclude("a", "pause", "why", 60),
            "Exclude",
            {"executor": "a", "kind": "pause", "reason": "why", "seconds": 60},
        ),
        (Resume("a", "why", "outage"), "Resume", {"executor": "a", "reason": "why", "kind": "outage"}),
        (Spend("a", -5, 1.5, -1), "Spend", {"executor": "a", "tokens": -5, "reset_in": 1.5, "requests": -1}),
    ],
)
def test_a_command_keeps_its_name_and_keys(command, name, fields):
    assert as_read(wire.dump_command(command)) == [name, fields]
    assert wire.load_command(name, fields) == command


def test_a_claim_keeps_its_order_of_values():
    want = ["origin", "role", ["shunned"], ["block"], ["only"], "lender", False, True, 4.0, 30.0]
    request = ["id", want, "label", "purpose", "liked", ["failed"], True, "hold", False, 7, 12.5]
    claim, executor = wire.load_claim([*request, "a", 2, True, False, "held"])
    want = claim.want
    assert (want.origin, want.role, want.borrow) == ("origin", "role", "lender")
    assert (want.avoid, want.within, want.only) == (("shunned",), ("block",), ("only",))
    assert (want.follows_hold, want.strict, want.max_wait, want.borrow_after) == (False, True, 4.0, 30.0)
    assert (claim.id, claim.label, claim.purpose, claim.prefer) == ("id", "label", "purpose", "liked")
    assert (claim.failed, claim.pinned, claim.hold, claim.waits) == (("failed",), True, "hold", False)
    assert (claim.order, claim.since, executor, claim.slot) == (7, 12.5, "a", 2)
    assert (claim.borrowed, claim.independent, claim.because) == (True, False, "held")
    assert as_read(wire.dump_request(claim)) == request


def test_a_pass_and_its_tokens_follow_the_terms_that_the_first_release_knows():
    want = ["origin", "role", [], [], ["a"], None, True, False, None, 30.0, "lease", 500]
    request = ["id", want, None, None, None, [], False, None, True, 7, 12.5]
    claim, _ = wire.load_claim(request)
    assert (claim.want.lease, claim.tokens, as_read(wire.dump_request(claim))) == ("lease", 500, request)


def test_an_exclusion_keeps_its_keys():
    out = Exclusion(kind="limit", reason="why", until=9.0, since=1.0)
    assert wire.dump_exclusion(out) == {"kind": "limit", "reason": "why", "until": 9.0, "since": 1.0}


def test_a_released_checkpoint_is_written_back_as_it_was():
    checkpoint = json.loads(SAMPLE["meta"]["checkpoint"])
    assert as_read(released.checkpoint(Replica.load(checkpoint).dump())) == checkpoint | {"steered": {}}
