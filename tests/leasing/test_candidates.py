"""Who could take a role in the present scope."""

import pytest

from roster import ConfigError, Executor, open_roster, scope
from roster.models import ModelInfo, Policy, model_info
from roster.testing import ScriptedModel

pytestmark = pytest.mark.anyio


@pytest.fixture
async def roster():
    executors = [
        Executor("writer", ScriptedModel(), roles={"coder", "reviewer"}, family="opus", priority=2),
        Executor("twin", ScriptedModel(), roles="reviewer", family="opus", priority=3),
        Executor("other", ScriptedModel(), roles="reviewer", family="qwen", context_window=8000),
    ]
    async with open_roster(executors) as opened:
        yield opened


def ids(roster, role):
    return [each.id for each in roster.candidates(role)]


async def test_candidates_come_best_first_with_family_and_window(roster):
    found = [(each.id, each.family, each.context_window) for each in roster.candidates("reviewer")]
    assert found == [("other", "qwen", 8000), ("writer", "opus", 128_000), ("twin", "opus", 128_000)]
    assert ids(roster, "judge") == []
    with pytest.raises(ConfigError, match="a role must be"):
        roster.candidates("")


async def test_an_author_and_its_family_are_no_candidates(roster):
    with scope(author="TWIN"):
        assert ids(roster, "reviewer") == ["other"]
    async with roster.hold("coder"):
        assert ids(roster, "reviewer") == ["other"]
        assert ids(roster, "coder") == ["writer"]


async def test_candidates_follow_the_policy(roster):
    with scope(policy=Policy(roles={"reviewer": "coder"})):
        assert ids(roster, "reviewer") == ["writer"]


async def test_one_that_is_out_is_a_candidate_and_one_that_left_is_not(roster):
    await roster.exclude("other")
    await roster.remove("twin")
    assert [(each.id, bool(each.exclusion)) for each in roster.candidates("reviewer")] == [
        ("other", True),
        ("writer", False),
    ]


async def test_a_candidate_is_what_its_model_says_unless_the_executor_says_otherwise():
    model = ScriptedModel()

    async def wrapper(request, emit):
        return await model(request, emit)

    wrapper.model_info = ModelInfo("claude-opus-4", context_window=200_000)
    executors = [
        Executor("said", wrapper, roles="chat"),
        Executor("told", wrapper, roles="chat", family="mine", context_window=9),
    ]
    async with open_roster(executors) as roster:
        assert [(each.family, each.maker, each.context_window) for each in roster.candidates("chat")] == [
            ("claude-opus-4", "anthropic", 200_000),
            ("mine", "anthropic", 9),
        ]


async def test_handles_keep_the_names_that_their_pauses_are_stored_under(roster):
    infos = [model_info(way("coder")) for way in (roster.seat, roster.hold, roster.lease)]
    assert [(info.role, info.identity) for info in infos] == [
        ("coder", "roster.leasing._seat.Seat"),
        ("coder", "roster.leasing._hold.Hold"),
        ("coder", "roster.leasing._lease.Lease"),
    ]
