"""A request to an executor that does not speak its API."""

import json

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from roster import scope
from roster.clients._apis import APIS
from roster.clients._apis.translation import Translation
from roster.models import BadRequest, CommandModel, Reply, ToolCall, Usage, fallback, goal, retry
from roster.testing import ScriptedModel
from tests.clients.sdks import CITY, Chat, Messages, Responses, user
from tests.support.provider import Fault, Say

pytestmark = pytest.mark.anyio

OSLO, ROME = (ToolCall(f"call_{city}", "weather", json.dumps({"city": city})) for city in ("Oslo", "Rome"))


def said(request):
    return [(message.role, message.text) for message in request.messages]


@pytest.mark.parametrize("arguments", ['{"days": 30,}', "[30]", '{"days": 3'])
async def test_broken_arguments_never_become_a_call_with_none(streamed, serving, arguments):
    broken = Reply("", tool_calls=(ToolCall("1", "weather", arguments),))
    cut = Reply("Let me", tool_calls=broken.tool_calls, stop_reason="length")
    async with serving(a=ScriptedModel(broken, cut, ToolCall("1", "weather", ""))) as roster:
        caller = Messages(roster, streamed)
        with pytest.raises(anthropic.InternalServerError, match="'weather' with arguments that are not"):
            await caller.ask("Hi", tools=Messages.tools)
        assert (await caller.ask("Hi", tools=Messages.tools)).calls == []
        assert (await caller.ask("Hi", tools=Messages.tools)).calls == [("1", "weather", {})]


async def test_text_and_usage(api, streamed, serving):
    model = ScriptedModel("Héllo\n\nthere 🙂", usage=Usage(input_tokens=7, output_tokens=3))
    async with serving(a=model) as roster:
        caller = api(roster, streamed)
        answer = await caller.ask("Hi")
    assert (answer.text, answer.tokens) == ("Héllo\n\nthere 🙂", (7, 3))
    assert said(model.requests[0]) == [("system", "Be brief"), ("user", "Hi")]
    assert "Roster-Omitted" not in caller.headers


async def test_a_system_prompt_alone_is_a_question_for_claude_too(serving, server):
    async with serving(claude=server.model("anthropic")) as roster:
        await Chat(roster).ask({"role": "developer", "content": "Write a haiku"})
    assert server.requests[0].text == "Be brief\nWrite a haiku"


async def test_a_turn_of_parallel_tools_goes_out_and_comes_back(api, streamed, serving):
    model = ScriptedModel(["Looking.", OSLO, ROME], "Cold and warm.")
    async with serving(a=model) as roster:
        caller = api(roster, streamed)
        first = await caller.ask("Weather?", tools=api.tools)
        assert first.calls == [(f"call_{city}", "weather", {"city": city}) for city in ("Oslo", "Rome")]
        results = caller.result("call_Oslo", "cold"), caller.result("call_Rome", "warm")
        assert (await caller.ask("Weather?", *first.turn, *results, tools=api.tools)).text == "Cold and warm."
    _, _, turn, cold, warm = (request := model.requests[1]).messages
    assert (turn.text, turn.tool_calls) == ("Looking.", (OSLO, ROME))
    assert [(each.tool_call_id, each.text) for each in (cold, warm)] == [(OSLO.id, "cold"), (ROME.id, "warm")]
    assert [(tool.name, tool.description, tool.parameters) for tool in request.tools] == [
        ("weather", "Look", CITY)
    ]


@pytest.mark.parametrize("choice", ["required", "named"])
async def test_a_tool_that_must_be_called_is_asked_for_again(api, streamed, serving, choice):
    model = ScriptedModel("I would rather talk.", OSLO)
    async with serving(a=model) as roster:
        answer = await api(roster, streamed).ask(tools=api.tools, tool_choice=getattr(api, choice))
    assert (answer.text, len(answer.calls), model.calls) == ("", 1, 2)


async def test_a_caller_who_allows_one_call_gets_one(api, serving):
    async with serving(a=ScriptedModel([OSLO, ROME])) as roster:
        assert len((await api(roster).ask(tools=api.tools, **api.one_call)).calls) == 1


async def test_a_schema_reaches_the_model_and_the_answer_is_bare_json(api, streamed, serving):
    model = ScriptedModel("No idea.", {"city": 7}, 'Here:\n```json\n{"city": "Oslo"}\n```')
    async with serving(a=model) as roster:
        assert json.loads((await api(roster, streamed).ask(**api.schema)).text) == {"city": "Oslo"}
    assert model.requests[0].schema.model_json_schema() == CITY
    assert "at $.city, 7 is not of type 'string'" in model.requests[2].messages[-1].text


