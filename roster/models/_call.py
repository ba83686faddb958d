"""One attempt at a call: its settings, budget, idle deadline and event.

Calls nest, since a model may call models. Only the innermost ones are timed, charged and published, under
the name of the executor that encloses them, so nothing counts twice.
"""

from __future__ import annotations

import logging
import math
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import anyio
import attrs

from .._base.backend import running_backend
from .._base.scope import CURRENT, NO_SETTINGS, Publisher, Scope, Settings
from ._accept import accepted
from ._emit import HEARD, Immediate, discard, may_wait
from ._errors import BadRequest, ModelError, Outage, outcome_of
from ._events import CallFinished
from ._info import ModelInfo, info_of, pricing_of, speaks
from ._keep import Keep
from ._server_errors import as_model_error
from ._spending import CHARACTERS_A_TOKEN, METERS, check_budgets, input_tokens_of
from ._types import Chunk, Emit, Model, Reply, Request, Usage
from ._verbatim import Verbatim

_NOT_REPEATED = "Not tried again, because a tool has run. Put retry, fallback or the seat inside tool_loop."
_DEFAULTS = Settings(max_tokens=4096, max_tokens_cap=32768, idle_timeout=300.0, cache=True)
_TIERS = {
    None: NO_SETTINGS,
    "economy": Settings(max_tokens=2048, max_tokens_cap=8192, reasoning="low"),
    "standard": Settings(max_tokens=4096, max_tokens_cap=32768, reasoning="medium"),
    "high": Settings(max_tokens=16384, max_tokens_cap=64000, reasoning="high"),
    "max": Settings(max_tokens=32768, max_tokens_cap=64000, reasoning="max"),
}


@attrs.define(eq=False)
class Tally:
    """The failures under one retry loop, those of the loops inside it included."""

    limit: float
    outer: Tally | None
    failures: int = 0
    last_counted: ModelError | None = None
    #: Something with effects has started under this loop, which another attempt would repeat.
    acted: bool = False
    note: str = _NOT_REPEATED
    #: The caller's check is running. Its tools are no part of the attempt.
    checking: bool = False

    @property
    def attempt(self) -> int:
        """The number of the attempt in progress. Loops that share a limit share the count."""
        return 1 + max(each.failures for each in self.chain() if each is self or each.limit < math.inf)

    def chain(self) -> Iterator[Tally]:
        tally: Tally | None = self
        while tally is not None:
            yield tally
            tally = tally.outer


@attrs.frozen
class Leased:
    """The executor that a call runs on, and on what terms."""

    executor: str | None = None
    role: str | None = None
    #: The role as it was asked for, before a policy or an escalation.
    asked: str | None = None
    bus: Publisher | None = None
    lease: str | None = None
    independent: bool | None = None
    context_window: int | None = None
    #: Told the seconds until the reset, when a response's headers say that nothing remains of a rate.
    on_rate_spent: Callable[[float], None] | None = None
    #: In a hold.
    keep: Keep | None = None


@attrs.define(eq=False)
class Attempt:
    """The running call, in which a provider notes what only it knows."""

    leased: Leased = attrs.field(default=Leased())
    #: The idle deadline, until the call turns out to be made of other calls.
    idle: anyio.CancelScope | None = None
    timeout: float = math.inf
    first_chunk: float | None = None
    characters: int = 0
    #: The server has begun to answer, and so will bill the call even if it is cut off.
    begun: bool = False
    spent: Usage = attrs.field(default=Usage())
    cache_writes: int = 0
    #: The token limit that was sent, and the most that the model's window or server would allow.
    limit: int | None = None
    room: int | None = None
    #: An agent's tools have done the work, so it need say nothing.
    may_be_silent: bool = False
    #: Whether a program has changed files, which another attempt would start from.
    has_edited: Callable[[], Awaitable[bool]] | None = None
    #: Its server works on if it is cut off, and the call that reads the rest is told the whole usage.
    runs_on: bool = False
    #: Told its outcome.
    on_end: Callable[[str], None] | None = None

    def stay_alive(self) -> None:
        """Re-arm the idle deadline, for a sign of work that is no chunk."""
        if self.idle is not None:
            self.idle.deadline = anyio.current_time() + self.timeout


TALLY: ContextVar[Tally | None] = ContextVar("roster.tally", default=None)
ATTEMPT: ContextVar[Attempt] = ContextVar("roster.call", default=Attempt())  # noqa: B039 - never changed


class Delegating:
    """Marks a model that leaves each attempt to ``call_once``, and so is not itself watched as a call."""

    __slots__ = ()


