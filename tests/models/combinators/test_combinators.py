from itertools import pairwise

import anyio
import pytest
from pydantic import BaseModel

from roster.models import (
    AuthenticationFailed,
    BadOutput,
    BadRequest,
    OpenAIModel,
    Outage,
    RateLimited,
    Reply,
    Settings,
    Usage,
    UsageLimited,
    fallback,
    goal,
    model_info,
    observe,
    retry,
    stream,
    two_pass,
)
from roster.models._internal import identity, made_of
from roster.testing import ScriptedModel
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio
ONE = Usage(output_tokens=1)


class Verdict(BaseModel):
    good: bool


async def stages(model):
    async with stream(model, "?") as chunks:
        return [(chunk.stage, chunk.text) async for chunk in chunks]


async def gaps(error, **options):
    times = []
    with pytest.raises(type(error)):
        await retry(ScriptedModel(lambda _: times.append(anyio.current_time()) or error), **options).ask("?")
    return [later - earlier for earlier, later in pairwise(times)]


async def test_retry_makes_eight_attempts_with_growing_jittered_waits():
    first, second = await gaps(Outage()), await gaps(RateLimited())
    for waits in (first, second):
        for wait, most in zip(waits, [0.5, 1, 2, 4, 8, 16, 30], strict=True):
            assert most / 2 <= wait <= most
    assert first != pytest.approx(second)


@pytest.mark.parametrize("kind", [RateLimited, UsageLimited, Outage])
async def test_retry_after_is_honoured(kind):
    [wait] = await gaps(kind(retry_after=20), attempts=2)
    assert 20 <= wait <= 21


@pytest.mark.parametrize(
    "error", [BadRequest(), AuthenticationFailed(), UsageLimited(), RateLimited(retry_after=3600)]
)
async def test_what_waiting_cannot_mend_is_not_retried(error):
    assert await gaps(error) == []


@pytest.mark.parametrize(("outer", "inner", "calls"), [(8, 8, 8), (3, 8, 3), (5, 2, 5), (12, 12, 12)])
@pytest.mark.parametrize("step", [Outage(usage=ONE), "prose"])
async def test_nested_loops_share_one_budget_and_sum_usage_once(outer, inner, calls, step):
    model = ScriptedModel(step, usage=ONE)
    with pytest.raises((Outage, BadOutput)) as caught:
        await retry(retry(model, attempts=inner), attempts=outer).ask("?", schema=Verdict)
    assert model.calls == caught.value.usage.output_tokens == calls


@pytest.mark.parametrize("wrap", [lambda model: model, retry])
async def test_retry_escalates_after_three_failures(wrap):
    weak = ScriptedModel(Outage())
    assert await stages(retry(wrap(weak), escalate=ScriptedModel("strong"))) == [("escalation", "strong")]
    assert weak.calls == 3


BOTH = [
    retry,
    lambda model: fallback(model, model),
    lambda model: retry(observe(retry(model), lambda _: None)),
]


@pytest.mark.parametrize("wrap", BOTH)
async def test_no_restart_once_output_has_reached_the_caller(wrap):
    model, seen = ScriptedModel(["half ", Outage("cut")], "whole"), []
    with pytest.raises(Outage, match="cut"):
        async with wrap(model).stream("?") as chunks:
            async for chunk in chunks:
                seen.append(chunk.text)
    assert (seen, model.calls) == (["half "], 1)


@pytest.mark.parametrize("wrap", BOTH)
async def test_under_ask_partial_output_has_reached_nobody(wrap):
    assert (await wrap(ScriptedModel(["half ", Outage()], "whole")).ask("?")).text == "whole"


async def test_fallback_tells_its_hook_and_sums_usage():
    moves, second, third = [], ScriptedModel(AuthenticationFailed()), ScriptedModel("ok", usage=ONE)
    model = fallback(
        ScriptedModel(Outage(usage=ONE)),
        second,
        third,
        on_fallback=lambda error, to: moves.append((type(error), to)),
    )
    assert (await model.ask("?")).usage.output_tokens == 2
    assert moves == [(Outage, second), (AuthenticationFailed, third)]
    assert await stages(model) == [("fallback 2", "ok")]


async def test_fallback_raises_the_last_error_and_moves_only_on_those_named():
    with pytest.raises(BadRequest) as caught:
        await fallback(ScriptedModel(Outage(usage=ONE)), ScriptedModel(BadRequest(usage=ONE))).ask("?")
    assert caught.value.usage.output_tokens == 2
    with pytest.raises(BadRequest):
        await fallback(ScriptedModel(BadRequest()), ScriptedModel(), on=Outage).ask("?")


async def test_fallback_gives_bad_output_three_tries():
    weak = ScriptedModel("prose")
    assert (await fallback(weak, ScriptedModel({"good": True})).ask("?", schema=Verdict)).value.good
    assert weak.calls == 3


