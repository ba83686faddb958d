"""A user's program, which knows only the released names: ``python program.py FUNCTION [ARGUMENT...]``.

The tests have the release run a function, and get its result as JSON. Then they open what it stored, or
call the same function on the working tree. Every model here is scripted.
"""

import argparse
import contextlib
import inspect
import io
import json
import re
import sys
from pathlib import Path

import anyio

import roster.actors
import roster.events
import roster.review
from roster import Executor, LeaseWaiting, Relayed, load_config, open_roster, scope
from roster.cli import main
from roster.events import Event, EventBus, journal, to_json
from roster.models import (
    AnthropicModel,
    Budget,
    CallFinished,
    CommandModel,
    OpenAIModel,
    Policy,
    Settings,
    ToolCall,
    Usage,
    UsageLimited,
    fallback,
    goal,
    observe,
    retry,
    tool,
    tool_loop,
    two_pass,
)
from roster.review import RuffModel, review
from roster.runs import RunState, advance, ask_user, open_runs
from roster.testing import EventRecorder, ScriptedModel
from roster.web import create_app


def call(version, function, *arguments, cwd):
    """The result of this file's ``function`` in a process of that version."""
    return json.loads(version.run(__file__, function.__name__, *arguments, cwd=cwd))


def source_files():
    return [module.__file__ for name, module in sys.modules.items() if name.partition(".")[0] == "roster"]


# Events

FIELDS = {
    **dict.fromkeys(["lease", "executor", "successor", "role", "label", "purpose", "reason"], "café"),
    **dict.fromkeys(["because", "report", "origin", "actor", "supervisor", "error", "where"], "a\nb"),
    **dict.fromkeys(["message", "model", "lens", "outcome", "stage"], "ok"),
    **dict.fromkeys(["slot", "slots", "incarnation", "missed", "attempt", "calls"], 3),
    **dict.fromkeys(["input_tokens", "output_tokens", "cached_tokens"], 40),
    **dict.fromkeys(["until", "waited", "duration", "delay", "seconds", "first_token", "cost"], 1.5),
    **dict.fromkeys(["roles", "avoided"], ("a", "b")),
    **dict.fromkeys(["independent", "borrowed", "cached"], True),
    "event": CallFinished(executor="a"),
}


def write_journal():
    """One event of each class, with every field set. Gives each one's module, class and JSON."""
    bus, written = EventBus(), []
    with journal(bus, "journal.jsonl"):
        for module in (roster, roster.actors, roster.events, roster.models, roster.review):
            for name in sorted({*module.__all__} - {"Event", "UnknownEvent"}):
                if inspect.isclass(kind := getattr(module, name)) and issubclass(kind, Event):
                    fields = inspect.signature(kind).parameters.keys() - {"seq", "time"}
                    with EventRecorder(bus) as seen:
                        bus.publish(kind(**{field: FIELDS[field] for field in fields}))
                    written.append([module.__name__, name, to_json(seen.events[0])])
    return written


# Exclusions

CONFIG = """
[executors.file-anthropic]
provider = "anthropic"
model = "claude-sonnet-4-5"
api_key = "unused"
roles = ["reviewer"]

[executors.file-openai]
provider = "openai"
model = "qwen3-coder"
base_url = "http://127.0.0.1:8000/v1"
roles = ["reviewer"]

[executors.file-command]
provider = "command"
command = ["cat"]
roles = ["reviewer"]

[executors.file-analyzer]
provider = "command"
command = ["cat"]
roles = ["analyzer"]

[executors.file-ruff]
provider = "ruff"
"""


async def own_function(request, emit):
    raise NotImplementedError


class OwnClass:
    model_name = "in-house"

    async def __call__(self, request, emit):
        raise NotImplementedError


own_function.__module__ = OwnClass.__module__ = "shop"  # the same as a script and as an import


@contextlib.asynccontextmanager
async def every_kind_of_executor():
    """None of them is ever called."""
    claude, gpt = (
        AnthropicModel("claude-sonnet-4-5", api_key="unused"),
        OpenAIModel("gpt-5", api_key="unused"),
    )
    Path("kinds.toml").write_text(CONFIG)
    flags = ["anthropic:claude-haiku-4-5", "openai:gpt-5-mini", "ollama:qwen3:8b"]
    async with open_roster([Executor("inner", ScriptedModel(), roles={"coder"})]) as inner:
        models = {
            "anthropic": claude,
            "anthropic-elsewhere": AnthropicModel("glm", base_url="http://127.0.0.1:8000"),
            "openai": gpt,
            "openai-elsewhere": OpenAIModel("qwen", base_url="http://127.0.0.1:8000/v1"),
            "command": CommandModel(["cat", "-u"], name="agent"),
            "ruff": RuffModel(),
            "scripted": ScriptedModel(),
            "scripted-named": ScriptedModel(name="claude"),
            "function": own_function,
            "class": OwnClass(),
            "fallback": fallback(claude, gpt),
            "retry": retry(claude),
            "observe": observe(gpt, print),
            "tool_loop": tool_loop(claude, [build]),
            "two_pass": two_pass(claude, gpt),
            "goal": goal(claude, gpt),
            "nested": retry(fallback(own_function, RuffModel(), OwnClass())),
            "seat": inner.seat("coder"),
        }
        made = [Executor(id, model, roles={"reviewer"}) for id, model in models.items()]
        yield [*made, *load_config("kinds.toml", models=flags, dry=True).executors]


