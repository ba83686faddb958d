"""The values here are made up, and joined at run time so that no scanner takes them for real."""

import base64
import hashlib
import json

import pytest

from roster import Executor
from roster.review import Change, RuffModel
from roster.review._secrets import mask
from tests.review.repositories import new_files, repository  # noqa: F401
from tests.review.scripts import by_lens, diff_of, finding, found, reviewed, reviewer, text_of

pytestmark = pytest.mark.anyio

RANDOM = "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8bC0eF" * 3
TOKEN = "ghp_" + RANDOM[:36]
BODY = [base64.b64encode(hashlib.sha384(bytes([number])).digest()).decode() for number in range(70)]
KEY = "\n".join(
    ["-----BEGIN RSA " + "PRIVATE KEY-----", *BODY, "Zm9vYg==", "-----END RSA " + "PRIVATE KEY-----\n"]
)


@pytest.mark.parametrize(
    "secret",
    [
        TOKEN,
        "AKIA" + "Q3EGUI5XW7TRZ2LM",
        "github_pat_" + RANDOM[:60],
        "glpat-" + RANDOM[:20],
        "sk-ant-" + "api03-" + RANDOM,
        "sk-proj-" + RANDOM,
        "sk_live_" + RANDOM[:24],
        "xoxb-" + "1234567890-" + RANDOM[:24],
        "AIza" + RANDOM[:35],
        "npm_" + RANDOM[:36],
        "hf_" + RANDOM[:34],
    ],
    ids=lambda secret: secret[:7],
)
async def test_an_added_secret_blocks_and_reaches_no_model_report_or_cache(secret, tmp_path):
    executor = reviewer("a", by_lens("refuted"), roles=["reviewer", "verifier"])
    diff = new_files({"a.py": f'x = 1\nKEY = "{secret}"'})
    report = await reviewed(executor, diff=diff, lenses=["test"], cache=tmp_path)
    [result] = report.findings
    assert (result.line, result.lenses, result.blocking) == (2, ("secrets",), True)
    kept = [*map(text_of, executor.model.requests), *(path.read_text() for path in tmp_path.iterdir())]
    assert secret[-16:] not in "".join(kept) + json.dumps(report.to_json())


async def test_secrets_in_removed_lines_nearby_code_rules_and_the_message_are_masked_too(repository):
    old = f"near = '{TOKEN}'\n" + "pass\n" * 9 + f"gone = '{TOKEN}'\n"
    repository.commit({"a.py": old, ".roster/rules.md": f"Never use {TOKEN}."})
    repository.commit({"a.py": old.replace(f"gone = '{TOKEN}'", "gone = env()")}, f"Drop {TOKEN}")
    executor = reviewer("a")
    report = await reviewed(executor, diff=Change.from_git("HEAD", cwd=repository.root), lenses=["test"])
    prompt = text_of(executor.model.requests[0])
    assert (TOKEN in prompt, prompt.count("[masked GitHub token"), report.findings) == (False, 4, ())


@pytest.mark.parametrize("text", [KEY, json.dumps({"key": KEY}), KEY.replace("\n", '\\n"\n    "')])
async def test_a_private_key_is_one_finding_and_is_masked_whole(text):
    executor = reviewer("a")
    report = await reviewed(executor, diff=new_files({"key": text}), lenses=["test"])
    assert [each.title for each in report.findings] == ["Hard-coded secret: private key"]
    assert not any(line[2:] in text_of(executor.model.requests[0]) for line in (*BODY, "Zm9vYg=="))


async def test_a_hunk_in_the_middle_of_a_key_is_masked():
    executor = reviewer("a")
    await reviewed(executor, diff=diff_of(KEY, KEY.replace(BODY[30], BODY[0])), lenses=["test"])
    assert not any(line in text_of(executor.model.requests[0]) for line in BODY)


async def test_a_model_can_quote_a_masked_line_and_an_analyzer_cannot_unmask_it():
    line = f'os.system("curl -H {TOKEN} " + url)'
    diff = new_files({"src/app.py": f"import os, sys\nurl = sys.argv[1]\n{line}"})
    results = await found(finding(mask(line), "Shell injection"), diff=diff)
    assert [(each.line, each.blocking) for each in results] == [(3, True), (3, True)]
    report = await reviewed(Executor("ruff", RuffModel(), roles={"analyzer"}), diff=diff, lenses=["security"])
    assert len(report.findings) == 2
    assert TOKEN not in json.dumps(report.to_json())


async def test_dismissing_one_secret_does_not_dismiss_the_next_in_its_place():
    baseline = await reviewed(reviewer("a"), diff=new_files({"a.py": f"KEY = '{TOKEN}'"}))
    [result] = await found(diff=new_files({"a.py": f"KEY = '{TOKEN[:-1]}Q'"}), baseline=baseline)
    assert result.blocking


def test_a_password_in_a_url_is_masked():
    assert mask("postgres://app:s3cr3t-Pw@db/x") == "postgres://app:[masked password in a URL]@db/x"


@pytest.mark.parametrize(
    "code",
    [
        "task-0123456789012345678901234567890123456789",
        "url = f'postgres://{user}:{password}@{host}'",
        "redis://:$PASSWORD@host, https://user:password@host",
        f"sha256 = '{'0123456789abcdef' * 4}'\n{'0123456789abcdef' * 4}\n",
        "# -----BEGIN " + "PRIVATE KEY-----\nos.system(command)\n# -----END " + "PRIVATE KEY-----",
    ],
)
def test_code_that_only_resembles_a_secret_stays_in_sight(code):
    assert mask(code) == code