def effective_settings(request: Request, *, own: Settings | None = None) -> Settings:
    """The settings for a call: the model's ``own``, then the scope's effort and policy, then the call's."""
    return _DEFAULTS | own | _TIERS[CURRENT.get().effort] | chosen_settings(request)


def chosen_settings(request: Request) -> Settings:
    """Those that the policy, the scope and the call name outright."""
    scope, role = CURRENT.get(), ATTEMPT.get().leased.role
    by_role = scope.policy.settings.get(role) if scope.policy and role else None
    return NO_SETTINGS | by_role | scope.settings | request.settings


def delegate() -> None:
    """Say that the enclosing call is made of other calls, which speak for it from now on."""
    attempt = ATTEMPT.get()
    if attempt.idle is not None:
        attempt.idle.deadline = math.inf
        attempt.idle = None


def note_effect(note: str = _NOT_REPEATED) -> None:
    """Say that something with effects is about to run, so that no enclosing loop starts its work again.

    ``note`` is added to the error that such a loop then raises.
    """
    tally = TALLY.get()
    while tally is not None and not tally.checking:
        # A loop that will make no further attempt has no reason to limit those of later turns.
        tally.acted, tally.note, tally.limit = True, note, math.inf
        tally = tally.outer


def excuse_failure() -> None:
    """Say that the failure which is on its way out uses up no attempt."""
    for each in tally.chain() if (tally := TALLY.get()) else ():
        if each.limit > 1:
            each.limit += 1


async def call_once(
    model: Model,
    request: Request,
    emit: Emit,
    *,
    executor: str | None = None,
    **terms: Any,
) -> Reply[Any]:
    """Make one attempt, and return a whole, typed reply or raise. The keywords are those of ``Leased``."""
    delegate()
    attempt = Attempt(ATTEMPT.get().leased if executor is None else Leased(executor, **terms))
    if executor is not None and (request.check is not None or request.task is not None):
        request = _for_executor(model, request, executor)
    token = ATTEMPT.set(attempt)
    unheard = HEARD.set(False) if emit is discard else None
    try:
        if isinstance(model, Delegating):
            return await model(request, emit)
        return await _watched(model, request, emit, attempt)
    except ModelError as error:
        error.executor = executor or error.executor
        raise
    finally:
        ATTEMPT.reset(token)
        if unheard is not None:
            HEARD.reset(unheard)


def _for_executor(model: Model, request: Request, executor: str) -> Request:
    task = request.task
    if isinstance(task, Verbatim) and not speaks(model, task.api):
        if not task.translated:
            raise BadRequest(
                f"only the {task.api} API can hold this request, and {executor} does not speak it"
            )
        task = None  # or a tool loop would hand it to its provider, which would send it without the tools
    # A check may ask other models, so the loop outside runs it, once the slot is free.
    return attrs.evolve(request, check=None, task=task)


async def _watched(model: Model, request: Request, emit: Emit, attempt: Attempt) -> Reply[Any]:
    scope = CURRENT.get()
    check_budgets(scope)
    info = info_of(model)
    settings = effective_settings(request, own=info.settings)
    assert settings.idle_timeout and settings.max_tokens and settings.max_tokens_cap
    attempt.timeout = settings.idle_timeout
    started, outcome = anyio.current_time(), "ok"
    try:
        with anyio.CancelScope(deadline=started + settings.idle_timeout) as attempt.idle:
            try:
                reply = await model(request, _rearming(emit, attempt))
            except BaseException as error:
                if (meant := as_model_error(error) or _as_crash(error)) is None:
                    raise
                raise meant from error
            limit = attempt.limit or settings.max_tokens
            reply = accepted(
                reply,
                request,
                limit=limit,
                cap=settings.max_tokens_cap,
                room=attempt.room,
                may_be_silent=attempt.may_be_silent,
            )
            if reply.usage.cost is None and info.price and (pricing := pricing_of(info)):
                reply = attrs.evolve(reply, usage=pricing.priced(reply.usage))
            attempt.spent, attempt.characters = reply.usage, attempt.characters or len(reply.text)
            return reply
        silence = f"the model sent nothing for {settings.idle_timeout:g} s"
        if attempt.has_edited and await attempt.has_edited():
            raise ModelError(f"{silence} after it had edited files", usage=attempt.spent)
        raise Outage(silence, usage=attempt.spent)
    except BaseException as error:
        outcome = outcome_of(error)
        if isinstance(error, ModelError):
            attempt.spent = error.usage
        raise
    finally:
        if attempt.on_end is not None:
            attempt.on_end(outcome)
        if attempt.idle is not None:
            attempt.idle = None
            _record(info, request, attempt, scope, started, outcome)


