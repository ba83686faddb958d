import functools
from contextlib import asynccontextmanager

import pytest

from roster import Executor, RosterExhausted, open_roster, scope
from roster.models import (
    AnthropicModel,
    CommandModel,
    ModelInfo,
    OpenAIModel,
    Outage,
    Reply,
    Request,
    Settings,
    ToolCall,
    ask,
    fallback,
    goal,
    model_info,
    observe,
    retry,
    stream,
    tool_loop,
    two_pass,
    wraps,
)
from roster.models._internal import estimate, identity
from roster.testing import ScriptedModel

pytestmark = pytest.mark.anyio


def passing_to(model):
    async def logged(request, emit):
        async def own(chunk):
            await emit(chunk)

        return await model(request, own)

    return logged


async def test_a_wrapped_model_under_a_second_id_does_not_review_itself():
    model = ScriptedModel("fine", name="claude-opus-4-6")
    author = Executor("author", model, roles={"coder"})
    twin = Executor("twin", wraps(model)(passing_to(model)), roles={"reviewer"})
    async with open_roster([author, twin]) as roster:
        with scope(author="author"), pytest.raises(RosterExhausted):
            await roster.seat("reviewer").ask("Review")
    assert model.calls == 0


def test_a_wrapper_has_every_fact_of_its_model():
    model = OpenAIModel("gpt-5", price=(2, 10), settings=Settings(seed=1))
    logged = wraps(model)(passing_to(model))
    assert model_info(logged) == model_info(model)
    assert (model_info(logged).maker, model_info(logged).lifetime) == ("openai", model)
    assert estimate(logged, 1_000_000, 100_000) == 3
    assert logged.__name__ == "logged"


def test_a_model_that_says_nothing_has_no_cache_key_even_inside_another():
    silent = passing_to(ScriptedModel(name="a"))
    assert model_info(silent) is None
    assert model_info(wraps(silent)(silent)) is None
    assert model_info(fallback(ScriptedModel(name="a"), silent)).cache_key is None


async def test_a_function_can_be_given_an_info_of_its_own():
    log = []

    @asynccontextmanager
    async def connected():
        log.append("open")
        yield
        log.append("closed")

    @wraps(ModelInfo("Qwen/Qwen3-32B", context_window=8192, lifetime=connected()))
    async def mine(request, emit):
        return Reply(log[-1])

    info = model_info(retry(mine))
    assert (info.family, info.maker, info.context_window) == ("Qwen/Qwen3-32B", "alibaba", 8192)
    async with open_roster([Executor("mine", mine, roles={"chat"})]) as roster:
        assert (await roster.seat("chat").ask("Hi")).text == "open"
    assert log == ["open", "closed"]


def test_an_object_may_give_its_facts_as_attributes():
    class Mine:
        model_name, settings, files = "gemma3:4b", Settings(seed=3), ["*.go"]

        async def __call__(self, request, emit): ...

    info, path = model_info(Mine()), f"{__name__}.{Mine.__qualname__}"
    assert (info.family, info.maker, info.settings.seed, info.files) == ("gemma3:4b", "google", 3, ("*.go",))
    assert info.identity == info.cache_key == f"{path} gemma3:4b"
    model = OpenAIModel("gpt-5", price=(1, 1))
    copied = functools.wraps(model)(passing_to(model))
    assert (model_info(copied).name, estimate(copied, 1_000_000, 0)) == ("gpt-5", 1)


@pytest.mark.parametrize(
    ("name", "maker"),
    [
        ("us.anthropic.claude-sonnet-4-6-v1:0", "anthropic"),
        ("openai/gpt-oss-120b", "openai"),
        ("o3-mini", "openai"),
        ("DeepSeek-R1-Distill-Qwen-32B", "deepseek"),
        ("meta-llama/Meta-Llama-3.1-8B", "meta"),
        ("qwen2.5-coder:7b", "alibaba"),
        ("EleutherAI/gpt-j-6b", None),
        ("dolphin", None),
        ("our-model", None),
    ],
)
def test_a_name_shows_its_maker_or_none(name, maker):
    assert ModelInfo(name).maker == maker


def test_stored_names_are_those_of_the_release():
    model, said = ScriptedModel(name="a"), "roster.testing.ScriptedModel a"
    command = model_info(CommandModel(["agent", "-p"], name="n", env={"A": "b"}))
    assert (command.identity, command.cache_key) == (
        "command agent fdd1ada87e03866c",
        "command agent dc18a687ad7552ea",
    )
    assert identity(OpenAIModel("q", base_url="http://localhost:1/v1")) == "openai:q@http://localhost:1/v1"
    assert identity(AnthropicModel("c", base_url="http://localhost:1")) == "anthropic:c@http://localhost:1"
    assert identity(ScriptedModel()) == "roster.testing.ScriptedModel"
    assert identity(retry(model, escalate=model)) == f"{said} + {said}"
    single = {"_Retry": retry(model), "_ToolLoop": tool_loop(model, []), "_Observe": observe(model, print)}
    double = {"_Fallback": fallback, "_Goal": goal, "_TwoPass": two_pass}
    for name, made in single.items():
        assert model_info(made).cache_key == f"{name}({said})"
    for name, make in double.items():
        assert model_info(make(model, model)).cache_key == f"{name}({said}, {said})"


def failing_once():
    return retry(ScriptedModel(["half ", Outage("gone", retry_after=0.001)], "whole"))


async def test_a_wrapper_with_its_own_emit_leaves_retries_on():
    assert (await ask(passing_to(failing_once()), "Go")).text == "whole"


async def test_a_wrapper_does_not_hide_a_reader():
    with pytest.raises(Outage):
        async with stream(passing_to(failing_once()), "Go") as chunks:
            async for _ in chunks:
                pass


@pytest.mark.parametrize("inside", ["stream", "tool", "check"])
async def test_a_reader_inside_an_ask_is_never_shown_two_attempts(inside):
    seen = []

    async def show(chunk):
        seen.append(chunk.text)

    async def direct(*_) -> None:
        with pytest.raises(Outage):
            await failing_once()(Request(()), show)

    async def look() -> None:
        """Look."""
        await direct()

    async def outer(request, emit):
        if inside == "tool":
            return await tool_loop(ScriptedModel(ToolCall("1", "look", "{}"), "done"), [look]).ask("Go")
        if inside == "check":
            return await ScriptedModel().ask("Go", check=direct)
        with pytest.raises(Outage):
            async with failing_once().stream("Go") as chunks:
                async for chunk in chunks:
                    await show(chunk)
        return Reply("done")

    await ask(outer, "Go")
    assert seen == ["half "]
