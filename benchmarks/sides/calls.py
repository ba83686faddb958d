"""Calls to the loopback provider: through a seat, and with the bare openai SDK."""

import json
from contextlib import AsyncExitStack

import anyio
from openai import AsyncOpenAI

from roster import Executor, open_roster
from roster.models import OpenAIModel

from ..workloads import BURST_MODELS, BURST_SLOTS, KEY, MESSAGES, PROMPT, at_once, streamed

_STREAM = {"messages": MESSAGES, "stream": True, "stream_options": {"include_usage": True}}


def _executor(model: str, url: str, slots: int) -> Executor:
    return Executor(model, OpenAIModel(model, base_url=url, api_key=KEY), roles="reviewer", slots=slots)


async def seat_stream(url: str, model: str, count: int) -> dict[str, float]:
    async def call() -> list[str]:
        async with roster.seat("reviewer").stream(PROMPT) as chunks:
            pieces = [chunk.text async for chunk in chunks]
        assert chunks.reply.usage.output_tokens == len(pieces)
        return pieces

    async with open_roster([_executor(model, url, 1)]) as roster:
        return await streamed(call, count)


async def sdk_stream(url: str, model: str, count: int) -> dict[str, float]:
    async def call() -> list[str]:
        async with await client.chat.completions.create(model=model, **_STREAM) as chunks:
            return [chunk.choices[0].delta.content async for chunk in chunks if chunk.choices]

    async with AsyncOpenAI(base_url=url, api_key=KEY) as client:
        return await streamed(call, count)


async def sdk_raw_stream(url: str, model: str, count: int) -> dict[str, float]:
    async def call() -> list[str]:
        async with client.chat.completions.with_streaming_response.create(model=model, **_STREAM) as response:
            events = [json.loads(line[6:]) async for line in response.iter_lines() if line[:7] == "data: {"]
        return [event["choices"][0]["delta"].get("content") for event in events if event["choices"]]

    async with AsyncOpenAI(base_url=url, api_key=KEY) as client:
        return await streamed(call, count)


async def seat_burst(url: str, count: int) -> dict[str, float]:
    async def call() -> str:
        return (await roster.seat("reviewer").ask(PROMPT)).text

    async with open_roster([_executor(model, url, BURST_SLOTS) for model in BURST_MODELS]) as roster:
        return await at_once(call, url, count)


async def queue_burst(url: str, count: int) -> dict[str, float]:
    """One queue of calls, and a task for each slot that takes the next."""
    jobs, queue = anyio.create_memory_object_stream[tuple[list[str], anyio.Event]](count)

    async def serve(client: AsyncOpenAI, model: str) -> None:
        async for answer, done in queue:
            completion = await client.chat.completions.create(model=model, messages=MESSAGES)
            answer.append(completion.choices[0].message.content)
            done.set()

    async def call() -> str:
        answer, done = [], anyio.Event()
        await jobs.send((answer, done))
        await done.wait()
        return answer[0]

    async with AsyncExitStack() as stack, anyio.create_task_group() as tasks:
        stack.enter_context(queue)
        for model in BURST_MODELS:
            client = await stack.enter_async_context(AsyncOpenAI(base_url=url, api_key=KEY))
            for _ in range(BURST_SLOTS):
                tasks.start_soon(serve, client, model)
        with jobs:
            return await at_once(call, url, count)
