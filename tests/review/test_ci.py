"""The pre-commit hooks, the action and the example workflows."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.review.forges.github import TOKEN, GitHub
from tests.review.repositories import repository  # noqa: F401
from tests.support.needs import program

ROOT = Path(__file__).parents[2]
ROSTER = str(Path(sys.executable).with_name("roster"))
WORKFLOWS = sorted((ROOT / "examples/workflows").glob("*.yml"))
PLACEHOLDER = "OWNER/roster@COMMIT"


def load(path):
    return yaml.safe_load((ROOT / path).read_text())


def test_the_workflows_pass_actionlint_against_the_real_action(repository):
    actionlint = program("actionlint", install="see https://github.com/rhysd/actionlint")
    repository.write({"roster/action.yml": (ROOT / "action.yml").read_text()})
    for path in WORKFLOWS:
        # As a local action, its inputs and outputs are checked too.
        repository.write(
            {f".github/workflows/{path.name}": path.read_text().replace(PLACEHOLDER, "./roster")}
        )
    done = subprocess.run([actionlint], cwd=repository.root, capture_output=True, text=True)
    assert (len(WORKFLOWS), done.returncode) == (3, 0), done.stdout + done.stderr


def test_no_script_has_an_expression_pasted_into_it():
    steps = [step for path in WORKFLOWS for step in load(path)["jobs"]["review"]["steps"]]
    scripts = [step["run"] for step in steps + load("action.yml")["runs"]["steps"] if "run" in step]
    assert scripts
    assert not [script for script in scripts if "${{" in script]


def test_the_workflow_for_forks_checks_out_only_its_own_branch():
    steps = load("examples/workflows/forks.yml")["jobs"]["review"]["steps"]
    [checkout] = [step for step in steps if step.get("uses", "").startswith("actions/checkout")]
    assert checkout["with"] == {"fetch-depth": 0, "persist-credentials": False}
    assert not [
        step for step in steps if re.search(r"checkout|switch|merge|apply|reset", step.get("run", ""))
    ]


@pytest.fixture
def action(repository, tmp_path):
    """Run the action's review step as a runner would, and return its result and its outputs."""
    bash = program("bash", install="install bash")
    [step] = [each for each in load("action.yml")["runs"]["steps"] if each.get("id") == "review"]

    def run(**variables):
        runner = {"RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": tmp_path / "out", "GITHUB_REF_NAME": "main"}
        runner |= {"GITHUB_STEP_SUMMARY": tmp_path / "summary", "ROSTER": ROSTER, "DEFAULT_BRANCH": "main"}
        env = os.environ | dict.fromkeys(step["env"], "") | runner | variables
        for name in ("out", "summary"):
            (tmp_path / name).write_text("")
        command = [bash, "-e", "-o", "pipefail", "-c", step["run"]]
        done = subprocess.run(command, cwd=repository.root, env=env, capture_output=True, text=True)
        return done, dict(line.split("=", 1) for line in (tmp_path / "out").read_text().splitlines())

    return run


def test_the_action_reviews_a_pull_request_that_is_not_checked_out(repository, action, tmp_path):
    base = repository.commit({"a.py": "x = 1\n"})
    head = repository.commit({"a.py": "x = y\n", "README.md": "Words\n"})
    repository.git("reset", "--hard", base)
    arguments = load("examples/workflows/static.yml")["jobs"]["review"]["steps"][-1]["with"]["args"]
    done, outputs = action(BASE=base, HEAD=head, ARGS=arguments)
    assert (done.returncode, outputs["verdict"]) == (1, "fail"), done.stderr
    assert "::error file=a.py,line=1," in done.stdout
    assert json.loads(Path(outputs["json"]).read_text())["complete"] is True
    assert json.loads(Path(outputs["sarif"]).read_text())["runs"][0]["results"]
    assert "Undefined name" in (tmp_path / "summary").read_text()


def test_the_action_reviews_all_of_a_first_push_and_fails_when_a_file_went_unreviewed(repository, action):
    repository.commit({"main.go": "package main\n"})
    done, outputs = action(BASE="0" * 40, HEAD=repository.commit({"a.py": "x = 1\n"}))
    assert (done.returncode, outputs["verdict"]) == (3, "incomplete"), done.stderr


def test_the_action_gives_no_verdict_for_a_review_that_could_not_start(repository, action):
    repository.commit()
    done, outputs = action(REVISION="no such $(branch)")
    assert (done.returncode, outputs) == (2, {})
    assert "no such $(branch)" in done.stderr


