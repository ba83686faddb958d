import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roster import ConfigError, load_config
from roster.config._executors import PROVIDERS
from roster.config._schema import FixSettings, ReviewSettings, TopLevel
from tests.support.project import project  # noqa: F401

API = '[executors.a]\nprovider = "openai"\nmodel = "m"\nroles = ["reviewer"]\n'
COMMAND = '[executors.a]\nprovider = "command"\nroles = ["coder"]\n'


def mistakes(project, text):
    project.write(text)
    with pytest.raises(ConfigError) as caught:
        load_config("roster.toml")
    return str(caught.value).split("\n")


def test_all_mistakes_are_listed_at_once_each_with_its_key(project):
    text = """
        [executors.qwen]
        provider = "openai"
        slot = 2
        roles = ["reviewer"]
        api_key = "${ABSENT}"
        cooldown = { outage = "soon", outtage = 1 }
        [executors.other]
        provider = "antropic"
        slots = 0
        [reveiw]
        [fix]
        check = "pytest -q"
    """
    assert sorted(mistakes(project, text)) == [
        'roster.toml: executors.other.provider cannot be "antropic" (did you mean "anthropic"?)',
        "roster.toml: executors.other.slots must be at least 1",
        "roster.toml: executors.qwen.api_key needs ABSENT, which is not set",
        'roster.toml: executors.qwen.cooldown.outage is wrong: "soon" is not a duration (write it like 90s, 10m or 1h30m)',  # noqa: E501
        'roster.toml: executors.qwen.cooldown.outtage is not a setting (did you mean "outage"?)',
        "roster.toml: executors.qwen.model is missing",
        'roster.toml: executors.qwen.slot is not a setting (did you mean "slots"?)',
        'roster.toml: fix.check must be a list such as ["program", "--flag"]: no shell reads it',
        'roster.toml: reveiw is not a setting (did you mean "review"?)',
    ]


