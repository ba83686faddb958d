"""A task group that does not wrap a lone error."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """Like ``anyio.create_task_group()``, but a lone error, the body's or a child's, leaves as itself."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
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
