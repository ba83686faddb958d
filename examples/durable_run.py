"""A release agent that waits for approval between two processes. Its model is scripted: it needs no key.

    python examples/durable_run.py                          # builds, then waits
    roster runs show release --store sqlite:///runs.db
    roster runs approve release q1 --store sqlite:///runs.db
    python examples/durable_run.py                          # deploys, and does not build again

Kill it at any moment and start it again: it goes on from where it was.
"""

from contextlib import suppress

import anyio

from roster.models import Request, ToolCall, idempotency_key, tool
from roster.runs import RunConflict, RunError, RunEvent, open_runs
from roster.testing import ScriptedModel

STORE = "sqlite:///runs.db"


@tool(repeatable=True)
async def build(version: str) -> str:
    """Build the release."""
    print(f"[building {version}]")
    return f"app-{version}.tar.gz"


@tool(approval=True)
async def deploy(archive: str) -> str:
    """Deploy an archive to production."""
    print(f"[deploying {archive}, with the idempotency key {idempotency_key()}]")
    return "The release is live."


def script(request: Request) -> object:
    results = [message.text for message in request.messages if message.role == "tool"]
    if not results:
        return ["I will build it first.", ToolCall("1", "build", '{"version": "1.4"}')]
    if len(results) == 1:
        return ["Now the deployment.", ToolCall("2", "deploy", f'{{"archive": "{results[0]}"}}')]
    return results[-1]


def show(event: RunEvent) -> None:
    if event.type == "text_delta":
        print(event.text, end="", flush=True)
    elif event.type == "text_end":
        print()


async def main() -> None:
    model = ScriptedModel(script)  # a provider or `roster.seat("coder")` goes here
    async with open_runs(STORE) as runs:
        with suppress(RunError):  # it is there from the last time
            await runs.create("Ship version 1.4", id="release")
        while True:
            try:
                state = await runs.advance("release", model, tools=[build, deploy], budget=60, on_event=show)
            except RunConflict as conflict:
                await anyio.sleep(conflict.retry_after)
                continue
            if state.status not in ("running", "timed_out"):
                break
    print(f"The run is {state.status}.")
    for ask in state.pending:
        print(f"{ask.question} roster runs approve release {ask.id} --store {STORE}")


if __name__ == "__main__":
    anyio.run(main)
