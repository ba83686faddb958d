"""One attempt on a granted ticket: its turn, its share of the rates, the call, and what the ledger hears."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any, TypeAlias

import anyio
import attrs

from .._base.errors import RosterError
from .._base.scope import CURRENT, Scope
from ..models import Emit, ModelError, Outage, RateLimited, Reply, Request, Usage
from ..models._internal import Keep, call_once, input_tokens_of, note_effect
from ._call import ANSWERS, Call, note_for, puts_out_at_once
from ._core import Core, Ticket
from ._errors import RosterExhausted
from ._executor import Executor
from ._ledger.commands import Note, Spend
from ._ledger.records import Offer, Want
from ._ledger.roles import rules_of
from ._nesting import blocks_of, pass_down
from ._runner import Runner
from ._spending import CrowdedOut

#: Told who answers, and the ``independent`` and ``because`` of its reply, just before a call starts.
OnLease: TypeAlias = Callable[[Executor, bool | None, str | None], object]

#: The guess at an answer's tokens, until the role has given one.
_FIRST_ANSWER = 256
_NOT_REPEATABLE = "Not tried again, because the executor has repeatable=False."


@attrs.define
class Caller:
    """What the attempts of one call have in common."""

    on_lease: OnLease | None = None
    #: Each executor that it has failed on, with the number of calls that had succeeded there by then.
    failures: dict[Runner, int] = attrs.Factory(dict)
    #: If its latest attempt was a trial, which one, counting from 1.
    trial: int = 0


async def attempt(
    core: Core, ticket: Ticket, request: Request, emit: Emit, caller: Caller, *, avoids: bool = False
) -> Reply[Any]:
    """Call the ticket's executor once, in its turn. ``avoids`` says that a seat avoids someone."""
    _check_usable(core, ticket)
    claim, role = ticket.claim, ticket.terms.role
    if ticket.turn is None:
        ticket.turn = anyio.Semaphore(1, fast_acquire=True)
    elif ticket.call is not None and _call_block(ticket) in core.blocks.enclosing():
        raise called_from_within(ticket)
    await ticket.turn.acquire()
    try:
        if not ticket.is_paid and needs_pass(core, ticket):
            await get_pass(core, ticket, request)
        runner = ticket.runner
        await runner.ready()
        core.store.check()
        _check_usable(core, ticket)
        has_written = claim.independent is not False and is_author(core, ticket, CURRENT.get())
        if has_written and not rules_of(role).may_be_author:
            raise RosterExhausted(f"{ticket.executor} cannot be the {role} of its own work")
        independent, because = (False, "held") if has_written else (claim.independent, claim.because)
        if avoids and independent is None:
            independent = True
        if caller.on_lease:
            caller.on_lease(runner.executor, independent, because)
        call = ticket.call = _start(core, ticket, request, emit, caller, independent)
    except BaseException:
        ticket.turn.release()
        raise
    try:
        reply = await call.result()
    except ModelError as error:
        if not isinstance(error, CrowdedOut):
            caller.failures.setdefault(runner, runner.successes)
        raise
    return attrs.evolve(reply, executor=ticket.executor, independent=independent, because=because)


def _start(
    core: Core, ticket: Ticket, request: Request, emit: Emit, caller: Caller, independent: bool | None
) -> Call:
    work = partial(_work, core, ticket, core.blocks.enclosing(), independent, request)
    call = Call(ticket.executor, work, emit, partial(core.end_call, ticket))
    call.failed_at = caller.failures.get(ticket.runner)
    ticket.runner.start_call(call)
    ticket.is_paid = False
    if offer := core.offer(ticket.executor):
        # So that its failure is news, unless another is counted meanwhile.
        ticket.strikes_seen = offer.standing.strikes
        if offer.exclusion and (probation := offer.trial_of(ticket.claim.id)):
            call.is_trial, caller.trial = True, probation.failed_trials + 1
        if _has_tpm(offer):
            core.settle_tokens(ticket, estimated_tokens(core, ticket.terms.role, request))
    return call