TRUSTED = '[executors.ruff]\nprovider = "ruff"\n'


def test_the_action_trusts_the_base_and_no_commit_of_the_change(repository, action):
    base = repository.commit({"roster.toml": TRUSTED})
    repository.commit({"roster.toml": f"{TRUSTED}slots = 3\n"})
    head = repository.commit({"a.py": "x = y\n"})
    done, outputs = action(BASE=base, HEAD=head)
    assert (done.returncode, outputs["verdict"]) == (1, "fail"), done.stderr
    done, _ = action(BASE=base, HEAD=head, REVISION=head)
    assert (done.returncode, "roster trust" in done.stderr) == (2, True)


def test_the_action_reviews_a_whole_branch_after_a_force_push(repository, action):
    repository.git("update-ref", "refs/remotes/origin/main", repository.commit())
    repository.commit({"a.py": "x = y\n"})
    done, outputs = action(BASE="1" * 40, HEAD=repository.commit(), GITHUB_REF_NAME="topic")
    assert (done.returncode, outputs["verdict"]) == (1, "fail"), done.stderr


@pytest.mark.parametrize(("can", "comments"), [({"pull-requests"}, 1), (set(), 0)])
def test_the_action_posts_where_it_can_and_writes_the_job_summary_once(
    repository, action, tmp_path, can, comments
):
    with GitHub(lambda *arguments: repository.git(*arguments).decode()) as github:
        github.base, github.head, github.can = (
            repository.commit(),
            repository.commit({"a.py": "x = y\n"}),
            can,
        )
        job = {"PULL_REQUEST": github.url, "ROSTER_GITHUB_TOKEN": TOKEN, "POST": "true"}
        done, outputs = action(BASE=github.base, HEAD=github.head, **job)
    assert (outputs["verdict"], len(github.comments), len(github.threads)) == ("fail", comments, comments)
    assert (done.stdout + done.stderr).count("::error ") == 1
    assert (tmp_path / "summary").read_text().count("## roster review") == 1


def test_the_gitlab_job_writes_code_quality_and_remembers_the_last_push(repository):
    job = load("examples/gitlab-ci.yml")["roster review"]
    env = os.environ | {"PATH": f"{Path(ROSTER).parent}{os.pathsep}{os.environ['PATH']}"}
    env["CI_MERGE_REQUEST_DIFF_BASE_SHA"] = repository.commit({"roster.toml": TRUSTED})
    env["CI_COMMIT_SHA"] = repository.commit({"a.py": "x = y\n"})
    for said in ("1 blocking.", "1 still open"):
        script = [program("bash", install="install bash"), "-e", "-c", "\n".join(job["script"])]
        done = subprocess.run(script, cwd=repository.root, env=env, capture_output=True, text=True)
        assert (done.returncode, said in done.stdout) == (1, True), done.stdout + done.stderr
    [issue] = json.loads((repository.root / job["artifacts"]["reports"]["codequality"]).read_text())
    assert issue["location"] == {"path": "a.py", "lines": {"begin": 1}}


def test_a_hook_reviews_the_range_that_pre_commit_is_given(repository):
    [entry, _] = [each["entry"] for each in load(".pre-commit-hooks.yaml")]
    ends = {
        "PRE_COMMIT_FROM_REF": repository.commit(),
        "PRE_COMMIT_TO_REF": repository.commit({"a.py": "y\n"}),
    }
    command = [ROSTER, *shlex.split(entry)[1:]]
    done = subprocess.run(command, cwd=repository.root, env=os.environ | ends, capture_output=True, text=True)
    assert (done.returncode, "a.py:1" in done.stdout) == (1, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("hook", "code", "status"),
    [
        ("roster-review-python", "x = 1\n", 0),
        ("roster-review-python", "x = y\n", 1),
        ("roster-review", "x = 1\n", 3),
    ],
)
def test_a_hook_judges_what_is_staged(repository, hook, code, status):
    [entry] = [each["entry"] for each in load(".pre-commit-hooks.yaml") if each["id"] == hook]
    repository.write({"pkg/a.py": code, "docs/main.go": "package main\n"})
    repository.git("add", "--all")
    repository.write({"pkg/a.py": "not staged"})
    done = subprocess.run(
        [ROSTER, *shlex.split(entry)[1:]], cwd=repository.root, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
