"""Which cases run with Celery as the peer, and what the summary makes of their outcomes."""

import tomllib

import pytest

from celery_conform.adapters.manifest import Manifest, load_manifest
from celery_conform.against.cases import SCENARIOS
from celery_conform.against.peers import KOMBU, load_peer
from celery_conform.against.planning import plan
from celery_conform.against.report import summarize
from celery_conform.spec.requirements import BROKERS, ROLES, load_spec
from tests.support.conform_command import ROOT

SPEC = load_spec()
CASES = plan(SCENARIOS, ["celery"], BROKERS)
READER = {"result-reader": ("redis-results",)}


def test_case_ids_are_unique():
    assert len({case.id for case in CASES}) == len(CASES)


def test_cases_need_only_what_the_spec_has():
    assert {role for each in SCENARIOS for role in each.needs} <= set(ROLES)
    needed = {feature for each in SCENARIOS for some in each.needs.values() for feature in some}
    assert needed <= set(SPEC.features)


@pytest.mark.parametrize(
    ("roles", "case", "missing"),
    [
        ({"producer": ("eta",)}, "to-celery/no_results/times.waits_for_an_eta", None),
        ({"producer": ()}, "to-celery/no_results/times.waits_for_an_eta", "producer eta"),
        ({"producer": ("eta",)}, "from-celery/no_results/times.waits_for_an_eta", "worker core"),
        ({"worker": ("eta",)}, "from-celery/no_results/times.waits_for_an_eta", None),
        (READER, "to-celery/redis_results/retries.waits_through_a_retry", None),
        (
            READER,
            "to-celery/rpc_results/retries.waits_through_a_retry",
            "result-reader rpc-results",
        ),
        ({"worker": ("control",)}, "to-celery/no_results/control.ping", "controller core"),
        ({"worker": ("control",)}, "from-celery/no_results/control.ping", None),
    ],
)
def test_only_the_implementations_own_side_has_to_be_claimed(roles, case, missing):
    manifest = Manifest("toy", "1", ("redis",), roles, ("toy",))
    (planned,) = [each for each in CASES if each.id == f"celery/redis/{case}"]
    assert planned.why_unsupported(manifest) == (missing and f"{missing} is not claimed")


@pytest.mark.parametrize(
    ("outcomes", "cell"),
    [
        (["works", "works"], "works (2)"),
        (["works", "not claimed"], "works (1, and 1 not claimed)"),
        (["works", "not run"], "1 of 2 run"),
        (["not run"], "0 of 1 run"),
        (["works", "broken", "not run", "not claimed"], "BROKEN in 1 of 3"),
        (["works", "harness error"], "HARNESS ERROR in 1 of 2"),
        (["not claimed"], "not claimed"),
        ([], "-"),
    ],
)
def test_a_cell_works_only_if_every_claimed_case_does(outcomes, cell):
    assert summarize(outcomes) == cell


@pytest.mark.parametrize("name", KOMBU)
def test_a_peer_is_the_release_on_which_its_adapter_is_judged(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    command = load_manifest(name, SPEC).command
    pins = project["dependency-groups"]["dev"] if name == "celery" else command

    def releases(words):
        return {str(word).replace("[redis,msgpack]", "") for word in words if "==" in word}

    installed = releases(load_peer(name, SPEC).install)
    assert len(installed) == 2
    assert installed <= releases(pins)