async def _work(
    core: Core,
    ticket: Ticket,
    within: tuple[str, ...],
    independent: bool | None,
    request: Request,
    emit: Emit,
) -> Reply[Any]:
    """The part of an attempt that runs in the executor's task.

    It reports while the slot is still ours, so that no waiter walks into an executor that is out.
    """
    scope, terms, runner, call = core.scope(), ticket.terms, ticket.runner, ticket.call
    assert call is not None
    label, purpose = terms.label or scope.label, terms.purpose or scope.purpose
    if (label, purpose) != (scope.label, scope.purpose):
        scope = attrs.evolve(scope, label=label, purpose=purpose)
    CURRENT.set(scope)
    pass_down(ticket.claim.id, core.tickets)
    executor = runner.executor
    if ticket.hold and ticket.keep is None:
        ticket.keep = Keep(lambda work: ticket.runner.start_soon(work))
    # From here on the tokens are the call's, and stay taken if it is cancelled or crashes.
    taken, ticket.tokens = ticket.tokens, 0
    is_admitted = False
    try:
        # A model that itself leases from this roster must not wait for the slot that it runs in.
        with core.blocks.inside((*within, ticket.claim.block, _call_block(ticket))):
            async with core.meter.call(executor.id, executor.model, request):
                is_admitted = True
                if not executor.repeatable:
                    note_effect(_NOT_REPEATABLE)
                reply = await call_once(
                    executor.model,
                    request,
                    emit,
                    executor=executor.id,
                    role=ticket.claim.want.role,
                    asked=terms.role,
                    keep=ticket.keep,
                    bus=core.bus,
                    lease=ticket.claim.id,
                    independent=independent,
                    context_window=executor.context_window,
                    on_rate_spent=None if executor.rpm or executor.tpm else runner.note_rate_spent,
                )
    except ModelError as error:
        if not is_admitted:  # The provider saw nothing, so other tenants may have its share of the rates.
            if (offer := core.offer(executor.id)) and offer.post.rates:
                core.store.submit(Spend(executor.id, -taken, requests=-1))
            raise
        is_doubtful = isinstance(error, Outage | RateLimited) and not puts_out_at_once(error)
        if not runner.retired and not (is_doubtful and runner.is_own_fault(call)):
            report(core, executor.id, error, ticket.strikes_seen, is_repeat=call.failed_at is not None)
        # A call that is turned away shows that less is left than we count, so it gets no refund.
        if taken and not isinstance(error, RateLimited):
            core.store.submit(Spend(executor.id, _tokens_of(error.usage) - taken))
        raise
    runner.note_success()
    if not runner.retired:
        report(core, executor.id, None, ticket.strikes_seen)
    if taken and (used := _tokens_of(reply.usage)):
        core.answer_tokens[terms.role] = _tokens_of(Usage(output_tokens=reply.usage.output_tokens))
        core.store.submit(Spend(executor.id, used - taken))
    return reply


def report(
    core: Core,
    executor: str,
    error: BaseException | None,
    strikes_seen: int | None,
    *,
    is_repeat: bool = False,
) -> None:
    """Tell the ledger how a call ended, if that is news."""
    if error is not None and not isinstance(error, ANSWERS):
        if note := note_for(executor, error, strikes_seen):
            core.store.submit(attrs.evolve(note, is_repeat=is_repeat))
    elif (offer := core.offer(executor)) and (
        offer.standing.outages or offer.standing.failed_calls or offer.crashes or offer.exclusion
    ):
        core.store.submit(Note(executor, "success", strikes_seen=strikes_seen))


# Rates


def estimated_tokens(core: Core, role: str, request: Request) -> int:
    """What a call takes from a ``tpm`` until its usage is known: its prompt, and the role's last answer."""
    if not core.store.ledger.directory.counts_tokens:
        return 0
    answer = core.answer_tokens.get(role, _FIRST_ANSWER)
    return max(input_tokens_of(request) + min(answer, request.settings.max_tokens or answer), 1)


def needs_pass(core: Core, ticket: Ticket) -> bool:
    """Whether the ticket's next call must ask the ledger first. A grant pays for one call only."""
    offer = core.offer(ticket.executor)
    if offer is None or not (offer.post.rates or offer.exclusion) or not core.store.is_granting():
        return False
    if ticket.hold and offer.exclusion and offer.open:
        return True
    rates = offer.post.rates
    return not ticket.is_paid and bool(rates and (rates.requests or rates.tokens or offer.post.is_spent))


async def get_pass(core: Core, ticket: Ticket, request: Request) -> None:
    """Wait in line for the rates of the ticket's executor, and take its trial if one is due."""
    claim, offer = ticket.claim, core.offer(ticket.executor)
    want = Want(core.origin, claim.want.role, only=(ticket.executor,), lease=claim.id)
    terms = attrs.evolve(ticket.terms, want=want, escalated=None, label=claim.label, purpose=claim.purpose)
    tokens = estimated_tokens(core, ticket.terms.role, request) if _has_tpm(offer) else 0
    await core.acquire(Ticket(terms, tokens=tokens), Scope(), ())
    ticket.is_paid = True
    ticket.tokens += tokens


def _has_tpm(offer: Offer | None) -> bool:
    return bool(offer and offer.post.rates and offer.post.rates.tokens)


def _tokens_of(usage: Usage) -> int:
    """Whatever a model of the user's own has put there."""
    return sum(round(min(count, 10**15)) for count in (usage.input_tokens, usage.output_tokens) if count > 0)


# Who may call


def is_author(core: Core, ticket: Ticket, scope: Scope) -> bool:
    """Whether the ticket's executor wrote the work in ``scope``, as it may have come to since the grant."""
    if not (scope.authors or scope._holds or ticket.scope._holds):
        return False
    around = takewhile(lambda block: block.id != ticket.claim.block, blocks_of(scope, core.origin))
    blocks = [*blocks_of(ticket.scope, core.origin), *around]
    holders = [name for block in blocks if block.role != ticket.terms.role for name in block.authors]
    shunned = core.store.ledger.directory.shunned((*scope.authors, *holders))
    return not shunned.isdisjoint(ticket.runner.spec.names)


def called_from_within(ticket: Ticket) -> RosterExhausted:
    reason = "it would deadlock: a slot serves one call at a time, and this call is made inside that one"
    message = f"{ticket.executor} cannot take {ticket.asker}: {reason}"
    return RosterExhausted(message, reasons={ticket.executor: reason})


def _call_block(ticket: Ticket) -> str:
    return f"{ticket.claim.id}/call"


def _check_usable(core: Core, ticket: Ticket) -> None:
    core.check_open()
    if ticket.state != "granted":
        how = "has not been entered with `async with`" if ticket.state == "new" else "has been released"
        raise ticket.error or RosterError(f"this lease of the role {ticket.terms.role} {how}")
