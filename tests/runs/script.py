"""Scripted models for runs, and the rules of a run's stream."""

import json

from roster.models import ToolCall
from roster.runs import RunState
from roster.testing import ScriptedModel


def call(tool, id=None, /, **arguments):
    return ToolCall(id or tool, tool, json.dumps(arguments))


def by_turn(*steps, **options):
    """Plays the step that the transcript has reached, so that a repeated attempt gets the same one."""

    def step(request):
        return steps[min(sum(message.role == "assistant" for message in request.messages), len(steps) - 1)]

    return ScriptedModel(step, **options)


def through_json(state):
    return RunState.from_json(json.loads(json.dumps(state.to_json())))


def results(state):
    return [message.text for message in state.messages if message.role == "tool"]


def kept_text(events):
    """The text of each model step that was not abandoned."""
    steps = []
    for event in events:
        if event.type == "step_start":
            steps.append("")
        elif event.type == "text_delta":
            steps[-1] += event.text
        elif event.type == "abandoned":
            steps.pop()
    return steps


def check_stream(events, state):
    """Assert every rule on the whole stream of a run that had one prompt and has ended."""
    types = [event.type for event in events]
    assert [event.seq for event in events] == list(range(1, state.seq + 1))
    assert (types[0], types.count("start"), types[-1], types.count("finish")) == ("start", 1, "finish", 1)
    assert kept_text(events) == [message.text for message in state.messages if message.role == "assistant"]
    check_parts(events)
    _check_calls(events, state)


def check_parts(events):
    seen, steps, step, open_part, inputs = set(), [], None, None, set()
    for event in events:
        kind, _, edge = event.type.rpartition("_")
        if event.type == "step_start":
            assert step is None
            steps.append(step := set())
        elif kind in ("text", "reasoning") and edge == "start":
            assert open_part is None and event.id not in seen
            seen.add(event.id)
            step.add(event.id)
            open_part = (kind, event.id)
        elif kind in ("text", "reasoning"):
            assert open_part == (kind, event.id)
            open_part = None if edge == "end" else open_part
        elif event.type == "tool_input_start":
            inputs.add(event.id)
            step.add(event.id)
        elif event.type == "tool_input_delta":
            assert event.id in inputs
        elif event.type in ("tool_input", "tool_input_abandoned"):
            inputs.discard(event.id)
        elif event.type == "abandoned":
            assert set(event.parts) == steps.pop()
        elif event.type == "step_end":
            assert step is not None and open_part is None and not inputs
            step = None
        elif event.type in ("pause", "finish"):
            assert step is None


def _check_calls(events, state):
    unsettled, shown, outputs = set(), set(), []
    for event in events:
        if event.type == "pause":
            shown = set()
        elif event.type == "tool_input":
            assert event.replay == (event.id in unsettled)
            unsettled.add(event.id)
            shown.add(event.id)
        elif event.type in ("approval_request", "input_request", "tool_result", "tool_error", "tool_denied"):
            assert event.id in shown, "a client that joined at this slice does not know the call"
            if not event.type.endswith("request"):
                unsettled.remove(event.id)
                outputs.append((event.id, event.text))
    stored = [(message.tool_call_id, message.text) for message in state.messages if message.role == "tool"]
    assert sorted(outputs) == sorted(stored)


def check_replays(one_slice):
    replayed = [event.id for event in one_slice if event.replay]
    assert len(replayed) == len(set(replayed))
