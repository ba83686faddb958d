"""Ends an outage early, once the executor's health URL answers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import anyio

from ._ledger.commands import Resume

if TYPE_CHECKING:
    from ._core import Core
    from ._executor import Executor

_TIMEOUT = 5.0


async def watch_health(core: Core, executor: Executor, url: str) -> None:
    """Probe ``url`` while the executor is out for an outage, and at no other time."""

    def is_down() -> bool:
        offer = core.offer(executor.id)
        return offer is not None and "outage" in offer.standing.exclusions

    while True:
        while not is_down():
            await core.change()
        await anyio.sleep(executor.cooldown["probe"])
        if is_down() and await anyio.to_thread.run_sync(_answers, url, abandon_on_cancel=True) and is_down():
            core.desk.submit(Resume(executor.id, "its health URL answers", "outage"))
            await core.desk.flush()


def _answers(url: str) -> bool:
    import http.client
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT) as response:
            return bool(200 <= response.status < 300)
    except (OSError, ValueError, http.client.HTTPException):
        return False
