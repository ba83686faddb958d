import re

from roster import load_config
from roster._base.folders import config_dir
from tests.support.project import project  # noqa: F401


def test_the_starter_is_written_at_the_root_trusted_and_sends_nothing_away(project, monkeypatch):
    (project.root / "sub").mkdir()
    monkeypatch.chdir(project.root / "sub")
    assert project.run("init").status == 0
    assert project.git("status", "--porcelain") == "?? roster.toml"
    assert [executor.id for executor in load_config().executors] == ["ruff"]


def test_every_commented_setting_of_the_starter_is_valid(project):
    project.run("init")
    project.write(re.sub(r"(?m)^# (?=\[|\w+ = )", "", project.file.read_text()))
    config = load_config(project.file, dry=True)
    assert [executor.id for executor in config.executors] == [
        *("ruff", "claude", "ollama", "local"),
        *("claude_code", "codex", "gemini", "copilot", "opencode", "agent"),
    ]
    assert config.fix.check == ("pytest", "-q")


def test_an_existing_file_is_neither_replaced_nor_trusted(project):
    project.write('store = "valkey://elsewhere"')
    status, _, err = project.run("init")
    assert (status, "already exists" in err) == (2, True)
    assert project.file.read_text() == 'store = "valkey://elsewhere"'
    assert "It is not trusted" in project.run("trust", "--dry-run").out


def test_the_users_file_goes_in_the_config_folder(project):
    assert project.run("init", "--user").status == 0
    assert load_config().files == (str(config_dir() / "roster.toml"),)
