"""A task group that does not wrap a lone error."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """Like ``anyio.create_task_group()``, but a lone error, the body's or a child's, leaves as itself."""
    outside: BaseException | None = None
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
    except BaseExceptionGroup as group:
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
