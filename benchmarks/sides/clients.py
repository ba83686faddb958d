"""The openai SDK's calls to the loopback provider: straight, and through a roster's ``http_client``."""

from openai import AsyncOpenAI

from roster import Executor, open_roster
from roster.clients import http_client
from roster.models import OpenAIModel

from ..workloads import KEY
from .completions import completions


async def straight(url: str, stream: bool, count: int) -> dict[str, float]:
    async with AsyncOpenAI(base_url=url, api_key=KEY) as client:
        return await completions(client.chat.completions.create, "stream", stream, count)


async def through_roster(url: str, stream: bool, count: int) -> dict[str, float]:
    executor = Executor("a", OpenAIModel("stream", base_url=url, api_key=KEY), roles="reviewer")
    async with (
        open_roster([executor]) as roster,
        AsyncOpenAI(http_client=http_client(roster), api_key=KEY) as client,
    ):
        return await completions(client.chat.completions.create, "reviewer", stream, count)
