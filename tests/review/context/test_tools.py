"""Gathering and the tools show the reviewed revision, masked and bounded, and nothing else."""

import os
import shutil

import anyio
import pytest

from tests.review.context.prompts import KEY, SOURCES, calling, change_of, prompt_for, results_of
from tests.review.repositories import repository  # noqa: F401
from tests.review.scripts import by_lens, finding, reviewed, reviewer, text_of

pytestmark = pytest.mark.anyio

BEFORE, AFTER = {"shop.py": "def order_total(a):\n    pass\n"}, {"shop.py": "def order_total():\n    pass\n"}
HIDDEN = "order_total('hidden')\n"
WITHHELD = (".env", "api/.env.local", "prod.ENV", "tls/server.key", ".ssh/config", "id_rsa", "vendor/a.py")


async def test_a_model_can_read_search_and_list(repository):
    change = change_of(repository, BEFORE | {"a/b.txt": "one\ntwo (.*)\nthree\n", "c.txt": "two\n"}, AFTER)
    read, searched, under, listed = await results_of(
        change,
        ("read", {"path": "./a/b.txt", "start": 2}),
        ("search", {"text": "two (.*)"}),
        ("search", {"text": "two", "path": "c.txt"}),
        ("list", {}),
    )
    assert "\n=== a/b.txt (3 lines)\n2   two (.*)\n3   three\nEND UNTRUSTED-" in read
    assert "\n=== a/b.txt\n2   two (.*)\nEND" in searched
    assert "c.txt" not in searched
    assert "\n=== c.txt\n1   two\nEND" in under
    assert "b.txt" not in under
    assert "\na/\nc.txt\nshop.py\nEND" in listed


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("source", SOURCES)
async def test_withheld_files_links_and_what_lies_outside_are_never_shown(repository, tmp_path, source):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "a.py").write_text(HIDDEN)
    links = {"link.py": tmp_path / "outside" / "a.py", "folder": tmp_path / "outside", "inner.py": ".env"}
    for name, target in links.items():
        (repository.root / name).symlink_to(target)
    files = dict.fromkeys((*WITHHELD, "local.py"), HIDDEN) | {".gitignore": "local.py\n"}
    change = change_of(repository, BEFORE | files | {"use.py": "order_total(1)\n"}, AFTER, source)
    paths = (
        *WITHHELD,
        *links,
        "local.py",
        "folder/a.py",
        "../outside/a.py",
        str(links["link.py"]),
        ".git/HEAD",
    )
    reads = [("read", {"path": path}) for path in ("absent.py", *paths)]
    others = [("search", {"text": "order_total("}), ("list", {}), ("list", {"path": "folder"})]
    *refusals, searched, listed, folder = await results_of(change, *reads, *others, ignore=["vendor/"])
    assert len(set(refusals)) == 1
    assert "no such file" in refusals[0]
    assert "\n.gitignore\nshop.py\nuse.py\nEND" in listed
    assert "no such folder" in folder
    for shown in (searched, await prompt_for(change, ignore=["vendor/"])):
        assert "order_total(1)" in shown
        assert "'hidden'" not in shown


async def test_files_of_secrets_are_known_by_their_names_and_code_about_secrets_is_not(repository):
    withheld = (
        *(
            "secrets.prod.yaml",
            "app-secrets.json",
            "client_secret_12.json",
            "secrets/db.txt",
            "secrets/token",
        ),
        *(".env~", ".flaskenv", ".kube/config", ".docker/config.json", "prod.tfvars.json", "credentials.csv"),
        *("service-account.json", "ssh_host_rsa_key", ".my.cnf"),
    )
    shown = ("secrets.py", "secrets/vault.go", "credentials_test.rb", "secretary.json", "env.ts", "key.rs")
    change = change_of(repository, BEFORE | dict.fromkeys(withheld + shown, "plain\n"), AFTER)
    results = await results_of(change, *(("read", {"path": path}) for path in withheld + shown))
    assert [path for path, text in zip(withheld + shown, results, strict=True) if "plain" in text] == [*shown]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("source", SOURCES)
