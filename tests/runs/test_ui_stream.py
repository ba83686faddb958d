"""The adapter's output, read by the real ``ai`` package."""

import json
import subprocess
from pathlib import Path

import anyio
import pytest
import trio.testing

from roster.models import Outage, ToolCall
from roster.runs import RunEvent, RunState, UIMessageStream, advance
from roster.testing import ScriptedModel
from tests.runs.script import by_turn, call
from tests.runs.test_stream_rules import Host
from tests.support import needs

FOLDER = Path(__file__).parent / "ai_sdk"


@pytest.fixture
def read():
    node = needs.program("node", install="install Node.js 18 or newer")
    if not (FOLDER / "node_modules" / "ai").is_dir():
        needs.missing("the AI SDK is not installed: run `npm ci` in tests/runs/ai_sdk")

    def read(*bodies):
        given = json.dumps({"headers": dict(UIMessageStream.headers), "bodies": bodies})
        done = subprocess.run([node, FOLDER / "read.js"], input=given, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return read


def body(events, after=0):
    return "".join(map(UIMessageStream(after=after).sse, events))


def virtually(function):
    return anyio.run(
        function, backend="trio", backend_options={"clock": trio.testing.MockClock(autojump_threshold=0)}
    )


def shown(message):
    """The parts that a page shows: those of each step that was not abandoned."""
    steps = [[]]
    for part in message["parts"]:
        if part["type"] == "step-start":
            steps.append([])
        elif part["type"] == "data-abandoned":
            steps[-1].clear()
        elif not part["type"].startswith("data-"):
            steps[-1].append((part["type"], part["state"], part.get("text", part.get("output"))))
    return [part for step in steps for part in step]


@pytest.fixture(scope="module")
def events():
    script = [(["reasoning", "text"], ["safe", "gated", "ask_user", "missing"]), ([], ["risky"])]
    cuts = [("budget", 3), ("outage", 3), ("crash", 5), ("cancel", 6), ("steps", 1), ("budget", 1)]
    return virtually(lambda: Host(script).play(cuts)).events


def test_the_sdk_builds_one_whole_message_from_a_run_of_many_slices(read, events):
    (result,) = read(body(events))
    assert {"abandoned", "tool_input_abandoned", "pause"} <= {event.type for event in events}
    assert (result["errors"], result["message"]["metadata"]) == ([], {"outcome": "completed"})
    assert shown(result["message"]) == [
        ("reasoning", "done", "reasoning0 "),
        ("text", "done", "text0 "),
        ("tool-safe", "output-available", "did 0.0"),
        ("tool-gated", "output-available", "did 0.1"),
        ("tool-ask_user", "output-available", "eu"),
        ("tool-missing", "output-error", None),
        ("tool-risky", "output-available", "did 1.0"),
        ("text", "done", "text2 text2 "),
    ]
    assert not [part for part in result["message"]["parts"] if "streaming" in part.get("state", "")]


def test_the_sdk_joins_at_any_number_and_would_not_without_the_reopening(read, events):
    inside_a_part = next(event.seq for event in events if event.type == "text_start")
    naive, *joined = read(
        body(events[inside_a_part:]), *(body(events, after) for after in range(len(events)))
    )
    assert "missing text part" in naive["errors"][0]
    assert [(result["errors"], result["message"]["id"]) for result in joined] == [([], "r-1")] * len(events)


def test_the_sdk_sees_approvals_denials_errors_and_odd_values(read):
    odd = [
        '{"__proto__": {"a": 1}}',
        '{"a": NaN}',
        '{"a": 1e999}',
        '{"half',
        "\n\ndata: [DONE]\n\n\u2028\ud83d",
    ]
    calls = [ToolCall(f"odd{number}", "missing", text) for number, text in enumerate(odd)]
    model, host, events = by_turn([call("gated", question="0"), *calls]), Host([]), []

    async def run():
        state = await advance(RunState.new("Ship"), model, tools=host.tools, on_event=events.append)
        await advance(
            state.deny("q1"), ScriptedModel(Outage("503")), tools=host.tools, on_event=events.append
        )
        return state.seq

    waiting = virtually(run)
    asked, failed = read(body(events[:waiting]), body(events))
    _, gated, *others = asked["message"]["parts"]
    assert (gated["state"], gated["approval"], gated["input"]) == (
        "approval-requested",
        {"id": "q1"},
        {"question": "0"},
    )
    assert ([part["input"] for part in others], asked["errors"]) == ([text.strip() for text in odd], [])
    assert (failed["message"]["parts"][1]["state"], failed["errors"]) == ("output-denied", ["Outage: 503"])


def test_each_event_has_its_number_as_id_and_the_last_ends_the_stream():
    assert body([RunEvent(seq=9, type="finish", text="completed")]) == (
        'id: 9\ndata: {"type":"finish","finishReason":"stop","messageMetadata":{"outcome":"completed"}}\n\n'
        "data: [DONE]\n\n"
    )
