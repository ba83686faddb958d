"""The release's manual and examples, run on the working tree."""

import re
import signal
import socket
import tomllib

import pytest

from roster import load_config
from tests.support.release import CURRENT, release  # noqa: F401
from tests.web.processes import connect, next_event, read_until

BLOCK = re.compile(r"^(<!-- compile only -->\s*\n)?```python\n(.*?)^```", re.M | re.S)
PAGES = {
    "README.md": 1,
    **{f"docs/{name}.md": 1 for name in ("changes", "fix", "leasing", "operating")},
    **{f"docs/{name}.md": 2 for name in ("actors", "configuration", "events", "review")},
    "docs/embedding.md": 3,
    "docs/runs.md": 3,
    "docs/models.md": 7,
}
SCRIPTS = {
    "alerts.py": "ALERT self-review: scripted takes reviewer for home",
    "design_review.py": "decision: ",
    "models_goal.py": "satisfied: True, independent: True",
    "models_typed_output.py": "Release(version='2.0', changes=['Faster start-up'])\n450 tokens spent",
    "sync_portal.py": "6 summaries from 6 threads",
}


def test_nothing_of_the_release_is_left_out(release):
    pages = {page.relative_to(release.root).as_posix(): page for page in release.root.glob("**/*.md")}
    counts = {name: len(BLOCK.findall(page.read_text())) for name, page in pages.items()}
    assert {name: count for name, count in counts.items() if count} == PAGES
    with_own_test = {"dashboard_demo.py", "durable_run.py", "fastapi_service.py", "trio_service.py"}
    assert {path.name for path in release.root.glob("examples/*.py")} == {*SCRIPTS, *with_own_test}


@pytest.mark.parametrize(("page", "index"), [(page, index) for page in PAGES for index in range(PAGES[page])])
def test_a_block_of_the_manual(release, page, index, tmp_path):
    compile_only, code = BLOCK.findall((release.root / page).read_text())[index]
    if compile_only:  # it needs a key or a server, so only its imports from roster are tried
        exec("\n".join(re.findall(r"^from roster\S* import (?:\([^)]*\)|.*)$", code, re.M)), {})
    else:
        (tmp_path / "example.py").write_text(code)
        CURRENT.run("example.py", cwd=tmp_path)


def test_the_config_files_of_the_manual(release, tmp_path):
    manual = "".join(page.read_text() for page in sorted(release.root.glob("docs/*.md")))
    texts = re.findall(r"^```toml\n(.*?)^```", manual, re.M | re.S)
    assert len(texts) > 3
    for text in (*texts, (release.root / "roster/config/starter.toml").read_text()):
        (tmp_path / "roster.toml").write_text(text)
        loaded = load_config(tmp_path / "roster.toml", dry=True)
        assert [each.id for each in loaded.executors] == [*tomllib.loads(text).get("executors", ["ruff"])]


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script(release, name, tmp_path):
    assert SCRIPTS[name] in CURRENT.run(release.root / "examples" / name, cwd=tmp_path)


def test_a_durable_run_that_the_release_began(release, tmp_path):
    example = release.root / "examples/durable_run.py"
    approval = release.run(example, cwd=tmp_path).partition("Run deploy? roster ")[2]
    CURRENT.run("-m", "roster", *approval.split(), cwd=tmp_path)
    rest = CURRENT.run(example, cwd=tmp_path)
    assert "building" not in rest and rest.endswith("The release is live.\nThe run is finished.\n")


def test_the_fastapi_service(release, tmp_path):
    example = release.root / "examples/fastapi_service.py"
    with CURRENT.start(example, 0, cwd=tmp_path, SCRIPTED_DELAY="0") as server, connect(server) as http:
        answer = http.post("/answer", json={"user": "a", "question": "?"})
        assert answer.json() == {"answer": "This answer is scripted.", "executor": "scripted"}
        assert http.get("/roster/healthz").json()["ok"]


def test_the_trio_service(release, tmp_path):
    with CURRENT.start(release.root / "examples/trio_service.py", 0, cwd=tmp_path) as server:
        port = int(read_until(server, r"listening on [\d.]+:(\d+)")[1])
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"why?\n")
            assert client.makefile().readline() == "This answer is scripted.\n"
        server.send_signal(signal.SIGTERM)
        assert server.wait() == 0


def test_the_dashboard_demo(release, tmp_path):
    with (
        CURRENT.start(release.root / "examples/dashboard_demo.py", 0, cwd=tmp_path) as server,
        connect(server) as http,
        http.stream("GET", "/events?since=0&type=executor.leased") as events,
    ):
        assert next_event(events.iter_lines())["role"] == "coder"
