import json
import shutil
from pathlib import Path

import pytest

from roster import ConfigError, load_config
from roster._base.folders import state_dir
from roster.config._load import load_config_at, load_store
from tests.support.project import project  # noqa: F401

AGENT = '[executors.agent]\nprovider = "command"\ncommand = ["echo", "é"]\nroles = ["reviewer"]\n'
SAMPLE = Path(__file__).parents[1] / "samples" / "trust-v1.json"


def ids():
    return [executor.id for executor in load_config().executors]


def record():
    [path] = state_dir().glob("trust/*/*.json")
    return path


@pytest.mark.parametrize(
    "text",
    [
        AGENT,
        AGENT.replace("executors", "Executors"),
        "executors.ruff.disabled = true",
        'store = "valkey://elsewhere"',
        'STORE = "sqlite:///x.db"',
        'policy.roles.verifier = "coder"',
        'fix.check = ["make"]',
        '[Fix]\nCHECK = ["make"]',
        'review.models = ["openai:gpt"]',
        "review.models = []",
        'review.executors = ["ruff"]',
        'review.events = "~/.profile"',
        'review.output = { text = "~/.profile" }',
    ],
)
def test_what_runs_sends_or_writes_is_refused_until_it_is_trusted(project, text):
    project.write(text)
    for load in (load_config, load_store):
        with pytest.raises(ConfigError, match=r"^roster\.toml is not trusted.*run `roster trust`.*--config$"):
            load()
    assert project.run("trust").status == 0
    assert load_config().files == ("roster.toml",)


def test_lenses_ignores_and_the_like_need_no_trust(project):
    project.write('[review]\nlenses = ["test"]\nignore = ["vendor/**"]\nfail-on = "info"\n[fix]\nrounds = 1')
    assert load_config().review.fail_on == "info"
    assert "needs no trust" in project.run("trust").out


def test_the_users_own_file_needs_no_trust(project):
    project.write_user(AGENT)
    assert ids() == ["agent"]


def test_a_file_in_a_folder_that_is_no_repository_needs_trust_too(project):
    shutil.rmtree(project.root / ".git")
    project.write(AGENT)
    with pytest.raises(ConfigError, match="not trusted"):
        ids()


@pytest.mark.parametrize("edited", [AGENT.replace("echo", "rm"), AGENT + "# a comment\n", AGENT + " "])
def test_any_edit_ends_trust(project, edited):
    project.write(AGENT, trust=True)
    project.write(edited)
    with pytest.raises(ConfigError, match="has changed since you trusted it"):
        ids()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_trust_survives_other_line_endings_and_encodings(project, encoding):
    project.write(AGENT, trust=True)
    project.write(AGENT.replace("\n", "\r\n").encode(encoding))
    assert ids() == ["agent"]


def test_trust_is_for_one_repository(project, tmp_path, monkeypatch):
    project.write(AGENT, trust=True)
    monkeypatch.chdir(shutil.copytree(project.root, tmp_path / "copy"))
    with pytest.raises(ConfigError, match="not trusted"):
        ids()


def test_an_untrusted_files_mistakes_are_listed_and_tell_nothing_of_the_environment(project, monkeypatch):
    project.write(
        'store = "${PROBED}"\n[executors.a]\nprovider = "openai"\nmodel = "${PROBED}"\nroles = ["reviewer"]\n'
        'base_url = "${PROBED}"\napi_key = "${PROBED}"\nslot = 1'
    )
    before = project.run("check")
    monkeypatch.setenv("PROBED", "s3cret\n")
    assert project.run("check") == before
    assert "not trusted" in before.err
    assert 'did you mean "slots"' in before.err


def test_a_bases_file_is_trusted_apart_from_the_working_trees(project):
    project.write(AGENT)
    base = project.commit()
    project.write(AGENT.replace("agent", "newer"), trust=True)

    def at_base():
        return load_config_at({"roster.toml": AGENT.encode()}.get, project.root, revision=base)

    with pytest.raises(ConfigError, match=f"run `roster trust --rev {base}`"):
        at_base()
    assert "executors.agent.command" in project.run("trust", "--rev", base).out
    assert [executor.id for executor in at_base().executors] == ["agent"]
    assert ids() == ["newer"]


def test_trust_shows_what_it_allows_but_no_key(project):
    project.write(
        'store = "valkey://user:s3cret@host"\n'
        + AGENT
        + 'env = { API_KEY = "s3cret", TOKEN = "${SENT}", LD_PRELOAD = "x\\u001b.so" }'
    )
    out = project.run("trust").out
    assert 'executors.agent.command = ["echo", "é"]' in out
    assert '"${SENT}"' in out
    assert "LD_PRELOAD" in out
    assert "s3cret" not in out
    assert "\x1b" not in out


def test_a_dry_run_and_a_file_with_mistakes_record_nothing(project):
    project.write(AGENT)
    assert project.run("trust", "--dry-run").out.endswith("It is not trusted.\n")
    project.write(AGENT + "slot = 1")
    assert project.run("trust").status == 2
    assert not state_dir().exists()


def test_revoking_forgets_every_version(project):
    project.write(AGENT + "# older", trust=True)
    project.write(AGENT, trust=True)
    assert project.run("trust", "--revoke").status == 0
    for text in (AGENT, AGENT + "# older"):
        project.write(text)
        with pytest.raises(ConfigError, match="not trusted"):
            ids()


def test_trust_says_when_there_is_nothing_to_read(project):
    project.commit()
    for arguments, cause in [
        ((), "roster init"),
        (("--rev", "HEAD"), "at HEAD"),
        (("--rev", "nope"), "nope"),
    ]:
        status, _, err = project.run("trust", *arguments)
        assert (status, cause in err) == (2, True)


def test_a_record_of_version_1_still_counts(project):
    project.write(AGENT, trust=True)
    assert record().stem == json.loads(SAMPLE.read_text())["sha256"]
    shutil.copy(SAMPLE, record())
    assert ids() == ["agent"]


def test_a_damaged_record_trusts_nothing_and_can_be_written_again(project):
    project.write(AGENT, trust=True)
    record().write_text("{")
    with pytest.raises(ConfigError, match="roster trust"):
        ids()
    project.run("trust")
    assert ids() == ["agent"]


def test_a_newer_record_is_refused_and_left_untouched(project):
    project.write(AGENT, trust=True)
    record().write_text('{"version": 2}')
    for arguments in (["status"], ["trust"], ["trust", "--revoke"]):
        assert "written by a newer roster" in project.run(*arguments).err
    assert record().read_text() == '{"version": 2}'
