import json
import signal
import subprocess
import sys
import threading

import pytest

from tests.cli.test_review import changed, executor, server  # noqa: F401
from tests.review.fix.test_fix import SAFE, edit, looking
from tests.review.scripts import NEW, QUERY, lens_of, text_of
from tests.support.project import project  # noqa: F401
from tests.support.provider import Say


@pytest.fixture
def configured(changed, server):
    def configure(script="pass"):
        check = f"[fix]\ncheck = {json.dumps([sys.executable, '-c', script])}\n"
        changed.write_user(executor("c", server, roles=["coder"]) + executor("r", server) + check)
        return changed

    server.play(lambda request: looking(request) if lens_of(request) else edit())
    return configure


def test_the_patch_alone_is_on_stdout_and_only_apply_touches_the_files(configured):
    project = configured()
    file = project.root / "src/app.py"
    printed = project.run("fix")
    assert (printed.status, file.read_text()) == (0, NEW)
    assert printed.out.startswith("diff --git a/src/app.py b/src/app.py\n")
    assert f"\n-{QUERY}\n+{SAFE}\n" in printed.out
    assert "c takes coder for the working tree" in printed.err
    applied = project.run("fix", "--apply")
    assert (applied.status, applied.out, file.read_text()) == (0, printed.out, NEW.replace(QUERY, SAFE))
    again = project.run("fix")
    assert (again.status, again.out, "Nothing needed fixing" in again.err) == (0, "", True)


def test_a_failing_check_is_exit_1_with_its_output(configured):
    result = configured("exit('2 tests failed')").run("fix", "--apply", "--rounds", "1")
    assert result.status == 1
    assert all(text in result.err for text in ("2 tests failed", "not applied"))


def test_with_no_coder_it_says_how_to_get_one(changed):
    result = changed.run("fix")
    assert (result.status, "--model" in result.err) == (2, True)


def test_ctrl_c_prints_the_patch_so_far_and_applies_nothing(configured, server):
    project, second_review = configured(), threading.Event()

    def answer(request):
        if not lens_of(request):
            return edit()
        if SAFE not in text_of(request):
            return looking(request)
        second_review.set()
        return Say(wait=threading.Event())

    server.play(answer)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # CI may ignore it
    with subprocess.Popen([sys.executable, "-m", "roster", "fix", "--apply"], **pipes) as process:
        second_review.wait(60)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=20)
    assert (process.returncode, f"\n+{SAFE}\n" in out, "patch so far" in err) == (130, True, True)
    assert (project.root / "src/app.py").read_text() == NEW
    assert not list(project.root.glob(".git/worktrees/*"))
