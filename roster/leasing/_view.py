"""From the ledger to a snapshot."""

from __future__ import annotations

from types import MappingProxyType

import attrs

from ._ledger.records import Claim, Post
from ._snapshot import ExecutorState, LeaseState, Snapshot, WaiterState
from ._stores.memory import Desk


def snapshot_of(desk: Desk) -> Snapshot:
    ledger, now = desk.ledger, desk.now()
    to_epoch = desk.epoch_time(0.0)
    waiting = [
        (claim, ledger.report(line, now)) for line in ledger.lines.in_order for claim in line.claims.values()
    ]
    waiting += [(claim, desk.problem or "the store has not answered") for claim in desk.unheard()]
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
    executors = {id: _executor(post, desk.origin, to_epoch) for id, post in ledger.directory.posts.items()}
    return Snapshot(executors=MappingProxyType(executors), waiters=waiters)


def _executor(post: Post, origin: str, to_epoch: float) -> ExecutorState:
    """As this process has it, or else as the best placed of the others has."""
    offer = post.offers.get(origin)
    if offer is None or offer.status == "watching":
        working = [other for other in post.offers.values() if other.status != "watching"]
        offer = max(working, key=lambda other: (other.open, other.status == "up"), default=offer)
        offer = offer or next(iter(post.offers.values()), None)
    spec = offer.spec if offer else post.spec
    exclusion = offer.exclusion if offer else None
    if exclusion and exclusion.until is not None:
        exclusion = attrs.evolve(exclusion, until=exclusion.until + to_epoch)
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
        exclusion=exclusion,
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
