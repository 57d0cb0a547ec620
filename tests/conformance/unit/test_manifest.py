"""Reading a manifest, its claims and its known failures."""

import pytest

from celery_conform.adapters.manifest import ManifestError, load_manifest
from tests.support.sample_spec import SPEC

MANIFEST = """\
name = "toy"
version = "1"
command = ["./toy"]
brokers = ["redis"]
[roles]
worker = ["eta"]
[[known_failures]]
cases = ["life.waits", "life.stops[soft]"]
brokers = ["redis"]
reason = "Why."
"""


def load(tmp_path, text):
    (tmp_path / "manifest.toml").write_bytes(text.encode())
    return load_manifest(str(tmp_path), SPEC)


def test_a_manifest_saved_on_windows_reads_the_same(tmp_path):
    assert load(tmp_path, "\ufeff" + MANIFEST.replace("\n", "\r\n")) == load(tmp_path, MANIFEST)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('name = "toy"', "", "missing required field `name`"),
        ('name = "toy"', "name = toy", "line 1"),
        ("version", "verison", "unknown field `verison`"),
        ('["./toy"]', '"./toy"', r"\$.command"),
        ('["./toy"]', "[]", "a `command` or an `image`"),
        ('worker = ["eta"]', "", "claims no role"),
        ("worker =", "cook =", "unknown role 'cook'"),
        ('"eta"', '"magic"', "unknown feature 'magic'"),
        ("worker =", "producer =", "a producer cannot claim 'eta', .* of a worker.* only core"),
        ("[roles]", "[roles]\nresult-reader = []", "has to claim redis-results, rpc-results or"),
        ('"redis"', '"sqs"', "unknown broker 'sqs'"),
        ('"Why."', '""', "reason"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_path_and_the_cause(tmp_path, old, new, problem):
    with pytest.raises(ManifestError, match=f"manifest.toml: .*{problem}"):
        load(tmp_path, MANIFEST.replace(old, new))


@pytest.mark.parametrize(
    ("role", "feature", "claimed"),
    [
        ("worker", "core", True),
        ("worker", "eta", True),
        ("worker", "retry", False),
        ("producer", "core", False),
    ],
)
def test_claiming_a_role_claims_its_core(tmp_path, role, feature, claimed):
    assert load(tmp_path, MANIFEST).claims(role, feature) == claimed


@pytest.mark.parametrize(
    ("case", "broker", "reason"),
    [
        ("life.waits", "redis", "Why."),
        ("life.waits[long]", "redis", "Why."),
        ("life.waits", "rabbitmq", None),
        ("life.waits_more", "redis", None),
        ("life.stops[soft]", "redis", "Why."),
        ("life.stops[hard]", "redis", None),
    ],
)
def test_known_failures_match_by_case_and_broker(tmp_path, case, broker, reason):
    assert load(tmp_path, MANIFEST).why_known_to_fail(case, broker) == reason
