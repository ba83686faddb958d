"""Against a real ``llama-server``. To opt in, set ROSTER_TEST_GGUF to a small chat model's file."""

import os
import socket
import subprocess
import time
import urllib.request
from typing import Literal

import pytest
from pydantic import BaseModel

from roster.models import AnthropicModel, AuthenticationFailed, BadOutput, BadRequest, OpenAIModel, Settings
from tests.support.needs import program

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif("ROSTER_TEST_GGUF" not in os.environ, reason="opt in with ROSTER_TEST_GGUF"),
]
KEY = "a-key-for-this-test"


class Sky(BaseModel):
    colour: Literal["blue", "green"]


@pytest.fixture(scope="module")
def url():
    binary = program("llama-server", install="micromamba install -c conda-forge 'llama.cpp=*=cpu*'")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads 1 --parallel 1 --ctx-size 1024 --api-key {KEY}"
    command = [binary, "--model", os.environ["ROSTER_TEST_GGUF"], *options.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not _is_up(f"http://127.0.0.1:{port}/health"):
                assert process.poll() is None, "llama-server did not start"
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _is_up(health):
    try:
        with urllib.request.urlopen(health):
            return True
    except OSError:
        return False


def model(provider, url, key=KEY):
    settings = Settings(max_tokens=64, max_tokens_cap=256, temperature=0)
    if provider == "openai":
        return OpenAIModel("local", base_url=f"{url}/v1", api_key=key, settings=settings)
    return AnthropicModel(
        "local", base_url=url, api_key=key, settings=settings, extra_body={"temperature": 0}
    )


async def test_a_reply_streams_with_usage(url, provider):
    async with model(provider, url).stream("What is the capital of France? Answer in one word.") as chunks:
        pieces = [chunk.text async for chunk in chunks]
    assert "".join(pieces) == chunks.reply.text and "Paris" in chunks.reply.text
    assert chunks.reply.usage.input_tokens > 10 and chunks.reply.usage.output_tokens >= len(pieces)


async def test_the_native_schema_is_enforced(url):
    settings = Settings(thinking=False, seed=1)
    reply = await model("openai", url).ask("What colour is the sky?", schema=Sky, settings=settings)
    assert isinstance(reply.value, Sky)


async def test_the_token_limit_doubles_and_a_cut_reply_is_an_error(url, provider):
    with pytest.raises(BadOutput, match="limit of 4 cut") as caught:
        await model(provider, url).ask(
            "Tell a long story.", settings=Settings(max_tokens=2, max_tokens_cap=4)
        )
    assert caught.value.usage.output_tokens == 6


async def test_an_overflowing_context_is_a_bad_request(url, provider):
    with pytest.raises(BadRequest, match="context"):
        await model(provider, url).ask("word " * 3000)


async def test_a_wrong_key_is_an_authentication_failure(url, provider):
    with pytest.raises(AuthenticationFailed):
        await model(provider, url, "wrong").ask("hi")
