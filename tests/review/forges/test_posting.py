"""``roster review --post``, against a loopback GitHub. The reviewer is a program that prints a script."""

import json
import os
import random
import re
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest
from markdown_it import MarkdownIt

from tests.review.forges.github import BOT, LOST, TOKEN, Answer, GitHub
from tests.review.scripts import CHECK, NEW, OLD, QUERY, finding
from tests.support import needs
from tests.support.project import project  # noqa: F401

SCHEMAS = Path(__file__).parent / "schemas"
SAMPLE = Path(__file__).parents[2] / "samples" / "pull-summary-v1.md"
FIXED = NEW.replace(QUERY, "rows = db.find(name)")
REMOVAL = finding(CHECK, "Anyone may refund", line=80)
BROKEN = Answer(502, b"<html>Bad gateway</html>")
SUMMARY, REVIEW, REPLY = r"POST .*/issues/7/comments", r"POST .*/reviews", r"POST .*/replies"


class Pull:
    def __init__(self, project, github, folder):
        self.project, self.github = project, github
        self._script, self._log = folder / "script.json", folder / "log"
        command = ["sh", "-c", 'env >> "$1"; cat "$0"', str(self._script), str(self._log)]
        project.write_user(
            f'[executors.script]\nprovider = "command"\ncommand = {json.dumps(command)}\n'
            'roles = ["reviewer"]\n[review]\nlenses = ["security"]\ncache = false\ncontext = "diff"\n'
        )
        github.base = self.push(OLD)

    def push(self, text, **others):
        for name, content in {"src/app.py": text, **others}.items():
            (self.project.root / name).parent.mkdir(exist_ok=True)
            (self.project.root / name).write_bytes(content.encode())
        self.github.head = self.project.commit()
        return self.github.head

    def review(self, *said, flags=None):
        self._script.write_text(json.dumps({"findings": said, "groups": []}))
        self._log.write_text("")
        self.github.exchanges.clear()
        return self.project.run("review", "--post", *(["--pr", self.github.url] if flags is None else flags))

    @property
    def reviewers_environment(self):
        return self._log.read_text()


@pytest.fixture
def waits(monkeypatch):
    """The seconds that posting would have slept."""
    waits = []
    monkeypatch.setattr("roster.review._forges.api.time", SimpleNamespace(sleep=waits.append, time=time.time))
    return waits


@pytest.fixture
def github(project, monkeypatch, waits):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    with GitHub(project.git) as server:
        yield server


@pytest.fixture
def pull(project, github, tmp_path):
    pull = Pull(project, github, tmp_path)
    pull.push(NEW)
    return pull


def places(github):
    return [(each["side"], each["line"]) for each in github.threads]


def test_one_review_has_the_findings_in_the_hunks_and_the_summary_has_the_others(pull, github):
    result = pull.review(
        finding(), REMOVAL, finding("step_20 = 20", "Far away", line=20, detail="Out of sight.")
    )
    assert (result.status, result.err.count("roster:")) == (1, 0)
    assert [(each["commit_id"], each["event"]) for each in github.reviews] == [(github.head, "COMMENT")]
    assert places(github) == [("RIGHT", 42), ("LEFT", 80)]
    assert all(text in github.summary for text in ("roster review: fail", "SQL injection", "Out of sight."))
    assert "Use a parameter." not in github.summary


def test_a_rerun_asks_no_model_posts_nothing_again_and_edits_the_summary_in_place(pull, github):
    for number in range(5):
        github.say("someone", f"Words {number}")
        github.say("someone", f"Words {number}", into=github.inline)
    pull.review(finding())
    assert pull.review().status == 1
    assert (pull.reviewers_environment, [each.method for each in github.writes]) == ("", ["PATCH"])
    assert "1 still open" in github.summary
    pull.review()
    assert github.writes == []


