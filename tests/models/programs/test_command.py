import asyncio
import json
import sys

import anyio
import psutil
import pydantic
import pytest

from roster import scope
from roster.models import (
    AuthenticationFailed,
    BadOutput,
    BadRequest,
    CommandModel,
    Message,
    Outage,
    RateLimited,
    Refused,
    Request,
    Settings,
    ToolSpec,
    UsageLimited,
    ask,
)
from roster.models._internal import CommandTask
from roster.models._programs import process
from tests.support.processes import wait_until_gone

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def python(code, *args, **options):
    return CommandModel([sys.executable, "-S", "-c", "import os, sys, time\n" + code, *args], **options)


def failing(stderr="", status=1, stdout="", **options):
    script = 'printf %s "$1" >&2; printf %s "$2"; exit $3'
    return CommandModel(["sh", "-c", script, "sh", stderr, stdout, str(status)], **options)


async def ignore(chunk):
    pass


async def call(model, prompt="hello", *, emit=ignore, **fields):
    return await model(Request((Message("user", prompt),), **fields), emit)


async def test_the_prompt_goes_on_stdin_and_the_answer_is_stdout():
    assert (await call(CommandModel(["cat"]), "héllo $(date)\n")).text == "héllo $(date)\n"


async def test_no_shell_reads_the_arguments():
    assert (await call(CommandModel(["echo", "$HOME; *", "a  b"]))).text == "$HOME; * a  b\n"


