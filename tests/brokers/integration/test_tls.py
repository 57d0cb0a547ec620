"""TLS to each broker and through Sentinel, with servers that ask for a client certificate."""

from contextlib import ExitStack
from urllib.parse import urlencode

import pytest
import trustme

from celery_conform import servers
from celery_conform.servers.base import LOOPBACK, reserved_port
from celery_wire import App, BackendUnavailable, BrokerUnavailable
from tests.support.clusters import SECRET, RedisNode
from tests.support.waiting import TIMEOUT


@pytest.fixture
def tls(tmp_path):
    """Two authorities, each with a certificate for 127.0.0.1 and one for a client."""
    for name, authority in {"other": trustme.CA(), "ca": trustme.CA()}.items():
        authority.cert_pem.write_to_path(tmp_path / f"{name}.pem")
        for holder, subject in {"server": LOOPBACK, "client": "app@example.org"}.items():
            issued = authority.issue_cert(subject)
            issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}-{holder}.pem")
            issued.private_key_pem.write_to_path(tmp_path / f"{name}-{holder}.key")
    paths = (tmp_path / name for name in ("ca-server.pem", "ca-server.key", "ca.pem"))
    return servers.Tls(*paths, verifies_clients=True)


@pytest.fixture(params=["redis", "rabbitmq", "sentinel"])
def tls_url(request, tls):
    """It ends where options can follow."""
    if request.param != "sentinel":
        with servers.start(request.param, "local", tls=tls) as server:
            yield f"{server.url}?"
        return
    files = [f"tls-cert-file {tls.certificate}", f"tls-key-file {tls.key}"]
    files += [f"tls-ca-cert-file {tls.ca}", "tls-replication yes"]
    with ExitStack() as stack:
        master, sentinel = (stack.enter_context(reserved_port()) for _ in range(2))
        RedisNode(stack, SECRET, [*files, f"tls-port {master}", 'save ""'])
        watch = [
            f"sentinel monitor main {LOOPBACK} {master} 1",
            f"sentinel auth-pass main {SECRET}",
        ]
        RedisNode(stack, SECRET, [*files, f"tls-port {sentinel}", *watch], "--sentinel")
        options = f"master_name=main&sentinel_password={SECRET}&ssl=true"
        yield f"sentinel://:{SECRET}@{LOOPBACK}:{sentinel}/0?{options}&"


def test_both_sides_are_verified(tls_url, project, tmp_path):
    def url(trusts="ca", signed_by="ca"):
        files = {"ssl_ca_certs": f"{trusts}.pem"} if trusts else {}
        if signed_by:
            files["ssl_certfile"] = f"{signed_by}-client.pem"
            files["ssl_keyfile"] = f"{signed_by}-client.key"
        return tls_url + urlencode({option: tmp_path / name for option, name in files.items()})

    is_redis = not tls_url.startswith("amqps")
    app = project.app(url(), url() if is_redis else "rpc://")
    project.worker(app)
    many_records = "x" * 300_000
    assert app.send_task("echo", [many_records]).get(timeout=TIMEOUT) == many_records
    assert app.control.ping(timeout=TIMEOUT, limit=1)

    refused = {
        url(trusts=None): "certificate verify failed",
        url(trusts="other"): "certificate verify failed",
        # The same address, by a name that the certificate does not have.
        url().replace("127.0.0.1", "127.1"): "mismatch",
        # The server's reason can be lost when it resets the connection.
        url(signed_by=None): "cannot use",
        url(signed_by="other"): "cannot use",
    }
    for refused_url, cause in refused.items():
        with pytest.raises(BrokerUnavailable, match=cause):
            App(broker=refused_url).send_task("echo", [1])
        if is_redis:
            with pytest.raises(BackendUnavailable, match=cause):
                App(backend=refused_url).AsyncResult("any").ready()
