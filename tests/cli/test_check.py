import json

from tests.support.project import project  # noqa: F401
from tests.support.provider import Fault, ProviderServer, Say

SARIF = json.dumps({"version": "2.1.0", "runs": [{"tool": {"driver": {"name": "lint"}}, "results": []}]})


def api(id, url, provider="openai", more=""):
    return f"""[executors.{id}]
        provider = "{provider}"
        model = "m"
        base_url = "{url}"
        roles = ["reviewer"]
        {more}
    """


def command(id, *argv, role="reviewer"):
    return f'[executors.{id}]\nprovider = "command"\ncommand = {json.dumps(argv)}\nroles = ["{role}"]\n'


def verdicts(out):
    return {words[0]: words[1] for words in map(str.split, out.splitlines()) if words[1] in ("ok", "FAILED")}


def test_each_executor_gets_one_tiny_call_with_its_own_settings(project, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "s3cret")
    more = (
        'api_key = "${TEST_KEY}"\nheaders = { X-Team = "a" }\nextra_body = { top_k = 3 }\ntemperature = 0.5'
    )
    with ProviderServer("OK") as server:
        project.write_user(
            api("a", server.openai_url, more=more)
            + api("b", server.url, "anthropic")
            + command("c", "cat")
            + command("d", "echo", SARIF, role="analyzer")
            + '[executors.ruff]\nprovider = "ruff"'
        )
        status, out, _ = project.run("check")
    assert (status, verdicts(out)) == (0, dict.fromkeys(["a", "b", "c", "d", "ruff"], "ok"))
    openai, anthropic = sorted(server.requests, key=lambda request: request.path)
    assert (openai.headers["authorization"], openai.headers["x-team"]) == ("Bearer s3cret", "a")
    assert (openai.body["top_k"], openai.body["temperature"]) == (3, 0.5)
    assert anthropic.body["max_tokens"] == 256


def test_each_failure_is_named_and_hides_no_other_result(project):
    with ProviderServer(Fault(401, "the key s3cret-key is wrong")) as server:
        project.write_user(
            api("key", server.openai_url, more='api_key = "s3cret-key"')
            + command("absent", "roster-no-such-program")
            + command("mute", "true")
            + command("prose", "echo", "all fine", role="analyzer")
            + command("good", "cat")
        )
        status, out, _ = project.run("check")
    assert status == 1
    assert verdicts(out) == dict.fromkeys(["key", "absent", "mute", "prose"], "FAILED") | {"good": "ok"}
    assert all(cause in out for cause in ("401", "not installed", "printed nothing", "SARIF"))
    assert "s3cret" not in out
    assert len(server.requests) == 1


def test_an_executor_that_hangs_fails_at_the_timeout(project):
    project.write_user(command("slow", "sleep", "60"))
    status, out, _ = project.run("check", "--timeout", "100ms")
    assert (status, "no answer within 0.1 s" in out) == (1, True)


def test_a_model_that_spends_the_tiny_limit_on_thought_works(project, monkeypatch):
    with ProviderServer(Say(reasoning="Hmm", stop="length")) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        status, out, _ = project.run("check", "--model", "ollama:thinker", "ollama:thinker")
    assert (status, verdicts(out), len(server.requests)) == (0, {"ollama:thinker": "ok"}, 1)


def test_an_untrusted_file_runs_nothing_and_sends_nothing(project):
    with ProviderServer() as server:
        project.write(api("a", server.openai_url) + command("b", "touch", "ran"))
        status, _, err = project.run("check")
    assert (status, "roster trust" in err, server.requests) == (2, True, [])
    assert not (project.root / "ran").exists()


def test_validating_alone_needs_no_key_and_notes_likely_slips(project):
    project.write_user(command("a", "touch", "ran", role="reviwer") + 'env = { KEY = "${ABSENT}" }')
    status, out, _ = project.run("check", "--no-calls")
    assert (status, 'did you mean "reviewer"' in out) == (0, True)
    assert not (project.root / "ran").exists()


def test_a_paused_executor_is_tried_and_said_to_be_paused(project):
    project.write_user(command("a", "cat"))
    project.run("pause", "a")
    status, out, _ = project.run("check")
    assert (status, "but is paused until resumed" in out) == (0, True)


def test_the_names_of_lenses_and_executors_are_checked_as_a_review_would(project):
    (project.root / ".roster" / "lenses").mkdir(parents=True)
    (project.root / ".roster" / "lenses" / "sql.md").write_text("Look for slow queries.")
    project.write_user('[review]\nlenses = ["SQL", "secruity"]\nexecutors = ["ruf"]')
    status, _, err = project.run("check", "--no-calls")
    assert (status, err.splitlines()) == (
        2,
        [
            'roster: review.lenses cannot have "secruity" (did you mean "security"?)',
            'roster: review.executors cannot have "ruf" (did you mean "ruff"?)',
        ],
    )


def test_an_analyzer_is_tried_on_a_file_of_its_own_kind(project):
    lint = command("lint", "sh", "-c", 'test -f example.js && echo "$0"', SARIF, role="analyzer")
    project.write_user(lint + 'files = ["src/**/*.{js,ts}"]')
    assert verdicts(project.run("check").out) == {"lint": "ok"}
