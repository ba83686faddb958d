"""The two ways to call a model: ``ask`` and ``stream``."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

import anyio
from typing_extensions import TypeVar

from .._base.backend import Wakeup, running_backend
from .._base.scope import NO_SETTINGS, Settings
from ._attempts import answer
from ._call import waiting_for_reader
from ._emit import Immediate, discard, new_caller
from ._errand import errand
from ._types import Chunk, Emit, Message, Model, Reply, Request, ToolSpec

if TYPE_CHECKING:
    from pydantic import BaseModel

S = TypeVar("S", bound="BaseModel", default=Any)
Prompt: TypeAlias = str | Iterable[Message]

_READ_AHEAD = 64
#: The streams whose blocks the running task is in.
READING: ContextVar[tuple[Stream[Any], ...]] = ContextVar("roster.reading", default=())


def as_messages(prompt: Prompt) -> tuple[Message, ...]:
    if isinstance(prompt, str):
        return (Message("user", prompt),)
    if not isinstance(prompt, Iterable):
        raise TypeError(f"a prompt is a string or a list of Message, not {type(prompt).__name__}")
    messages = tuple(prompt)
    for message in messages:
        if not isinstance(message, Message):
            raise TypeError(f"a prompt is a string or a list of Message, not of {type(message).__name__}")
    return messages


def check_model(model: object) -> None:
    if not callable(model):
        raise TypeError(f"a model is an async function (request, emit), not {type(model).__name__}")


def _request(
    prompt: Prompt,
    schema: type[BaseModel] | None,
    check: Callable[[Reply[Any]], object] | None,
    tools: Sequence[ToolSpec],
    task: object,
    settings: Settings | None,
) -> Request:
    if schema is not None and not (isinstance(schema, type) and hasattr(schema, "model_validate_json")):
        raise TypeError(f"schema must be a pydantic model class, not {schema!r}")
    if settings is not None and not isinstance(settings, Settings):
        raise TypeError(f"settings must be a Settings, not {type(settings).__name__}")
    specs = tuple(tools)
    for spec in specs:
        if not isinstance(spec, ToolSpec):
            raise TypeError(
                f"tools= takes ToolSpec, such as a tool's .spec, not {type(spec).__name__}: "
                "to have functions called, use tool_loop()"
            )
    return Request(
        as_messages(prompt),
        schema=schema,
        check=check,
        tools=specs,
        task=task,
        settings=settings or NO_SETTINGS,
    )


async def ask(
    model: Model,
    prompt: Prompt,
    *,
    schema: type[S] | None = None,
    check: Callable[[Reply[S]], object] | None = None,
    tools: Sequence[ToolSpec] = (),
    task: object = None,
    settings: Settings | None = None,
) -> Reply[S]:
    """Ask any model, and return its whole reply, or raise a ``ModelError``.

    With a pydantic ``schema``, ``reply.value`` is an instance of it. ``check(reply)``, plain or async,
    rejects a reply by returning ``False`` or the reason. The model is told what was wrong, and asked again.
    """
    check_model(model)
    return await answer(model, _request(prompt, schema, check, tools, task, settings), discard)


class Stream(Generic[S]):
    """The chunks of a call in progress. Iterating raises the call's error after the chunks before it."""

    # Not a memory object stream, which costs several times as much for each chunk.
    def __init__(self) -> None:
        self._chunks: deque[Chunk] = deque()
        self._waiting: list[Wakeup] = []
        self._new_wakeup = running_backend().new_wakeup
        self._ended = False
        #: How many waits of its reader may depend on the call's end. While there are any, it runs ahead.
        self._awaited = 0
        self._reply: Reply[S] | None = None
        self._error: Exception | None = None

    @property
    def reply(self) -> Reply[S]:
        """The whole reply, once every chunk has been read."""
        if self._reply is None:
            raise self._error or RuntimeError("there is no reply until the stream has been read to its end")
        return self._reply

    def __aiter__(self) -> Stream[S]:
        return self

    async def __anext__(self) -> Chunk:
        while not self._chunks:
            if self._ended:
                await anyio.lowlevel.checkpoint_if_cancelled()
                raise self._error or StopAsyncIteration
            await self._changed()
        chunk = self._chunks.popleft()
        if self._waiting and not self._chunks:
            self._wake()
        return chunk

    async def _fill(self, model: Model, request: Request) -> None:
        async def emit(chunk: Chunk) -> None:
            self._chunks.append(chunk)
            if self._waiting:
                self._wake()
            if len(self._chunks) >= _READ_AHEAD and not self._awaited:
                with waiting_for_reader():
                    while self._chunks and not self._awaited:
                        await self._changed()

        try:
            with new_caller():
                self._reply = await answer(model, request, Immediate(emit))
        except Exception as error:
            self._error = error
        finally:
            if self._reply is None and self._error is None:
                self._error = RuntimeError("the call was cancelled, so the stream has no end and no reply")
            self._ended = True
            self._wake()

    def _changed(self) -> Awaitable[object]:
        self._waiting.append(wakeup := self._new_wakeup())
        return wakeup.wait()

    def _wake(self) -> None:
        while self._waiting:
            self._waiting.pop().set()