def test_both_files_mistakes_are_listed_together(project):
    project.write_user("[review")
    project.write("[review]\nvote = 2")
    with pytest.raises(
        ConfigError, match=r"config/roster/roster\.toml is not valid TOML.*\nroster\.toml: review\.vote "
    ):
        load_config()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (API + "slots = true", "a.slots must be a number"),
        (API + "slots = 1.5", "a.slots must be a whole number"),
        (API + "slots = 1\nSlots = 2", "a.Slots is set twice"),
        (API + "priority = { reviwer = 0 }", 'not one of its roles (did you mean "reviewer"?)'),
        (API + "role_slots = { reviewer = 3 }", "more than its 1 slots"),
        (API + 'url = "http://host"', 'did you mean "base_url"'),
        (API + 'base_url = "gpu-box:8000"', "a.base_url must be a URL such as"),
        (API + 'base_url = "http://user:s3cret@host:port"', "a.base_url must be a URL such as"),
        (API + 'api_key = "s3cret\\nmore"', "a.api_key must be one line"),
        (API + 'api_key = "${s3cret"', "a.api_key has a ${ that is not"),
        (API + 'apikey = "s3cret"', 'did you mean "api_key"'),
        (API + "api_key = s3cret", 'put text and durations in "quotes"'),
        (API + 'command = ["x"]', "a.command is a setting of the provider acp or command only"),
        (API + 'store = "sqlite:///x"', "belongs at the top of the file"),
        (API + "temperature = nan", "a.temperature must be a finite number"),
        (API + "extra_body = { day = 2020-01-01 }", "only what JSON can"),
        (API + "disabled = True", "in lower case"),
        (API + "disabled = 'perhaps'", "a.disabled must be true or false"),
        (API + API.replace(".a]", ".A]"), "only in letter case"),
        (API.replace(".a]", ".gpt-4.1]"), "an id with a dot needs quotes"),
        (API.replace(".a]", '."a,b"]'), 'executors."a,b" needs an id with no commas'),
        (API.replace("openai", "ollama") + 'api = "chat"', "is a setting of the provider openai only"),
        (API + 'api = "response"', 'did you mean "responses"'),
        (API.replace("openai", "vllm"), 'use "openai", and give the server as base_url'),
        (API.replace('["reviewer"]', "[]"), "a.roles cannot be empty"),
        (API.replace('"reviewer"', "1"), "a.roles[0] must be text"),
        ("[executors.a]\nslots = 2", "a.provider is missing"),
        ('[executors]\nprovider = "ruff"', "go under [executors.ID]"),
        ('[executors.r]\nprovider = "ruff"\nroles = ["reviewer"]', "ruff cannot answer a prompt"),
        (COMMAND + "command = []", "a.command cannot be empty"),
        (
            COMMAND + 'command = ["x"]\nerrors = { outage = ["("] }',
            "errors.outage[0] is not a regular expression",
        ),
        (COMMAND + 'command = ["x"]\nerrors = { ratelimit = 3 }', 'did you mean "rate_limit"'),
        (COMMAND + 'command = ["C:\\Users\\x"]', "'single quotes'"),
        ('store = "postgres://user:s3cret@host"', "store must be a URL such as"),
        ("votes = 2", "votes belongs under [review]"),
        ("review = 2", "review must be a table"),
        ('[review]\nfail_on = "warn"', 'did you mean "warning"'),
        ("[review]\nlenses = []", "review.lenses cannot be empty"),
        ("[review]\ntimeout = 0", "review.timeout must be more than 0"),
        ("[review]\nformat = “json”", "use straight quotes"),
        ('"a\\u001b[2J\\nb" = 1', "is not a setting"),
        ("[fix]\nrounds = 4", "fix.rounds must be at most 3"),
        pytest.param("x = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("x = " + "1" * 5000, "not valid TOML", id="long number"),
        pytest.param("#" * (2**20 + 1), "larger than the limit of 1 MiB", id="large"),
        (b"\x89PNG\x00\x81\x8d", "is not text"),
    ],
)
def test_a_mistake_gets_one_line_that_names_its_cause_and_no_key(project, text, complaint):
    [line] = mistakes(project, text)
    assert complaint in line
    assert "s3cret" not in line
    assert line.isprintable()


def test_a_flood_of_mistakes_is_cut_short(project):
    lines = mistakes(project, "".join(f"key{number} = 1\n" for number in range(5000)))
    assert (len(lines), lines[-1]) == (101, "and 4900 more")


def test_a_repositorys_file_that_could_block_is_not_opened(project):
    os.mkfifo(project.file)
    with pytest.raises(ConfigError, match="not a regular file"):
        load_config()


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(inner)}" for key, inner in value.items()) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


WORDS = st.sampled_from(
    ["", " ", "reviewer", "default", "outage", "${X}", "5m", "a=b", "\0", "http://[", "~x/y"]
)
VALUES = st.recursive(
    WORDS | st.booleans() | st.sampled_from([-1, 0, 1, 2.5, 10**30]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)
GOOD = {"openai": {"model": "m", "roles": ["reviewer"]}, "command": {"command": ["x"], "roles": ["reviewer"]}}


@settings(max_examples=12)
@given(value=VALUES)
def test_no_value_of_any_setting_gives_anything_but_a_config_or_its_error(project, value):
    files = [{key: value} for key in TopLevel.model_fields]
    files += [{"review": {key: value}} for key in ReviewSettings.model_fields]
    files += [{"fix": {key: value}} for key in FixSettings.model_fields]
    for provider, good in GOOD.items():
        for key in PROVIDERS[provider].model_fields:
            files.append({"executors": {"a": {"provider": provider, **good, key: value}}})
    for tables in files:
        project.write("\n".join(f"{key} = {toml(inner)}" for key, inner in tables.items()))
        try:
            assert load_config("roster.toml").files == ("roster.toml",)
        except ConfigError as error:
            assert all(line.startswith("roster.toml: ") for line in str(error).split("\n"))