def exclusions(team):
    states = team.snapshot().executors.items()
    return {id: (out := state.exclusion) and [out.kind, out.reason, out.until] for id, state in states}


async def exclude_each(store):
    async with (
        every_kind_of_executor() as executors,
        open_roster(executors, store=store, start=False) as team,
    ):
        for number, executor in enumerate(executors):
            await team.exclude(executor.id, reason=f"pause {number}", seconds=3600 if number % 2 else None)
        return exclusions(team)


def spent_executor():
    return Executor("spent", ScriptedModel(name="claude"), roles={"reviewer"})


async def reach_a_limit(store):
    async with open_roster([spent_executor()], store=store) as team:
        await team.report("spent", UsageLimited("the credit is spent", retry_after=3600))
        return exclusions(team)


# A shared roster


def fleet():
    roles = {"a": {"coder", "reviewer"}, "b": {"reviewer"}, "busy": {"churn"}, "paused": {"judge"}}
    return [Executor(id, ScriptedModel(), roles=roles[id]) for id in roles]


async def keep_working(store):
    """Have a hold, a lease, a waiter and a pause in a checkpoint. Give them up at a line on stdin."""

    async def wait_in_line():
        async with team.lease("reviewer", label="old waiter", only=["b"]) as lease:
            print("served by", lease.executor)

    def say(relayed):
        print("saw", relayed.event)

    async with open_roster(fleet(), store=store, lease_ttl=60) as team, anyio.create_task_group() as tasks:
        await team.exclude("paused", reason="new driver")
        async with (
            team.lease("reviewer", label="old lease", only=["b"]),
            team.hold("coder", label="old hold"),
        ):
            with EventRecorder(team.bus) as seen:
                tasks.start_soon(wait_in_line)
                await seen.wait_for(LeaseWaiting)
            for _ in range(1100):
                async with team.lease("churn"):
                    pass
            with team.shared_bus.listen(say, Relayed):
                print("ready")
                await anyio.to_thread.run_sync(input)


# Reviews

DIFF = "--- /dev/null\n+++ b/app.py\n@@ -0,0 +1,2 @@\n+def find(db, name):\n+    return db.run(name)\n"
FINDING = {"path": "app.py", "line": 2, "quote": "return db.run(name)", "severity": "critical"}
ANSWER = json.dumps({"findings": [FINDING | {"title": "SQL injection", "detail": "Use a parameter."}]})


async def review_with_cache(url):
    """Each kind of reviewer's report, and whether its opinion was cached. ``url`` gives ``ANSWER``."""
    from pydantic import BaseModel

    class Remark(BaseModel):
        title: str

    class Remarks(BaseModel):
        findings: list[Remark]

    claude = AnthropicModel("claude-sonnet-4-5", base_url=url, settings=Settings(max_tokens=2000))
    models = {
        "anthropic": claude,
        "openai": OpenAIModel("qwen", base_url=f"{url}/v1", extra_body={"top_k": 20}),
        "command": CommandModel(["echo", ANSWER], env={"MODE": "strict"}),
        "scripted": ScriptedModel(ANSWER),
        "combinators": retry(fallback(observe(claude, lambda *_: None), ScriptedModel(ANSWER))),
    }
    reports = {}
    for id, model in models.items():
        async with open_roster([Executor(id, model, roles={"reviewer"})]) as team:
            report = await review(DIFF, team, lenses=["security"], verify=False, cache=Path("answers"))
            lens = roster.review.Lens("own", "What could go wrong?")
            said = await roster.review.run_lenses(DIFF, team, lenses=[lens], schema=Remarks, cache="answers")
            reports[id] = [report.to_json(), said.opinions[0].call.cached]
    return reports


# Scopes and runs


def save_scope():
    policy = Policy(roles={"reviewer": "judge"}, settings={"judge": Settings(temperature=0)})
    with (
        scope(name="site", label="home", author="claude", effort="high", policy=policy),
        scope(purpose="lens", prefer="qwen", settings=Settings(thinking=False), budget=Budget(cost=2.5)),
        scope(name="task", phase="build", cursor={"page": 3}, completed=["plan"], data={"pages": ["é"]}),
    ):
        return roster.current_scope().to_json()


@tool
async def build(version: str) -> str:
    """Build the release."""
    return f"built {version}"


@tool(approval=True)
async def deploy(target: str) -> str:
    """Deploy the release."""
    return f"{target} is live"


TOOLS = [build, deploy, ask_user]


