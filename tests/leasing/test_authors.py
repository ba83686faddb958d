"""Ways to say who wrote the work: a coder's lease, a reply, and a maker."""

import pytest

from roster import ConfigError, LeaseWaiting, RosterExhausted, current_scope, scope
from roster.models import Reply, fallback
from roster.testing import ScriptedModel
from tests.leasing.stage import anyio_backend, executor, in_process, stage, store, where  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


def named(id, name, **options):
    return executor(id, "coder reviewer", ScriptedModel(name=name), **options)


def makers():
    return (
        named("opus", "claude-opus-4"),
        named("sonnet", "claude-sonnet-4"),
        named("gpt", "gpt-5", priority=9),
    )


async def test_a_coders_lease_is_avoided_by_its_task_and_its_children_until_it_ends(stage):
    async with stage(executor("a", "coder reviewer", slots=3), executor("b", priority=9)) as s:
        async with s.roster.lease("coder"):
            for lease in (await s.pick(), await s.start(s.pick).result()):
                assert (lease.executor, lease.independent) == ("b", True)
        assert (await s.pick()).executor == "a"


async def test_a_coders_lease_is_borrowed_and_never_by_a_verifier(stage):
    async with stage(executor("a", "coder verifier")) as s, s.roster.try_lease("coder"):
        lease = await s.pick()
        assert (lease.executor, lease.borrowed, lease.because) == ("a", True, "nobody")
        with pytest.raises(RosterExhausted):
            await s.pick("verifier")


async def test_a_coders_lease_inside_a_hold_is_the_one_to_borrow(stage):
    async with stage(executor("a", "planner"), executor("b", "coder")) as s:
        async with s.roster.hold("planner"), s.roster.lease("coder"):
            assert (await s.pick()).executor == "b"


async def test_a_child_that_wants_a_coder_too_waits_for_its_parents_lease(stage):
    async with stage(executor("a", "coder")) as s:
        async with s.roster.lease("coder"):
            child = s.start(s.pick, "coder")
            await s.events.wait_for(LeaseWaiting)
        assert (await child.result()).independent is None


@in_process
async def test_coders_leases_may_end_in_any_order(stage):
    async with stage(executor("a", "coder", slots=2)) as s:
        leases = [await s.roster.lease("coder").__aenter__() for _ in range(2)]
        for lease in leases:
            await lease.__aexit__(None, None, None)
        assert not current_scope().to_json()["authors"]


@in_process
async def test_a_reply_names_its_author_and_a_seats_call_is_not_remembered(stage):
    async with stage(executor("a", "coder reviewer"), executor("b", priority=9)) as s:
        draft = await s.roster.seat("coder").ask("?")
        assert (await s.pick()).executor == "a"
        assert [(await s.pick(avoid=each)).executor for each in (draft, [draft], (draft, "c"))] == ["b"] * 3
        with scope(author=draft):
            assert (await s.pick()).executor == "b"
        with pytest.raises(ConfigError, match="did not come from a roster"):
            s.roster.seat("reviewer", avoid=Reply("from elsewhere"))


@pytest.mark.parametrize(("family_by", "expected"), [("model", "sonnet"), ("maker", "gpt")])
async def test_models_of_one_maker_are_independent_unless_families_go_by_maker(stage, family_by, expected):
    async with stage(*makers(), family_by=family_by) as s, s.roster.hold("coder", only="opus"):
        assert (await s.pick()).executor == expected


async def test_avoid_can_name_a_maker_even_of_one_part_of_a_model(stage):
    mixed = executor(
        "mixed", model=fallback(ScriptedModel(name="qwen3"), ScriptedModel(name="claude-haiku-4"))
    )
    async with stage(*makers(), mixed) as s:
        assert (await s.pick(avoid="Anthropic")).executor == "gpt"
        with pytest.raises(RosterExhausted, match=r"opus is avoided \(maker anthropic\)"):
            await s.pick(avoid=["anthropic", "openai"])


@in_process
async def test_an_id_that_is_a_makers_name_means_that_executor_alone(stage):
    async with stage(named("anthropic", "claude-opus-4"), *makers()[1:]) as s:
        assert (await s.pick(avoid="anthropic")).executor == "sonnet"
        assert (await s.pick(avoid="maker:anthropic")).executor == "gpt"
