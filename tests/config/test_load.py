import codecs
import json
import sys

import anyio
import pytest

from roster import ConfigError, current_scope, load_config
from roster.config._load import load_config_at, load_store
from roster.models import Settings, ask, model_info
from roster.models._internal import identity
from tests.support.project import project  # noqa: F401


def api(id, model="m", more=""):
    return f'[executors.{id}]\nprovider = "openai"\nmodel = "{model}"\nroles = ["reviewer"]\n{more}\n'


def models(config):
    return {executor.id: model_info(executor.model).name for executor in config.executors}


def for_review(project, **options):
    return load_config_at(lambda name: None, project.root, **options)


FULL = """
# Café
store = "valkey://cache:6379/0"
effort = "high"

[executors.claude]
provider = "anthropic"
model = "big"
api_key = "${TEST_KEY}"
roles = ["coder", "reviewer", "verifier"]
slots = 4
role_slots = { coder = 2 }
priority = { reviewer = 0, default = 1 }
family = "claudes"
context_window = 200_000
temperature = 0.5
idle_timeout = "2m"

[executors.qwen]
provider = "openai"
model = "small"
base_url = "http://gpu-box:8000/v1"
health = "http://gpu-box:8000/health"
roles = ["reviewer"]
cooldown = { outage = "90s" }

[policy.roles]
judge = "reviewer"

[policy.settings.verifier]
reasoning = "max"

[review]
lenses = ["security"]
ignore = ["café/**"]
fail_on = "critical"
timeout = "10m"

[fix]
check = ["pytest", "-q"]
rounds = 2
"""


def assert_is_full(config):
    claude, qwen = config.executors
    assert models(config) == {"claude": "big", "qwen": "small"}
    assert (claude.roles, claude.slots, claude.family) == ({"coder", "reviewer", "verifier"}, 4, "claudes")
    assert (claude.context_window, claude.role_slots["coder"]) == (200_000, 2)
    assert claude.priority == {"reviewer": 0, "default": 1}
    assert claude.model.settings == Settings(temperature=0.5, idle_timeout=120)
    assert (qwen.health, qwen.cooldown["outage"], qwen.slots) == ("http://gpu-box:8000/health", 90, 1)
    assert "gpu-box:8000" in identity(qwen.model)
    assert config.store == "valkey://cache:6379/0"
    review = config.review
    assert (review.lenses, review.ignore, review.fail_on) == (("security",), ("café/**",), "critical")
    assert (review.timeout, review.max_wait, review.votes, review.verify) == (600, 120, 1, True)
    assert (config.fix.check, config.fix.rounds) == (("pytest", "-q"), 2)
    with config.scope():
        assert (current_scope().effort, current_scope()._role_for("judge")) == ("high", "reviewer")
        assert current_scope().policy.settings["verifier"] == Settings(reasoning="max")
    assert "s3cret" not in repr(config)


@pytest.mark.parametrize(
    "saved",
    [
        FULL.encode(),
        FULL.replace("\n", "\r\n").encode("utf-8-sig"),
        FULL.replace("\n", "\r").encode(),
        FULL.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + FULL.encode("utf-16-be"),
        FULL.encode("utf-16-le"),
        FULL.encode("utf-32"),
        FULL.encode("cp1252"),
        FULL.replace("provider", "Provider")
        .replace("anthropic", "Anthropic")
        .replace("executors", "EXECUTORS")
        .replace("reviewer", "Reviewer")
        .replace("default", "Default")
        .replace("fail_on", "Fail-On")
        .replace("critical", "CRITICAL")
        .replace("valkey:", "Valkey:")
        .encode(),
    ],
    ids=[
        "plain",
        "bom-crlf",
        "cr",
        "utf-16",
        "utf-16-be",
        "utf-16-unmarked",
        "utf-32",
        "ansi",
        "letter-case",
    ],
)
def test_a_file_means_the_same_however_it_is_saved(project, monkeypatch, saved):
    monkeypatch.setenv("TEST_KEY", "s3cret")
    assert_is_full(load_config(project.write(saved)))


def test_with_no_file_the_roster_is_ruff_whatever_keys_are_set(project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    config = load_config()
    assert [(executor.id, executor.roles) for executor in config.executors] == [("ruff", {"analyzer"})]
    assert (config.files, config.store) == ((), None)


def test_ruff_stays_until_a_file_defines_an_executor_or_disables_it(project):
    assert list(models(load_config(project.write("[review]\nvotes = 2")))) == ["ruff"]
    assert list(models(load_config(project.write(api("a"))))) == ["a"]
    assert list(models(load_config(project.write("[executors.ruff]\ndisabled = true")))) == []


def test_each_model_flag_adds_one_executor_with_a_slot_for_every_lens(project):
    config = load_config(models=["Anthropic:big", "openai:gpt", "openai:gpt", "ollama:qwen3:8b"])
    assert models(config) == {
        "ruff": None,
        "anthropic:big": "big",
        "openai:gpt": "gpt",
        "ollama:qwen3:8b": "qwen3:8b",
    }
    hosted = next(executor for executor in config.executors if executor.id == "anthropic:big")
    assert hosted.roles == {"reviewer", "verifier", "coder", "planner", "judge"}
    assert hosted.slots >= 7


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":9000", "http://127.0.0.1:9000/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("gpu-box", "http://gpu-box:11434/v1"),
        ("https://gpu-box/", "https://gpu-box/v1"),
    ],
)
def test_ollama_is_found_by_its_own_variables(project, monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "32768")
    executor = load_config(models=["ollama:q"]).executors[-1]
    assert url in identity(executor.model)
    assert executor.context_window == 32768


