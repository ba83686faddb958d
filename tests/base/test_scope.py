import json
from pathlib import Path
from types import SimpleNamespace

import anyio
import attrs
import pytest

from roster._base.scope import Budget, Policy, Scope, Settings, current_scope, scope
from roster.events import EventBus
from roster.models import Reply

pytestmark = pytest.mark.anyio
SAMPLE = Path(__file__).parents[1] / "samples" / "scope-v1.json"


def full_scope():
    policy = Policy(roles={"reviewer": "judge"}, settings={"judge": Settings(temperature=0)})
    with (
        scope(
            name="site", label="home", author="claude", effort="high", policy=policy, data={"pages": ["a"]}
        ),
        scope(name="task", purpose="lens", prefer="qwen", budget=Budget(cost=2.5, spent_cost=1.0)),
        scope(
            phase="build", cursor={"page": 3}, completed="plan", settings=Settings(thinking=False)
        ) as inner,
    ):
        return inner


def test_what_is_not_given_is_inherited_and_leaving_restores():
    with scope(label="home", purpose="a", effort="high") as outer:
        with scope(purpose="b") as inner:
            assert (inner.label, inner.purpose, inner.effort) == ("home", "b", "high")
            assert current_scope() is inner
        assert current_scope() is outer
    assert current_scope() == Scope()


def test_authors_names_and_steps_add_up_while_data_and_policies_merge():
    first = Policy(roles={"a": "b"}, settings={"b": Settings(seed=1, top_p=1)})
    second = Policy(roles={"c": "d"}, settings={"b": Settings(seed=2)})
    with (
        scope(name="project", author="x", completed="one", data={"k": 1, "j": 1}, policy=first),
        scope(name="task", author=["y", "x"], completed=["two"], data={"k": 2}, policy=second) as inner,
    ):
        assert (inner.path, inner.authors, inner.completed) == (
            ("project", "task"),
            ("x", "y"),
            ("one", "two"),
        )
        assert inner.data == {"k": 2, "j": 1}
        assert [inner._role_for(role) for role in "acz"] == ["b", "d", "z"]
        assert inner.policy.settings["b"] == Settings(seed=2, top_p=1)


def test_a_scope_cannot_be_changed_even_through_its_data():
    given = {"pages": ["a"], "meta": {"n": 1}}
    with scope(data=given) as inner:
        given["pages"].append("b")
        assert inner.data["pages"] == ("a",)
        with pytest.raises(TypeError):
            inner.data["meta"]["n"] = 2
        with pytest.raises(AttributeError):
            inner.label = "x"


@pytest.mark.parametrize("data", [{"client": object()}, {"deep": [{"bus": EventBus()}]}, {"k": {1: 2}}])
def test_data_that_could_not_be_saved_is_refused_at_once(data):
    with pytest.raises(TypeError, match="scope's data"), scope(data=data):
        pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: Settings(max_tokens=0),
        lambda: Settings(max_tokens=True),
        lambda: Settings(temperature=float("nan")),
        lambda: Settings(reasoning="huge"),
        lambda: Settings(thinking="no"),
        lambda: Settings(idle_timeout=0),
        lambda: Budget(cost=-1),
        lambda: scope(effort="extreme").__enter__(),
    ],
)
def test_a_bad_value_is_refused_by_name(make):
    with pytest.raises(ValueError, match=r"^\w+ must be "):
        make()


async def test_children_inherit_and_siblings_stay_apart():
    seen, entered = {}, anyio.Event()

    async def child(purpose):
        with scope(purpose=purpose):
            entered.set() if purpose == "b" else await entered.wait()
            seen[purpose] = (current_scope().label, current_scope().purpose)

    with scope(label="home"):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(child, "a")
            tasks.start_soon(child, "b")
    assert seen == {"a": ("home", "a"), "b": ("home", "b")}


def test_a_scope_round_trips_through_json_without_its_live_parts():
    with scope(bus=EventBus(), on_checkpoint=print):
        original = full_scope()
    restored = Scope.from_json(json.loads(json.dumps(original.to_json())))
    assert restored == original
    assert restored.bus is None and restored.on_checkpoint is None


def test_holders_are_saved_as_authors():
    held = attrs.evolve(Scope(authors=("a",)), holds=(SimpleNamespace(authors=("b", "a")),))
    assert Scope.from_json(held.to_json()).authors == ("a", "b")


def test_the_committed_sample_still_opens():
    assert Scope.from_json(json.loads(SAMPLE.read_text())) == full_scope()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "version 2"),
        ({"authors": "claude"}, "authors"),
        ({"effort": "x"}, "effort"),
        ({"settings": {"nope": 1}}, "nope"),
        ({"policy": {"roles": {}}}, "settings"),
    ],
)
def test_a_newer_or_damaged_scope_is_refused_with_the_cause(change, cause):
    with pytest.raises(ValueError, match=f"cannot read the saved scope: .*{cause}"):
        Scope.from_json(full_scope().to_json() | change)


def test_restoring_keeps_the_present_blocks_limits_and_authors():
    budget, bus, saved = Budget(tokens=5), EventBus(), full_scope()
    with scope(label="worker", author="me", budget=budget, bus=bus), scope(base=saved, prefer="z") as inner:
        assert (inner.label, inner.prefer, inner.authors) == ("home", "z", ("claude", "me"))
        assert inner.budgets == (budget, *saved.budgets) and inner.bus is bus


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_checkpoint_gives_the_callback_a_new_scope(is_async):
    saved = []

    async def save(progress):
        saved.append(progress)

    with scope(on_checkpoint=save if is_async else saved.append, phase="plan"), scope(name="task") as start:
        progress = await start.checkpoint(completed="a", cursor=0)
        progress = await progress.checkpoint(completed="b", phase="build")
    assert [(each.phase, each.cursor, each.completed) for each in saved] == [
        ("plan", 0, ("a",)),
        ("build", 0, ("a", "b")),
    ]
    assert start.completed == ()


@pytest.mark.parametrize("name", ["policy", "settings", "budget", "base"])
def test_a_dict_in_place_of_a_value_is_refused_at_once(name):
    with pytest.raises(TypeError, match="not dict"), scope(**{name: {"tokens": 5}}):
        pass


def test_the_tenant_and_the_folder_are_inherited_saved_and_restored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with scope(tenant="acme", folder="work"), scope(label="inner") as inner:
        saved = inner.to_json()
    with scope(tenant="other"), scope(base=Scope.from_json(saved)) as restored:
        assert (restored.tenant, restored.folder) == ("acme", Path.cwd() / "work")


@pytest.mark.parametrize("tenant", ["", " ", "a" * 201, 7])
def test_a_tenant_needs_a_name(tenant):
    with pytest.raises((TypeError, ValueError), match="tenant"), scope(tenant=tenant):
        pass


def test_a_reply_stands_for_the_executor_that_wrote_it():
    with scope(author=Reply(executor="a")), scope(author=["b", Reply(executor="c")]) as inner:
        assert inner.authors == ("a", "b", "c")
    with pytest.raises(ValueError, match="did not come from a roster"), scope(author=Reply("text")):
        pass