@pytest.mark.parametrize(
    ("argv", "options", "cause"),
    [
        ("cat -n", {}, "never a shell string"),
        ([], {}, "begin with a program"),
        (["cat", "a\0"], {}, "NUL"),
        (["cat"], {"env": {"A=B": "c"}}, "name of a variable"),
        (["cat"], {"errors": {"limit": "x"}}, "not a kind of error"),
        (["cat"], {"errors": {"outage": "("}}, "not a regular expression"),
    ],
)
def test_a_wrong_set_up_is_refused_at_once(argv, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        CommandModel(argv, **options)


async def test_a_conversation_names_its_speakers_and_a_schema_is_spelt_out():
    class Answer(pydantic.BaseModel):
        colour: str

    messages = (Message("user", "one"), Message("assistant", "two"), Message("user", "three"))
    reply = await CommandModel(["cat"])(Request(messages, schema=Answer), ignore)
    assert reply.text.startswith("[user]\none\n\n[assistant]\ntwo\n\n[user]\nthree\n\n")
    assert json.loads(reply.text.splitlines()[-1]) == Answer.model_json_schema()


async def test_tools_are_refused_and_not_dropped():
    with pytest.raises(BadRequest, match="cannot call tools"):
        await call(CommandModel(["cat"]), tools=(ToolSpec("deploy", "", {}),))


async def test_output_streams_in_whole_characters_while_the_program_runs(tmp_path):
    seen, chunks = tmp_path / "seen", []

    async def emit(chunk):
        chunks.append(chunk.text)
        seen.touch()

    code = r"""
os.write(1, b'\xef\xbb\xbfcaf\xc3')
while not os.path.exists(sys.argv[1]): time.sleep(0.005)
os.write(1, b'\xa9 \xff')"""
    reply = await call(python(code, str(seen)), emit=emit)
    assert chunks[0] == "caf"
    assert "".join(chunks) == reply.text == "café \ufffd"


async def test_a_huge_prompt_and_huge_output_on_both_pipes_do_not_deadlock():
    code = """
sys.stderr.write('noise\\n' * 500_000); sys.stdout.write('x' * 3_000_000); sys.stdout.flush()
sys.stdout.write(sys.stdin.read())"""
    assert (await call(python(code), "y" * 5_000_000)).text == "x" * 3_000_000 + "y" * 5_000_000


async def test_a_program_need_not_read_its_prompt():
    assert (await call(CommandModel(["echo", "done"]), "y" * 5_000_000)).text == "done\n"


async def test_endless_output_is_stopped_at_the_limit(monkeypatch):
    monkeypatch.setattr(process, "MAX_OUTPUT", 2**20)
    with pytest.raises(BadOutput, match="more than 1 MiB"):
        await call(CommandModel(["yes"]))


async def test_a_slow_reader_loses_no_output_after_the_program_has_ended(monkeypatch):
    monkeypatch.setattr(process, "_GRACE", 0.01)

    async def slow(chunk):
        await anyio.sleep(0.1)

    reply = await call(python("os.write(1, b'a'); time.sleep(0.02); os.write(1, b'b' * 60000)"), emit=slow)
    assert reply.text == "a" + "b" * 60000


@pytest.mark.parametrize(
    ("model", "kind", "retry_after"),
    [
        (failing("Rate limit reached, retry after 20"), RateLimited, 20),
        (failing("Too Many Requests. Try again in 250ms"), RateLimited, 0.25),
        (failing("rate_limit: retry after 0"), RateLimited, None),
        (failing("Usage limit hit. Try again in 2 hours 5 minutes"), UsageLimited, 7500),
        (failing("a warning", stdout="working\nUsage limit reached\n"), UsageLimited, None),
        (failing("crashed", stdout="This code has no rate limit.\nand so"), Outage, None),
        (failing("\x1b[31mInvalid API key\x1b[0m"), AuthenticationFailed, None),
        (failing(status=127), AuthenticationFailed, None),
        (failing("Prompt is too long"), BadRequest, None),
        (failing("rate limit", status=0), RateLimited, None),
        (failing("nothing to say", status=0), BadOutput, None),
        (failing("rate limit", status=75, errors={"usage_limit": [75]}), UsageLimited, None),
        (failing("x\nI WILL NOT", errors={"refusal": "^i will not"}), Refused, None),
        (failing("a long story", stdout="half an answer"), Outage, None),
    ],
)
async def test_status_and_stderr_choose_the_error(model, kind, retry_after):
    with pytest.raises(kind) as caught:
        await call(model)
    assert getattr(caught.value, "retry_after", None) == retry_after
    assert "\x1b" not in str(caught.value)


async def test_an_error_gives_the_status_and_the_end_of_stderr():
    with pytest.raises(Outage, match=r"^sh exited with status 3: …x{400,} the cause$"):
        await call(failing("x" * 5000 + "\nthe cause\n", status=3))
    with pytest.raises(Outage, match="ended by signal 9"):
        await call(CommandModel(["sh", "-c", "kill -9 $$"]))


async def test_a_program_that_cannot_start_is_unusable(tmp_path):
    (tmp_path / "plain").write_text("not executable")
    for program, cause in [("roster-no-such-program", "not installed"), (tmp_path / "plain", "Permission")]:
        with pytest.raises(AuthenticationFailed, match=cause):
            await call(CommandModel([program]))


async def test_keys_never_show_in_an_error_or_a_repr(monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "inherited-s3cret")
    code = (
        "sys.exit(f\"bad {os.environ['A']} {os.environ['B'].split()[1]} {os.environ['OTHER_API_KEY']} 17\")"
    )
    model = python(code, env={"A": "own-s3cret", "B": "Bearer token-s3cret", "DEBUG": "1"})
    with pytest.raises(Outage) as caught:
        await call(model)
    assert str(caught.value).endswith("exited with status 1: bad *** *** *** 17")
    assert "s3cret" not in repr(model)


async def test_a_task_sets_the_folder_arguments_and_a_clean_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("INNOCENT_NAME", "a key")
    code = (
        "print(os.getcwd(), sys.argv[1:], repr(sys.stdin.read()), *map(os.getenv, ['INNOCENT_NAME', 'OWN']))"
    )
    model = python(code, env={"OWN": "kept"})
    task = CommandTask(cwd=tmp_path, args=("a b.py",), clean_env=True, prompt=False)
    assert (await call(model, task=task)).text == f"{tmp_path.resolve()} ['a b.py'] '' None kept\n"
    assert (await call(model)).text.endswith("[] 'hello' a key kept\n")
    assert (await call(python(code, inherit_env=False))).text.endswith("None None\n")


async def test_a_program_works_in_the_scopes_folder(tmp_path):
    model = python("print(os.getcwd())")
    with scope(folder=tmp_path):
        assert (await call(model)).text == f"{tmp_path.resolve()}\n"
    with scope(folder=tmp_path / "gone"), pytest.raises(BadRequest, match="no folder"):
        await call(model)


async def test_the_folder_that_a_task_names_cannot_replace_the_program(tmp_path, monkeypatch):
    for name in ("ours", "theirs"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "tool").write_text(f"#!/bin/sh\necho {name}\n")
        (tmp_path / name / "tool").chmod(0o755)
    monkeypatch.chdir(tmp_path / "ours")
    assert (await call(CommandModel(["./tool"]), task=CommandTask(cwd=tmp_path / "theirs"))).text == "ours\n"


async def test_a_tasks_exit_codes_count_only_with_output():
    task = CommandTask(exit_codes=(1,))
    assert (await call(failing(stdout="{}"), task=task)).text == "{}"
    with pytest.raises(Outage, match="Traceback"):
        await call(failing("Traceback"), task=task)
    assert (await call(CommandModel(["true"]), task=CommandTask(allow_empty=True))).text == ""


async def test_a_bad_task_fails_the_call_and_not_the_executor(tmp_path):
    for task in (CommandTask(cwd=tmp_path / "gone"), CommandTask(args=("x" * 3_000_000,))):
        with pytest.raises(BadRequest):
            await call(CommandModel(["echo"]), task=task)


# Prints the ids of itself, a child, a child in a session of its own, and an orphan in a group of its own.
FAMILY = """
import signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
read, write = os.pipe()
def start(prepare):
    if not os.fork():
        prepare(); os.write(write, b'%d ' % os.getpid()); time.sleep(60); os._exit(0)
def orphan():
    if os.fork(): os._exit(0)
    os.setpgid(0, 0)
pids = b'%d ' % os.getpid()
for prepare in (int, os.setsid, orphan):
    start(prepare); pids += os.read(read, 99)
os.write(1, pids); time.sleep(60)
"""


async def test_cancelling_ends_the_whole_process_tree():
    pids = []

    async def emit(chunk):
        pids.extend(map(int, chunk.text.split()))
        cancel.cancel()

    with anyio.CancelScope() as cancel:
        await call(python(FAMILY), "y" * 1_000_000, emit=emit)
    assert cancel.cancelled_caught
    assert len(pids) == 4
    await wait_until_gone(pids)


@on_asyncio
async def test_repeated_native_cancellation_ends_the_whole_process_tree():
    pids, started = [], asyncio.Event()

    async def emit(chunk):
        pids.extend(map(int, chunk.text.split()))
        started.set()

    before = asyncio.all_tasks()
    task = asyncio.create_task(call(python(FAMILY), emit=emit))
    await started.wait()
    while task.cancel():
        await asyncio.sleep(0.005)
    assert task.cancelled()
    assert asyncio.all_tasks() == before
    await wait_until_gone(pids)


@on_asyncio
async def test_native_cancellation_at_any_step_of_starting_leaves_no_process():
    before = set(psutil.Process().children())
    for steps in range(16):
        task = asyncio.create_task(call(CommandModel(["sleep", "60"])))
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert set(psutil.Process().children()) <= before


async def test_a_cancelled_program_is_first_asked_to_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_GRACE", 10)
    code = """
import signal
signal.signal(signal.SIGTERM, lambda *_: (os.mkdir(sys.argv[1]), os._exit(0)))
print('ready', flush=True); time.sleep(60)"""

    async def emit(chunk):
        cancel.cancel()

    with anyio.CancelScope() as cancel:
        await call(python(code, str(tmp_path / "tidied")), emit=emit)
    assert (tmp_path / "tidied").exists()


@pytest.mark.parametrize("error", [KeyError("mine"), BrokenPipeError("mine")])
async def test_the_callers_error_leaves_as_itself_and_ends_the_program(error):
    pids = []

    async def emit(chunk):
        pids.append(int(chunk.text))
        raise error

    with pytest.raises(type(error)) as caught:
        await call(CommandModel(["sh", "-c", "echo $$; exec sleep 60"]), emit=emit)
    assert caught.value is error
    await wait_until_gone(pids)


async def test_a_child_left_behind_neither_holds_up_the_reply_nor_survives():
    with anyio.fail_after(30):
        reply = await call(CommandModel(["sh", "-c", "sleep 60 & echo $!"]))
    await wait_until_gone([int(reply.text)])


async def test_a_daemon_that_got_away_with_the_pipes_does_not_hold_up_the_reply(monkeypatch):
    monkeypatch.setattr(process, "_GRACE", 0.05)
    code = """
read, write = os.pipe()
if pid := os.fork(): os.read(read, 1); print(pid)
else: os.setsid(); os.write(write, b'.'); time.sleep(60)"""
    with anyio.fail_after(30):
        reply = await call(python(code))
    psutil.Process(int(reply.text)).kill()


def test_identity_follows_the_arguments_and_settings_but_never_a_key():
    def identity(argument, **env):
        model = CommandModel(["agent", argument], env=env)
        return model.model_info.identity, model.model_info.cache_key

    plain, full = identity("s3cret", MODE="a", API_KEY="one")
    assert "s3cret" not in plain + full
    assert identity("s3cret", MODE="a", API_KEY="two") == (plain, full)
    assert identity("other", MODE="a")[0] != plain
    assert identity("s3cret", MODE="b")[0] == plain
    assert identity("s3cret", MODE="b")[1] != full


async def test_ask_gives_a_typed_value_from_a_program():
    class Answer(pydantic.BaseModel):
        colour: str

    reply = await ask(CommandModel(["echo", 'Here: {"colour": "red"}']), "Which?", schema=Answer)
    assert reply.value == Answer(colour="red")


async def test_a_silent_program_is_ended_at_its_idle_deadline():
    with pytest.raises(Outage, match="sent nothing"):
        await ask(CommandModel(["sleep", "60"], settings=Settings(idle_timeout=0.05)), "hello")