def test_a_later_push_adds_only_its_new_finding(pull, github):
    pull.review(finding())
    pull.push("import os\n" + NEW)
    pull.review(finding(title="SQL injection by name", line=43), REMOVAL)
    assert [len(each["comments"]) for each in github.reviews] == [1, 1]
    assert "1 new, 1 still open, 0 fixed" in github.summary


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_suggestion_replaces_whole_lines_and_applies_cleanly(pull, github, newline):
    text = OLD.replace("step_42 = 42", f"if name:\n    {QUERY}\n    print(rows)")
    pull.push(text.replace("\n", newline))
    pull.review(finding(f"{QUERY}\n    print(rows)", line=43, suggestion='rows = find("```")\n    log(rows)'))
    [comment] = github.threads
    [block] = [each for each in MarkdownIt().parse(comment["body"]) if each.info == "suggestion"]
    lines = text.splitlines(True)
    lines[comment["start_line"] - 1 : comment["line"]] = [block.content]
    assert "".join(lines) == OLD.replace("step_42 = 42", 'if name:\n    rows = find("```")\n    log(rows)')


def test_a_fix_that_runs_past_the_hunk_is_shown_and_not_suggested(pull, github):
    quote = "\n".join([QUERY, *(f"step_{n} = {n}" for n in range(43, 48))])
    pull.review(finding(quote, suggestion="rows = []"))
    assert places(github) == [("RIGHT", 42)]
    assert "```diff" in github.threads[0]["body"]
    assert "```suggestion" not in github.threads[0]["body"]


def test_a_fixed_findings_thread_is_resolved_and_one_that_comes_back_gets_another(pull, github):
    for number in range(3):
        github.say("someone", f"Words {number}", into=github.inline)
    pull.review(finding())
    pull.push(FIXED)
    assert pull.review().status == 0
    assert (github.resolved, len(github.inline)) == ({github.inline[3]["id"]}, 4)
    assert "### Fixed" in github.summary
    pull.push(NEW)
    pull.review(finding())
    pull.review()
    assert len(github.reviews) == 2


def test_a_thread_that_the_token_cannot_resolve_is_answered_once(pull, github):
    github.can.remove("contents")
    pull.review(finding())
    pull.push(FIXED)
    github.fail(REPLY, LOST)
    pull.review()
    pull.review()
    [thread, reply] = github.inline
    assert (reply["in_reply_to_id"], f"Closed in {github.head}" in reply["body"]) == (thread["id"], True)


def test_a_thread_that_a_person_resolved_is_not_posted_again_and_still_blocks(pull, github):
    pull.review(finding())
    github.resolved.add(github.threads[0]["id"])
    pull.push("import os\n" + NEW)
    assert (pull.review(finding(line=43)).status, len(github.inline)) == (1, 1)


def test_a_thread_that_could_not_be_closed_is_closed_by_the_next_run(pull, github):
    pull.review(finding())
    pull.push(FIXED)
    github.fail("resolveReviewThread", *[BROKEN] * 4)
    assert "left for the next run" in pull.review().err
    pull.review()
    assert len(github.resolved) == 1


def test_a_lost_answer_posts_nothing_twice(pull, github):
    github.fail(SUMMARY, LOST)
    github.fail(REVIEW, BROKEN, LOST)
    assert "roster:" not in pull.review(finding()).err
    assert (len(github.comments), len(github.reviews)) == (1, 1)


