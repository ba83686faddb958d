"""The model-and-tools loop and its steps, which ``tool_loop`` and durable runs share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeVar

import anyio
import attrs

from .._emit import new_caller
from .._errand import errand
from .._types import Message, ToolCall
from .tool import Tool, invoke, parse_arguments
from .transcript import open_calls, result_message

C = TypeVar("C")


class Steps(Protocol):
    """A conversation, and the two ways to take it further."""

    @property
    def messages(self) -> Sequence[Message]: ...

    @property
    def turns(self) -> int:
        """The model steps taken for the present prompt."""

    async def model_step(self) -> None:
        """Add the model's next message."""

    async def tool_batch(self, calls: Sequence[ToolCall]) -> None:
        """Add the result of each call."""


async def run_turns(steps: Steps, max_turns: int) -> Literal["completed", "too_many_turns"]:
    """Step until the model answers without calling a tool. The transcript alone says what comes next."""
    while True:
        if calls := open_calls(steps.messages):
            await steps.tool_batch(calls)
        elif steps.turns and steps.messages[-1].role == "assistant":
            return "completed"
        elif steps.turns >= max_turns:
            return "too_many_turns"
        else:
            await steps.model_step()


def describe_error(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe_error, error.exceptions))
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


@attrs.frozen
class ReadyCall:
    """A call whose tool exists and whose arguments are valid."""

    call: ToolCall
    tool: Tool[..., Any]
    arguments: dict[str, Any]

    def needs_approval(self) -> bool:
        approval = self.tool.approval
        return bool(approval(**self.arguments) if callable(approval) else approval)

    async def run(self, key: str) -> Message:
        try:
            with new_caller():
                return result_message(self.call, await invoke(self.tool, self.arguments, key=key))
        except self.tool.fatal:
            raise
        except Exception as error:
            return result_message(self.call, describe_error(error), is_error=True)


def prepare(tools: Mapping[str, Tool[..., Any]], call: ToolCall) -> ReadyCall | Message:
    """The call ready to run, or the result that tells the model what is wrong with it."""
    if call.name not in tools:
        known = ", ".join(tools) or "none"
        return result_message(call, f"There is no tool named {call.name}. Tools: {known}.", is_error=True)
    try:
        return ReadyCall(call, tools[call.name], parse_arguments(tools[call.name], call.arguments))
    except ValueError as error:
        return result_message(call, str(error), is_error=True)


async def run_in_parallel(calls: Sequence[C], run: Callable[[C], Awaitable[None]]) -> None:
    """Run every call to its end, then raise the first error: a failure must not cut a sibling's work."""
    errors: list[Exception] = []

    async def keeping_errors(call: C) -> None:
        try:
            await run(call)
        except Exception as error:
            errors.append(error)

    try:
        async with anyio.create_task_group() as tasks:
            for call in calls:
                tasks.start_soon(errand(keeping_errors), call)
    finally:
        if errors:  # also when a deadline ended the wait, because a real error says more
            raise errors[0]
    if tasks.cancel_scope.cancel_called:  # or the loop would find the call open, and make it again
        raise RuntimeError("a tool raised CancelledError, though nothing had cancelled the loop")
