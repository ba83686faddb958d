import sys

import pytest
import valkey

from roster._base.valkey import connect, is_valkey_url, without_password
from tests.support.valkey import ValkeyServer, valkey_server  # noqa: F401


@pytest.mark.parametrize("scheme", ["valkey", "redis", "VALKEY"])
def test_each_plain_scheme_reaches_the_server(valkey_server, scheme):
    url = f"{scheme}://127.0.0.1:{valkey_server.port}/2?namespace=shop"
    client, namespace = connect(url)
    with client:
        client.set("key", "é")
        assert (client.get("key"), client.client_info()["db"], namespace) == ("é", 2, "shop")
    assert is_valkey_url(url)


@pytest.mark.parametrize("scheme", ["valkeys", "rediss"])
def test_tls_schemes_check_the_certificate_and_its_host_name(scheme):
    connection = connect(f"{scheme}://127.0.0.1:1")[0].connection_pool.make_connection()
    assert isinstance(connection, valkey.SSLConnection)
    assert connection.check_hostname


def test_a_password_logs_in(tmp_path):
    with ValkeyServer(tmp_path, password="hunter2") as server, connect(server.url)[0] as client:
        assert client.ping()


def test_a_restarted_server_is_empty_and_on_the_same_port(valkey_server):
    with connect(valkey_server.url)[0] as client:
        client.set("key", "value")
        valkey_server.restart_empty()
        assert client.get("key") is None


@pytest.mark.parametrize(
    "url",
    [
        "valkey://:hunter2@127.0.0.1:1/0",
        "valkey://me:hunter2@127.0.0.1",
        "valkey://hunter2@127.0.0.1",
        "valkey://me:a@b/c#hunter2@127.0.0.1",
        "rediss://127.0.0.1?password=hunter2&ssl_password=a@hunter2",
        "me:hunter2@127.0.0.1",
    ],
)
def test_a_shown_url_has_no_password(url):
    assert "hunter2" not in without_password(url)
    assert "127.0.0.1" in without_password(url)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("valkey://", "not a valid URL"),
        ("valkey://:hunter2/x@127.0.0.1", "percent-encoded"),
        ("valkey://me:12?hunter2@127.0.0.1", "percent-encoded"),
        ("valkey://127.0.0.1:port", "not a valid URL"),
        ("valkey://127.0.0.1/zero", "not a valid URL"),
        ("valkey://127.0.0.1?namespace=", "a namespace is"),
        ("valkey://127.0.0.1?namespce=a", "'namespce' is not an option"),
        ("valkey://127.0.0.1?retry_on_timeout=1", "is not an option"),
        ("valkey://127.0.0.1?socket_timeout=soon", "socket_timeout"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause(url, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        connect(url)
    assert "hunter2" not in str(caught.value)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "valkey", None)
    with pytest.raises(ValueError, match=r"roster\[valkey\]"):
        connect("valkey://127.0.0.1:1")
