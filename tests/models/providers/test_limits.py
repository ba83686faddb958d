"""Token limits, windows, and prompts that a server cuts."""

import pytest

from roster import Executor, open_roster, scope
from roster.models import AnthropicModel, BadOutput, BadRequest, OpenAIModel, Outage, Settings, model_info
from tests.support.provider import Fault, ProviderServer, Say

pytestmark = pytest.mark.anyio
PROSE = "The quick brown fox jumps over the lazy dog, twice. "


@pytest.fixture
def anyio_backend():
    return "asyncio"


def limits(requests):
    return [request.limit for request in requests]


@pytest.mark.parametrize(
    ("api", "name"),
    [
        ("anthropic", "claude-sonnet-5-5"),
        ("responses", "gpt-6.2-sol"),
        ("openai", "any"),
        ("ollama", "thinker"),
    ],
)
@pytest.mark.parametrize("effort", [None, "standard"])
async def test_a_model_that_needs_9000_tokens_to_think_answers_at_the_first_request(
    server, api, name, effort
):
    server.play(Say("done", thinks=9000))
    with scope(effort=effort):
        assert (await server.model(api, name).ask("hi")).text == "done"
    assert len(server.requests) == 1


async def test_a_model_that_thinks_for_longer_is_cut_only_once(server):
    server.play(Say("done", thinks=20_000))
    model = server.model()
    for _ in range(2):
        await model.ask("hi")
    assert limits(server.requests) == [16_384, 32_768, 32_768]


async def test_the_first_limit_is_not_raised_past_what_was_asked_or_for_a_model_that_cannot_think(server):
    await server.model().ask("hi", settings=Settings(max_tokens=50))
    await server.model(settings=Settings(max_tokens=60)).ask("hi")
    await server.model().ask("hi", settings=Settings(max_tokens_cap=5000))
    await server.model().ask("hi", settings=Settings(thinking=False))
    await server.model("anthropic", "claude-haiku-4-5").ask("hi")
    with scope(effort="economy"):
        await server.model().ask("hi")
    assert limits(server.requests) == [50, 60, 5000, 4096, 4096, 8192]


@pytest.mark.parametrize(("window", "thinks"), [(4096, 10), (8192, 5000)])
async def test_the_limit_is_cut_to_what_fits_the_executors_window(window, thinks):
    with ProviderServer(Say("done", thinks=thinks), window=window) as server:
        async with open_roster([Executor("m", server.model(), roles="r", context_window=window)]) as roster:
            assert (await roster.seat("r").ask(PROSE * 100)).text == "done"
    assert (len(server.requests), server.refused) == (1, [])


async def test_a_window_that_only_the_server_knows_is_learned_from_its_first_refusal():
    with ProviderServer(window=4096) as server:
        model = server.model()
        for _ in range(2):
            await model.ask(PROSE * 100)
        assert (len(server.refused), len(server.requests)) == (1, 2)
        with pytest.raises(BadRequest, match="maximum context length is 4096"):
            await model.ask(PROSE * 1000)
        assert len(server.refused) == 2


async def test_a_prompt_that_is_dearer_than_it_looks_gets_a_lower_limit():
    with ProviderServer(window=4096) as server:
        assert (await server.model().ask("☃" * 200)).text == "ok"
    assert server.requests[0].limit <= 4096 - 2050


async def test_the_servers_own_count_gives_a_cut_reply_all_the_room_that_there_is():
    prompt = "1, 2, 3, 4, 5. " * 200  # this server makes far fewer tokens of digits than most
    with ProviderServer(
        Say("done", thinks=2500), Say("done", thinks=2500), Say(thinks=4000), window=4096
    ) as server:
        async with open_roster([Executor("m", server.model(), roles="r", context_window=4096)]) as roster:
            assert (await roster.seat("r").ask(prompt)).text == "done"
        with pytest.raises(BadOutput, match="no room for more after this prompt"):
            await server.model().ask(prompt)
    assert server.requests[0].limit < 2500 < server.requests[1].limit


@pytest.mark.parametrize(
    "fault",
    [
        Fault(400, "max_tokens is too large. This model supports at most 5000 completion tokens."),
        Fault(422, "Invalid max_tokens value"),
        Fault(413, "Request too large for model `m` on tokens per minute: Limit 6000, Requested 16400"),
        Fault(402, "This request requires more credits, or fewer max_tokens. You can only afford 5000."),
    ],
    ids=lambda fault: str(fault.status),
)
async def test_a_limit_that_the_server_refuses_is_halved_and_remembered(server, provider, fault):
    server.play(lambda request: fault if request.limit > 5000 else "ok")
    model = server.model(provider)
    for _ in range(2):
        await model.ask("hi")
    assert limits(server.requests) == [16_384, 8192, 4096, 4096]


@pytest.mark.parametrize(
    "prompt", [PROSE * 920, "total += price[item] * count\n" * 1650, "x" * 48_000], ids=len
)
async def test_a_server_that_reads_2050_tokens_of_12000_fails_the_call(server, provider, prompt):
    server.play(Say('{"findings": []}', usage=(2050, 5, 0)))
    with pytest.raises(
        BadRequest, match=r"the prompt was cut: the server read 2,050 of about 1[12],"
    ) as caught:
        await server.model(provider).ask(prompt)
    assert caught.value.usage.input_tokens == 2050


@pytest.mark.parametrize(
    ("prompt", "counted"),
    [(PROSE * 1000, 11_000), ((" " * 40 + "pass\n") * 1000, 3000), ("=" * 80_000, 1300)],
    ids=["prose", "indented", "rules"],
)
async def test_text_that_makes_few_tokens_is_not_taken_for_a_cut_prompt(server, prompt, counted):
    server.play(Say("fine", usage=(counted, 5, 0)))
    assert (await server.model().ask(prompt)).text == "fine"


@pytest.mark.parametrize("api", ["anthropic", "responses"])
async def test_pings_keep_a_call_alive_only_inside_a_block_of_thinking(server, api):
    server.play(Say("done", thinks=10, ponders=1.2), Say("a", thinks=10, then="keep-alive"))
    async with server.model(api) as model:
        assert (await model.ask("hi", settings=Settings(idle_timeout=0.9))).text == "done"
        with pytest.raises(Outage, match="sent nothing"):
            await model.ask("hi", settings=Settings(idle_timeout=0.2))


@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("claude-sonnet-5-6", 1_000_000),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", 200_000),
        ("claude-opus-4-5@20251101", 200_000),
        ("openai/gpt-6.2-sol", 1_050_000),
        ("gpt-oss-20b", 128_000),
        ("qwen3", 128_000),
    ],
)
def test_a_known_model_has_its_window_without_config(name, window):
    assert Executor("m", OpenAIModel(name), roles="r").context_window == window


def test_the_known_windows_agree_with_the_price_list():
    from genai_prices.data import providers

    listed = {
        model.id: model.context_window
        for maker in providers
        for model in maker.models
        if maker.id in ("anthropic", "openai") and model.context_window
    }
    ours = {name: model_info(AnthropicModel(name)).context_window for name in listed}
    speech = ("audio", "realtime", "transcribe", "tts")
    compared = [name for name in listed if ours[name] and not any(word in name for word in speech)]
    assert len(compared) > 50
    assert {name: ours[name] for name in compared} == {name: listed[name] for name in compared}
