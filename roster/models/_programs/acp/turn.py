"""One turn of an agent: its updates as chunks and usage, and its questions answered."""

from __future__ import annotations

import json
import logging
from typing import Any

import attrs

from ...._base.text import printable
from ..._bookmark import Place
from ..._call import ATTEMPT
from ..._errors import BadOutput
from ..._types import Chunk, Emit, OwnTool, Usage
from ..permissions import Permissions
from ..process import MAX_OUTPUT
from .connection import Connection, Json, fields


class Turn:
    """``totals`` is what the session had used before, as the agent reports only running totals."""

    def __init__(
        self, connection: Connection, session: str, permissions: Permissions, totals: Usage, emit: Emit
    ) -> None:
        self._connection = connection
        self._session = session
        self._permissions = permissions
        self._emit = emit
        self._attempt = ATTEMPT.get()
        self._calls: dict[str, Json] = {}
        #: The first chunk of each tool that has no outcome yet.
        self._running: dict[str, OwnTool] = {}
        self._parts: list[str] = []
        self._length = 0
        #: Where in ``_parts`` the text after the latest tool call begins.
        self._last_words = 0
        self.totals = totals
        self.usage = Usage()
        #: Of its latest prompt: what the agent has answered, and whether it has been refused a tool.
        self._answer: list[str] = []
        self.was_refused = False
        self._has_begun = self.used_tools = False

    @property
    def text(self) -> str:
        return "".join(self._parts)

    @property
    def last_words(self) -> str:
        """What it has said since it last used a tool."""
        return "".join(self._parts[self._last_words :])

    async def prompt(self, text: str) -> object:
        """Send a prompt, and return the stop reason."""
        self._answer, self.was_refused = [], False
        params = {"sessionId": self._session, "prompt": [{"type": "text", "text": text}]}
        result = await self._connection.request("session/prompt", params, self._hear)
        # An agent without running totals may report its tokens here.
        if not (self.totals.input_tokens or self.totals.output_tokens):
            self._spend(_tokens(fields(result.get("usage"))))
        return result.get("stopReason")

    # A cut

    def place(self) -> Place:
        return {
            "session": self._session,
            "has_begun": self._has_begun or bool(self._parts or self._calls),
            "used_tools": self.used_tools,
            "text": self.text,
            "answer": "".join(self._answer),
            "totals": attrs.asdict(self.totals),
        }

    async def catch_up(self, cut: Place, replayed: str) -> None:
        """Stand where the cut turn stood, and pass on what the agent said as it was being stopped."""
        self._parts, self._answer = [cut["text"]] * bool(cut["text"]), [cut["answer"]]
        self._has_begun, self.used_tools = True, cut["used_tools"]
        if replayed.startswith(cut["answer"]) and (missed := replayed.removeprefix(cut["answer"])):
            await self._say(missed)

    # What it says

    async def _hear(self, message: Json) -> None:
        self._attempt.stay_alive()
        method, params = message["method"], fields(message.get("params"))
        if params.get("sessionId") != self._session:
            self._connection.decline(message)
        elif method == "session/update":
            await self._update(fields(params.get("update")))
        elif method == "session/request_permission":
            call, is_new = self._note_call(fields(params.get("toolCall")))
            outcome, is_allowed = self._decide(call, params.get("options"))
            self._connection.answer(message, {"outcome": outcome})
            await self._report(call, is_new, None if is_allowed else "refused")
        else:
            self._connection.decline(message)

    async def _update(self, update: Json) -> None:
        match update.get("sessionUpdate"):
            case "agent_message_chunk" if text := text_of(update):
                await self._say(text)
            case "agent_thought_chunk" if text := text_of(update):
                self._has_begun = True
                await self._emit(Chunk(text, kind="reasoning"))
            case "tool_call" | "tool_call_update":
                call, is_new = self._note_call(update)
                await self._report(call, is_new, call.get("status"))
            case "usage_update":
                self._note_totals(update)

    async def _say(self, text: str) -> None:
        self._answer.append(text)
        follows_tool = self._parts and self._last_words == len(self._parts)
        if follows_tool and not (self._parts[-1][-1].isspace() or text[0].isspace()):
            text = f"\n\n{text}"
        self._length += len(text)
        if self._length > MAX_OUTPUT:
            raise BadOutput(f"the agent's answer is longer than {MAX_OUTPUT // 2**20} MiB")
        self._parts.append(text)
        await self._emit(Chunk(text))

    # Tools

    def _note_call(self, update: Json) -> tuple[Json, bool]:
        """All that is known of a tool call, whose updates and question hold only what has changed."""
        id = str(update.get("toolCallId"))
        if is_new := id not in self._calls:
            self._last_words, self.used_tools = len(self._parts), True
        call = self._calls.get(id, {}) | {key: value for key, value in update.items() if value is not None}
        self._calls[id] = {} if call.get("status") in ("completed", "failed") else call
        return call, is_new

    async def _report(self, call: Json, is_new: bool, status: Any) -> None:
        id = str(call.get("toolCallId"))
        if is_new:
            self._running[id] = _as_chunk(call)
            await self._emit(self._running[id])
        if status in ("completed", "failed", "refused") and (start := self._running.pop(id, None)):
            await self._emit(attrs.evolve(start, text="", outcome=status))

    def _decide(self, call: Json, options: object) -> tuple[Json, bool]:
        """The answer to a question, and whether it allows the tool."""
        offered = options if isinstance(options, list) else []
        ids = {str(each.get("kind")): each.get("optionId") for each in map(fields, reversed(offered))}
        # Never `allow_always`, after which the agent would not ask about the next path.
        choice = ids.get("allow_once") if self._permissions.permit(call) else None
        if not (is_allowed := choice is not None):
            self.was_refused = True
            logging.getLogger("roster.models").info(
                "an agent was refused a tool of the kind %s", printable(str(call.get("kind", "other")))
            )
            choice = ids.get("reject_once", ids.get("reject_always"))
        outcome = {"outcome": "cancelled"} if choice is None else {"outcome": "selected", "optionId": choice}
        return outcome, is_allowed

    # Usage

    def _note_totals(self, update: Json) -> None:
        before, cost = self.totals, fields(update.get("cost"))
        if tokens := fields(update.get("cumulativeUsage")):
            self.totals = attrs.evolve(_tokens(tokens), cost=before.cost)
        if cost.get("currency") == "USD" and _is_amount(cost.get("amount")):
            self.totals = attrs.evolve(self.totals, cost=float(cost["amount"]))
        self._spend(_growth(before, self.totals))

    def _spend(self, usage: Usage) -> None:
        self.usage += usage
        if self._attempt.idle is not None:
            self._attempt.spent = self.usage  # so that a call which is cut off is charged too


