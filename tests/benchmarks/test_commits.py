import pytest

from benchmarks.quality.commits import COLUMNS, measure
from tests.review.repositories import repository  # noqa: F401


@pytest.mark.anyio
async def test_the_last_commits_are_counted_as_complete_ordinary_and_blocked(repository):
    for files in ({"old.py": "b"}, {"a.py": "1", "README.md": "A."}, {"b.py": "print(b)"}, {"a.go": "a"}):
        repository.commit(files)
    counts = await measure(repository.root, 3)
    assert [counts[column] for column in COLUMNS] == [3, 2, 2, 2, 1]
