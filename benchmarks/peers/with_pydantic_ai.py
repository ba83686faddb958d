"""A pydantic-ai agent that streams text, chunk by chunk."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from ..workloads import KEY, PROMPT, streamed


async def stream(url: str, model: str, count: int) -> dict[str, float]:
    async def call() -> list[str]:
        async with agent.run_stream(PROMPT) as result:
            return [piece async for piece in result.stream_text(delta=True, debounce_by=None)]

    async with Agent(OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key=KEY))) as agent:
        return await streamed(call, count)
