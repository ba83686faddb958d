"""Against a real ``ollama``. To opt in, set ROSTER_TEST_GGUF to a small chat model's file."""

import os
import socket
import subprocess
import time
from typing import Literal

import httpx2
import pytest
from pydantic import BaseModel

from roster.models import (
    AuthenticationFailed,
    BadOutput,
    BadRequest,
    OllamaModel,
    OpenAIModel,
    Settings,
    model_info,
)
from tests.support.needs import program

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif("ROSTER_TEST_GGUF" not in os.environ, reason="opt in with ROSTER_TEST_GGUF"),
]
DEFAULT_CONTEXT = 512
LONG = "The sky is blue and the grass is green. " * 120


class Sky(BaseModel):
    colour: Literal["blue", "green"]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("ollama")


@pytest.fixture(scope="module")
def url(home):
    binary = program("ollama", install="micromamba install -c conda-forge 'ollama=*=cpu*'")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    env["OLLAMA_CONTEXT_LENGTH"] = str(DEFAULT_CONTEXT)
    (home / "Modelfile").write_text(f"FROM {os.environ['ROSTER_TEST_GGUF']}\nPARAMETER num_thread 1\n")
    with (
        (home / "log").open("w") as log,
        subprocess.Popen([binary, "serve"], env=env, stdout=log, stderr=log) as server,
    ):
        try:
            while subprocess.run([binary, "list"], env=env, capture_output=True).returncode:
                assert server.poll() is None, "ollama did not start"
                time.sleep(0.1)
            subprocess.run([binary, "create", "small"], env=env, cwd=home, capture_output=True, check=True)
            yield f"http://{host}"
        finally:
            server.terminate()  # which also ends its runner


def model(url, name="small"):
    return OllamaModel(name, base_url=url, settings=Settings(max_tokens=64, max_tokens_cap=64, temperature=0))


async def test_a_reply_streams_with_usage(url):
    async with model(url).stream("What is the capital of France? Answer in one word.") as chunks:
        pieces = [chunk.text async for chunk in chunks]
    assert "".join(pieces) == chunks.reply.text and "Paris" in chunks.reply.text
    assert chunks.reply.usage.input_tokens > 10 and chunks.reply.usage.output_tokens >= len(pieces)


async def test_a_prompt_past_the_servers_default_is_read_whole_and_reloads_nothing(url, home):
    async with model(url) as entered:
        assert model_info(entered).context_window > DEFAULT_CONTEXT
        await entered.ask("What colour is the sky?", schema=Sky)
        loads = (home / "log").read_text().count("starting runner")
        reply = await entered.ask(f"{LONG}\nWhat colour is the sky?", schema=Sky)
    assert isinstance(reply.value, Sky) and reply.usage.input_tokens > 2 * DEFAULT_CONTEXT
    assert (home / "log").read_text().count("starting runner") == loads > 0
    [loaded] = httpx2.get(f"{url}/api/ps", trust_env=False).json()["models"]
    assert loaded["context_length"] >= reply.usage.input_tokens


async def test_a_prompt_past_the_models_window_is_refused(url):
    async with model(url) as entered:
        with pytest.raises(BadRequest, match="context length"):
            await entered.ask("word " * (model_info(entered).context_window + 100))


async def test_a_cut_reply_is_an_error(url):
    with pytest.raises(BadOutput, match="limit of 2 cut"):
        await model(url).ask("Tell a long story.", settings=Settings(max_tokens=2, max_tokens_cap=2))


async def test_a_model_that_is_not_there_says_how_to_get_it(url):
    with pytest.raises(AuthenticationFailed, match="ollama pull other"):
        await model(url, "other").ask("hi")


async def test_the_compatible_api_cuts_the_same_prompt_and_that_fails_the_call(url):
    compatible = OpenAIModel("small", base_url=f"{url}/v1", settings=Settings(max_tokens=8))
    with pytest.raises(BadRequest, match="the prompt was cut"):
        await compatible.ask(LONG * 2)
