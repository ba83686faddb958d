from roster._base.folders import cache_dir, config_dir, state_dir
from roster.config._internal import store_url


def test_the_xdg_variables_are_honoured(private_home):
    assert [config_dir(), state_dir(), cache_dir()] == [
        private_home / kind / "roster" for kind in ("config", "state", "cache")
    ]


def test_a_relative_xdg_variable_never_puts_state_in_the_repository(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", "state")
    assert state_dir().is_relative_to(tmp_path)


def test_the_commands_store_is_the_configured_one_or_sqlite_in_the_state_folder():
    assert store_url("valkey://host/0") == "valkey://host/0"
    assert not state_dir().exists()
    assert store_url(None) == f"sqlite:///{state_dir()}/roster.db"
    assert state_dir().is_dir()
