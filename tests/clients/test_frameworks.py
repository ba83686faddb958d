"""A pydantic-ai agent that knows nothing of roster."""

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from roster import ExecutorLeased
from roster.models import ToolCall
from roster.testing import ScriptedModel
from tests.clients.sdks import Chat, Messages, Responses
from tests.support.provider import Fault, ProviderServer, Say

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    """pydantic-ai's agents run on asyncio alone."""
    return "asyncio"


def model_of(caller):
    if isinstance(caller, Messages):
        return AnthropicModel("chat", provider=AnthropicProvider(anthropic_client=caller.client))
    kind = OpenAIChatModel if isinstance(caller, Chat) else OpenAIResponsesModel
    return kind("chat", provider=OpenAIProvider(openai_client=caller.client))


async def run(agent, prompt, streamed):
    async def read(context, events):
        async for _ in events:
            pass

    return (await agent.run(prompt, event_stream_handler=read if streamed else None)).output


@pytest.mark.parametrize("own_first", [True, False], ids=["from its own API", "to its own API"])
async def test_it_fails_over_in_mid_conversation_and_its_tool_runs_once(
    api, streamed, own_first, serving, server
):
    providers = [api.provider, {Messages: "openai", Chat: "anthropic", Responses: "anthropic"}[api]]
    one, two = providers if own_first else reversed(providers)
    refunds = []

    def refund(order: int) -> str:
        """Refund an order."""
        refunds.append(order)
        return "refunded 12 euros"

    server.play(Say("On it.", reasoning="Hmm.", calls=[("call_1", "refund", {"order": 7})]), Fault(402))
    with ProviderServer("You have your money back.") as other:
        async with serving(first=server.model(one), second=other.model(two, "other-model")) as roster:
            agent = Agent(model_of(api(roster)), instructions="Be kind", tools=[refund])
            assert await run(agent, "Refund order 7", streamed) == "You have your money back."
    assert refunds == [7]
    assert [lease.executor for lease in roster.seen.of(ExecutorLeased)] == ["first", "first", "second"]
    (received,) = other.requests
    assert all(
        text in str(received.body) for text in ("Be kind", "Refund order 7", "call_1", "refunded 12 euros")
    )


async def test_its_typed_output_comes_from_any_executor(api, streamed, serving):
    class Place(BaseModel):
        city: str

    def answer(request):
        return ToolCall("1", request.tools[0].name, '{"city": "Oslo"}') if request.tools else {"city": "Oslo"}

    async with serving(a=ScriptedModel(answer)) as roster:
        assert await run(Agent(model_of(api(roster)), output_type=Place), "Where?", streamed) == Place(
            city="Oslo"
        )