def text_of(update: Json) -> str:
    text = fields(update.get("content")).get("text")
    return text.encode(errors="replace").decode() if isinstance(text, str) else ""


def _as_chunk(call: Json) -> OwnTool:
    title = str(call.get("title", ""))
    activity = {"title": title, "kind": call.get("kind", "other"), "input": call.get("rawInput")}
    name, id = str(call.get("name", title)), str(call.get("toolCallId"))
    return OwnTool(json.dumps(activity), kind="tool_input", tool_call_id=id, tool_name=printable(name))


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1e15


def _tokens(usage: Json) -> Usage:
    names = ("total", "input", "output", "cachedRead", "cachedWrite")
    total, input, output, read, written = (
        int(count) if _is_amount(count := usage.get(f"{name}Tokens", 0)) else 0 for name in names
    )
    # The protocol counts cached tokens in the input, but some agents count them apart.
    input = min(input + read + written, max(total - output, input)) or max(total - output, 0)
    return Usage(input_tokens=input, output_tokens=output, cached_tokens=read)


def _growth(before: Usage, after: Usage) -> Usage:
    """A total that has fallen has started again, as it does in some agents when a session is loaded."""
    if after.input_tokens < before.input_tokens or after.output_tokens < before.output_tokens:
        before = Usage(cost=before.cost)
    cost, earlier = after.cost, before.cost or 0.0
    return Usage(
        input_tokens=after.input_tokens - before.input_tokens,
        output_tokens=after.output_tokens - before.output_tokens,
        cached_tokens=max(after.cached_tokens - before.cached_tokens, 0),
        cost=cost - earlier if cost is not None and cost >= earlier else cost,
    )