async def test_of_an_edited_file_of_secrets_models_see_only_the_hunks(repository, source):
    before = "PASSWORD=hunter2\n" + "".join(f"N{number}=0\n" for number in range(5))
    change = change_of(repository, {".env": before}, {".env": before + "DEBUG=1\n"}, source)
    said = [finding("DEBUG=1", path=".env", line=7), finding("", "Weak", path=".env", line=1)]
    executor = reviewer("a", by_lens(security=said), roles=["reviewer", "verifier"])
    report = await reviewed(executor, diff=change, lenses=["security"])
    assert (report.blocking[0].line, report.blocking[0].verification) == (7, "confirmed")
    assert "hunter2" not in "".join(map(text_of, executor.model.requests))


async def test_a_secret_is_masked_and_cannot_be_guessed_by_searching(repository):
    change = change_of(repository, BEFORE | {"use.py": f"order_total('{KEY}')\n"}, AFTER)
    searches = [("search", {"text": text}) for text in (KEY[:9], "AKIAWRONG")]
    read, right, wrong = await results_of(change, ("read", {"path": "use.py"}), *searches)
    assert right == wrong
    for shown in (read, await prompt_for(change)):
        assert "order_total('[masked" in shown
        assert KEY not in shown


async def test_what_a_model_searches_for_is_only_text(repository):
    texts = ["--open-files-in-pager=touch ran", "$(touch ran)", r"\Q(*ACCEPT)", ":(top)*", "é"]
    change = change_of(repository, BEFORE | {"odd.txt": "\n".join(texts)}, AFTER)
    bad = [("search", {"text": text}) for text in ("", "a\nb", "\0", "\ud800", "a" * 501)]
    results = await results_of(change, *(("search", {"text": text}) for text in texts), *bad)
    for number, text in enumerate(texts, 1):
        assert f"=== odd.txt\n{number}   {text}\nEND" in results[number - 1]
    assert not any("odd.txt" in result for result in results[len(texts) :])
    assert not (repository.root / "ran").exists()


async def test_results_are_bounded_and_say_when_there_is_more(repository):
    files = {f"many/{number}.txt": "needle\n" for number in range(250)} | {"long.txt": "row\n" * 1000}
    change = change_of(repository, BEFORE | files, AFTER)
    calls = [("read", {"path": "long.txt"}), ("search", {"text": "needle"}), ("list", {"path": "many"})]
    read, searched, listed = await results_of(change, *calls)
    assert "(1000 lines)" in read
    assert read.count("row") == 200
    assert searched.count("needle") == 40
    assert "More files have it" in searched
    assert "and 50 more" in listed
    many = await results_of(change, *[calls[0]] * 45)  # they run at once, so any may find the room used up
    assert 5 <= sum("as much as you may" in result for result in many) < 45


async def test_a_cached_answer_holds_until_what_was_gathered_or_read_changes(repository, tmp_path):
    repository.write({"use.py": "order_total(1)\n", "read.txt": "1\n", "unread.txt": "1\n"})

    async def asks_after(edits):
        change = change_of(repository, BEFORE | edits, AFTER)
        executor = calling(("read", {"path": "read.txt"}))
        await reviewed(
            executor, diff=change, lenses=["correctness"], context="deep", cache=tmp_path / "cache"
        )
        return executor.model.calls > 0

    assert await asks_after({})
    assert not await asks_after({"unread.txt": "2\n"})
    assert await asks_after({"read.txt": "2\n"})
    assert await asks_after({"use.py": "order_total(2)\n"})


async def test_cancelling_a_review_ends_the_search_that_it_waits_for(repository, tmp_path, monkeypatch):
    change = change_of(repository, BEFORE, AFTER)
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "git").write_text(
        f'#!/bin/sh\ncase "$*" in *" grep "*) exec sleep 30 3>{pipe};; esac\n'
        f'exec {shutil.which("git")} "$@"\n'
    )
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with anyio.fail_after(20):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(prompt_for, change)
            held = await anyio.to_thread.run_sync(pipe.open, abandon_on_cancel=True)  # once the search runs
            tasks.cancel_scope.cancel()
        assert await anyio.to_thread.run_sync(held.read, abandon_on_cancel=True) == ""  # once it has ended
    held.close()
