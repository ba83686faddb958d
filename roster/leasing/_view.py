"""From the ledger to frozen values: a snapshot, and who could take a role."""

from __future__ import annotations

import math
from types import MappingProxyType

import attrs

from ..actors import Supervisor
from ..events import Feed
from ._core import Core
from ._ledger.rates import Rates
from ._ledger.records import Claim, Post
from ._nesting import blocks_of
from ._snapshot import ExecutorState, LeaseState, Snapshot, WaiterState, in_epoch_time
from ._spending import Allowance
from ._terms import Terms


@attrs.frozen(kw_only=True)
class Lineup:
    """This process's executors, as a request for one role would judge them in the present scope."""

    #: The role that would be leased, which a policy may have changed.
    role: str
    #: All of them, whatever their roles, by their priority for this one and then by id.
    executors: tuple[ExecutorState, ...]
    #: The names that the request would avoid, and the ids that those rule out.
    authors: tuple[str, ...]
    avoided: frozenset[str]
    #: The role and the present holder of each enclosing hold, outermost first.
    holders: tuple[tuple[str, str], ...]

    @property
    def candidates(self) -> list[ExecutorState]:
        return [each for each in self.executors if self.role in each.roles and each.id not in self.avoided]


@attrs.frozen(kw_only=True)
class Outlook:
    """What a roster was opened with, and how far its snapshot can be trusted."""

    feed: Feed | None
    supervisor: Supervisor | None
    allowances: dict[str, Allowance]
    is_watching: bool
    is_shared: bool
    stale_since: float | None


def lineup_of(core: Core, terms: Terms) -> Lineup:
    store, scope = core.store, core.scope()
    store.refresh()
    want = terms.want_in(scope)
    shunned = store.ledger.directory.shunned(want.avoid)
    offers = [offer for id in core.runners if (offer := core.offer(id))]
    offers.sort(key=lambda offer: (offer.spec.priority.get(want.role, 0), offer.spec.id))
    return Lineup(
        role=want.role,
        executors=tuple(_executor(core, offer.post, store.epoch_time(0.0)) for offer in offers),
        authors=want.avoid,
        avoided=frozenset(offer.spec.id for offer in offers if shunned & offer.names),
        holders=tuple((block.role, block.holder) for block in blocks_of(scope, store.origin) if block.holder),
    )


def snapshot_of(core: Core) -> Snapshot:
    store = core.store
    store.refresh()
    ledger, now = store.ledger, store.now()
    to_epoch = store.epoch_time(0.0)
    waiting = [
        (claim, ledger.report(line, now))
        for line in ledger.lines.by_want.values()
        for claim in line.claims.values()
    ]
    waiting += [(claim, store.problem or "the store has not answered") for claim in store.unheard()]
    waiters = tuple(
        WaiterState(
            lease=claim.id,
            role=claim.want.role,
            label=claim.label,
            purpose=claim.purpose,
            report=report,
            since=claim.since + to_epoch,
        )
        for claim, report in sorted(waiting, key=lambda pair: (not pair[0].order, pair[0].order))
    )
    executors = {id: _executor(core, post, to_epoch) for id, post in ledger.directory.posts.items()}
    return Snapshot(executors=MappingProxyType(executors), waiters=waiters)


def _executor(core: Core, post: Post, to_epoch: float) -> ExecutorState:
    """As this process has it, or else as the best placed of the others has."""
    offer = post.offers.get(core.origin)
    if offer is None or offer.status == "watching":
        offer = max(post.workers(), key=lambda other: (other.open, other.status == "up"), default=offer)
        offer = offer or next(iter(post.offers.values()), None)
    spec = offer.spec if offer else post.spec
    exclusion = offer.exclusion if offer else None
    runner, rates, now = core.runners.get(spec.id), post.rates or Rates(), core.store.now()
    makers = runner.spec.makers if runner else spec.makers
    return ExecutorState(
        id=spec.id,
        roles=frozenset(spec.priority),
        slots=post.slots,
        priority=MappingProxyType(dict(spec.priority)),
        family=next(iter(spec.families), None),
        model=spec.model,
        context_window=spec.context_window,
        status="draining" if offer is None else "starting" if offer.status == "starting" else "up",
        leases=tuple(
            _lease(claim, spec.id, to_epoch) for _, stack in sorted(post.stacks.items()) for claim in stack
        ),
        exclusion=exclusion and in_epoch_time(exclusion, to_epoch),
        maker=next(iter(makers), None),
        rpm=rates.requests.size if rates.requests else None,
        requests_left=math.floor(rates.requests.left(now)) if rates.requests else None,
        tpm=rates.tokens.size if rates.tokens else None,
        tokens_left=math.floor(rates.tokens.left(now)) if rates.tokens else None,
        rate_spent_until=rates.spent()[0] + to_epoch if post.is_spent else None,
        workers=MappingProxyType(
            {each.origin: each.unusable.reason if each.unusable else None for each in post.workers()}
        ),
    )


def _lease(claim: Claim, executor: str, to_epoch: float) -> LeaseState:
    return LeaseState(
        lease=claim.id,
        executor=executor,
        role=claim.want.role,
        slot=claim.slot,
        label=claim.label,
        purpose=claim.purpose,
        independent=claim.independent,
        borrowed=claim.borrowed,
        because=claim.because,
        pinned=claim.pinned,
        since=claim.since + to_epoch,
    )
