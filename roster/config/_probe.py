"""One tiny call to an executor, to learn whether it works as it is set up."""

from __future__ import annotations

import re
from contextlib import AbstractAsyncContextManager, suppress

import anyio
import attrs

from .._base.scope import Settings, scope
from ..leasing import Executor
from ..models import Message, Model, ModelError, Request
from ..models._internal import CutShort, call_once, discard, info_of, lifetime_of

_QUESTION = Request((Message("user", "This is a connection test. Do nothing, and answer with the word OK."),))
_TINY = Settings(max_tokens=256, max_tokens_cap=256)


@attrs.frozen
class Probe:
    """``problem`` is ``None`` if the executor answered."""

    executor: str
    seconds: float
    problem: str | None


async def probe_all(executors: tuple[Executor, ...], *, timeout: float) -> list[Probe]:
    """Call each executor once, all at the same time. No roster is opened, so a paused one is tried too."""
    probes: dict[str, Probe] = {}

    async def probe(executor: Executor) -> None:
        started = anyio.current_time()
        problem: str | None = f"no answer within {timeout:g} s"
        with anyio.move_on_after(timeout):
            problem = await _problem(executor)
        probes[executor.id] = Probe(executor.id, anyio.current_time() - started, problem)

    with scope(label="check", settings=_TINY):
        async with anyio.create_task_group() as tasks:
            for executor in executors:
                tasks.start_soon(probe, executor)
    return [probes[executor.id] for executor in executors]


async def _problem(executor: Executor) -> str | None:
    model = executor.model
    try:
        async with lifetime_of(model):
            is_provider = isinstance(model, AbstractAsyncContextManager)
            await (_analyze if "analyzer" in executor.roles and not is_provider else _ask)(model)
    except ModelError as error:
        return str(error) or type(error).__name__
    return None


async def _ask(model: Model) -> None:
    # A reasoning model may spend the tiny limit on thought, which still shows that key and server work.
    with suppress(CutShort):
        await call_once(model, _QUESTION, discard)


async def _analyze(model: Model) -> None:
    from ..review._internal import try_analyzer

    await try_analyzer(model, _example_name(info_of(model).files))


def _example_name(globs: tuple[str, ...]) -> str:
    """A file of a kind that the analyzer reads: some fail when they find none."""
    suffixes = (re.search(r"\.\{?(\w+)(,[\w,]*\})?$", glob) for glob in globs if not glob.startswith("!"))
    return f"example.{next((found[1] for found in suffixes if found), 'py')}"
