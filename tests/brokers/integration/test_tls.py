import pytest
import trustme

from celery_conform import servers
from celery_wire import App, BackendUnavailable, BrokerUnavailable
from tests.support.waiting import TIMEOUT


@pytest.fixture(params=["redis", "rabbitmq"])
def tls_url(request, tmp_path):
    """A server whose certificate is for 127.0.0.1, signed by the CA in ca.pem."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    tls = servers.Tls(*(tmp_path / f"{name}.pem" for name in ("certificate", "key", "ca")))
    certificate.cert_chain_pems[0].write_to_path(tls.certificate)
    certificate.private_key_pem.write_to_path(tls.key)
    authority.cert_pem.write_to_path(tls.ca)
    with servers.start(request.param, "local", tls=tls) as server:
        yield server.url


def test_only_a_verified_server_is_used(tls_url, project, tmp_path):
    trusted = f"{tls_url}?ssl_ca_certs={tmp_path / 'ca.pem'}"
    is_redis = tls_url.startswith("rediss")
    app = project.app(trusted, trusted if is_redis else "rpc://")
    project.worker(app)
    many_records = "x" * 300_000
    assert app.send_task("echo", [many_records]).get(timeout=TIMEOUT) == many_records

    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    refused = {
        tls_url: "certificate verify failed",
        trusted.replace("ca.pem", "other.pem"): "certificate verify failed",
        # The same address, by a name that the certificate does not have.
        trusted.replace("127.0.0.1", "127.1"): "mismatch",
    }
    for url, cause in refused.items():
        with pytest.raises(BrokerUnavailable, match=cause):
            App(broker=url).send_task("echo", [1])
        if is_redis:
            with pytest.raises(BackendUnavailable, match=cause):
                App(backend=url).AsyncResult("any").ready()
