"""Draft, review and refine on a roster, streamed, with a reviewer that is not the writer.

The models are scripted, so this needs no key.
"""

import anyio

from roster import Executor, open_roster
from roster.models import goal
from roster.testing import ScriptedModel

executors = [
    Executor(
        "first", ScriptedModel("We sell things.", "We bake rye bread daily."), roles={"coder", "reviewer"}
    ),
    Executor("second", ScriptedModel("Say what is sold.", "APPROVED"), roles={"reviewer"}),
]


async def main() -> None:
    async with open_roster(executors) as roster:
        model = goal(roster.seat("coder"), roster.seat("reviewer"))
        async with model.stream("Write a slogan for the bakery.") as chunks:
            stage = None
            async for chunk in chunks:
                if chunk.stage != stage:
                    stage = chunk.stage
                    print(f"\n{stage}: ", end="")
                print(chunk.text, end="")
    print(f"\nsatisfied: {chunks.reply.satisfied}, independent: {chunks.reply.independent}")


if __name__ == "__main__":
    anyio.run(main)