@pytest.mark.parametrize("provider", ["anthropic", "responses"])
@pytest.mark.parametrize(
    ("schema", "omitted"),
    [
        (None, None),
        ({"type": "object", "properties": {"a": True}}, None),
        ({"type": "object", "properties": {"a": {"type": "object"}}}, None),
        ({"type": "object", "properties": {"a": {"$ref": "#/absent", "title": "A"}}}, "strict"),
    ],
    ids=["any object", "any value", "an open object", "faulty"],
)
async def test_a_schema_with_no_strict_form_is_not_narrowed(provider, schema, omitted, serving, server):
    form = {"type": "json_schema", "json_schema": {"name": "any", "schema": schema, "strict": True}}
    server.play({"a": {"b": 1}})
    async with serving(a=server.model(provider)) as roster:
        answer = await (caller := Chat(roster)).ask(
            response_format=form if schema else {"type": "json_object"}
        )
    assert (json.loads(answer.text), caller.headers.get("Roster-Omitted")) == ({"a": {"b": 1}}, omitted)
    assert omitted or '"additionalProperties": false' not in json.dumps(server.requests[0].body)


async def test_a_schemas_reference_is_never_fetched(serving, server):
    form = {"type": "json_schema", "json_schema": {"name": "far", "schema": {"$ref": f"{server.url}/schema"}}}
    async with serving(a=ScriptedModel({"a": 1})) as roster:
        await (caller := Chat(roster)).ask(response_format=form)
    assert (server.connections, caller.headers["Roster-Omitted"]) == (0, "strict")


async def test_the_sdks_own_parsing(serving):
    class Place(BaseModel):
        city: str

    async with serving(a=ScriptedModel({"city": "Oslo"})) as roster:
        asked = {"model": "chat", "messages": [user("Where?")]}
        chat = await Chat(roster).resource.parse(**asked, response_format=Place)
        message = await Messages(roster).resource.parse(**asked, max_tokens=100, output_format=Place)
        response = await Responses(roster).resource.parse(model="chat", input="Where?", text_format=Place)
    assert (
        chat.choices[0].message.parsed
        == message.parsed_output
        == response.output_parsed
        == Place(city="Oslo")
    )


async def test_a_reply_that_the_callers_limit_cuts_is_an_answer_and_so_is_a_refusal(api, streamed, serving):
    model = ScriptedModel(Reply("Once upon", stop_reason="length"), Reply("No.", stop_reason="refusal"))
    async with serving(a=model) as roster:
        cut = await api(roster, streamed).ask(**{api.limit: 20})
        refused = await api(roster, streamed).ask()
    assert (cut.text, cut.stop, refused.text, refused.stop) == ("Once upon", api.cut, "No.", api.refused)
    assert model.requests[0].settings.max_tokens == 20


async def test_settings_carry_over_and_what_does_not_is_named(serving):
    options = {"temperature": 0.5, "seed": 7, "reasoning_effort": "high", "user": "u1", "n": 1, "stop": None}
    async with serving(a=(model := ScriptedModel())) as roster:
        await (caller := Chat(roster)).ask(**options)
    settings = model.requests[0].settings
    assert (settings.temperature, settings.seed, settings.reasoning) == (0.5, 7, "high")
    assert caller.headers["Roster-Omitted"] == "user"


@pytest.mark.parametrize(
    ("provider", "name", "options", "steps", "omitted"),
    [
        ("anthropic", "claude-opus-5", {}, [], "seed, temperature"),
        ("anthropic", "claude-haiku-4-5", {}, [], "reasoning_effort, seed, temperature"),
        ("responses", "gpt-6.1", {}, [], "seed, temperature"),
        ("responses", "gpt-4o", {}, [], "reasoning_effort, seed"),
        ("responses", "local", {}, [Fault(400, "temperature is not supported")], "seed, temperature"),
        ("responses", "local", {"extra_body": {"temperature": 1}}, [], "seed, temperature"),
        ("ollama", "plain", {}, [], "reasoning_effort"),
        ("ollama", "thinker", {}, [], None),
    ],
)
async def test_a_setting_that_a_provider_is_not_sent_is_named(
    provider, name, options, steps, omitted, streamed, serving, server
):
    server.play(*steps, "ok")
    async with serving(a=retry(server.model(provider, name, **options))) as roster:
        await (caller := Chat(roster, streamed)).ask(temperature=0, seed=7, reasoning_effort="high")
    assert caller.headers.get("Roster-Omitted") == omitted


async def test_thinking_that_cannot_be_turned_off_is_named(serving, server):
    for name, omitted in (("gpt-6.1", None), ("gpt-4o", None), ("gpt-6.2-sol", "thinking")):
        async with serving(a=server.model("responses", name)) as roster:
            await (caller := Messages(roster)).ask(thinking={"type": "disabled"})
        assert caller.headers.get("Roster-Omitted") == omitted


async def test_what_an_executor_that_failed_left_out_is_not_named(serving, server):
    server.play(Say(then=Fault(402)))
    async with serving(a=server.model("anthropic"), b=ScriptedModel()) as roster:
        await (caller := Chat(roster)).ask(temperature=0)
    assert caller.headers["Roster-Executor"] == "b" and "Roster-Omitted" not in caller.headers


