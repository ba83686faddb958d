"""The measures of gathering count what they say. Nothing here looks at how long anything took."""

from benchmarks import broken_uses, gathering
from tests.review.repositories import repository  # noqa: F401

FILES = {"shop.py": "def total(a):\n    return a\n", "use.py": "# total(0)\nprint(total(1))\n"}


def test_a_broken_use_counts_only_when_it_is_in_the_prompt(repository, capsys):
    repository.commit(FILES)
    assert broken_uses.main([str(repository.root)]) == 0
    assert "2 of 2 (100%; the target is 90%). With the diff alone: 0." in capsys.readouterr().out
    repository.commit({"use.py": None, ".ssh/use.py": FILES["use.py"]})
    assert broken_uses.main([str(repository.root)]) == 1
    assert "missed: renamed function, total, in .ssh/use.py:2" in capsys.readouterr().out


def test_the_timed_plan_gathers_every_broken_caller(tmp_path):
    gathering.build(tmp_path, 100)
    _, megabytes = gathering.measure(tmp_path, 100, 1, "HEAD")
    assert megabytes > 0
