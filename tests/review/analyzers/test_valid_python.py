import pytest

from roster.review import Change
from tests.review.analyzers.changes import analyzed, blocks, committed
from tests.review.repositories import new_files, repository  # noqa: F401

pytestmark = pytest.mark.anyio


VALID = {
    "lazy.py": "lazy import decimal\nprint(decimal, frozendict(a=1), [*row for row in [[]]])",
    "gettext_.py": "import gettext\ngettext.install('a', names=['ngettext'])\nprint(_('a'), ngettext)",
    "builtin.py": "import builtins\nbuiltins.one = 1\nsetattr(builtins, 'two', 2)\nprint(one, two)",
    "global.py": "globals()['three'] = 3\nprint(three)",
    "updated.py": "globals().update(a=1)\nprint(a)",
    "looped.py": "for name in 'ab':\n    globals()[name] = 1\nprint(a)",
    "setup.py": "exec(open('version.py').read())\nprint(VERSION)",
    "enum_.py": "import enum\n@enum.global_enum\nclass Color(enum.Enum):\n    RED = 1\nprint(RED)",
    "compat.py": "from six import PY2\nif PY2:\n    text = unicode\nn = long if PY2 else int",
    "fallback.py": "PY2 = False\ntry:\n    import queue\nexcept ImportError:\n    text = unicode",
    "alias.py": "names = globals()\nnames['a'] = 1\nprint(a)",
    "lent.py": "from a import fill\nfill(globals())\nprint(a)",
    "tidy.py": "from a import A\ndef f(x: A):\n    return A\nf(1)\ndel A",
    "probe.py": "try:\n    count = xrange\nexcept Exception:\n    count = range",
    "asks.py": "if 'profile' in globals():\n    print(profile)",
    "previous.py": "for n in range(3):\n    if n:\n        print(last)\n    last = n",
    "shapes.py": "from jaxtyping import Array, Float\ndef f(é, x: Float[Array, 'batch']): ...",
    "checked.py": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    reveal_type(1)",
    "docs/conf.py": "print(tags)",
    "jupyter_server_config.py": "c.ServerApp.port = 1",
    "cells.py": "# %%\nimport asyncio\nawait asyncio.sleep(0)\ndisplay(get_ipython())",
    "job.py": "# Databricks notebook source\nprint(spark, dbutils)",
    "mypy_.py": "print(given)  # type: ignore[name-defined]",
    "pylint_.py": "# pylint: disable=undefined-variable\nprint(given)",
    "init.py": "class A(dict):\n    def __init__(self):\n        return super().__init__()",
    "units.py": "def f(quantity):\n    return '{:P}'.format(quantity)",
    "hebrew.py": "print('שלום\u200f')",
    "test_a.py": "import pytest\nwith pytest.raises(NameError):\n    missing",
    "test_b.py": "import pytest\nwith pytest.raises(TypeError):\n    1 < ''",
}
WRONG = {
    "other.py": "import builtins\nbuiltins.one = 1\nprint(won)",
    "comment.py": "# globals().update(a=1)\nprint(a)",
    "exec.py": "exec('a = 1', {})\nprint(a)",
    "compat.py": "import sys\nif sys.version_info > (3,):\n    print(misspelt)",
    "caught.py": "try:\n    print(misspelt)\nexcept Exception:\n    pass",
    "loop.py": "def f(rows):\n    for row in rows:\n        print(last)\n        last = row",
    "annotated.py": "def f(x: Path): ...",
    "deleted.py": "a = 1\ndel a\nprint(a)",
    "ported.py": "if input():\n    print(unicode)",
    "tags.py": "print(tags)",
    "await.py": "import asyncio\nawait asyncio.sleep(0)",
    "init.py": "class A:\n    def __init__(self):\n        return 1",
    "percent.py": "print('%y' % 1)",
    "test_a.py": "import pytest\nwith pytest.raises(ValueError):\n    misspelt()",
}


async def test_python_that_runs_as_it_is_meant_to_passes():
    report = await analyzed(new_files(VALID), lenses=["correctness", "security"])
    assert (blocks(report), report.verdict) == ([], "pass")


