"""Revisions and repositories are named as git names them, and advice on fetching works."""

import re
import shlex

import pytest

from roster.review import Change, DiffError
from tests.review.repositories import Repository, repository  # noqa: F401
from tests.review.scripts import reviewed, reviewer


def paths(change):
    return [file.path for file in change.files]


def test_a_revision_is_read_as_git_reads_it(repository):
    for name, message in {"a": "Start", "b": "Wait... then retry", "c": "Finish"}.items():
        repository.commit({name: name}, message)
    expected = {"HEAD^!": "c", "HEAD~^-": "b", ":/Start": "a", ":/Wait... then": "b", "main^{/Wait...}": "b"}
    expected |= {"HEAD^{/Start}..HEAD": "bc", "@": "c"}
    for revision, names in expected.items():
        assert paths(Change.from_git(revision, cwd=repository.root)) == list(names), revision
    with pytest.raises(DiffError, match="not a commit"):
        Change.from_git(":/Never said", cwd=repository.root)


def test_git_dir_and_work_tree_name_the_repository_but_not_for_a_folder_of_another(
    repository, tmp_path, monkeypatch
):
    repository.commit({"sub/a": "1\n"})
    repository.write({"sub/a": "2\n", "b": "1\n"})
    other = Repository(tmp_path / "other")
    other.write({"c": "1\n"})
    (repository.root / ".git").rename(tmp_path / "store")
    monkeypatch.chdir(repository.root / "sub")
    monkeypatch.setenv("GIT_DIR", "../../store")
    monkeypatch.setenv("GIT_WORK_TREE", "..")
    assert paths(Change.from_git()) == ["b", "sub/a"]
    assert paths(Change.from_git("HEAD")) == ["sub/a"]
    assert paths(Change.from_git(cwd=other.root)) == ["c"]


@pytest.mark.parametrize(
    "revision", ["origin/main...HEAD", "main..HEAD", "HEAD", "HEAD~..HEAD", "{base}..HEAD"]
)
def test_the_advice_for_a_shallow_clone_works_at_the_first_try(repository, tmp_path, revision):
    revision = revision.format(base=repository.commit({"a": "1\n"})[:9])
    repository.git("checkout", "-b", "topic")
    repository.commit({"b": "1\n"})
    repository.git("clone", "--depth=1", repository.root.as_uri(), str(clone := tmp_path / "clone"))
    with pytest.raises(DiffError, match="shallow clone") as raised:
        Change.from_git(revision, cwd=clone)
    repository.git("-C", str(clone), *shlex.split(re.search("`git (fetch.*?)`", str(raised.value))[1]))
    assert paths(Change.from_git(revision, cwd=clone)) == ["b"]


@pytest.mark.anyio
async def test_a_report_names_the_commits_that_there_are(repository):
    async def commits(change):
        report = await reviewed(reviewer("a"), diff=change, lenses=["correctness"])
        return report.base, report.head

    repository.write({"a.py": "a = 1\n"})
    assert await commits(Change.from_git(cwd=repository.root)) == (None, None)
    base, head = repository.commit(), repository.commit({"a.py": "a = 2\n"})
    assert await commits(Change.from_git("HEAD", cwd=repository.root)) == (base, head)
    repository.write({"a.py": "a = 3\n"})
    assert await commits(Change.from_git(cwd=repository.root)) == (head, None)
    assert await commits(Change.from_diff(repository.git("diff"), cwd=repository.root)) == (None, None)