@contextmanager
def reading_ahead() -> Iterator[None]:
    """Let the streams that the running task reads go on without it, as it waits for a slot that they hold."""
    streams = READING.get()
    for each in streams:
        each._awaited += 1
        each._wake()
    try:
        yield
    finally:
        for each in streams:
            each._awaited -= 1


@asynccontextmanager
async def stream(
    model: Model,
    prompt: Prompt,
    *,
    schema: type[S] | None = None,
    check: Callable[[Reply[S]], object] | None = None,
    tools: Sequence[ToolSpec] = (),
    task: object = None,
    settings: Settings | None = None,
) -> AsyncIterator[Stream[S]]:
    """Like ``ask``, but give the chunks as they come. Leaving the block cancels the call.

    Once a chunk has been passed on, a failure is raised and not retried.
    """
    check_model(model)
    request = _request(prompt, schema, check, tools, task, settings)
    chunks: Stream[S] = Stream()
    failure: BaseException | None = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(errand(chunks._fill), model, request)
        token = READING.set((*READING.get(), chunks))
        try:
            yield chunks
        except BaseException as error:
            failure = error  # raised outside the task group, which would wrap it
        with suppress(ValueError):  # an async generator may be closed in another context
            READING.reset(token)
        # Unshielded, an outer scope that expired while we wait would keep an `asyncio.timeout()` between
        # the two from knowing its own cancellation, which would then escape both.
        tasks.cancel_scope.shield = True
        tasks.cancel_scope.cancel()
    if failure is not None:
        raise failure


class Askable:
    """Gives ``ask`` and ``stream`` methods to a class that is a model."""

    __slots__ = ()

    if TYPE_CHECKING:

        async def __call__(self, request: Request, emit: Emit) -> Reply[Any]: ...

    async def ask(
        self,
        prompt: Prompt,
        *,
        schema: type[S] | None = None,
        check: Callable[[Reply[S]], object] | None = None,
        tools: Sequence[ToolSpec] = (),
        task: object = None,
        settings: Settings | None = None,
    ) -> Reply[S]:
        """Ask this model; see ``roster.models.ask``."""
        return await ask(self, prompt, schema=schema, check=check, tools=tools, task=task, settings=settings)

    def stream(
        self,
        prompt: Prompt,
        *,
        schema: type[S] | None = None,
        check: Callable[[Reply[S]], object] | None = None,
        tools: Sequence[ToolSpec] = (),
        task: object = None,
        settings: Settings | None = None,
    ) -> AbstractAsyncContextManager[Stream[S]]:
        """Stream from this model; see ``roster.models.stream``."""
        return stream(self, prompt, schema=schema, check=check, tools=tools, task=task, settings=settings)