def test_a_run_that_dies_after_the_summary_is_completed_by_the_next(pull, github, monkeypatch):
    def die(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr("roster.review._forges.api.time.sleep", die)
    github.fail(REVIEW, BROKEN)
    assert (pull.review(finding()).status, github.reviews) == (1, [])
    assert (pull.review().status, len(github.comments), len(github.reviews)) == (1, 1, 1)


def test_a_deleted_summary_costs_a_full_review_and_no_second_comment(pull, github):
    pull.review(finding())
    github.comments.clear()
    pull.review(finding(title="Unescaped input"))
    pull.review()
    assert (len(github.comments), len(github.inline)) == (1, 1)
    pull.push(FIXED)
    pull.review()
    assert github.resolved == {github.threads[0]["id"]}


def test_a_given_report_and_the_summary_each_keep_what_the_other_missed(pull, github, tmp_path):
    last = tmp_path / "last.json"
    github.fail(SUMMARY, Answer(403, {"message": "No"}))
    pull.review(REMOVAL, flags=["--pr", github.url, "--output", f"json={last}"])
    pull.review(finding())
    pull.push("import os\n" + NEW)
    pull.review(flags=["--pr", github.url, "--previous", last])
    assert "0 new, 2 still open" in github.summary
    assert places(github) == [("RIGHT", 42), ("LEFT", 80)]


def test_a_refused_review_puts_its_findings_in_the_summary(pull, github):
    github.fail(
        REVIEW, Answer(422, {"message": "Unprocessable Entity", "errors": ["Line could not be resolved"]})
    )
    result = pull.review(finding())
    assert (result.status, "Line could not be resolved" in result.err) == (1, True)
    assert "Use a parameter." in github.summary


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [
        (Answer(429, {"message": "Slow down"}, {"retry-after": "7"}), 7),
        (Answer(403, {"message": "No"}, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1"}), 1),
        (Answer(403, {"message": "You have exceeded a secondary rate limit"}), 60),
    ],
)
def test_a_rate_limit_is_waited_out(pull, github, waits, limit, seconds):
    github.fail(REVIEW, limit)
    github.fail("viewer", Answer(200, {"errors": [{"type": "RATE_LIMITED"}]}, {"retry-after": "3"}))
    pull.review(finding())
    assert (waits, len(github.reviews)) == ([3, seconds], 1)


def test_a_limit_of_an_hour_is_said_and_not_waited_for(pull, github, waits):
    github.fail(SUMMARY, Answer(403, {"message": f"Not {TOKEN}"}, {"retry-after": "3600"}))
    result = pull.review(finding())
    assert (result.status, waits, "try again in 3,600 s" in result.err) == (1, [], True)
    assert TOKEN not in result.out + result.err


@pytest.mark.parametrize("when", ["GET .*/pulls/7/files", SUMMARY])
def test_nothing_is_posted_for_a_head_that_has_moved(pull, github, when):
    def push():
        pull.push(FIXED)
        return when == SUMMARY and Answer(429, {}, {"retry-after": "1"})

    github.fail(when, push)
    result = pull.review(finding())
    assert (result.status, github.writes) == (1, [])
    assert f"the head of the pull request is {github.head[:7]}" in result.err


def test_a_review_of_one_commit_does_not_speak_for_the_pull_request(pull, github):
    result = pull.review(flags=["--pr", github.url, pull.push(NEW, **{"b.py": "b = 1\n"})])
    assert (github.writes, "without src/app.py" in result.err) == ([], True)


def test_nor_does_a_review_of_the_last_commit_that_has_all_the_files(pull, github):
    pull.review(finding())
    result = pull.review(flags=["--pr", github.url, pull.push("import os\n" + NEW)])
    assert (github.writes, "only a part of the pull request" in result.err) == ([], True)


def test_a_head_that_moves_while_posting_stops_the_rest(pull, github):
    pull.review(finding())
    pull.push(FIXED)
    github.fail("reviewThreads", lambda: pull.push(NEW) and None)
    pull.review()
    assert (github.resolved, len(github.writes)) == (set(), 1)


def test_only_the_tokens_own_comments_are_believed(pull, github):
    pull.review(finding())
    for comment in (*github.comments, *github.inline):
        comment["user"] = {"login": BOT.removesuffix("[bot]")}
    github.say(None, github.comments[0]["body"])
    pull.review(finding())
    assert pull.reviewers_environment
    assert (len(github.comments), len(github.reviews)) == (3, 2)


def test_text_from_a_model_mentions_nobody_and_forges_no_marker(pull, github):
    pull.review()
    forged = github.summary.splitlines()[-1]
    text = f"@alice #12 ```\n<!-- roster:closed -->\n</details> [a](http://x)\n{forged}"
    pull.push(NEW.replace(QUERY, f"{QUERY}  # @bob ``` {forged}"))
    pull.review(
        finding(title=text, detail=text, suggestion=f"x\n```\n{text}"), finding(text, text, detail=text)
    )
    for body, markers in ((github.summary, 2), (github.threads[0]["body"], 1)):
        blocks = MarkdownIt().parse(body)
        assert sum(block.type == "html_block" for block in blocks) == markers
        for span in (span for block in blocks for span in block.children or ()):
            assert span.type in ("text", "code_inline", "strong_open", "strong_close")
            assert span.type == "code_inline" or not re.search(r"@\w|#\d", span.content)
    assert pull.review().status == 1


def test_a_flood_of_findings_fits_the_summary_and_is_not_forgotten_into_a_pass(pull, github):
    noise = random.Random(0).randbytes
    pull.push("".join(f"call_{n}()\n" for n in range(300)))
    said = [finding(f"call_{n}()", noise(20).hex(), line=n + 1, detail=noise(300).hex()) for n in range(300)]
    assert "roster:" not in pull.review(*said).err
    assert (len(github.threads), "too large to keep whole" in github.summary) == (50, True)
    assert (pull.review().status, len(github.reviews)) == (1, 1)
    assert pull.reviewers_environment


def test_the_sample_summary_is_carried_on(pull, github):
    github.say(BOT, SAMPLE.read_text().replace("\n", "\r\n"))
    assert (pull.review().status, places(github), len(github.comments)) == (1, [("RIGHT", 42)], 1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda body: body.replace("report v1 ", "report v1 AAAA"),
        lambda body: body.replace("report v1 ", "report v2 "),
        lambda body: body[:-40],
        lambda body: f"Before.\n{body}",
        lambda body: body[5:],
    ],
)
def test_a_damaged_summary_is_kept_and_gives_no_pass_until_it_is_deleted(pull, github, damage):
    pull.review(finding())
    github.comments[0]["body"] = damage(github.comments[0]["body"])
    result = pull.review()
    assert (result.status, github.writes, "is damaged" in result.out) == (3, [], True)
    assert "is damaged" in pull.review(flags=["--pr", github.url, "--dry-run"]).out
    github.comments.clear()
    result = pull.review()
    assert (result.status, "starts afresh" in github.summary) == (0, True)


def test_a_read_only_token_falls_back_to_annotations_and_the_job_summary(pull, github, monkeypatch, tmp_path):
    github.can.clear()
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    result = pull.review(finding(), flags=["--pr", github.url, "--format", "json"])
    assert (result.status, "::error file=src/app.py,line=42," in result.err) == (1, True)
    assert "pull-requests: write" in json.loads(result.out)["notes"][-1]
    assert "SQL injection" in (tmp_path / "summary").read_text()


@pytest.mark.parametrize(
    "faults",
    [
        [BROKEN] * 4,
        [Answer(404, {"message": "Not Found"})],
        [Answer(200, {"not": "a list"})],
    ],
)
def test_an_earlier_review_that_cannot_be_read_is_kept_and_gives_no_pass(pull, github, faults):
    pull.review(finding())
    github.fail("GET .*/issues/7/comments", *faults)
    result = pull.review()
    assert (result.status, github.writes, "could not be read" in result.out) == (3, [], True)


def test_the_token_follows_no_link_to_another_server(pull, github):
    with GitHub(pull.project.git) as other:
        github.fail("GET .*/issues/7/comments", Answer(200, [], {"link": f'<{other.url}>; rel="next"'}))
        assert ("on another server" in pull.review().out, other.exchanges) == (True, [])


def test_a_wrong_token_is_named_as_the_cause(pull, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "another")
    result = pull.review()
    assert (result.status, "/pull/7 cannot be read" in result.err, "401: Bad credentials" in result.err) == (
        2,
        True,
        True,
    )


def test_a_job_names_its_pull_request_and_its_trial_merge_is_reviewed_as_the_head(pull, github, monkeypatch):
    git, head = pull.project.git, github.head
    git("checkout", "--detach", github.base)
    github.base, github.head = pull.push("import os\n" * 9 + OLD), head
    git("merge", head)
    job = {
        "SERVER_URL": github.origin.replace("127.0.0.1", "localhost"),
        "API_URL": f"{github.origin}/api/v3",
    }
    job |= {"REPOSITORY": "Acme/Shop", "REF": "refs/pull/7/merge", "TOKEN": "of another program"}
    for name, value in job.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    monkeypatch.setenv("ROSTER_GITHUB_TOKEN", TOKEN)
    pull.review(finding(), flags=[f"{github.base}...HEAD"])
    assert places(github) == [("RIGHT", 42)]
    assert "PATH=" in pull.reviewers_environment
    assert TOKEN not in pull.reviewers_environment


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--post", "needs --pr URL"),
        ("--pr https://localhost:PORT/a/b/pull/1", "add that flag"),
        ("--post --pr https://localhost:PORT/a/b/pull/1 --staged", "needs the pull request's commits"),
        ("--post --pr https://localhost:PORT/a/b/pull/1", "needs a token"),
        ("--post --pr https://localhost:PORT/a/b/issues/1", "not the URL of a pull request"),
        ("--post --pr https://localhost:PORT/a/../pull/1", "not the URL of a pull request"),
        ("--post --pr http://127.1:PORT/a/b/pull/1", "in the clear"),
        ("--post --pr https://me:secret@localhost:PORT/a/b/pull/1", "no name or password"),
    ],
)
def test_bad_usage_is_refused_before_any_request(project, github, monkeypatch, flags, complaint):
    monkeypatch.delenv("GITHUB_TOKEN")
    result = project.run("review", *flags.replace("PORT", github.origin.rpartition(":")[2]).split())
    assert (result.status, complaint in result.err, "secret" in result.err) == (2, True, False)