def _as_crash(error: BaseException) -> Exception | None:
    """A model may await a task that someone else cancels. Its caller would take that for its own end."""
    asyncio = sys.modules.get("asyncio")
    if asyncio is None or not isinstance(error, asyncio.CancelledError):
        return None
    task = running_backend().current_task()
    if isinstance(task, asyncio.Task) and (
        task.cancelling() or anyio.current_effective_deadline() == -math.inf
    ):
        return None
    return RuntimeError("the model raised CancelledError, though nothing had cancelled its call")


def _rearming(emit: Emit, attempt: Attempt) -> Emit:
    timeout = attempt.timeout
    now = running_backend().clock  # finding the clock anew for each chunk would cost a system call
    stale_at = -math.inf

    def quick(chunk: Chunk) -> Awaitable[None]:
        nonlocal stale_at
        attempt.characters += len(chunk.text)
        # Moving a timer costs more than reading a chunk, so a burst of chunks moves it once.
        if (time := now()) >= stale_at and attempt.idle is not None:
            if attempt.first_chunk is None:
                attempt.first_chunk = time
            attempt.idle.deadline = time + timeout
            stale_at = time + min(timeout / 1000, 0.1)
        return emit(chunk)

    async def patient(chunk: Chunk) -> None:
        attempt.characters += len(chunk.text)
        if attempt.first_chunk is None:
            attempt.first_chunk = now()
        with waiting_for_reader(attempt):
            await emit(chunk)

    return patient if may_wait(emit) else Immediate(quick)


@contextmanager
def waiting_for_reader(attempt: Attempt | None = None) -> Iterator[None]:
    """Hold off the running call's idle deadline: a slow reader is not a silent model."""
    attempt = attempt or ATTEMPT.get()
    if attempt.idle is not None:
        attempt.idle.deadline = math.inf
    try:
        yield
    finally:
        attempt.stay_alive()


def _is_unreported(attempt: Attempt, outcome: str, *, is_billed: bool) -> bool:
    """Whether a call has used more than its model said. One that nobody pays for may use no tokens at all."""
    usage = attempt.spent
    if attempt.runs_on and outcome == "cancelled":
        return False
    is_blank = is_billed and not (usage.input_tokens or usage.output_tokens) and usage.cost is None
    if outcome in ("ok", "bad_output", "refusal"):
        return is_blank
    if attempt.begun or attempt.first_chunk is not None:
        # Anthropic reports the input and one output token at the start, and others nothing until the end.
        return usage.output_tokens <= 1
    return is_blank and outcome == "cancelled"  # its prompt is being read


def _record(
    info: ModelInfo, request: Request, attempt: Attempt, scope: Scope, started: float, outcome: str
) -> None:
    usage, pricing, leased = attempt.spent, pricing_of(info), attempt.leased
    if estimated := _is_unreported(attempt, outcome, is_billed=bool(pricing or scope.tenant)):
        usage = Usage(
            input_tokens=usage.input_tokens or input_tokens_of(request),
            output_tokens=max(usage.output_tokens, -(-attempt.characters // CHARACTERS_A_TOKEN)),
            cached_tokens=usage.cached_tokens,
            cost=None if pricing else usage.cost,
        )
    if pricing is not None:
        usage = pricing.priced(usage, attempt.cache_writes)
    at_most = (usage.cost if pricing is None else pricing.at_most(usage)) or 0.0
    for budget in scope.budgets:
        budget.spent_tokens += usage.input_tokens + usage.output_tokens
        budget.spent_cost += at_most
    buses = {id(bus): bus for bus in (leased.bus, scope.bus) if bus is not None}
    listeners: list[Callable[[CallFinished], object]] = [
        *(partial(meter.charge, at_most=at_most) for meter in METERS.get()),
        *(bus.publish for bus in buses.values()),
    ]
    if not listeners:
        return
    tally = TALLY.get()
    event = CallFinished(
        executor=leased.executor,
        lease=leased.lease,
        role=leased.role,
        independent=leased.independent,
        model=info.name,
        provider=info.provider,
        tenant=scope.tenant,
        label=scope.label,
        purpose=scope.purpose,
        attempt=tally.attempt if tally else 1,
        seconds=anyio.current_time() - started,
        first_token=None if attempt.first_chunk is None else attempt.first_chunk - started,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cache_write_tokens=attempt.cache_writes,
        cost=usage.cost,
        estimated=estimated,
        outcome=outcome,
    )
    for listener in listeners:
        try:
            listener(event)
        except Exception:
            logging.getLogger("roster.models").exception("could not publish a call event")
