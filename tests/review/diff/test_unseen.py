"""A file whose text a diff does not hold is never taken for reviewed, and none vanishes."""

import json
import subprocess

import pytest

from roster.review import Change
from tests.review.context.prompts import KEY, change_of, page_of, prompt_for
from tests.review.repositories import new_files, repository  # noqa: F401
from tests.review.scripts import DIFF, reviewed, reviewer

pytestmark = pytest.mark.anyio

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 48213\n"
IMAGE = "iVBORw0KGgoAAAANSUhEUg" * 2800
RULE = "=" * 67


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def outcomes(change, **options):
    report = await reviewed(reviewer("a"), diff=change, lenses=["correctness"], **options)
    return {
        file.path: "reviewed"
        if file.reviewed
        else f"skipped: {file.reason}"
        if file.skipped
        else "unreviewed"
        for file in report.files
    }


def notebook(source, output=IMAGE):
    outputs = [{"output_type": "display_data", "data": {"image/png": output, "text/plain": ["<Figure>"]}}]
    return json.dumps({"cells": [{"cell_type": "code", "outputs": outputs, "source": [source]}]}, indent=1)


async def test_a_file_that_became_a_folder_is_unreviewed(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "app").write_text("old\n")
    (tmp_path / "b" / "app").mkdir(parents=True)
    (tmp_path / "b" / "app" / "main.py").write_text("new\n")
    diff = subprocess.run(["diff", "-ruN", "a", "b"], cwd=tmp_path, capture_output=True, env={}).stdout
    assert await outcomes(diff) == {"app": "unreviewed"}


@pytest.mark.parametrize(
    ("notice", "path", "outcome"),
    [
        ("Files a/run.py and b/run.py differ", "run.py", "unreviewed"),
        ("Symbolic links a/run and b/run differ", "run", "unreviewed"),
        ("Common subdirectories: a/lib and b/lib", "lib", "unreviewed"),
        ("Only in lib: run.py", "lib/run.py", "unreviewed"),
        ("Only in lib: logo.png", "lib/logo.png", "skipped: binary"),
        ("diff -r 1a2b3c run.py\nBinary file run.py has changed", "run.py", "unreviewed"),
        ("==== //depot/run.py#3 (binary) ====", "depot/run.py", "unreviewed"),
        (f"Index: run.py\n{RULE}\nCannot display: file marked as a binary type.", "run.py", "unreviewed"),
        (f"Index: run.py (deleted)\n{RULE}", "run.py", "unreviewed"),
    ],
)
async def test_a_file_that_a_tool_only_names_is_listed(notice, path, outcome):
    for diff in (f"{DIFF}{notice}\n", f"{DIFF}{notice}\n".replace("\n", "\r\n")):
        assert await outcomes(diff) == {"src/app.py": "reviewed", path: outcome}


@pytest.mark.parametrize("old", ["vendor/app.py", "notes.txt", "yarn.lock", "app.rb"])
async def test_a_file_that_a_rename_brings_into_view_is_reviewed_as_new(repository, old):
    change = change_of(repository, {old: "eval(input())\n"}, {old: None, "app.py": "eval(input())\n"})
    assert page_of("app.py", await prompt_for(change, ignore=["vendor/"])) == "1 + eval(input())\n"
    assert await outcomes(repository.git("show"), ignore=["vendor/"]) == {"app.py": "unreviewed"}


async def test_a_rename_of_reviewed_source_is_skipped(repository):
    change = change_of(repository, {"a.js": "run()\n"}, {"a.js": None, "b.ts": "run()\n"})
    assert await outcomes(change) == {"b.ts": "skipped: pure rename"}


async def test_in_git_lfs_an_image_is_skipped_and_source_is_unreviewed():
    diff = new_files({"logo.png": POINTER, "up.sql": POINTER, "run": POINTER + "rm -r data\n"})
    expected = {"logo.png": "skipped: stored in Git LFS", "up.sql": "unreviewed", "run": "reviewed"}
    assert await outcomes(diff) == expected


@pytest.mark.parametrize("source", ["commit", "diff", "bare"])
async def test_only_the_source_of_a_notebook_is_sent(repository, source):
    before, after = {"a.ipynb": notebook("plot(1)")}, {"a.ipynb": notebook("plot(2)", IMAGE[::-1])}
    change = change_of(repository, before, after, "diff" if source == "bare" else source)
    page = page_of("a.ipynb", await prompt_for(repository.git("diff") if source == "bare" else change))
    number = after["a.ipynb"].split("\n").index('    "plot(2)"') + 1
    assert f'{number} +     "plot(2)"' in page
    assert '-     "plot(1)"' in page
    assert len(page) < 500


async def test_a_notebook_whose_outputs_alone_change_is_skipped_unless_they_show_a_key(repository):
    change = change_of(repository, {"a.ipynb": notebook("f()")}, {"a.ipynb": notebook("f()", "other")})
    assert await outcomes(change) == {"a.ipynb": "skipped: notebook outputs only"}
    change = Change.from_git(repository.commit({"a.ipynb": notebook("f()", KEY)}), cwd=repository.root)
    report = await reviewed(reviewer("a"), diff=change, lenses=["correctness"])
    assert [finding.blocking for finding in report.findings] == [True]
