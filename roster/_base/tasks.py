"""A task group that does not wrap a lone error, and a way to leave one from another task."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """Like ``anyio.create_task_group()``, but a lone error, the body's or a child's, leaves as itself."""
    outside: BaseException | None = None
    host = anyio.get_current_task().id
    try:
        async with anyio.create_task_group() as tasks:
            try:
                yield tasks
            except anyio.get_cancelled_exc_class() as cancelled:
                if tasks.cancel_scope.cancel_called:
                    raise
                # Unshielded, an outer scope that expired while the children end would keep an
                # `asyncio.timeout()` from knowing its own cancellation, which would then escape both.
                outside = cancelled
                tasks.cancel_scope.shield = True
                tasks.cancel_scope.cancel()
        if outside is not None:
            raise outside
        return
    except (RuntimeError, BaseExceptionGroup) as group:
        if anyio.get_current_task().id != host:
            raise RuntimeError(
                "this block was entered in one task and left in another, as a pytest-asyncio fixture does: "
                "wrap it in roster.testing.open_in_own_task()"
            ) from None
        if not isinstance(group, BaseExceptionGroup):
            raise
        # On trio, an outer scope's cancellation can ride along. The next checkpoint raises it again.
        _, errors = group.split(anyio.get_cancelled_exc_class())
        if errors is None or len(errors.exceptions) > 1:
            raise
        cancelled_too = len(group.exceptions) > 1
        error = (errors if cancelled_too else group).exceptions[0]
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context  # raising it here would chain it to whatever the caller is handling
        del error, errors, context


@asynccontextmanager
async def open_in_own_task(block: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Enter and leave ``block`` in an asyncio task of its own, so that you may do each from a different one.

    pytest-asyncio runs the two halves of a fixture in two tasks, which no task group allows. If the block
    fails meanwhile, its error is raised when you leave.
    """
    import asyncio  # a program on trio need not load it

    entered: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    leave = asyncio.Event()

    async def host() -> None:
        async with block as value:
            entered.set_result(value)
            await leave.wait()

    task = asyncio.create_task(host())
    try:
        either: list[asyncio.Future[Any]] = [entered, task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    except BaseException:
        task.cancel()
        raise
    if not entered.done():
        await task
    try:
        yield entered.result()
    finally:
        leave.set()
        await task
