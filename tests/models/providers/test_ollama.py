"""Ollama's own API, against the loopback server."""

import socket

import pytest
from pydantic import BaseModel

from roster import Executor, open_roster
from roster.models import (
    AuthenticationFailed,
    BadRequest,
    OllamaModel,
    OpenAIModel,
    Outage,
    Settings,
    model_info,
    tool,
)
from tests.support.project import project  # noqa: F401
from tests.support.provider import Fault, ProviderServer, Raw, Say

pytestmark = pytest.mark.anyio


def tokens(count):
    return "word" * count


class Part(BaseModel):
    sizes: dict[str, int]


async def test_the_window_is_learned_once_when_the_model_is_entered():
    with ProviderServer(window=40_960) as server:
        model = server.model("ollama")
        async with model:
            assert model_info(model).context_window == 40_960
        await model.ask("hi")
    assert server.shown == 1


async def test_the_room_that_it_asks_for_only_grows_so_that_the_model_is_seldom_reloaded(server):
    async with server.model("ollama") as model:
        for size in (10, 3000, 12_000, 10, 11_000, 50_000, 2000):
            assert (await model.ask(tokens(size))).usage.input_tokens == size
    assert server.loads == [8192, 16_384, 65_536]
    assert all(
        (request.body["truncate"], request.body["shift"]) == (False, False) for request in server.requests
    )


async def test_it_asks_for_no_more_than_the_executors_window(server):
    executor = Executor("m", server.model("ollama", "thinker"), roles="r", context_window=6000)
    async with open_roster([executor]) as roster:
        await roster.seat("r").ask(tokens(1000))
    assert server.loads == [6000] and 4000 < server.requests[0].limit < 5000


async def test_a_prompt_that_is_dearer_than_it_looks_gets_more_room(server):
    assert (await server.model("ollama").ask("☃" * 1000)).usage.input_tokens == 10_250
    assert (len(server.refused), server.loads) == (1, [16_384])


async def test_a_prompt_that_the_model_cannot_hold_is_refused_and_never_cut():
    with ProviderServer(window=8192) as server, pytest.raises(BadRequest, match="the window is 8,192 tokens"):
        await server.model("ollama").ask(tokens(12_000))
    assert not server.requests


async def test_a_server_that_cuts_the_prompt_all_the_same_fails_the_call():
    with ProviderServer(window=4096) as server, pytest.raises(BadRequest, match="the prompt was cut"):
        await server.model("ollama", extra_body={"truncate": True}).ask(tokens(12_000))


async def test_a_prompt_that_fills_the_whole_window_was_cut_however_slightly(server):
    line = b'{"message": {"content": "fine"}, "done": true, "prompt_eval_count": 131072}\n'
    server.play(Raw(line, content_type="application/x-ndjson"))
    with pytest.raises(BadRequest, match="the prompt was cut"):
        await server.model("ollama").ask(tokens(1000))


def test_a_review_needs_no_tuning_for_a_change_larger_than_the_window(project, monkeypatch):
    project.commit()
    lines = [f"val value{n} = compute(first, second, {n})" for n in range(900)]
    (project.root / "values.kt").write_text("\n".join(lines))
    with ProviderServer({"findings": []}, window=8192) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        result = project.run("review", "--model", "ollama:small", "--lenses", "correctness", "--no-cache")
    sent = "".join(request.text for request in server.requests)
    assert (result.status, server.refused, server.loads) == (0, [], [8192])
    assert all(line in sent for line in lines)


async def test_a_size_that_does_not_fit_in_memory_is_not_kept(server):
    too_large = Fault(500, "model requires more system memory than is available")
    server.play(lambda request: too_large if request.body["options"]["num_ctx"] > 16_384 else "ok")
    model = server.model("ollama")
    with pytest.raises(Outage, match="more system memory"):
        await model.ask(tokens(50_000))
    assert (await model.ask("hi")).text == "ok"


async def test_the_users_options_are_added_to_ours_and_num_ctx_pins_the_size(server):
    model = server.model("ollama", extra_body={"keep_alive": "1h", "options": {"num_ctx": 2048, "top_k": 3}})
    await model.ask("hi", settings=Settings(temperature=0, max_tokens=9))
    body = server.requests[0].body
    assert body["options"] == {"num_ctx": 2048, "top_k": 3, "temperature": 0, "num_predict": 9}
    assert (body["keep_alive"], model_info(model).context_window) == ("1h", 2048)


async def test_only_a_thinking_model_is_told_how_to_think(server):
    for name in ("plain", "thinker"):
        for settings in (Settings(thinking=False), Settings(reasoning="low")):
            await server.model("ollama", name).ask("hi", settings=settings)
    assert [request.body.get("think") for request in server.requests] == [None, None, False, "low"]


async def test_any_schema_is_enforced_and_a_tools_nested_types_are_spelled_out(server):
    @tool
    def order(part: Part) -> None:
        """Order it."""

    server.play({"sizes": {"a": 1}})
    model = server.model("ollama")
    assert (await model.ask("hi", schema=Part)).value.sizes == {"a": 1}
    await model.ask("hi", tools=[order.spec])
    typed, with_tool = (request.body for request in server.requests)
    assert typed["format"] == Part.model_json_schema()
    assert "sizes" in with_tool["tools"][0]["function"]["parameters"]["properties"]["part"]["properties"]


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (Say("half", then="close"), "ended before its last event"),
        (Say("half", then="drop"), "connection broke"),
        (Say("half", then=Fault(500, "the runner stopped")), "the runner stopped"),
        (Fault(503, "server busy"), "server busy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_answer_that_does_not_end_is_an_outage(server, step, told):
    server.play(step)
    with pytest.raises(Outage, match=told):
        await server.model("ollama").ask("hi")


async def test_a_model_that_is_not_there_says_how_to_get_it(server):
    async with server.model("ollama", "not-pulled") as model:
        with pytest.raises(AuthenticationFailed, match="ollama pull not-pulled"):
            await model.ask("hi")


async def test_a_server_that_is_down_fails_the_call_and_not_the_entry():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        async with OllamaModel("m", base_url=f"http://127.0.0.1:{unanswered.getsockname()[1]}") as model:
            with pytest.raises(Outage, match="cannot reach the server"):
                await model.ask("hi")


@pytest.mark.parametrize(
    ("host", "url"),
    [("", "http://127.0.0.1:11434"), ("0.0.0.0:9", "http://127.0.0.1:9"), ("https://box/v1/", "https://box")],
)
def test_it_is_found_by_ollama_host_and_keeps_the_pauses_of_the_compatible_api(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert (
        model_info(OllamaModel("q")).identity == model_info(OpenAIModel("q", base_url=f"{url}/v1")).identity
    )
