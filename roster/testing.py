"""Scripted models and an event recorder, for tests and examples. Nothing here calls a real model."""

from __future__ import annotations

import copy
import inspect
import json
import re
from contextlib import ExitStack
from typing import Any, Self, TypeVar

import anyio

from ._base.exports import publish
from ._base.tasks import open_in_own_task
from .events import Event, EventBus
from .models import Chunk, Emit, ModelInfo, Reply, Request, ToolCall, Usage
from .models._internal import Askable, from_attributes

__all__ = ["EventRecorder", "ScriptedModel", "open_in_own_task"]

E = TypeVar("E", bound=Event)


class ScriptedModel(Askable):
    """A model that plays a script, one step for each call. The last step repeats.

    A step is one of:

    - text, which is streamed word by word, or a dict or pydantic instance, which is streamed as JSON
    - a ``Reply``, a ``ToolCall``, or an exception to raise
    - a function of the request, plain or async, that returns a step
    - a list of these, played in order within the call, where a number is a pause in seconds:
      ``["half an ", 2.0, Outage()]``

    Each call first waits ``delay`` seconds, and reports ``usage``. ``name`` stands for a provider model's
    name, and so gives an executor its family. ``requests`` has every request so far, ``active`` is the number
    of calls in flight, and ``peak`` the most there have been at once.
    """

    def __init__(
        self, *steps: object, delay: float = 0.0, usage: Usage | None = None, name: str | None = None
    ) -> None:
        self._steps = steps or ("ok",)
        self._delay = delay
        self._usage = usage or Usage()
        self.model_name = name
        self.requests: list[Request] = []
        self.active = 0
        self.peak = 0

    @property
    def model_info(self) -> ModelInfo | None:
        """What it is. A subclass goes by its own name, as any class of yours does."""
        return from_attributes(self, "roster.testing.ScriptedModel" if type(self) is ScriptedModel else None)

    @property
    def calls(self) -> int:
        """How many calls have started."""
        return len(self.requests)

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Play the next step."""
        step = self._steps[min(self.calls, len(self._steps) - 1)]
        self.requests.append(request)
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            await anyio.sleep(self._delay)
            return await self._play([step], request, emit)
        finally:
            self.active -= 1

    async def _play(self, parts: list[Any], request: Request, emit: Emit) -> Reply[Any]:
        text = ""
        calls: list[ToolCall] = []
        while parts:
            match part := parts.pop(0):
                case list() | tuple():
                    parts[:0] = part
                case BaseException():
                    raise _fresh(part)
                case Reply():
                    await _say(part.text, emit)
                    return part
                case ToolCall():
                    calls.append(part)
                case int() | float():
                    await anyio.sleep(part)
                case str():
                    text += await _say(part, emit)
                case dict():
                    parts.insert(0, json.dumps(part))
                case _ if hasattr(part, "model_dump_json"):
                    parts.insert(0, part.model_dump_json(by_alias=True))
                case _ if callable(part):
                    result = part(request)
                    parts.insert(0, await result if inspect.isawaitable(result) else result)
                case None:
                    pass
                case _:
                    raise TypeError(f"a script cannot hold {type(part).__name__}")
        stop_reason: Any = "tool_calls" if calls else "end"
        return Reply(text, usage=self._usage, tool_calls=tuple(calls), stop_reason=stop_reason)


async def _say(text: str, emit: Emit) -> str:
    for word in re.findall(r"\S+\s*|\s+", text):
        await emit(Chunk(word))
    return text


def _fresh(error: BaseException) -> BaseException:
    """A step may repeat, and each raise adds a traceback and usage to the error."""
    try:
        return copy.copy(error)
    except TypeError:
        return error


class EventRecorder:
    """Keeps every event of a bus, in ``events``, for the length of a ``with`` block."""

    def __init__(self, bus: EventBus) -> None:
        self.events: list[Event] = []
        self._bus = bus
        self._stack = ExitStack()
        self._waiters: list[anyio.Event] = []

    def __enter__(self) -> Self:
        self._stack.enter_context(self._bus.listen(self._record))
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def _record(self, event: Event) -> None:
        self.events.append(event)
        while self._waiters:
            self._waiters.pop().set()

    @property
    def lines(self) -> list[str]:
        """Each event as its line of text."""
        return [str(event) for event in self.events]

    def of(self, kind: type[E], /, **fields: object) -> list[E]:
        """The events so far of this class that have these field values."""
        return [
            event
            for event in self.events
            if isinstance(event, kind) and all(getattr(event, name) == fields[name] for name in fields)
        ]

    async def wait_for(self, kind: type[E], /, *, count: int = 1, **fields: object) -> E:
        """Wait until there are ``count`` such events, past ones included, and return the last of them."""
        while len(found := self.of(kind, **fields)) < count:
            self._waiters.append(arrival := anyio.Event())
            await arrival.wait()
        return found[count - 1]


publish(globals())
