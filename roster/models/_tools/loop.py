"""A model that runs the tools that it calls."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from .._call import note_effect
from .._combinators.combinator import Bill, Combinator
from .._errors import BadRequest, ModelError
from .._info import ModelInfo
from .._types import Emit, Message, Model, Reply, Request, ToolCall
from .steps import ReadyCall, prepare, run_in_parallel, run_turns
from .tool import Tool, by_name
from .transcript import reply_message, sort_results


class TooManyTurns(ModelError):
    """A tool loop reached its turn limit. ``messages`` is the conversation so far."""

    messages: tuple[Message, ...] = ()


@attrs.define
class _Conversation:
    model: Model
    tools: Mapping[str, Tool[..., Any]]
    request: Request
    emit: Emit
    bill: Bill
    messages: list[Message]
    turns: int = 0
    reply: Reply[Any] = attrs.Factory(Reply)

    async def model_step(self) -> None:
        self.turns += 1
        specs = tuple(tool.spec for tool in self.tools.values())
        request = attrs.evolve(self.request, messages=tuple(self.messages), tools=specs)
        self.reply = await self.bill.step(f"turn {self.turns}", self.model, request, self.emit)
        self.messages.append(reply_message(self.reply))

    async def tool_batch(self, calls: Sequence[ToolCall]) -> None:
        await run_in_parallel(calls, self._run)
        sort_results(self.messages)

    async def _run(self, call: ToolCall) -> None:
        ready = prepare(self.tools, call)
        if isinstance(ready, ReadyCall):
            if not ready.tool.repeatable:
                note_effect()
            ready = await ready.run(uuid.uuid4().hex)
        self.messages.append(ready)


class _ToolLoop(Combinator):
    _WIRE_NAME = "_ToolLoop"

    tools: Mapping[str, Tool[..., Any]]
    max_turns: int

    @property
    def model_info(self) -> ModelInfo:
        return attrs.evolve(super().model_info, has_own_tools=True)

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        if foreign := [spec.name for spec in request.tools if spec.name not in self.tools]:
            raise BadRequest(f"a tool loop runs only its own tools: pass {', '.join(foreign)} to tool_loop()")
        with Bill() as bill:
            talk = _Conversation(self.inner[0], self.tools, request, emit, bill, list(request.messages))
            if await run_turns(talk, self.max_turns) == "too_many_turns":
                error = TooManyTurns(f"the model was still calling tools after {self.max_turns} turns")
                error.messages = tuple(talk.messages)
                raise error
        return attrs.evolve(talk.reply, usage=bill.usage, messages=tuple(talk.messages))


def tool_loop(model: Model, tools: Iterable[Callable[..., Any]], *, max_turns: int = 25) -> Combinator:
    """Run the tools that the model calls, in parallel, and ask again until it answers. Stages: ``turn N``.

    Put ``retry``, ``fallback`` or a seat inside the loop. Around it they give up once a tool has run.
    """
    if max_turns < 1:
        raise ValueError(f"max_turns must be at least 1, not {max_turns}")
    combined = _ToolLoop(model)
    combined.tools = by_name(tools)
    combined.max_turns = max_turns
    if waiting := [name for name, tool in combined.tools.items() if tool.approval]:
        raise ValueError(f"{', '.join(waiting)} must wait for a person, which only roster.runs can do")
    return combined