async def test_wrong_code_that_resembles_it_is_critical():
    report = await analyzed(new_files(WRONG), lenses=["correctness"])
    assert {each.path for each in report.blocking if each.severity == "critical"} == set(WRONG)


async def test_a_deleted_import_blocks_even_in_a_module_that_defines_names_as_it_runs(repository):
    rest = "globals().update(a=1)\nprint(a, os)\n"
    report = await committed(
        repository, {"a.py": f"import os\n{rest}"}, {"a.py": rest}, lenses=["correctness"]
    )
    assert [each.title for each in report.blocking] == ["Undefined name `os`"]


async def test_an_undefined_name_that_is_never_evaluated_is_a_warning():
    files = {
        "a.py": "from __future__ import annotations\ndef f(x: list[Path]): ...",
        "b.py": "def f():\n    x: Path = 1\n    return x",
        "c.pyi": "x: Path",
    }
    report = await analyzed(new_files(files), lenses=["correctness"])
    assert [each.severity for each in report.findings] == ["warning"] * 3


DECLARATIONS = [
    {"pyproject.toml": '[tool.ruff]\nbuiltins = ["_"]'},
    {"ruff.toml": 'builtins = ["_"]'.encode("utf-16")},
    {".ruff.toml": 'extend = "etc/base.toml"', "etc/base.toml": 'builtins = ["_"]'},
    {"ruff.toml": '[lint.per-file-ignores]\n"app/{a,b}.py" = ["F821"]'},
    {"ruff.toml": '[lint]\nselect = ["F"]\nignore = ["F82"]'},
    {"setup.cfg": "[flake8]\r\nbuiltins = N_,\r\n  _\r\n"},
    {".flake8": "[flake8]\nper-file-ignores =\n  other.py: E501\n  app/*.py: E1, F821\n"},
    {".pylintrc": "[VARIABLES]\nadditional-builtins=_"},
    {"pyproject.toml": '[tool.pylint.variables]\nadditional-builtins = ["_"]'},
    {"__builtins__.pyi": "def _(text: str) -> str: ..."},
]
NO_DECLARATIONS = [
    {"ruff.toml": 'builtins = ["N_"]'},
    {"ruff.toml": '[lint]\nselect = ["F821"]\nignore = ["F"]'},
    {"ruff.toml": '[lint.per-file-ignores]\n"!app/*" = ["F821"]'},
    {"ruff.toml": 'builtins = ["_"]', "app/ruff.toml": ""},
    {"other/ruff.toml": 'builtins = ["_"]'},
    {"ruff.toml": 'extend = "ruff.toml"'},
    {"ruff.toml": "lint = 1", "pyproject.toml": "[tool", "setup.cfg": "no section"},
]


async def test_the_builtins_and_ignores_of_the_base_count_in_each_tools_words(repository):
    projects = dict(enumerate(DECLARATIONS + NO_DECLARATIONS))
    base = {f"{number}/{path}": text for number, files in projects.items() for path, text in files.items()}
    head = {f"{number}/app/a.py": "print(_('Welcome'))\n" for number in projects}
    report = await committed(repository, base, head, lenses=["correctness"])
    blocked = sorted(int(each.path.split("/")[0]) for each in report.blocking)
    assert [projects[number] for number in blocked] == NO_DECLARATIONS


async def test_a_builtin_that_another_module_installs_is_defined(repository):
    base = {"main.py": "import gettext\ngettext.translation('shop').install()\n"}
    report = await committed(repository, base, {"a.py": "print(_('a'))\nprint(b)\n"}, lenses=["correctness"])
    assert blocks(report) == [("a.py", 2, "F821")]


@pytest.mark.parametrize("is_bare", [False, True])
async def test_a_change_cannot_turn_a_rule_off_for_itself(repository, is_bare):
    repository.commit({"ruff.toml": 'builtins = ["_"]\n', "a.py": "\n"})
    repository.write({"ruff.toml": 'builtins = ["_"]\nlint.ignore = ["F821"]\n', "a.py": "_(1)\nprint(b)\n"})
    root = repository.root
    change = Change.from_diff(repository.git("diff"), cwd=root) if is_bare else Change.from_git(cwd=root)
    assert blocks(await analyzed(change, lenses=["correctness"])) == [("a.py", 2, "F821")]
