"""LiteLLM, with its defaults but for the limit of calls at once that a row sets."""

import litellm

from ..sides.completions import completions
from ..stopwatch import Stopwatch
from ..workloads import BURST_MODELS, BURST_SLOTS, KEY, MESSAGES, at_once, streamed

litellm.telemetry = False
litellm.suppress_debug_info = True


def _deployment(model: str, url: str, **limits: int) -> dict:
    parameters = {"model": f"openai/{model}", "api_base": url, "api_key": KEY, **limits}
    return {"model_name": "reviewer", "litellm_params": parameters}


async def selection(url: str, executors: int, count: int) -> dict[str, float]:
    """The Router's choice of a deployment, which takes no slot and publishes nothing."""
    router = litellm.Router([_deployment(f"e{number}", url) for number in range(executors)])
    for rounds in (10, count):
        watch = Stopwatch()
        for _ in range(rounds):
            chosen = await router.async_get_available_deployment("reviewer", request_kwargs={})
            assert chosen["model_name"] == "reviewer"
    figures = watch.per(count)
    router.discard()
    return figures


async def stream(url: str, model: str, count: int) -> dict[str, float]:
    """A plain ``acompletion``, which is cheaper than one through the Router."""

    async def call() -> list[str]:
        chunks = await litellm.acompletion(
            f"openai/{model}",
            MESSAGES,
            api_base=url,
            api_key=KEY,
            stream=True,
            stream_options={"include_usage": True},
        )
        return [chunk.choices[0].delta.content async for chunk in chunks if chunk.choices]

    return await streamed(call, count)


async def burst(url: str, count: int) -> dict[str, float]:
    router = litellm.Router(
        [_deployment(model, url, max_parallel_requests=BURST_SLOTS) for model in BURST_MODELS]
    )

    async def call() -> str:
        return (await router.acompletion("reviewer", MESSAGES)).choices[0].message.content

    figures = await at_once(call, url, count, refusal=(litellm.RateLimitError,))
    router.discard()
    return figures


async def routed(url: str, stream: bool, count: int) -> dict[str, float]:
    router = litellm.Router([_deployment("stream", url)])
    figures = await completions(router.acompletion, "reviewer", stream, count)
    router.discard()
    return figures
