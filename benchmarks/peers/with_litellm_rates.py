"""LiteLLM's Router under a quota. Each process gets an equal share, and retries as often as a seat does."""

import litellm
import openai

from ..sides.quota import PROCESSES, RPM, TPM, keep_calling, share_a_quota
from ..workloads import MESSAGES
from .with_litellm import _deployment


async def quota(count: int) -> dict[str, float]:
    return await share_a_quota("peers.with_litellm_rates:caller", count)


async def caller(url: str, count: int) -> dict[str, float]:
    router = litellm.Router(
        [_deployment("limited", url, rpm=RPM // PROCESSES, tpm=TPM // PROCESSES)],
        routing_strategy="usage-based-routing-v2",
        enable_pre_call_checks=True,
        num_retries=7,
    )

    async def call() -> None:
        options = {"stream": True, "stream_options": {"include_usage": True}}
        async for _ in await router.acompletion("reviewer", MESSAGES, **options):
            pass

    # The Router's own refusals are ValueErrors.
    figures = await keep_calling(call, count, (openai.OpenAIError, ValueError))
    router.discard()
    return figures
