import json
import sys

import pytest

from roster.models import CommandModel
from roster.review import Change
from tests.review.analyzers.changes import analyzed, blocks, committed, ruff_command
from tests.review.repositories import new_files, repository  # noqa: F401

pytestmark = pytest.mark.anyio


LISTS_THE_FOLDER = (
    "import json, pathlib, sys\n"
    "seen = {path.as_posix(): path.read_text() for path in pathlib.Path().rglob('*') if path.is_file()}\n"
    "json.dump(seen, open(sys.argv[1], 'w'))\n"
    "print(json.dumps({'runs': [{'results': []}]}))"
)


async def seen_by_a_command(repository, base, head):
    listing = repository.root.parent / "seen"
    await committed(repository, base, head, CommandModel([sys.executable, "-c", LISTS_THE_FOLDER, listing]))
    return json.loads(listing.read_text())


async def test_a_rule_that_the_base_turns_off_does_not_block_and_one_that_the_change_does_still_does(
    repository,
):
    settings = '[tool.ruff]\nfix = true\n[tool.ruff.lint]\nselect = ["F"]\nignore = [{}]\n'.format
    base = {"pyproject.toml": settings('"F821"')}
    head = {"pyproject.toml": settings('"F821", "F401"'), "src/a.py": "import os\nprint(b)\n"}
    report = await committed(repository, base, head, ruff_command(files=["*.py"]))
    assert blocks(report) == [("src/a.py", 1, "F401")]


async def test_a_command_gets_the_bases_settings_with_what_they_extend(repository):
    settings = {
        ".oxlintrc.json": '{"plugins": ["react"], "extends": ["./lint/shared.json"]}',
        "lint/shared.json": '{"rules": {"no-debugger": "off"}}',
        "web/.eslintrc.yml": "extends:\n  - eslint:recommended\nrules: {}\n",
        "go.mod": "module a\n",
    }
    head = {"web/a.js": "debugger\n", ".oxlintrc.json": "{}", "lint/shared.json": "{}"}
    seen = await seen_by_a_command(repository, settings | {"elsewhere/.oxlintrc.json": "{}"}, head)
    assert seen == settings | {"web/a.js": "debugger\n"}


async def test_settings_that_could_load_code_stay_away(repository):
    base = {
        "eslint.config.js": "export default []",
        ".oxlintrc.json": '{"jsPlugins": ["./a.js"]}',
        "web/.oxlintrc.json": '{"extends": ["../.oxlintrc.json"]}',
        "biome.json": '{"extends": ["./added-later.json"]}',
        ".eslintrc.json": '{"extends": "./a.js"}',
        ".pylintrc": "[MAIN]\ninit-hook=import a",
        ".flake8": "[flake8:local-plugins]\nextension = A = a:A",
        ".rubocop.yml": "<% load 'a.rb' %>",
        ".golangci.yml": "linters:\n  settings:\n    custom:\n      a: {path: a.so}",
        "pyproject.toml": '[build-system]\nbackend-path = ["."]',
    }
    assert list(await seen_by_a_command(repository, base, {"web/a.js": "1\n"})) == ["web/a.js"]


FINDS_SOMETHING_IN_EACH_FOLDER = LISTS_THE_FOLDER.replace(
    "json.dump(seen, open(sys.argv[1], 'w'))", "print(json.dumps(seen), file=open(sys.argv[1], 'a'))"
).replace("[]", "[{'locations': [{'physicalLocation': {'artifactLocation': {'uri': 'a.go'}}}]}]")


@pytest.mark.parametrize("source", ["commit", "applied diff", "diff"])
async def test_go_gets_each_side_of_the_whole_repository_but_for_what_is_withheld(repository, source):
    same = {"lib/b.go": "b\n", "lib/embedded.sql": "sql\n", "vendor/credentials/credentials.go": "c\n"}
    base = {"a.go": "old\n", "go.mod": "old\n", "go.sum": "old\n", "gone.go": "gone\n"}
    head = {"a.go": "new\n", "go.mod": "new\n", "go.sum": "new\n", "new.go": "added\n"}
    start = repository.commit(
        same | base | dict.fromkeys([".env", "id_rsa", "go.work", "eslint.config.js"], "no\n")
    )
    repository.commit(head | {"gone.go": None})
    change = Change.from_git("HEAD", cwd=repository.root)
    if source != "commit":
        diff = repository.git("diff", start)
        repository.git("checkout", start if source == "diff" else "HEAD")
        change = Change.from_diff(diff, cwd=repository.root)
    listing = repository.root.parent / "seen"
    tool = CommandModel([sys.executable, "-c", FINDS_SOMETHING_IN_EACH_FOLDER, listing], files=["*.go"])
    await analyzed(change, tool, ignore=["vendor"])
    assert list(map(json.loads, listing.read_text().splitlines())) == [same | head, same | base]


async def test_c_gets_the_headers(repository):
    base = {"include/a.h": "h\n", "b.c": "b\n"}
    assert sorted(await seen_by_a_command(repository, base, {"a.c": "a\n"})) == ["a.c", "include/a.h"]


async def test_golangci_lint_gets_a_cache_for_each_copy_unless_it_was_given_one(tmp_path):
    script = LISTS_THE_FOLDER.replace("dump(seen", "dump([os.getcwd(), os.environ['GOLANGCI_LINT_CACHE']]")
    argv = [sys.executable, "-c", f"import os\n{script}", tmp_path / "seen"]
    for env in ({}, {"GOLANGCI_LINT_CACHE": "mine"}):
        await analyzed(Change.from_diff(new_files({"a.go": "a\n"})), CommandModel(argv, env=env))
        copy, cache = json.loads((tmp_path / "seen").read_text())
        assert cache == "mine" if env else cache.startswith(copy)
