"""An agent built with the protocol's own SDK. It asks to write its prompt to a file, and counts its turns."""

import asyncio
import sys
from pathlib import Path

import acp
from acp import schema

HISTORY = Path(sys.argv[1])


def text(words):
    return schema.TextContentBlock(type="text", text=words)


class Agent:
    def on_connect(self, client):
        self.client, self.cancelled = client, asyncio.Event()

    async def initialize(self, protocol_version, **_):
        capabilities = schema.AgentCapabilities(load_session=True)
        return acp.InitializeResponse(protocol_version=protocol_version, agent_capabilities=capabilities)

    async def new_session(self, cwd, **_):
        self.cwd = Path(cwd)
        HISTORY.write_text("")
        return acp.NewSessionResponse(session_id="s1")

    async def load_session(self, cwd, session_id, **_):
        self.cwd = Path(cwd)
        for line in HISTORY.read_text().splitlines():
            await self.tell(schema.UserMessageChunk(session_update="user_message_chunk", content=text(line)))
            await self.say("replayed")
        return acp.LoadSessionResponse()

    async def cancel(self, session_id, **_):
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        words = prompt[0].text
        with HISTORY.open("a") as file:
            print(words, file=file)
        turns = len(HISTORY.read_text().splitlines())
        if words == "spend":
            raise acp.RequestError.quota_exceeded({"details": "Try again in 2 hours"})
        await self.tell(schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=text("hm")))
        if words == "wait":
            await self.cancelled.wait()
            HISTORY.with_name("cancelled").touch()
            return acp.PromptResponse(stop_reason="cancelled")
        path = self.cwd / "note.txt"
        call = schema.ToolCallUpdate(
            tool_call_id="c1", title="Write", kind="edit", locations=[schema.ToolCallLocation(path=str(path))]
        )
        options = [
            schema.PermissionOption(option_id=kind, name=kind, kind=kind)
            for kind in ("allow_once", "reject_once")
        ]
        answer = await self.client.request_permission(session_id=session_id, tool_call=call, options=options)
        if answer.outcome.option_id == "allow_once":
            path.write_text(words)
        await self.say(f"turn {turns}")
        cost = schema.Cost(amount=turns / 4, currency="USD")
        await self.tell(schema.UsageUpdate(session_update="usage_update", used=1, size=9, cost=cost))
        return acp.PromptResponse(stop_reason="end_turn")

    async def say(self, words):
        await self.tell(schema.AgentMessageChunk(session_update="agent_message_chunk", content=text(words)))

    async def tell(self, update):
        await self.client.session_update(session_id="s1", update=update)


asyncio.run(acp.run_agent(Agent()))