def test_every_kind_of_request_is_valid_by_githubs_published_schemas(pull, github):
    node = needs.program("node", install="install Node.js")
    published = SCHEMAS / "node_modules/@octokit/openapi/generated"
    if not published.exists():
        needs.missing(f"GitHub's schemas are not installed: run `npm ci` in {os.path.relpath(SCHEMAS)}")
    pull.review(finding(f"{QUERY}\nstep_43 = 43", suggestion="rows = []"), REMOVAL)
    exchanges = list(github.exchanges)
    for text in (FIXED, OLD + "\n"):
        pull.push(text)
        pull.review()
        exchanges += github.exchanges
        github.can.discard("contents")

    graphql = [each for each in exchanges if each.path == "/api/graphql" and "errors" not in each.answer.body]
    asked = json.dumps([each.body | each.answer.body for each in graphql])
    done = subprocess.run([node, SCHEMAS / "check.js"], input=asked, capture_output=True, text=True)
    assert json.loads(done.stdout or "0") == [each.answer.body for each in graphql], done.stderr
    assert len({each.body["query"] for each in graphql}) == 3

    oldest_server = min(published.glob("ghes-*[0-9].json"))
    for description in (published / "api.github.com.json", oldest_server):
        api = json.loads(description.read_bytes())
        assert len({operation_of(each, api) for each in exchanges if each.path != "/api/graphql"}) == 8


def operation_of(exchange, api):
    """The name of the published operation, after checking the request and the fields that we are given."""

    def resolved(node):
        *_, kind, name = node.get("$ref", "//").split("/")
        return api["components"][kind][name] if kind else node

    path = exchange.path.removeprefix("/api/v3").replace("acme/shop", "{owner}/{repo}")
    [operation] = [
        methods[exchange.method.lower()]
        for template, methods in api["paths"].items()
        if re.sub(r"\{\w+_(?:number|id)\}", "N", template) == re.sub(r"\d+", "N", path)
    ]
    assert set(exchange.query) <= {resolved(each)["name"] for each in operation["parameters"]}
    if exchange.body:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        closed = json.loads(
            json.dumps(schema).replace('"properties":', '"additionalProperties": false, "properties":')
        )
        jsonschema.validate(exchange.body, closed, jsonschema.Draft4Validator)
    given = resolved(
        operation["responses"][str(exchange.answer.status)]["content"]["application/json"]["schema"]
    )
    for item in exchange.answer.body if "items" in given else [exchange.answer.body]:
        assert set(item) <= set(resolved(given.get("items", given))["properties"])
    return operation["operationId"]
