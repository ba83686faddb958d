"""A request to an executor of its own API."""

import attrs
import openai
import pytest

from roster import ExecutorHandedOver, scope
from roster.models import CallFinished, Message, ToolCall, retry, tool_loop, wraps
from roster.testing import ScriptedModel
from tests.clients.sdks import CALLERS_KEY, Chat, Messages, Responses, user
from tests.support.provider import Fault, Say

pytestmark = pytest.mark.anyio


async def test_it_goes_whole_to_the_one_who_can_take_it_and_without_the_callers_key(
    api, streamed, serving, server
):
    server.play(Say("A cat.", usage=(30, 4, 0)))
    async with serving(blind=ScriptedModel(), seeing=server.model(api.provider, api_key="own-key")) as roster:
        caller = api(roster, streamed)
        answer = await caller.ask(
            user([api.image]), extra_body={"novelty": [1]}, extra_headers={"X-Proxy-Key": CALLERS_KEY}
        )
    (received,) = server.requests
    assert (answer.text, answer.tokens, caller.headers["Roster-Executor"]) == ("A cat.", (30, 4), "seeing")
    sent = caller.arguments("test-model", [user([api.image])]) | {"novelty": [1]}
    assert {name: received.body[name] for name in sent} == sent
    assert "own-key" in str(received.headers) and CALLERS_KEY not in f"{received} {roster.seen.events}"
    assert [(call.input_tokens, call.output_tokens) for call in roster.seen.of(CallFinished)] == [(30, 4)]


async def test_a_stream_that_did_not_ask_for_usage_is_charged_and_gets_no_empty_chunk(serving, server):
    async with serving(a=server.model("openai")) as roster:
        chunks = [chunk async for chunk in await Chat(roster).open_stream()]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "ok"
    assert roster.seen.of(CallFinished)[0].input_tokens == 10


async def test_a_beta_header_goes_on_or_is_named_as_omitted(serving, server):
    for model, omitted in ((server.model("anthropic"), None), (ScriptedModel(), "anthropic-beta")):
        async with serving(a=model) as roster:
            caller = Messages(roster)
            await caller.client.beta.messages.create(
                **caller.arguments("chat", [user("Hi")]), betas=["new-1"]
            )
        assert caller.headers.get("Roster-Omitted") == omitted
    assert server.requests[0].headers["anthropic-beta"] == "new-1"


async def test_a_failed_call_is_translated_for_the_next_executor(api, streamed, serving, server):
    server.play(Fault(402))
    async with serving(first=server.model(api.provider), second=ScriptedModel("From the second.")) as roster:
        caller = api(roster, streamed)
        assert (await caller.ask()).text == "From the second."
    assert caller.headers["Roster-Executor"] == roster.seen.of(ExecutorHandedOver)[0].successor == "second"


async def test_a_failed_call_that_cannot_be_translated_is_not_handed_to_another_api(api, serving, server):
    server.play(Fault(401, "wrong key"))
    async with serving(first=server.model(api.provider), second=(second := ScriptedModel())) as roster:
        with pytest.raises(api.sdk.AuthenticationError, match="wrong key"):
            await api(roster).ask(user([api.image]))
    assert (len(server.requests), second.calls) == (1, 0)


async def test_an_error_at_the_start_of_a_stream_is_handed_over(api, serving, server):
    server.play(Say(then=Fault(529)))
    async with serving(first=server.model(api.provider), second=ScriptedModel("From the second.")) as roster:
        assert (await api(roster, streamed=True).ask()).text == "From the second."


async def test_a_hold_that_has_moved_still_passes_it_whole(serving, server):
    server.play(Fault(402), "A cat.")
    async with serving(a=server.model("openai"), b=server.model("openai")) as roster, roster.hold("chat"):
        assert (await Chat(roster).ask(user([Chat.image]))).text == "A cat."
    assert server.requests[0].body == server.requests[1].body


async def test_something_that_the_caller_named_and_is_not_found_puts_no_executor_out(serving, server):
    server.play(Fault(404, "Item with id 'rs_1' not found."))
    async with serving(a=server.model("responses")) as roster:
        with pytest.raises(openai.NotFoundError, match="rs_1"):
            await Responses(roster).ask({"type": "item_reference", "id": "rs_1"})
        assert roster.available("chat")


async def test_what_a_wrapper_takes_out_of_the_prompt_is_not_sent(serving, server):
    @wraps(model := server.model("openai"))
    async def redacting(request, emit):
        return await model(attrs.evolve(request, messages=(Message("user", "[hidden]"),)), emit)

    async with serving(a=redacting) as roster:
        await Chat(roster).ask("A secret")
        with pytest.raises(openai.BadRequestError):
            await Chat(roster).ask("A secret", user([Chat.image]))
    assert [received.text for received in server.requests] == ["[hidden]"]