async def test_goal_refines_until_the_reviewer_who_sees_everything_approves():
    draft = "word " * 5000
    writer = ScriptedModel(Reply(draft, usage=ONE), "better", usage=ONE)
    reviewer = ScriptedModel("Too long. Not approved", "Fine.\n**Approved**", usage=ONE)
    reply = await goal(writer, reviewer).ask("Write the page")
    assert (reply.text, reply.satisfied, reply.usage.output_tokens) == ("better", True, 4)
    shown = reviewer.requests[0].messages[-1].text
    assert "Write the page" in shown and draft in shown
    assert "Too long" in writer.requests[1].messages[-1].text


async def test_goal_says_when_its_rounds_ran_out():
    model = goal(ScriptedModel("a", "b", "c"), ScriptedModel("no"))
    async with model.stream("?") as chunks:
        assert [chunk.stage async for chunk in chunks] == ["draft", *["review", "refine"] * 2, "review"]
    assert (chunks.reply.text, chunks.reply.satisfied, chunks.reply.review.text) == ("c", False, "no")


async def test_goal_takes_the_callers_own_satisfied_and_refine():
    async def refine(request, draft, review):
        return f"again, not {draft.value.good}"

    writer, reviewer = ScriptedModel({"good": False}, {"good": True}), ScriptedModel({"good": 0}, {"good": 1})
    model = goal(
        writer, reviewer, review_schema=Verdict, satisfied=lambda review: review.value.good, refine=refine
    )
    reply = await model.ask("?", schema=Verdict)
    assert reply.value.good and reply.satisfied
    assert [message.text for message in writer.requests[1].messages] == ["again, not False"]


async def test_a_failed_review_is_an_error_with_what_was_spent():
    with pytest.raises(Outage) as caught:
        await goal(ScriptedModel(usage=ONE), ScriptedModel(Outage())).ask("?")
    assert caught.value.usage == ONE


async def test_two_pass_shapes_the_second_request_which_alone_is_typed():
    first, second = ScriptedModel("notes", usage=ONE), ScriptedModel({"good": True}, usage=ONE)
    reply = await two_pass(first, second, shape=lambda request, reply: f"use {reply.text}").ask(
        "?", schema=Verdict
    )
    assert reply.value.good and reply.usage.output_tokens == 2
    assert (first.requests[0].schema, second.requests[0].messages[0].text) == (None, "use notes")
    await two_pass(first, second).ask("?")
    assert [message.text for message in second.requests[1].messages[:2]] == ["?", "notes"]


async def test_nested_stages_are_joined_and_observe_changes_nothing():
    seen = []
    model = two_pass(retry(ScriptedModel(Outage(), "a")), fallback(ScriptedModel("b")))
    assert await stages(observe(model, seen.append)) == [("first/attempt 2", "a"), ("second/primary", "b")]
    await observe(model, seen.append).ask("?")
    assert [chunk.text for chunk in seen] == ["a", "b"] * 2


async def test_entering_a_combinator_enters_each_inner_model_and_leaves_in_reverse():
    log = []

    class Managed(ScriptedModel):
        async def __aenter__(self):
            if self.model_name == "broken":
                raise OSError
            log.append(f"+{self.model_name}")

        async def __aexit__(self, *error):
            log.append(f"-{self.model_name}")

    a = Managed(name="a")
    async with fallback(a, retry(Managed(name="b")), a, ScriptedModel()):
        pass
    with pytest.raises(OSError):
        async with fallback(a, Managed(name="broken")):
            pass
    assert log == ["+a", "+b", "-b", "-a", "+a", "-a"]


def test_names_and_identity_are_seen_through_combinators_without_keys():
    def model(name, **options):
        return OpenAIModel(name, base_url="http://me:hunter22@localhost:1/v1/?k=hunter33", **options)

    combined = retry(fallback(model("a", api_key="hunter11"), model("b"), ScriptedModel()))
    assert (model_info(combined).name, model_info(stages)) == ("a", None)
    assert {info.name for info in map(model_info, made_of(combined)) if info} >= {"a", "b"}
    assert "hunter" not in model_info(combined).cache_key + repr(combined.inner[0].inner)
    warm = model("a", settings=Settings(temperature=1))
    assert identity(retry(warm)) == identity(model("a")) == "openai:a@http://localhost:1/v1"
    assert model_info(warm).cache_key != model_info(model("a")).cache_key


async def test_goals_writer_has_every_earlier_review():
    writer = ScriptedModel("one", "two", "three")
    await goal(writer, ScriptedModel("Too long.", "Too rude.", "APPROVED")).ask("Write")
    prompt = "\n".join(message.text for message in writer.requests[2].messages)
    assert 0 < prompt.index("Too long.") < prompt.index("two") < prompt.index("Too rude.")
