"""What a further push costs with ``previous``: ``python -m benchmarks.pushes COMMIT [REPOSITORY]``.

The commit is reviewed as a pull request, with no cache, by a scripted model that finds nothing. Then each of
its files in turn gets one more line. The figures are the lenses' prompts, in estimated tokens.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio

from roster import Executor, open_roster
from roster._base.tokens import tokens_in
from roster.review import Change, Report, review
from roster.testing import ScriptedModel


async def reviewed(change: Change, previous: Report | None) -> tuple[Report, int]:
    tokens = []

    def answer(request):
        tokens.extend(tokens_in(message.text) for message in request.messages)
        return {"findings": []}

    executor = Executor("scripted", ScriptedModel(answer), roles={"reviewer"}, context_window=200_000)
    async with open_roster([executor]) as roster:
        report = await review(change, roster, previous=previous)
    assert report.complete
    return report, sum(tokens)


async def main(commit: str, repository: str = ".") -> None:
    with tempfile.TemporaryDirectory() as folder:
        git = ["git", "-C", folder, "-c", "user.name=roster", "-c", "user.email=roster@localhost"]
        subprocess.run(
            ["git", "clone", "--quiet", "--shared", "--no-checkout", repository, folder], check=True
        )

        def pushed(path: str | None) -> Change:
            subprocess.run([*git, "reset", "--quiet", "--hard", commit], check=True)
            if path:
                with Path(folder, path).open("a") as file:
                    file.write("# One more line.\n")
                subprocess.run([*git, "commit", "--quiet", "--all", "--message", "Add a line"], check=True)
            return Change.from_git(f"{commit}^...HEAD", cwd=folder)

        first, whole = await reviewed(pushed(None), None)
        print(
            f"{len(first.files)} files, {whole:,} tokens; a rerun: {(await reviewed(pushed(None), first))[1]}"
        )
        shares = []
        for file in (each for each in first.files if each.reviewed and each.status != "deleted"):
            shares.append((await reviewed(pushed(file.path), first))[1] / whole)
            print(f"{shares[-1]:6.1%}  {file.path}", flush=True)
        print(f"median {statistics.median(shares):.1%}, most {max(shares):.1%}")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
