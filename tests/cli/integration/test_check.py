"""`celery-wire check` says whether an app will run, and leaves its tasks and its servers alone."""

import json
import subprocess
import sys

import redis

from tests.support.project import CELERY, OURS


def check(project, app, *options):
    status, output = project.run(OURS, "-A", app.main, "check", "--json", *options)
    report = json.loads(output)
    assert report["will_run"] == all(each["level"] != "error" for each in report["findings"])
    return status, [(each["level"], each["subject"], each["text"]) for each in report["findings"]]


def test_a_difference_fails_only_a_strict_check(redis_url, project):
    app = project.app(redis_url, redis_url, "", CELERY, worker_autoscaler="shop:Scaler")
    app.send_task("echo", [1])
    with redis.from_url(redis_url) as client:
        before = set(client.keys())
        status, findings = check(project, app)
        assert (status, set(client.keys()), client.llen("celery")) == (0, before, 1)
    assert [text.partition(":")[0] for _, of, text in findings if of == "differs"] == [
        "worker_autoscaler"
    ]
    assert ("ok", "backend", f"{redis_url} stores results") in findings
    assert check(project, app, "--strict")[0] == 1


def test_a_password_that_breaks_the_backends_url_is_not_shown(redis_url, project):
    app = project.app(redis_url, None, "", CELERY)
    status, findings = check(project, app, "--result-backend", "redis://:hush/x@backend.invalid")
    assert (status, "hush" in str(findings), "Percent-encode" in str(findings)) == (1, False, True)


def test_every_reason_not_to_run_is_named(redis_url, proxy_to, project):
    absent = proxy_to(redis_url)
    absent.refuse()
    url = absent.url.replace("//", "//:hush@")
    app = project.app(url, url, "", CELERY, worker_consumer="shop:Consumer")
    status, findings = check(project, app)
    errors = {subject for level, subject, _ in findings if level == "error"}
    assert (status, errors, "hush" in str(findings)) == (1, {"refused", "broker", "backend"}, False)


def test_the_workers_direct_queue_is_checked_too(redis_url, project):
    app = project.app(redis_url, None, "", CELERY, worker_direct=True)
    with redis.from_url(redis_url) as client:
        client.mset({"celery": "no list", "w@box.dq2": "no list"})
    status, findings = check(project, app, "-n", "w@box")
    errors = {subject for level, subject, _ in findings if level == "error"}
    assert (status, errors) == (1, {"queue celery", "queue w@box.dq2"})


def test_the_workers_queues_and_pool_are_checked(redis_url, project):
    app = project.app(redis_url, None, "", CELERY)
    with redis.from_url(redis_url) as client:
        client.mset({"celery": "no list", "mail": "no list"})
    findings = check(project, app, "-Q", "mail,other")[1]
    assert {subject for level, subject, _ in findings if level == "error"} == {"queue mail"}
    status, [(_, _, text)] = check(project, app, "-P", "eventlet")
    assert (status, "eventlet pool cannot be used" in text) == (1, True)


def test_an_app_that_prints_and_fails_still_gets_a_report(tmp_path):
    (tmp_path / "shop.py").write_text("print('loading')\nimport absent")
    words = sys.executable, "-m", "celery_wire", "-A", "shop", "check", "--json"
    ended = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
    (finding,) = json.loads(ended.stdout)["findings"]
    assert (ended.returncode, finding["level"], "'absent'" in finding["text"]) == (1, "error", True)
    assert "loading" in ended.stderr
    assert "shop.py" in ended.stderr


def test_a_native_app(broker_url, project):
    status, output = project.run(OURS, "-A", project.app(broker_url).main, "check")
    assert (status, output.splitlines()[-1]) == (0, "The app will run.")
