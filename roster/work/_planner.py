"""Having a planner split a goal into tasks. The plan is kept, so that the same goal goes on with it."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

import anyio.to_thread

from .._base.errors import ConfigError, RosterError
from .._base.scope import scope
from .._base.tokens import tokens_in
from ..leasing import Roster
from ..models import Message, ModelError, Reply, Usage, ask
from ..review._internal import FENCES, Options, Survey, avoiding_nobody, cast_for, mask, withholding
from ._desk import Repository
from ._lists import checked, tasks_in
from ._records import Plan, load, save

_PLANNER = f"""\
You split a goal for a code repository into tasks. Change no file.

{FENCES}

Each task goes to a coder who sees only that task, and the repository as it is now. The coders work at the \
same time, and each result is tested and reviewed alone. So no task may need another's result, and two \
should seldom edit the same lines: make steps that depend on each other one task. Use few tasks.

Answer with a Markdown list and nothing else. Each item is one task: a short imperative line, and indented \
under it the files, the details and how to tell that it is done."""


async def planned(roster: Roster, repository: Repository, goal: str, options: Options) -> tuple[Plan, Usage]:
    """The plan for the goal, and what it cost in this run."""
    if kept := await anyio.to_thread.run_sync(_kept, repository, goal):
        return kept, Usage()
    with avoiding_nobody(), scope(label="plan", purpose="plan"), ExitStack() as stack:
        if not (planners := cast_for(roster, "planner").independent):
            raise ConfigError("no executor has the role planner: give one that role in roster.toml")
        desk = repository.desk_for(f"Plan: {goal}")
        stack.callback(desk.release)
        await anyio.to_thread.run_sync(desk.claim)
        survey = await anyio.to_thread.run_sync(Survey, repository.git, repository.base, options.ignore)
        room = min(each.room for each in planners)
        question = f"{survey.listing(room)}\n\nThe goal:\n{goal}"
        asked = partial(ask, prompt=[Message("system", _PLANNER), Message("user", question)], check=_fault_in)
        seat = roster.seat("planner", max_wait=options.max_wait)
        try:
            if any(each.is_program for each in planners):
                copy = await anyio.to_thread.run_sync(desk.check_out)
                stack.callback(copy.remove)
                with scope(folder=copy.root), withholding(options.ignore):
                    reply = await asked(seat)
            else:
                reply = await survey.ask(seat, asked, room - tokens_in(_PLANNER + question))
        except ModelError as error:
            raise RosterError(f"the planner failed: {mask(str(error))}") from error
        plan = Plan(goal=mask(goal), base=repository.base, tasks=_tasks_of(reply))
        save(repository.plan_file(goal), plan)
    return plan, reply.usage


def _kept(repository: Repository, goal: str) -> Plan | None:
    """An earlier plan stands until the base has moved, and after that while any of its tasks is on record."""
    plan = load(repository.plan_file(goal), Plan.from_json)
    if plan and (
        plan.base == repository.base or any(repository.desk_for(each).record() for each in plan.tasks)
    ):
        return plan
    return None


def _tasks_of(reply: Reply[Any]) -> tuple[str, ...]:
    text = mask(reply.text).rpartition("</think>")[2].strip()
    if text.startswith("```") and text.endswith("```"):
        text = text.partition("\n")[2].rstrip("`")
    return tuple(checked(tasks_in(text, "the answer")))


def _fault_in(reply: Reply[Any]) -> str | None:
    try:
        return None if _tasks_of(reply) else "the list has no open task"
    except ConfigError as error:
        return str(error)
