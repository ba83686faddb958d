"""Typed output, a check of your own, retries and a budget.

The model is scripted, so this needs no key. For a real one, use ``OpenAIModel`` or ``AnthropicModel``.
"""

import anyio
from pydantic import BaseModel

from roster import scope
from roster.events import EventBus
from roster.models import Budget, RateLimited, Reply, Usage, retry
from roster.testing import ScriptedModel


class Release(BaseModel):
    version: str
    changes: list[str]


def lists_changes(reply: Reply[Release]) -> str | None:
    return None if reply.value.changes else "List at least one change."


model = ScriptedModel(
    RateLimited("slow down", retry_after=0.05),
    "I would call it version 2.",
    {"version": "2.0", "changes": []},
    'Here it is:\n```json\n{"version": "2.0", "changes": ["Faster start-up"]}\n```',
    usage=Usage(input_tokens=120, output_tokens=30),
    name="scripted",
)


async def main() -> None:
    bus, budget = EventBus(), Budget(tokens=10_000)
    with bus.listen(print), scope(bus=bus, budget=budget, purpose="release notes"):
        reply = await retry(model).ask("Describe the release.", schema=Release, check=lists_changes)
    print(repr(reply.value))
    print(f"{budget.spent_tokens} tokens spent")


if __name__ == "__main__":
    anyio.run(main)
