"""Chat completions, by any function that takes the openai SDK's arguments. Peers import this too."""

from collections.abc import Awaitable, Callable
from typing import Any

from ..provider import TEXT
from ..stopwatch import Stopwatch
from ..workloads import MESSAGES, streamed


async def completions(
    create: Callable[..., Awaitable[Any]], model: str, stream: bool, count: int
) -> dict[str, float]:
    async def pieces() -> list[str]:
        usage = {"include_usage": True}
        chunks = await create(model=model, messages=MESSAGES, stream=True, stream_options=usage)
        return [chunk.choices[0].delta.content async for chunk in chunks if chunk.choices]

    if stream:
        return await streamed(pieces, count)
    for rounds in (2, count):
        watch = Stopwatch()
        for _ in range(rounds):
            assert (await create(model=model, messages=MESSAGES)).choices[0].message.content == TEXT
    return watch.per(count)
