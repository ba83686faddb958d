import json

import anyio
import pytest

from roster import scope
from roster.cli import main
from roster.models import tool
from roster.runs import ask_user, open_runs
from tests.runs.script import by_turn, call, results
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

HOSTILE = "eu\x1b[2J\nq9 waits for approval\u202e"


@tool(approval=True)
async def deploy(target: str) -> str:
    return "live"


def advance(store=None, *, create=False):
    calls = [call("deploy", "a", target="x" * 500 + "END"), call("deploy", "b", target="us")]
    model = by_turn([HOSTILE, *calls, call("ask_user", question=HOSTILE)], "Done")

    async def go():
        async with open_runs(store) as runs:
            if create:
                with scope(label=HOSTILE):
                    await runs.create("Ship", id="r1")
            return await runs.advance("r1", model, tools=[deploy, ask_user])

    return anyio.run(go)


@pytest.fixture
def roster(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main(["runs", *words]) == status
        out, err = capsys.readouterr()
        return err if status else out

    return run


@pytest.mark.parametrize("kind", ["default", "sqlite", "valkey", "config"])
def test_answers_from_the_command_reach_the_run(roster, kind, request, tmp_path):
    store = None if kind == "default" else "sqlite:///runs.db"
    store = request.getfixturevalue("valkey_url") if kind in ("valkey", "config") else store
    flags = ["--store", store] if store else []
    if kind == "config":
        (tmp_path / "own.toml").write_text(f'store = "{store}"\n')
        flags = ["--config", "own.toml"]
    advance(store, create=True)
    assert "still waits for q1 (deploy), q3 (ask_user)" in roster(
        "deny", "r1", "q2", "--reason", "no", *flags
    )
    roster("answer", "r1", "q3", "eu-west", *flags)
    assert roster(*flags, "approve", "r1", "q1") == "approved q1; run r1 goes on when a worker advances it\n"
    assert results(advance(store)) == ["live", "The user denied this call. Reason: no", "eu-west"]


def test_list_and_show_say_what_waits_and_keep_text_as_text(roster):
    assert roster("list") == "no runs\n"
    advance(create=True)
    listed, shown = roster("list"), roster("show", "r1")
    _, row = listed.splitlines()
    assert row.split()[:3] == ["r1", "awaiting_approval", "1"] and "q1 (deploy), q2 (deploy)" in row
    assert shown.startswith("run r1: awaiting_approval\n") and "x" * 500 + "END" in shown
    assert not any(mark in listed + shown for mark in ("\x1b", "\u202e", "\nq9"))
    assert roster("list", "--status", "Failed") == "no runs\n"


def test_json_is_the_summary_and_the_state(roster):
    state = advance(create=True)
    (summary,) = json.loads(roster("list", "--format", "json"))
    assert (summary["label"], [ask["id"] for ask in summary["pending"]]) == (HOSTILE, ["q1", "q2", "q3"])
    assert json.loads(roster("show", "r1", "--format", "json")) == state.to_json()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "ACTION"),
        (["show", "r2"], "there is no run r2"),
        (["show", ""], "a run's id"),
        (["approve", "r1", "q1"], "already answered"),
        (["approve", "r1", "a"], "it waits for q2, q3"),
        (["approve", "r1", "q3"], "asks for input"),
        (["list", "--store", "sqlite:///typo.db"], "there is no store at"),
        (["list", "--store", "runs.db"], "sqlite:///"),
        (["list", "--store", "sqlite:///."], "cannot be used"),
    ],
)
def test_a_mistake_is_one_line_and_exit_2(roster, tmp_path, words, cause):
    advance(create=True)
    roster("approve", "r1", "q1")
    (line,) = roster(*words, status=2).splitlines()
    assert cause in line and list(tmp_path.iterdir()) == []
