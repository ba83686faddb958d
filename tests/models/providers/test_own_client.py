"""``client=``: the user's own SDK client, as for Bedrock, Vertex and Azure."""

import anthropic
import openai
import pytest

from roster.models import AnthropicModel, AuthenticationFailed, OpenAIModel, Outage, RateLimited
from tests.support.provider import Fault, Say

pytestmark = pytest.mark.anyio
KEY = "hunter2-hunter2"
CLOUDS = {
    "bedrock": (
        lambda url: anthropic.AsyncAnthropicBedrock(base_url=url, api_key=KEY, aws_region="us-east-1"),
        "/model/m/invoke-with-response-stream",
    ),
    "vertex": (
        lambda url: anthropic.AsyncAnthropicVertex(
            base_url=url, access_token=KEY, region="r", project_id="p"
        ),
        "/projects/p/locations/r/publishers/anthropic/models/m:streamRawPredict",
    ),
    "azure": (
        lambda url: openai.AsyncAzureOpenAI(azure_endpoint=url, api_key=KEY, api_version="1"),
        "/openai/deployments/m/chat/completions?api-version=1",
    ),
    "proxy": (lambda url: anthropic.AsyncAnthropic(base_url=f"{url}/team", api_key=KEY), "/team/v1/messages"),
}


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_the_client_routes_and_signs_one_attempt_and_stays_the_users(server, cloud):
    make, path = CLOUDS[cloud]
    server.play(Say("a b", reasoning="hm"), Fault(503, f"down for {KEY}"))
    async with make(server.url) as client:
        kind = OpenAIModel if cloud == "azure" else AnthropicModel
        async with kind("m", client=client, headers={"x-team": "ours"}) as model:
            async with model.stream("hi") as chunks:
                assert [chunk.text async for chunk in chunks] == ["hm", "a ", "b"]
            with pytest.raises(Outage, match=r"down for \[hidden\]"):
                await model.ask("hi")
        assert not client.is_closed() and client.max_retries == 2
    first, _ = server.requests
    assert (first.path, first.headers["x-team"]) == (path, "ours") and KEY in str(first.headers)
    assert chunks.reply.usage.output_tokens == 5


async def test_an_exception_in_bedrocks_stream_is_classed(server):
    server.play(Say("half", then=Fault(message="Slow down.", type="throttlingException")))
    async with CLOUDS["bedrock"][0](server.url) as client:
        with pytest.raises(RateLimited, match="Slow down"):
            await AnthropicModel("m", client=client).ask("hi")


async def test_a_client_that_cannot_get_its_credentials_fails_the_call(server):
    def token():
        raise LookupError("not logged in")

    options = {"azure_endpoint": server.url, "azure_ad_token_provider": token, "api_version": "1"}
    async with openai.AsyncAzureOpenAI(**options) as client:
        with pytest.raises(AuthenticationFailed, match="not logged in"):
            await OpenAIModel("m", client=client).ask("hi")


def test_a_client_of_the_wrong_kind_is_refused_by_name(server):
    options = {"base_url": server.url, "api_key": KEY}
    for client in (openai.OpenAI(**options), anthropic.AsyncAnthropic(**options), "client"):
        with pytest.raises(TypeError, match="an async client of openai"):
            OpenAIModel("m", client=client)
    with pytest.raises(ValueError, match="give api_key and base_url to the client"):
        OpenAIModel("m", client=openai.AsyncOpenAI(**options), api_key=KEY)
