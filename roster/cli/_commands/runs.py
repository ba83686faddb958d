"""``roster runs``: look at durable runs, and answer their questions."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import get_args

import anyio
import attrs

from ..._base.valkey import is_valkey_url
from ...events import printable
from ...models import Message
from ...runs import Pending, RunError, Runs, RunState, RunSummary, open_runs
from ...runs._internal import Status, sqlite_path
from .._columns import in_columns
from .._usage import UsageError, add_config_argument

_LONGEST_LINE = 400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, summary: str, *positionals: str) -> argparse.ArgumentParser:
        # With no defaults of its own, an action keeps a --store or --config that came before it.
        own = actions.add_parser(
            name, help=summary, description=summary, allow_abbrev=False, argument_default=argparse.SUPPRESS
        )
        for positional in positionals:
            own.add_argument(positional.lower(), metavar=positional)
        _add_store_arguments(own)
        return own

    _add_store_arguments(parser)
    listing = action("list", "list the runs, the most recently saved first")
    listing.add_argument("--status", type=str.lower, choices=(*get_args(Status), "unreadable"), default=None)
    for own in (listing, action("show", "show a run's status, messages and questions", "RUN")):
        own.add_argument("--format", type=str.lower, choices=("text", "json"), default="text")
    action("approve", "let a tool call run", "RUN", "QUESTION")
    denying = action("deny", "refuse a tool call or a question", "RUN", "QUESTION")
    denying.add_argument("--reason", default="", help="what the model is told")
    action("answer", "give the input that a run asked for", "RUN", "QUESTION", "TEXT")


def _add_store_arguments(parser: argparse.ArgumentParser) -> None:
    about = "sqlite:///FILE or valkey://HOST (default: the config's store, else the state folder's)"
    parser.add_argument("--store", metavar="URL", help=about)
    add_config_argument(parser)


def run(args: argparse.Namespace) -> int:
    try:
        lines = anyio.run(_act, args, _store(args))
    except (RunError, ValueError) as error:
        raise UsageError(str(error)) from None
    for line in lines:
        print(line)
    return 0


def _store(args: argparse.Namespace) -> str | None:
    url: str | None = args.store
    if url is None:
        from ...config._internal import load_store

        return load_store(args.config)
    # Opening would create a mistyped file, and then show it as having no runs.
    if not is_valkey_url(url) and not sqlite_path(url).exists():
        raise UsageError(f"there is no store at {sqlite_path(url)}")
    return url


async def _act(args: argparse.Namespace, store: str | None) -> Iterable[str]:
    async with open_runs(store) as runs:
        if args.action == "list":
            found = await runs.list(status=args.status)
            return _json([_summary_json(run) for run in found]) if args.format == "json" else _table(found)
        if args.action == "show":
            state = await runs.get(args.run)
            return _json(state.to_json()) if args.format == "json" else map(printable, _details(state))
        return map(printable, await _answer(runs, args))


async def _answer(runs: Runs, args: argparse.Namespace) -> list[str]:
    if args.action == "approve":
        done, state = "approved", await runs.approve(args.run, args.question)
    elif args.action == "deny":
        done, state = "denied", await runs.deny(args.run, args.question, reason=args.reason)
    else:
        done, state = "answered", await runs.answer(args.run, args.question, args.text)
    rest = f"still waits for {_ids(state.pending)}" if state.pending else "goes on when a worker advances it"
    return [f"{done} {args.question}; run {state.id} {rest}"]


def _json(value: object) -> list[str]:
    return [json.dumps(value, indent=2)]


def _summary_json(run: RunSummary) -> dict[str, object]:
    return {**attrs.asdict(run), "pending": [ask.model_dump() for ask in run.pending]}


def _ids(pending: Iterable[Pending]) -> str:
    return ", ".join(f"{ask.id} ({ask.tool})" for ask in pending)


def _table(runs: Sequence[RunSummary]) -> list[str]:
    if not runs:
        return ["no runs"]
    rows = [("RUN", "STATUS", "TURNS", "SAVED", "LABEL", "WAITING FOR, OR ERROR")]
    for run in runs:
        saved = f"{datetime.fromtimestamp(run.updated):%Y-%m-%d %H:%M}" if run.updated else "-"
        note = _short(_ids(run.pending) or run.error or "")
        rows.append((run.id, run.status, str(run.turns), saved, run.label or "-", note))
    return in_columns(rows)


def _details(state: RunState) -> Iterator[str]:
    usage = state.usage
    cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
    yield f"run {state.id}: {state.status}" + (f" ({state.outcome})" if state.outcome else "")
    if state.error:
        yield f"error: {state.error}"
    yield f"turns: {state.turns}; tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out{cost}"
    if state.executor:
        yield f"executor: {state.executor}"
    yield ""
    for message in state.messages:
        yield from map(_short, _message_lines(message))
    for ask in state.pending:
        yield ""
        yield f"{ask.id} waits for {'input' if ask.kind == 'input' else 'approval'}: {ask.question}"
        if ask.kind != "input":
            yield f"  {ask.tool} {ask.arguments}"  # never shortened: this is what a person approves


def _message_lines(message: Message) -> Iterator[str]:
    if message.text or not message.tool_calls:
        yield f"{'tool error' if message.is_error else message.role}: {message.text}"
    for call in message.tool_calls:
        yield f"assistant calls {call.name} {call.arguments}"


def _short(text: str) -> str:
    extra = len(text) - _LONGEST_LINE
    return f"{text[:_LONGEST_LINE]}… ({extra:,} more characters)" if extra > 0 else text