async def test_a_program_is_sent_no_tools_and_its_caller_learns_that_it_takes_no_settings(serving):
    async with serving(program=retry(CommandModel(["cat"])), model=ScriptedModel(OSLO)) as roster:
        await (caller := Chat(roster)).ask(temperature=0, max_tokens=5)
        assert caller.headers["Roster-Omitted"] == "max_tokens, temperature"
        assert (await caller.ask(tools=Chat.tools)).calls
        await roster.remove("model")
        with pytest.raises(Chat.sdk.BadRequestError, match="takes a caller's tools"):
            await caller.ask(tools=Chat.tools)


@pytest.mark.parametrize(
    ("api", "turns", "options", "named"),
    [
        *((api, [user([api.image])], {}, r"\[0\]\.type") for api in (Chat, Responses, Messages)),
        *((api, [], {"extra_body": {"novelty": False}}, "novelty") for api in (Chat, Responses, Messages)),
        (Chat, [], {"n": 2}, ": n"),
        (Chat, [], {"stop": ["END"]}, "stop"),
        (Chat, [], {"tool_choice": "required"}, "tool_choice"),
        (Chat, [], {"temperature": "hot"}, "temperature"),
        (Chat, [user("Hi") | {"audio": {"id": "1"}}], {}, r"messages\[1\]\.audio"),
        (Responses, [], {"previous_response_id": "resp_1"}, "previous_response_id"),
        (Responses, [], {"tools": [{"type": "web_search"}]}, r"tools\[0\]\.type"),
        (Messages, [], {"tools": [{"type": "bash_20250124", "name": "bash"}]}, r"tools\[0\]\.type"),
        (Messages, ["Hi", {"role": "assistant", "content": "{"}], {}, r"messages\[-1\]"),
        (Messages, [], {"tool_choice": {"type": "tool", "name": "absent"}}, r"tool_choice\.name"),
    ],
)
async def test_what_cannot_be_translated_is_refused_by_name(api, turns, options, named, serving):
    async with serving(a=(model := ScriptedModel())) as roster:
        with pytest.raises(api.sdk.BadRequestError, match=f"cannot be translated.*{named}"):
            await api(roster).ask(*turns, **options)
    assert model.calls == 0


@pytest.mark.parametrize("api", [Chat, Responses])
async def test_signed_thinking_goes_back_though_the_callers_api_has_no_place_for_it(
    api, streamed, serving, server
):
    server.play(Say(reasoning="Hmm.", calls=[("toolu_1", "weather", {"city": "Oslo"})]), "Cold.")
    async with serving(claude=server.model("anthropic")) as roster:
        first = await api(roster, streamed).ask("Weather?", tools=api.tools)
        caller = api(roster, streamed)
        await caller.ask("Weather?", *first.turn, caller.result("toolu_1", "cold"), tools=api.tools)
    thought, call = server.requests[1].body["messages"][1]["content"]
    assert (thought["thinking"], bool(thought["signature"]), call["id"]) == ("Hmm.", True, "toolu_1")


async def test_kept_thinking_stays_with_its_tenant_and_its_call(serving):
    model = ScriptedModel(Reply(tool_calls=(OSLO,), provider_data={"thought": "acme's"}), "Cold.")
    async with serving(a=model) as roster:
        caller = Chat(roster)
        with scope(tenant="acme"):
            (turn,) = (await caller.ask(tools=Chat.tools)).turn
        for tenant, arguments in (("acme", '{"city":"Oslo"}'), ("other", OSLO.arguments), ("acme", "{}")):
            turn.tool_calls[0].function.arguments = arguments
            with scope(tenant=tenant):
                await caller.ask("Hello", turn, caller.result(OSLO.id, "cold"))
    kept = [request.messages[2].provider_data for request in model.requests[1:]]
    assert kept == [{"thought": "acme's"}, None, None]


@pytest.mark.parametrize(
    "combined", [retry, lambda model: fallback(ScriptedModel(BadRequest()), retry(model))]
)
async def test_a_stream_comes_in_pieces_through_retry_and_fallback(combined, serving):
    async with serving(a=combined(ScriptedModel("One two"))) as roster:
        pieces = [chunk.choices[0].delta.content async for chunk in await Chat(roster).open_stream()]
    assert pieces == ["", "One ", "two", None]


async def test_a_stream_leaves_out_a_combinators_drafts(serving):
    model = goal(
        ScriptedModel("Draft.", "Final."), ScriptedModel("No.", "Yes."), satisfied=lambda r: "Y" in r.text
    )
    async with serving(a=model) as roster:
        assert (await Chat(roster, streamed=True).ask()).text == "Final."


NAMES = """messages input system content role type text name tools tool_choice function tool_calls user
assistant tool tool_use tool_result function_call max_tokens reasoning effort thinking json_schema format"""
WORDS = st.sampled_from(NAMES.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(WORDS, VALUES, max_size=4))
def test_any_body_is_read_and_a_field_of_no_api_is_always_an_obstacle(body):
    for api in APIS:
        before = json.dumps(body)
        assert "novelty" in Translation(body | {"novelty": 1}, api.read).obstacles
        assert json.dumps(body) == before
