import pytest

from celery_wire.brokers.redis.options import read_options
from celery_wire.brokers.urls import check_url
from celery_wire.errors import ConfigurationError

URL = "sentinel://:secret@a/1?master_name=main&{};sentinel://b"


def read(query):
    return read_options("broker", URL.format(query), 5)


@pytest.mark.parametrize(
    ("query", "to_master", "to_sentinels"),
    [
        ("", False, False),
        ("ssl=true", True, True),
        ("ssl_cert_reqs=CERT_REQUIRED", True, True),
        ("ssl=true&sentinel_ssl=false", True, False),
        ("sentinel_ssl=true", False, True),
        ("sentinel_ssl_cert_reqs=required", False, True),
    ],
)
def test_where_sentinel_urls_use_tls(query, to_master, to_sentinels):
    options = read(query)
    assert (options.uses_tls, options.sentinels.connection["ssl"]) == (to_master, to_sentinels)


def test_sentinels_share_the_masters_tls_options_but_not_its_login():
    options = read("ssl_ca_certs=a.pem&ssl_check_hostname=no&sentinel_ssl_ca_certs=b.pem")
    assert options.connection["ssl_ca_certs"] == "a.pem"
    assert options.sentinels.connection["ssl_ca_certs"] == "b.pem"
    assert options.sentinels.connection["ssl_check_hostname"] is False
    assert "password" not in options.sentinels.connection


def test_sentinels_have_a_login_of_their_own():
    options = read("sentinel_username=watcher&sentinel_password=p%2540")
    login = {name: options.sentinels.connection[name] for name in ("username", "password")}
    assert login == {"username": "watcher", "password": "p%40"}
    assert options.connection["password"] == "secret"


def test_a_missing_file_is_named():
    with pytest.raises(ConfigurationError, match="no file 'absent' for sentinel_ssl_keyfile"):
        check_url("broker", URL.format("sentinel_ssl_keyfile=absent"), ["sentinel"])
