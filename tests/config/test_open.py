"""``Config.open``, and the keys that only a roster reads."""

import contextvars

import anyio
import pytest

from roster import Allowance, ConfigError, Executor, current_scope, load_config, scope
from roster.events import open_feed
from roster.models import BudgetExceeded, CallFinished, Reply
from tests.support.project import project  # noqa: F401

PARROT = '[executors.parrot]\nprovider = "command"\ncommand = ["cat"]\nroles = ["chat"]\n'


async def telling(request, emit):
    return Reply(current_scope().effort)


@pytest.mark.anyio
async def test_the_files_effort_and_policy_reach_a_task_that_began_elsewhere(project):
    config = load_config(project.write('effort = "max"\n[policy.roles]\njudge = "chat"'))
    said = []

    async def request():
        said.append((await roster.seat("judge").ask("?")).text)
        with scope(effort="economy"):
            said.append((await roster.seat("judge").ask("?")).text)

    async with (
        config.open(executors=[Executor("a", telling, roles={"chat"})]) as roster,
        anyio.create_task_group() as tasks,
    ):
        tasks.create_task(request(), context=contextvars.Context())
    assert said == ["max", "economy"]


@pytest.mark.anyio
async def test_it_opens_the_files_store_feed_and_allowances(project):
    top = 'store = "sqlite:///state.db"\nfeed = "sqlite:///feed.db"\n'
    config = load_config(project.write(f"{top}{PARROT}[allowances.Broke]\ntokens = 0"))
    async with config.open() as roster:
        with scope(tenant="Broke"), pytest.raises(BudgetExceeded):
            await roster.seat("chat").ask("?")
        with scope(tenant="acme"):
            await roster.seat("chat").ask("?")
    async with config.open(feed=None) as roster:
        assert (await roster.spending(by="tenant"))["acme"].calls == 1
    async with open_feed(config.feed) as feed, feed.follow("test", CallFinished) as deliveries:
        assert (await anext(deliveries)).event.tenant == "acme"


@pytest.mark.anyio
async def test_a_reload_of_the_same_file_leaves_its_executors_alone(project, monkeypatch):
    monkeypatch.setenv("KEY", "old")
    api = '[executors.api]\nprovider = "openai"\nmodel = "m"\napi_key = "${KEY}"\nroles = ["chat"]\n'
    file, seen = project.write(f'{PARROT}{api}[executors.ruff]\nprovider = "ruff"'), []
    async with load_config(file).open() as roster:
        with roster.bus.listen(seen.append):
            await roster.apply(load_config(file).executors)
            assert seen == []
            monkeypatch.setenv("KEY", "new")
            await roster.apply(load_config(file).executors)
    assert {event.executor for event in seen if event.type.startswith("executor.")} == {"api"}


def test_a_later_files_allowance_replaces_that_tenants_alone(project):
    project.write_user("[allowances.acme]\ncost = 300\n[allowances.zeta]\ncost = 1")
    project.write('[Allowances.acme]\ntokens = 5\nPeriod = "Day"', trust=True)
    assert load_config().allowances == {"acme": Allowance(tokens=5, period="day"), "zeta": Allowance(cost=1)}


def test_only_the_feed_in_force_needs_its_variable_and_none_is_shown(project):
    project.write_user('feed = "${UNSET_FEED}"\nstore = "sqlite:///a.db"')
    with pytest.raises(ConfigError, match="feed needs UNSET_FEED"):
        load_config()
    project.write('feed = "valkey://:s3cret@host"', trust=True)
    config = load_config()
    assert config.feed == "valkey://:s3cret@host"
    assert "s3cret" not in repr(config)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[allowances.acme]\nperiod = "day"', "allowances.acme needs cost or tokens"),
        ('[allowances.acme]\ncost = 1\nperiod = "week"', 'allowances.acme.period cannot be "week"'),
        ("[allowances]\nacme = 300", "allowances.acme must be a table"),
        ('family_by = "makers"', 'did you mean "maker"'),
        (PARROT + "rpm = 0", "rpm must be at least 1"),
        (PARROT + 'feed = "sqlite:///x"', "belongs at the top of the file"),
    ],
)
def test_a_wrong_value_is_named(project, text, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load_config(project.write(text))


@pytest.mark.parametrize(
    "text", ['feed = "valkey://away"', 'family_by = "model"', "[allowances.a]\ncost = 9"]
)
def test_a_repository_needs_trust_to_set_them(project, text):
    project.write(text)
    with pytest.raises(ConfigError, match="is not trusted"):
        load_config()
