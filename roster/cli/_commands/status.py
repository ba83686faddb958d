"""``roster status``."""

from __future__ import annotations

import argparse
import time

import anyio

from ..._base.durations import format_duration
from ...config import Config, load_config
from ...events import printable
from ...leasing import ExecutorState, LeaseState, LeaseWaiting, Snapshot, WaiterState
from .._columns import print_columns
from .._observer import describe, observe
from .._usage import add_config_argument, add_model_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser)
    add_model_argument(parser)


def run(args: argparse.Namespace) -> int:
    _show(anyio.run(_snapshot, load_config(args.config, models=args.model, dry=True)))
    return 0


async def _snapshot(config: Config) -> Snapshot:
    async with observe(config) as roster:
        return roster.snapshot()


def _show(snapshot: Snapshot) -> None:
    executors = snapshot.executors.values()
    if not executors:
        print("There are no executors.")
        return
    print_columns([("executor", "model", "roles", "slots", "state"), *map(_row, executors)])
    lines = [
        f"{executor.id} is unusable in the worker {origin}, 1 of {len(executor.workers)}: {fault}"
        for executor in executors
        for origin, fault in executor.workers.items()
        if fault
    ]
    lines += [_lease_line(lease) for executor in executors for lease in executor.leases]
    lines += map(_waiter_line, snapshot.waiters)
    if lines:
        print("", *map(printable, lines), sep="\n")


def _row(executor: ExecutorState) -> tuple[str, ...]:
    used = len({lease.slot for lease in executor.leases})
    if executor.exclusion:
        state = describe(executor.exclusion)
    elif executor.status == "draining":
        state = "draining"
    elif executor.rate_spent_until is not None:
        state = f"at its rate for {format_duration(executor.rate_spent_until - time.time())}"
    else:
        state = f"{used} in use" if used else "ready"
    return executor.id, executor.model or "-", ", ".join(sorted(executor.roles)), str(executor.slots), state


def _lease_line(lease: LeaseState) -> str:
    who = (f" for {lease.label}" if lease.label else "") + (f" · {lease.purpose}" if lease.purpose else "")
    notes = [format_duration(time.time() - lease.since)] + ["not independent"] * (lease.independent is False)
    return f"{lease.executor} has {lease.role}{who} ({', '.join(notes)})"


def _waiter_line(waiter: WaiterState) -> str:
    return str(
        LeaseWaiting(
            lease=waiter.lease,
            role=waiter.role,
            label=waiter.label,
            purpose=waiter.purpose,
            report=waiter.report,
        )
    )
