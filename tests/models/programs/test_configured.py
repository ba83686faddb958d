"""Agents and background mode, as a file sets them up."""

import json

import pytest

from tests.support.agent import Agent, fail, use
from tests.support.project import project  # noqa: F401


def table(agent, more=""):
    return (
        f'[executors.a]\nprovider = "acp"\ncommand = {json.dumps(agent.command)}\nroles = ["coder"]\n{more}'
    )


def test_check_talks_to_an_agent_with_what_the_file_allows(project, tmp_path):
    agent = Agent(tmp_path / "agent", [use("execute"), use("fetch"), "OK"])
    project.write(table(agent, 'allow = "Execute"'))
    assert project.run("check", "--config", str(project.file)).status == 0
    assert agent.choices == ["allow_once", "reject_once"]


def test_check_says_that_an_agent_needs_a_login(project, tmp_path):
    project.write(table(Agent(tmp_path / "agent", answers={"session/new": fail("Sign in", -32000)})))
    status, out, err = project.run("check", "--config", str(project.file))
    assert status != 0 and "Run `agent login`" in out + err


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ('provider = "acp"\ncommand = ["a"]\nallow = ["exec"]', 'did you mean "execute"'),
        ('provider = "command"\ncommand = ["a"]\nallow = ["edit"]', "of the provider acp only"),
        ('provider = "openai"\nmodel = "m"\napi = "chat"\nbackground = true', 'needs api = "responses"'),
    ],
)
def test_a_wrong_key_is_named(project, keys, advice):
    project.write(f'[executors.a]\nroles = ["coder"]\n{keys}')
    assert advice in project.run("check", "--config", str(project.file)).err
