"""A subscriber that alerts on a self-review, and on a wait that has lasted 30 s.

    python examples/alerts.py

It follows `roster.bus`, which has this process's events only, so four workers do not post one alert four
times. The models are scripted, and the demonstration shortens the 30 s to half a second.
"""

import math
from functools import partial

import anyio

from roster import Executor, ExecutorLeased, LeaseAbandoned, LeaseWaiting, open_roster
from roster.events import Lagged
from roster.testing import ScriptedModel


async def watch(roster, alert, *, patience=30.0, task_status=anyio.TASK_STATUS_IGNORED):
    """A long wait is reported while it lasts, since the event that ends it may never come."""
    due = {}  # by lease: when to alert, and the event that announced the wait
    with roster.bus.subscribe(ExecutorLeased, LeaseWaiting, LeaseAbandoned) as events:
        task_status.started()
        while True:
            event = None
            # Cancelling a read loses no event.
            with anyio.CancelScope(deadline=next(iter(due.values()))[0] if due else math.inf):
                event = await anext(events)
            match event:
                case None:
                    _, waiting = due.pop(next(iter(due)))
                    # Its end may be among the events that are still unread, or were missed.
                    if any(waiter.lease == waiting.lease for waiter in roster.snapshot().waiters):
                        await alert(f"for {patience:g} s: {waiting}")
                case LeaseWaiting():
                    due[event.lease] = (anyio.current_time() + patience, event)
                case Lagged():
                    await alert(f"alerts may be missing: {event}")
                case ExecutorLeased(independent=False):
                    due.pop(event.lease, None)
                    await alert(f"self-review: {event}")
                case _:
                    due.pop(event.lease, None)


async def post(text):
    print(f"ALERT {text}")  # a pager or a chat webhook goes here


async def main():
    model = ScriptedModel("This reply is scripted.")
    async with (
        open_roster([Executor("scripted", model, roles={"coder", "reviewer"})]) as roster,
        anyio.create_task_group() as tasks,
    ):
        await tasks.start(partial(watch, patience=0.5), roster, post)

        async with roster.hold("coder", label="home"):  # there is nobody else to review it
            await roster.seat("reviewer").ask("Review the home page")

        await roster.exclude("scripted", reason="maintenance", seconds=1.5)
        await roster.seat("coder", label="checkout").ask("Write the checkout page")
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    anyio.run(main)