def test_wrong_model_flags_are_listed_together(project):
    with pytest.raises(ConfigError, match=r'"gpt" is not PROVIDER:NAME.*\n.*did you mean "anthropic"'):
        load_config(models=["gpt", "antropic:big"])


def test_the_repositorys_file_overrides_the_users_id_by_id(project):
    project.write_user(api("kept") + api("replaced", "old", "slots = 9") + api("Removed"))
    project.write(
        api("replaced", "new") + "[executors.removed]\ndisabled = true\n" + api("added"), trust=True
    )
    config = load_config()
    assert models(config) == {"kept": "m", "replaced": "new", "added": "m"}
    assert config.executors[1].slots == 1


def test_other_settings_are_overridden_key_by_key_and_ignores_add_up(project):
    project.write_user('effort = "high"\n[review]\nvotes = 3\nformat = "json"\nignore = ["a"]')
    project.write('[review]\nvotes = 1\nignore = ["b"]')
    config = load_config()
    assert (config.effort, config.review.votes, config.review.format) == ("high", 1, "json")
    assert config.review.ignore == ("a", "b")


def test_a_named_file_is_used_alone_and_needs_no_trust(project):
    project.write_user(api("user"))
    assert list(models(load_config(project.write(api("named"))))) == ["named"]
    with pytest.raises(ConfigError, match=r"absent\.toml does not exist"):
        load_config("absent.toml")


def test_from_a_subfolder_paths_start_at_the_file_and_programs_run_at_the_root(project, monkeypatch):
    tool = project.root / "tool"
    tool.write_text('#!/bin/sh\npwd; echo "$@"')
    tool.chmod(0o755)
    project.write(
        """store = "sqlite:///state/x.db"
        review = { baseline = "base.json", output = ["SARIF=out.sarif"] }
        [executors.a]
        provider = "command"
        command = ["./tool", "${ROSTER_CONFIG_DIR}/rules", "${HOME}"]
        roles = ["reviewer"]""",
        trust=True,
    )
    (project.root / "sub").mkdir()
    monkeypatch.chdir(project.root / "sub")
    config = load_config()
    assert config.store == f"sqlite:///{project.root}/state/x.db"
    assert config.review.baseline == project.root / "base.json"
    assert config.review.output == {"sarif": project.root / "out.sarif"}
    reply = anyio.run(ask, config.executors[0].model, "hello")
    assert reply.text == f"{project.root}\n{project.root}/rules ${{HOME}}\n"


def test_variables_are_filled_in_once_with_defaults_and_escapes(project, monkeypatch):
    monkeypatch.setenv("GIVEN", "${NOT_AGAIN}")
    monkeypatch.setenv("EMPTY", "")
    file = project.write(f"""[executors.a]
        provider = "command"
        command = ['{sys.executable}', "-Sc", "import os; print(os.environ['lower'], os.environ['N'])"]
        env = {{ lower = "${{GIVEN}} ${{EMPTY:-fallback}} $${{GIVEN}} $5", N = 3 }}
        roles = ["reviewer"]""")
    reply = anyio.run(ask, load_config(file).executors[0].model, "hello")
    assert reply.text == "${NOT_AGAIN} fallback ${GIVEN} $5 3\n"


def test_only_the_executors_that_will_be_called_need_their_keys(project):
    keyed = 'api_key = "${ABSENT}"'
    project.write_user(api("a") + api("b", "bee", keyed) + api("c", more=f"{keyed}\ndisabled = true"))
    with pytest.raises(ConfigError, match=r"executors\.b\.api_key needs ABSENT, which is not set$"):
        load_config()
    assert list(models(load_config(dry=True))) == ["a", "b"]
    assert load_store() is None
    config = for_review(project, only=["A"], models=["openai:x"])
    assert list(models(config)) == ["a", "openai:x"]
    assert config.known["b"] == "bee"


def test_an_address_is_needed_even_to_look_as_it_says_whose_pause_is_whose(project):
    with pytest.raises(ConfigError, match="base_url needs ABSENT"):
        load_config(project.write(api("a", more='base_url = "${ABSENT}"')), dry=True)


def test_the_review_table_narrows_reviews_only_and_flags_win(project):
    project.write_user(api("a") + api("b") + '[review]\nexecutors = "a"\nmodels = ["openai:x"]')
    assert list(models(for_review(project, only=[]))) == ["a", "openai:x"]
    assert list(models(for_review(project, only=["b"], models=["openai:y"]))) == ["b", "openai:y"]
    assert list(models(load_config())) == ["a", "b", "openai:x"]


def test_choosing_an_unknown_or_disabled_executor_is_refused(project):
    project.write_user(api("claude") + api("off", more="disabled = true"))
    with pytest.raises(
        ConfigError, match=r'no executor "cluade" \(did you mean "claude"\?\)\n.*"off" is disabled'
    ):
        for_review(project, only=["cluade", "off"])


def test_an_analyzer_reviews_only_the_files_that_its_globs_name(project):
    sarif = '{"version": "2.1.0", "runs": [{"tool": {"driver": {"name": "lint"}}, "results": []}]}'
    project.write_user(f"""[executors.lint]
        provider = "command"
        command = ["echo", '{sarif}']
        roles = ["analyzer"]
        files = "*.js"
    """)
    for name in ("a.js", "b.go"):
        (project.root / name).write_text("x\n")
    report = json.loads(project.run("review", "--format", "json").out)
    assert {file["path"]: file["reviewed"] for file in report["files"]} == {"a.js": True, "b.go": False}
