"""A provider that fails for a while, and one that enforces a quota."""

import time
import uuid

from roster import Executor, RosterError, open_roster
from roster.models import ModelError, OpenAIModel
from roster.review import review

from ..workloads import KEY
from .quota import CALLERS, PROCESSES, RPM, TPM, Failing, keep_calling, serving, share_a_quota

DIFF = "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-limit = 1\n+limit = 2\n"


async def blip(milliseconds: int) -> dict[str, float]:
    """A review whose only provider fails at first. ``wall`` counts from the provider's return."""
    provider = Failing(milliseconds / 1000)
    async with serving(provider) as url:
        model = OpenAIModel("wait-0", base_url=url, api_key=KEY)
        async with open_roster([Executor("only", model, roles="reviewer", slots=4)]) as roster:
            report = await review(DIFF, roster)
            late = time.monotonic() - provider.back_at
    return {"wall": late, "failed": int(report.verdict != "pass")}


async def quota(store: str, count: int) -> dict[str, float]:
    # A new id for each sample, whose buckets are as full as the new provider's.
    return await share_a_quota("sides.providers:caller", count, store=store, id=uuid.uuid4().hex)


async def caller(url: str, store: str, id: str, count: int) -> dict[str, float]:
    model = OpenAIModel("limited", base_url=url, api_key=KEY)
    executor = Executor(id, model, roles="chat", slots=PROCESSES * CALLERS, rpm=RPM, tpm=TPM)
    async with open_roster([executor], store=store) as roster:
        return await keep_calling(lambda: roster.seat("chat").ask("Say ok"), count, (ModelError, RosterError))
