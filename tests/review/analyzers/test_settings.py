import json
import sys

import pytest

from roster.models import CommandModel
from tests.review.analyzers.changes import blocks, committed, ruff_command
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
