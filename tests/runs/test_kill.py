"""Real processes are killed with SIGKILL at each step boundary and at seeded random moments."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from roster.runs import RunEvent, RunState
from tests.runs.script import check_stream

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the workers are forked")


@pytest.mark.timeout(600)
def test_a_killed_run_ends_like_an_unbroken_one_and_repeats_no_finished_tool(url, tmp_path):
    random_kills = 40 if url.startswith("sqlite") else 10
    command = [sys.executable, "-m", "tests.runs.killer", url, str(tmp_path), str(random_kills)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    unbroken = RunState.from_json(report.pop("unbroken")["state"])
    assert (unbroken.text, len(unbroken.messages)) == ("All shipped", 7)
    assert sum(name.startswith("random") for name in report) == random_kills
    for run in report.values():
        state, events = RunState.from_json(run["state"]), [RunEvent(**event) for event in run["events"]]
        assert (state.outcome, state.messages) == ("completed", unbroken.messages)
        check_stream(events, state)
        check_effects(run["log"], run["events"])
    assert report.keys() >= {"saving-9", "saved-9", "model-3", "begin-3", "end-3", "close-1"}
    assert any(["asked", "repeat", "build"] in run["log"] for run in report.values())


def split(log):
    """The log before the kill, the status and messages that the store then held, and the log after."""
    at = next(index for index, entry in enumerate(log) if entry[0] == "continued")
    return log[:at], log[at][1], log[at][2], log[at + 1 :]


def check_effects(log, events):
    before, status, stored, after = split(log)
    seen_by_model = [text for entry in before if entry[0] == "model" for text in entry[1]]
    for name in ("read", "build", "deploy"):
        begins = [entry for entry in log if entry[:2] == ["begin", name]]
        assert len({key for _, _, key in begins}) == 1, "the idempotency key changed"
        if f"{name} done" in stored + seen_by_model:
            assert len(begins) == 1, f"{name} had finished, and ran again"
        elif name != "read" and len(begins) > 1:
            assert after.index(["asked", "repeat", name]) < after.index(begins[1]), "repeated without asking"
        assert len(begins) <= 2
    # The hook is called again only if the process died before its return could be saved.
    assert after.count(["close"]) == (status != "finished") and 1 <= log.count(["close"]) <= 2
    assert all(entry[1] == events[entry[1]["seq"] - 1] for entry in log if entry[0] == "event")
