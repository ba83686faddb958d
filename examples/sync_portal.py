"""Synchronous code, such as a Django view or a Celery task, asking a roster through anyio's portal.

    python examples/sync_portal.py

One thread runs the roster for the whole process, and any other thread calls into it.
The model is scripted, so this runs offline.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal

from roster import Executor, ExecutorLeased, open_roster, scope
from roster.testing import ScriptedModel


class BlockingRoster:
    def __init__(self, portal, roster):
        self.portal = portal
        self.roster = roster

    def ask(self, role, prompt):
        """Block until the reply is there. The portal carries the calling thread's scope across."""
        return self.portal.call(self._ask, role, prompt)

    async def _ask(self, role, prompt):
        # Nothing can cancel a blocked thread, so its wait needs a limit.
        return await self.roster.seat(role, timeout=30).ask(prompt)


@contextmanager
def open_blocking_roster(executors, **options):
    """Enter this once in each worker process, after the fork: threads do not survive one."""
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(open_roster(executors, **options)) as roster,
    ):
        yield BlockingRoster(portal, roster)


def summarise(models, ticket):
    """The view, or the task."""
    with scope(label=f"ticket {ticket}", purpose="summary"):
        return models.ask("writer", f"Summarise ticket {ticket}").text


def main():
    model = ScriptedModel("This summary is scripted.", delay=0.05)
    with (
        open_blocking_roster([Executor("scripted", model, roles={"writer"}, slots=2)]) as models,
        models.roster.bus.listen(print, ExecutorLeased),
        ThreadPoolExecutor(6) as workers,
    ):
        summaries = list(workers.map(lambda ticket: summarise(models, ticket), range(1, 7)))
    print(f"{len(summaries)} summaries from 6 threads, at most {model.peak} at a time")


if __name__ == "__main__":
    main()
