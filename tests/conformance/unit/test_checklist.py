"""The checklists of `celery-conform checklist` and of the site."""

import json
import re
from dataclasses import replace

import pytest
from click.testing import CliRunner

from celery_conform.cli import main
from celery_conform.spec.checklist import Section, markdown, sections
from celery_conform.spec.requirements import BROKERS, ROLES, load_spec
from tests.support.sample_spec import REQUIREMENTS, SPEC


def checklist(*options):
    return CliRunner().invoke(main, ["checklist", *options])


def listed(*options):
    return json.loads(checklist(*options, "--format=json").output)["requirements"]


@pytest.mark.parametrize(
    ("roles", "broker", "ids"),
    [
        ({"producer": []}, "redis", ["TASK-001", "TASK-002", "TASK-003"]),
        ({"producer": ["eta"]}, "rabbitmq", ["TASK-001", "TASK-003"]),
        ({"worker": []}, "redis", []),
        ({"worker": ["eta"]}, "redis", ["TASK-004"]),
    ],
)
def test_a_checklist_has_the_core_and_the_features_for_its_broker(roles, broker, ids):
    found = sections(SPEC, roles, [broker])
    assert [each.id for section in found for each in section.requirements] == ids


def test_the_checklists_together_have_each_requirement_once_for_each_of_its_brokers():
    found = listed(*(f"--role={role}" for role in ROLES), "--feature=all")
    assert sorted((each["id"], each["broker"]) for each in found) == sorted(
        (id, broker)
        for id, each in load_spec().requirements.items()
        for broker in BROKERS
        if each.applies_to(broker)
    )


@pytest.mark.parametrize(("format", "item"), [("text", r"\[ \] "), ("markdown", r"- \[ \] \*\*")])
def test_every_format_has_the_same_requirements(format, item):
    options = ["--role=worker", "--broker=redis", "--feature=retry"]
    output = checklist(*options, f"--format={format}").output
    assert re.findall(rf"^{item}(\w+-\d+)", output, re.M) == [e["id"] for e in listed(*options)]


def test_a_manifest_gives_the_checklist_of_what_it_claims(tmp_path):
    CliRunner().invoke(main, ["init", str(tmp_path)])
    assert listed(f"--impl={tmp_path}") == listed("--role=producer", "--broker=redis")


def test_links_lead_to_the_spec_or_are_left_out():
    sentence = "It MUST [a](#x), [b](02.md#y), [c](https://example.com)."
    requirement = replace(REQUIREMENTS[0], chapter="01.md", sentence=sentence)
    one = [Section("producer", "core", "redis", [requirement])]
    assert markdown(one).endswith("**TASK-001** It MUST a, b, c. *(01.md)*\n")
    assert markdown(one, "s/").endswith(
        "**[TASK-001](s/01.md#task-001)** It MUST [a](s/01.md#x), [b](s/02.md#y), "
        "[c](https://example.com).\n"
    )


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ([], "Give either --role"),
        (["--impl=reference", "--broker=redis"], "Give either --role"),
        (["--impl=nowhere"], "there is no manifest"),
        (["--role=producer", "--feature=late-ack"], "'late-ack' is no feature of a producer"),
        (["--role=worker", "--broker=redis", "--feature=quorum-queues"], "of a worker on redis"),
    ],
)
def test_a_wrong_choice_is_named(options, problem):
    done = checklist(*options)
    assert done.exit_code
    assert problem in done.output
