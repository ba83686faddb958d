"""Our side of the Agent Client Protocol, against its makers' SDK and its published schema."""

import json
import os
import sys
from pathlib import Path

import jsonschema
import pytest

from roster import Executor, open_roster, scope
from roster.models import AgentModel, UsageLimited
from tests.support.agent import AWAIT_CANCEL, Agent, edit, request, stop, use

pytestmark = pytest.mark.anyio
SDK_AGENT = Path(__file__).parents[2] / "support" / "sdk_agent.py"
TYPES = {
    "initialize": "InitializeRequest",
    "session/new": "NewSessionRequest",
    "session/load": "LoadSessionRequest",
    "session/prompt": "PromptRequest",
    "session/cancel": "CancelNotification",
    "result": "RequestPermissionResponse",
    "error": "Error",
}


@pytest.mark.parametrize("anyio_backend", ["trio"])  # the SDK is slow to start, and is itself on asyncio
async def test_a_hold_works_with_an_agent_built_with_the_sdk(tmp_path):
    model = AgentModel([sys.executable, SDK_AGENT, tmp_path / "history"])
    async with open_roster([Executor("a", model, roles={"coder"})]) as roster, roster.hold("coder") as coder:
        with scope(folder=tmp_path):
            first = await coder.ask("héllo")
            assert (tmp_path / "note.txt").read_text() == "héllo"
            async with coder.stream("wait") as chunks:
                assert (await anext(chunks)).kind == "reasoning"
            assert (tmp_path / "cancelled").exists()
            third = await coder.ask("again")
            assert [(each.text, each.usage.cost) for each in (first, third)] == [
                ("turn 1", 0.25),
                ("turn 3", 0.5),
            ]
            with pytest.raises(UsageLimited) as caught:
                await roster.seat("coder", attempts=1).ask("spend")
    assert caught.value.retry_after == 7200


def published_schema():
    if not (path := os.environ.get("ROSTER_TEST_ACP_SCHEMA")):
        pytest.skip("ROSTER_TEST_ACP_SCHEMA does not name the protocol's schema/v1/schema.json")
    whole = json.loads(Path(path).read_text())
    validator = jsonschema.Draft202012Validator
    return lambda name, value: validator({"$defs": whole["$defs"], "$ref": f"#/$defs/{name}"}).validate(value)


def sdks_types():
    """They are generated from the schema. A field that they do not know would be missing from the dump."""
    from acp import schema

    def check(name, value):
        parsed = getattr(schema, name).model_validate(value)
        assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == value

    return check


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("checker", [published_schema, sdks_types])
async def test_every_message_that_we_send_fits_the_protocol(tmp_path, checker):
    check = checker()
    asks = [
        edit("a", ""),
        use("execute"),
        use("execute", options=["allow_always"]),
        request("terminal/create"),
    ]
    agent = Agent(tmp_path, [*asks, "working", AWAIT_CANCEL, stop("cancelled")], ["done"])
    executor = Executor("a", agent.model(cwd=tmp_path), roles={"coder"})
    async with open_roster([executor]) as roster, roster.hold("coder") as coder:
        async with coder.stream("one") as chunks:
            while (await anext(chunks)).kind != "text":
                pass
        await coder.ask("two")
    seen = set()
    for message in agent.sent():
        kind = message.get("method") or ("result" if "result" in message else "error")
        assert (message["jsonrpc"], "id" in message) == ("2.0", kind != "session/cancel")
        check(TYPES[kind], message.get("params") or message[kind])
        seen.add(kind)
    assert seen == set(TYPES)