async def test_an_executor_with_tools_of_its_own_keeps_them(streamed, serving, server):
    def clock() -> str:
        """The time."""
        return "noon"

    server.play(Say(calls=[("call_1", "clock", {})]), "It is noon.")
    async with serving(a=tool_loop(server.model("openai"), [clock])) as roster:
        answer = await Chat(roster, streamed).ask()
    assert (answer.text, answer.calls) == ("It is noon.", [])


async def test_the_callers_tools_go_past_an_executor_with_tools_of_its_own(serving):
    def clock() -> str:
        """The time."""

    async with serving(a=retry(tool_loop(ScriptedModel(), [clock])), b=ScriptedModel("From b.")) as roster:
        assert (await Chat(roster).ask(tools=Chat.tools)).text == "From b."
        await roster.remove("b")
        with pytest.raises(openai.BadRequestError, match="a tool loop has only its own"):
            await Chat(roster).ask(tools=Chat.tools)


async def test_an_error_says_why_the_free_executors_were_passed_over(serving, server):
    async with serving(a=server.model("openai"), b=ScriptedModel()) as roster:
        with (
            scope(author="a"),
            pytest.raises(openai.InternalServerError, match="avoided; b cannot be sent stop"),
        ):
            await Chat(roster).ask(stop="END")


async def test_embeddings_go_only_to_an_executor_that_makes_them(serving, server):
    async with serving(a=ScriptedModel(), b=server.model("openai")) as roster:
        client = Chat(roster).client
        made = await client.embeddings.create(model="chat", input=["one", "two"], dimensions=3)
        assert len(made.data) == 2 and all(each.embedding for each in made.data)
        assert (server.requests[0].body["model"], server.requests[0].body["dimensions"]) == ("test-model", 3)
        assert roster.seen.of(CallFinished)[0].input_tokens == made.usage.prompt_tokens > 0
        await roster.remove("b")
        with pytest.raises(openai.BadRequestError, match="speaks the embeddings API"):
            await client.embeddings.create(model="chat", input="one")


async def test_the_vectors_of_two_models_are_never_mixed(serving, server):
    other = server.model("openai", "other")
    async with serving(a=server.model("openai"), b=server.model("openai"), c=other) as roster:
        client = Chat(roster).client
        with pytest.raises(openai.BadRequestError, match="other, test-model, whose vectors do not mix"):
            await client.embeddings.create(model="chat", input="one")
        await roster.remove("c")
        assert (await client.embeddings.create(model="chat", input="one")).data


@pytest.mark.parametrize(
    ("api", "name", "state"),
    [
        (Chat, "gemini-3-pro", []),
        (Chat, "deepseek-v4", []),
        (Messages, "claude-opus-5-5", [{"type": "thinking", "thinking": "Hmm.", "signature": "another's"}]),
        (Responses, "gpt-6.1", [{"type": "reasoning", "id": "rs_1", "encrypted_content": "another's"}]),
    ],
)
async def test_a_tool_turn_whose_state_the_provider_refuses_is_mended(
    api, name, state, streamed, serving, server
):
    async with serving(first=ScriptedModel(ToolCall("call_1", "weather", "{}"))) as roster:
        turn = (await api(roster).ask("Weather?", tools=api.tools)).turn
    (turn[0]["content"] if api is Messages else turn)[:0] = state
    server.play("Cold.")
    for picture in ([], [user([api.image])]):  # with which it cannot be translated
        async with serving(second=server.model(api.provider, name)) as roster:
            caller = api(roster, streamed)
            turns = "Weather?", *turn, caller.result("call_1", "cold"), *picture
            assert (await caller.ask(*turns, tools=api.tools)).text == "Cold."
        sent = server.requests[-1]
        assert "cold" in sent.text and ("AAAA" in str(sent.body)) == bool(picture)
        assert len(roster.seen.of(CallFinished)) == 1
        assert caller.headers.get("Roster-Omitted") == (state[0]["type"] if state else None)


async def test_a_providers_complaint_of_state_that_is_not_there_reaches_the_caller(api, serving, server):
    server.play(Fault(400, "item 'img_1' has a bad signature"))
    async with serving(a=server.model(api.provider)) as roster:
        with pytest.raises(api.sdk.BadRequestError, match="img_1"):
            await api(roster).ask(user([api.image]))
    assert len(server.requests) == 1


async def test_a_response_is_stored_only_if_the_caller_or_the_executor_asks(serving, server):
    def stores(got):
        is_lost = "previous_response_id" in got.body and server.requests[-2].body.get("store") is False
        return Fault(400, "Previous response with id 'resp_1' not found.") if is_lost else "ok"

    async def chain(roster, **first):
        await Responses(roster).ask(**first)
        return (await Responses(roster).ask(previous_response_id="resp_1")).text

    server.play(stores)
    async with serving(a=server.model("responses")) as roster:
        with pytest.raises(openai.BadRequestError, match="stored only if its request or extra_body has"):
            await chain(roster)
        assert await chain(roster, store=True) == "ok"
    async with serving(a=server.model("responses", extra_body={"store": True})) as roster:
        assert await chain(roster) == "ok"
