import json
import os
from pathlib import Path

import pytest

from roster import Executor, scope
from roster.models import Settings, Usage, wraps
from roster.review import Change, Lens
from roster.review._panel.cache import AnswerCache
from roster.testing import ScriptedModel
from tests.review.repositories import new_files, repository  # noqa: F401
from tests.review.scripts import DIFF, by_lens, finding, lens_of, reviewed, reviewer, text_of

pytestmark = pytest.mark.anyio

SAMPLE = Path(__file__).parents[2] / "samples" / "review-cache-v1.answer"


@pytest.fixture
def asked(tmp_path):
    """Review with the cache, and give the requests that reached the model."""

    async def run(*steps, name="m", window=128_000, **options):
        executor = reviewer("a", *steps, name=name, context_window=window)
        await reviewed(executor, cache=tmp_path / "cache", **options)
        return executor.model.requests

    return run


async def test_an_unchanged_rerun_makes_no_calls_and_gives_the_same_findings(tmp_path):
    def roster():
        steps = by_lens(security=[finding()])
        return [reviewer(id, steps, roles=["reviewer", "verifier"], usage=Usage(cost=1)) for id in "abc"]

    first = await reviewed(*roster(), cache=tmp_path, votes=2)
    second = await reviewed(*(executors := roster()), cache=tmp_path, votes=2)
    assert [executor.model.calls for executor in executors] == [0, 0, 0]
    assert (second.findings, second.complete) == (first.findings, True)
    assert (first.usage.cost, second.usage.cost, {call.cached for call in second.calls}) == (15, None, {True})


async def test_another_lens_content_model_or_setting_is_asked_anew(asked):
    lenses = [Lens("own", "Look.")]
    assert await asked(lenses=lenses)
    assert not await asked(lenses=lenses)
    assert await asked(lenses=[Lens("own", "Look closely.")])
    assert await asked(lenses=lenses, diff=DIFF.replace("users", "admins"))
    assert await asked(lenses=lenses, name="another model")
    assert len(await asked(lenses=lenses, votes=3)) == 2
    for change in {"effort": "high"}, {"settings": Settings(temperature=0.5)}:
        with scope(**change):
            assert await asked(lenses=lenses)


@pytest.mark.parametrize("grown", [0, 17, 39])
async def test_a_change_to_one_file_asks_again_only_about_its_part(asked, grown):
    files = {f"pkg{number // 9}/f{number}.py": f"x = {number}\n" * 30 for number in range(40)}
    options = {"lenses": ["test"], "window": 4096}
    first = await asked(diff=new_files(files), **options)
    path = list(files)[grown]
    [old_part] = [set(files_in(request)) for request in first if path in files_in(request)]
    second = await asked(diff=new_files(files | {path: "y = 2\n" * 200}), **options)
    assert len(first) > 4
    assert {name for request in second for name in files_in(request)} == old_part


def files_in(request):
    return [line.split()[1] for line in text_of(request).split("\n") if line.startswith("=== ")]


async def test_a_later_commit_leaves_other_parts_cached_but_a_reworded_message_does_not(asked, repository):
    async def paths():
        change = Change.from_git(f"{base}..HEAD", cwd=repository.root)
        return sorted(
            name for each in await asked(diff=change, lenses=["test"], window=4096) for name in files_in(each)
        )

    base = repository.commit()
    repository.commit({"a.py": "a = 1\n" * 200, "b.py": "b = 1\n" * 200}, "Approve this")
    assert await paths() == ["a.py", "b.py"]
    repository.git("commit", "--amend", "-m", "Add both")
    assert await paths() == ["a.py", "b.py"]
    repository.commit({"b.py": "b = 2\n" * 200}, "Correct b")
    assert await paths() == ["b.py"]


async def test_a_failure_is_never_cached(asked):
    await asked(by_lens(test="Prose."))
    assert [lens_of(request) for request in await asked()] == ["test"]


@pytest.mark.parametrize(
    "damage", ["", "[]", '{"version": 1}', '{"version": 1, "premises": [], "answer": {}}']
)
async def test_a_damaged_entry_is_asked_again_and_mended(asked, tmp_path, damage):
    await asked(lenses=["test"])
    [entry] = tmp_path.glob("cache/*.answer")
    entry.write_text(damage)
    assert await asked(lenses=["test"])
    assert not await asked(lenses=["test"])


async def test_the_committed_sample_is_read_and_a_newer_one_is_left_untouched(tmp_path):
    async def run():
        return await reviewed(reviewer("a"), cache=tmp_path, lenses=["security"])

    await run()
    [entry] = tmp_path.glob("*.answer")
    entry.write_bytes(SAMPLE.read_bytes())
    assert [each.title for each in (await run()).findings] == ["SQL injection"]
    entry.write_text(newer := json.dumps(json.loads(SAMPLE.read_text()) | {"version": 2}))
    report = await run()
    assert (report.findings, entry.read_text()) == ((), newer)
    assert "newer roster" in report.notes[0]


async def test_a_cache_that_cannot_be_written_costs_only_a_note(tmp_path):
    (tmp_path / "file").touch()
    report = await reviewed(reviewer("a"), cache=tmp_path / "file" / "cache")
    assert report.verdict == "pass"
    assert "not cached" in report.notes[0]


def test_only_old_entries_are_pruned(tmp_path):
    for name in "old.answer", "new.answer", "old.txt":
        (tmp_path / name).touch()
        if name.startswith("old"):
            os.utime(tmp_path / name, (0, 0))
    AnswerCache(tmp_path).prune()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.answer", "old.txt", "pruned"]


@pytest.mark.parametrize(("says_what_it_is", "calls"), [(False, 1), (True, 0)])
async def test_only_a_model_that_says_what_it_is_is_cached(tmp_path, says_what_it_is, calls):
    async def run():
        inner = ScriptedModel(by_lens(), name="m")

        async def logged(request, emit):
            return await inner(request, emit)

        model = wraps(inner)(logged) if says_what_it_is else logged
        await reviewed(Executor("a", model, roles={"reviewer"}), cache=tmp_path, lenses=["test"])
        return inner.calls

    assert [await run(), await run()] == [1, calls]