def shipper():
    """Its one turn leaves a finished tool, one to approve, and a question."""
    calls = [
        ToolCall("1", "build", '{"version": "1.4"}'),
        ToolCall("2", "deploy", '{"target": "eu"}'),
        ToolCall("3", "ask_user", '{"question": "Announce it?"}'),
    ]
    return ScriptedModel(["On it. ", *calls], usage=Usage(input_tokens=10, output_tokens=5, cost=0.25))


async def save_run_state():
    with scope(label="ship", budget=Budget(cost=2.5)):
        state = await advance(
            RunState.new("Ship it", id="waiting", system="Be brief"), shipper(), tools=TOOLS
        )
    return state.to_json()


async def store_runs(store):
    async with open_runs(store) as runs:
        for id in ("new", "waiting", "finished", "failed"):
            await runs.create("Ship it", id=id, system="Be brief")
        waiting = await runs.advance("waiting", shipper(), tools=TOOLS)
        await runs.approve("waiting", next(each.id for each in waiting.pending if each.kind == "approval"))
        await runs.advance("finished", ScriptedModel("Shipped."))
        await runs.advance("failed", ScriptedModel(["Half ", UsageLimited("no credit")]))
    return await read_runs(store)


async def read_runs(store):
    async with open_runs(store) as runs:
        return {
            each.id: {
                "status": each.status,
                "state": told(await runs.get(each.id)),
                "events": [event.to_json() for event in await runs.events(each.id)],
            }
            for each in await runs.list()
        }


def told(state):
    """What a run's public attributes say, which a new version of the format must not change."""
    return {
        **{
            name: getattr(state, name)
            for name in ("id", "status", "outcome", "error", "text", "turns", "seq")
        },
        "usage": [state.usage.input_tokens, state.usage.output_tokens, state.usage.cost],
        "pending": [[each.id, each.kind, each.tool, each.question] for each in state.pending],
        "messages": [
            [each.role, each.text, each.tool_call_id, [[c.id, c.name, c.arguments] for c in each.tool_calls]]
            for each in state.messages
        ],
    }


# Commands and routes


def commands():
    """Each command's arguments, from the parser that it would use."""

    class Caught(SystemExit):
        pass

    def catch(parser, *arguments, **options):
        found.update(_arguments(parser))
        raise Caught(0)

    with contextlib.redirect_stdout(io.StringIO()) as overview:
        main(["--help"])
    found, usual = {}, argparse.ArgumentParser.parse_known_args
    argparse.ArgumentParser.parse_known_args = catch
    try:
        for name in re.findall(r"^  (\w+) ", overview.getvalue(), re.M):
            main([name])
    finally:
        argparse.ArgumentParser.parse_known_args = usual
    return found


def _arguments(parser):
    found, places = {}, iter(range(1, 100))
    for action in parser._actions:
        for name in action.option_strings or [f"argument {next(places)}"]:
            found[f"{parser.prog} {name}"] = {
                "values": 1 if action.nargs is None else action.nargs,
                "required": action.required,
                "choices": action.choices and dict.fromkeys(action.choices),
            }
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                found |= _arguments(inner)
    return found


async def routes():
    """Each route's status, media type and shape: the keys of its JSON, or the names of its metrics."""
    async with open_roster(fleet()) as team:
        app = create_app(team, token="a-long-enough-token")
        await team.seat("churn").ask("hi")
        async with team.hold("coder"):
            return {
                f"{method} {path}": await _answer(app, method, path)
                for method, path in [
                    ("POST", "/executors/paused/pause"),
                    ("POST", "/executors/nobody/pause"),
                    *(("GET", path) for path in ("/", "/status", "/events", "/metrics", "/healthz")),
                    ("POST", "/executors/paused/resume"),
                ]
            }


async def _answer(app, method, path):
    headers = [(b"host", b"localhost"), (b"authorization", b"Bearer a-long-enough-token")]
    request = {"type": "http", "method": method, "path": path, "query_string": b"", "headers": headers}
    request |= {"scheme": "http", "client": ("127.0.0.1", 1), "server": ("127.0.0.1", 80)}
    unread, sent = [{"type": "http.request"}], []

    async def receive():
        return unread.pop() if unread else await anyio.sleep_forever()

    async def send(message):
        sent.append(message)
        if message.get("more_body"):  # a stream, which never ends
            stop.cancel()

    with anyio.CancelScope() as stop:
        await app(request, receive, send)
    media, body = (
        dict(sent[0]["headers"])[b"content-type"].decode().partition(";")[0],
        sent[1]["body"].decode(),
    )
    if media == "application/json":
        shape = _shape(json.loads(body))
    else:
        shape = dict(re.findall(r"^# TYPE (\S+) (\S+)", body, re.M))
    return {"status": sent[0]["status"], "media": media, "shape": shape}


def _shape(value):
    if isinstance(value, list):
        value = dict(enumerate(value))
    return (
        {key: _shape(each) for key, each in value.items()}
        if isinstance(value, dict)
        else type(value).__name__
    )


if __name__ == "__main__":
    function, arguments = globals()[sys.argv[1]], sys.argv[2:]
    is_async = inspect.iscoroutinefunction(function)
    print(json.dumps(anyio.run(function, *arguments) if is_async else function(*arguments)))
