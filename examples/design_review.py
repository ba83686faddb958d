"""Run your own lenses, two votes each and a judge over a design document.

python examples/design_review.py              scripted models and a sample text, so it needs no key
python examples/design_review.py DESIGN.md    your text, and the reviewers and judge of your roster.toml
"""

import sys
from pathlib import Path
from typing import Literal

import anyio
from pydantic import BaseModel

from roster import Executor, load_config, open_roster
from roster.review import Lens, render, run_lenses
from roster.testing import ScriptedModel

SAMPLE = """\
# Sending invoices
A nightly job reads every unsent invoice, mails it, and then marks it as sent.
If the job fails, the scheduler runs it again.
"""

LENSES = [
    Lens("failure", "Stop the system at each step. What is lost, repeated or left inconsistent?"),
    Lens("operations", "You are on call for this. What could you not see, stop or undo?"),
]
JUDGE = "Accept the design only if no concern needs it to change. Give the reason in one sentence."


class Concerns(BaseModel):
    concerns: list[str]


class Decision(BaseModel):
    reason: str
    decision: Literal["accept", "revise"]


def scripted_executors() -> list[Executor]:
    def concerns(request):
        if "failure" in request.messages[-1].text:
            return Concerns(concerns=["A crash between mailing and marking sends the invoice twice."])
        return Concerns(concerns=[])

    decision = Decision(reason="Mailing needs an idempotency key.", decision="revise")
    return [
        Executor("first", ScriptedModel(concerns), roles={"reviewer"}, slots=2),
        Executor("second", ScriptedModel(concerns), roles={"reviewer"}, slots=2),
        Executor("third", ScriptedModel(decision), roles={"judge"}),
    ]


async def main(path: str | None = None) -> int:
    text = Path(path).read_text(encoding="utf-8") if path else SAMPLE
    if not path:
        print("These models are scripted: they do not read the text.")
    async with open_roster(load_config().executors if path else scripted_executors()) as roster:
        result = await run_lenses(
            text,
            roster,
            lenses=LENSES,
            schema=Concerns,
            votes=2,
            split=True,
            judge=JUDGE,
            judge_schema=Decision,
        )
    print(render(result), end="")
    return 0 if result.complete else 3


if __name__ == "__main__":
    sys.exit(anyio.run(main, *sys.argv[1:2]))
