import pytest

from tests.review.analyzers.changes import analyzed, committed
from tests.review.repositories import new_files, repository  # noqa: F401

pytestmark = pytest.mark.anyio


async def test_a_commit_of_python_and_prose_is_complete_and_lists_the_prose_as_skipped(repository):
    head = {"a.py": "a = 1\n", "CHANGES.rst": "- Add a.\n", "NEWS": "A.\n", "docs/old.md": None}
    report = await committed(repository, {"docs/old.md": "Old.\n"}, head)
    assert report.verdict == "pass"
    assert [file.path for file in report.files if file.reviewed] == ["a.py"]
    assert ["secrets" in file.reason for file in report.files if file.skipped] == [True] * 3


async def test_skipped_prose_is_still_checked_for_secrets():
    report = await analyzed(new_files({"README.md": "token: ghp_" + "a1B2c3" * 6}))
    assert ([each.title for each in report.blocking], report.complete) == (
        ["Hard-coded secret: GitHub token"],
        True,
    )


async def test_what_only_looks_like_prose_is_unreviewed():
    paths = [
        "requirements/dev.txt",
        "test-requirements.txt",
        "CMakeLists.txt",
        "a.mdx",
        ".roster/rules.md",
        "a.go",
    ]
    report = await analyzed(new_files(dict.fromkeys(paths, "a")))
    assert [file.path for file in report.files if not (file.reviewed or file.skipped)] == paths


async def test_nothing_reads_a_deleted_python_file(repository):
    report = await committed(repository, {"a.py": "a = 1\n"}, {"a.py": None})
    assert (report.verdict, report.calls) == ("incomplete", ())
    assert report.files[0].reason.startswith("nothing read it")
