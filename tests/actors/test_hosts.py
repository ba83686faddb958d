"""Actors inside other people's programs: threads, forks, Django, and a service that is told to stop."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import anyio
import pytest
from anyio.from_thread import start_blocking_portal

from roster.actors import open_supervisor
from tests.actors.cast import Puppet

ROOT = Path(__file__).parents[2]


def run_script(source, *arguments, cwd=None):
    command = [sys.executable, "-c", textwrap.dedent(source), *arguments]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("theirs", ["asyncio", "trio"])
def test_another_event_loop_or_thread_is_refused_at_once_and_told_the_way(anyio_backend, theirs):
    with (
        start_blocking_portal(anyio_backend) as portal,
        portal.wrap_async_context_manager(open_supervisor()) as root,
    ):
        ref = portal.call(root.spawn, Puppet)
        pool = portal.call(lambda: root.spawn_pool(Puppet, size=1))
        keys = portal.call(root.spawn_keyed, lambda _: Puppet())
        actor, timer = portal.call(ref.ask, lambda actor: (actor, actor.after(1000, 0)))
        calls = [
            (ref.ask, 1),
            (ref.tell, 1),
            (ref.stop,),
            (ref.stopped,),
            (pool.resize, 2),
            (keys["a"].ask, 1),
        ]
        calls += [
            (keys.stop,),
            (root.spawn, Puppet),
            (root.spawn_supervisor,),
            (root.stop,),
            (actor.spawn, Puppet),
        ]
        for call in calls:
            with pytest.raises(RuntimeError, match=r"only in the event loop that opened it.*portal"):
                anyio.run(*call, backend=theirs)
        for call, *arguments in [(ref.tell_nowait, 1), (root.snapshot,), (root.find, "a"), (timer.cancel,)]:
            with pytest.raises(RuntimeError, match="only in the event loop that opened it"):
                call(*arguments)
        assert portal.call(ref.ask, 1) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_is_refused_and_may_open_a_supervisor_of_its_own(anyio_backend):
    script = """
        import os, sys, threading, anyio
        from roster.actors import Actor, open_supervisor

        class Echo(Actor):
            async def receive(self, message):
                return message

        async def own():
            async with open_supervisor() as root:
                print(await (await root.spawn(Echo)).ask("its own works"), flush=True)

        async def main():
            async with open_supervisor() as root:
                ref = await root.spawn(Echo)
                if not os.fork():
                    for call in (ref.ask(1), root.spawn(Echo)):
                        try:
                            await call
                        except RuntimeError as error:
                            print(error, flush=True)
                    thread = threading.Thread(target=anyio.run, args=[own])
                    thread.start()
                    thread.join()
                    os._exit(0)
                os.wait()
                print(await ref.ask("the parent's works"))

        anyio.run(main, backend=sys.argv[1])
    """
    advice = "cannot be used after a fork: open one in each process, after the fork"
    expected = [f"an actor {advice}", f"a supervisor {advice}", "its own works", "the parent's works"]
    assert run_script(script, anyio_backend).splitlines() == expected


def test_a_django_view_tells_an_actor_that_uses_the_async_orm(tmp_path):
    script = """
        import asyncio, django
        from django.conf import settings

        settings.configure(
            ROOT_URLCONF="__main__",
            MIDDLEWARE=["__main__.sync_middleware"],
            ALLOWED_HOSTS=["testserver"],
            INSTALLED_APPS=["django.contrib.contenttypes"],
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}},
        )
        django.setup()

        from django.contrib.contenttypes.models import ContentType as Row
        from django.core.asgi import get_asgi_application
        from django.core.management import call_command
        from django.http import HttpResponse
        from django.urls import path
        from httpx2 import ASGITransport, AsyncClient
        from roster import current_scope, scope
        from roster.actors import Actor, open_supervisor

        class Audit(Actor):
            async def receive(self, answered):
                await answered.wait()
                try:
                    await Row.objects.acreate(app_label="audit", model=current_scope().label)
                except RuntimeError as error:
                    print(current_scope().label, error)

        def sync_middleware(get_response):
            return lambda request: get_response(request)

        async def view(request, context):
            with scope(label=context):
                await audits[context].tell(answered)
            return HttpResponse()

        async def main():
            transport = ASGITransport(get_asgi_application())
            async with open_supervisor() as root, AsyncClient(transport=transport) as client:
                for context in ("all", "scope"):
                    audits[context] = await root.spawn(Audit, context=context)
                    (await client.get(f"http://testserver/{context}")).raise_for_status()
                answered.set()

        urlpatterns, audits, answered = [path("<context>", view)], {}, asyncio.Event()
        call_command("migrate", verbosity=0)
        asyncio.run(main())
        print(*Row.objects.filter(app_label="audit").values_list("model", flat=True))
    """
    failure, saved = run_script(script, cwd=tmp_path).splitlines()
    assert re.fullmatch("all .*already quit.*", failure)
    assert saved == "scope"


def test_the_example_service_chats_ingests_and_requeues_what_sigterm_leaves(tmp_path):
    backlog, ingested = tmp_path / "backlog.jsonl", []

    def serve(*lines):
        command = [sys.executable, ROOT / "examples/actor_service.py", "0", backlog]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as service:
            try:
                port = int(service.stdout.readline().rpartition(":")[2])
                with (
                    socket.create_connection(("127.0.0.1", port), 30) as client,
                    client.makefile() as replies,
                ):
                    client.sendall("".join(f"{line}\n" for line in lines).encode())
                    answers = [replies.readline().strip() for _ in lines]
                    service.send_signal(signal.SIGTERM)
                    output, errors = service.communicate(timeout=30)
            finally:
                service.kill()
        assert (service.returncode, errors) == (0, "")
        ingested.extend(re.findall(r"^ingested (.*)$", output, re.M))
        return answers, [json.loads(line) for line in backlog.read_text().splitlines()]

    jobs = [f"document-{number}" for number in range(30)]
    chat = ["chat alice Hi", "chat bob Hi", *["chat alice"] * 4, "chat alice Again"]
    answers, left = serve(*chat, *(f"ingest {job}" for job in jobs))
    assert answers[:7] == [
        "Scripted answer 1.",
        "Scripted answer 1.",
        *["error: say something"] * 4,
        "Scripted answer 2.",
    ]
    assert answers[7:] == ["accepted"] * 30
    assert ingested
    assert left
    assert sorted(ingested + left) == sorted(jobs)

    _, still_left = serve()
    assert len(still_left) < len(left)
    assert sorted(ingested + still_left) == sorted(jobs)
