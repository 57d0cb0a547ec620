import subprocess
import sys

import click
import pytest

from celery_wire.cli.app_loader import find_app

OURS = "import celery_wire\n{} = celery_wire.App('found')\n"
CELERY = "from celery import Celery\n{} = Celery('found', set_as_current=False)\n"
OTHER = "import celery_wire\n{} = celery_wire.App('other')\n"
FLASK = "import flask\napp = flask.Flask('web')\nfrom flask import request, current_app\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(files):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / f"{name}.py").write_text(source)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]


@pytest.mark.parametrize("app", [OURS, CELERY], ids=["ours", "celery"])
@pytest.mark.parametrize(
    ("location", "module", "name", "before"),
    [
        ("shop", "shop", "app", OTHER.format("spare")),
        ("shop", "shop", "celery", OTHER.format("spare")),
        ("shop", "shop", "any_name", ""),
        ("shop", "shop", "celery", FLASK),
        ("shop", "shop", "any_name", FLASK),
        ("shop:mine", "shop", "mine", OTHER.format("app")),
        ("shop.mine", "shop", "mine", OTHER.format("app")),
        ("shop", "shop/celery", "app", ""),
        ("shop", "shop/celery", "any_name", ""),
        ("shop.celery", "shop/celery", "app", ""),
        ("shop.jobs:mine", "shop/jobs", "mine", ""),
        ("shop.jobs.mine", "shop/jobs", "mine", ""),
    ],
    ids=lambda value: value[:14],
)
def test_each_form(write, app, location, module, name, before):
    write({module: before + app.format(name)} | ({"shop/__init__": FLASK} if "/" in module else {}))
    assert find_app(location).main == "found"


@pytest.mark.parametrize("location", ["shop", "shop:app"])
@pytest.mark.parametrize(
    "source",
    [
        "from celery.local import Proxy\napp = Proxy(make)",
        "from werkzeug.local import LocalProxy\napp = LocalProxy(make)",
        "def __getattr__(name):\n if name == 'app': return make()\n raise AttributeError(name)",
    ],
    ids=["celery", "werkzeug", "module"],
)
def test_an_app_that_is_made_lazily(write, location, source):
    make = "import celery\ndef make(): return celery.Celery('found', set_as_current=False)\n"
    write({"shop": make + source})
    assert type(app := find_app(location)).__name__ == "Celery"
    assert app.main == "found"


def test_a_proxy_with_no_object_is_passed_over(write):
    write({"shop": "from flask import current_app as app\n" + CELERY.format("celery")})
    assert find_app("shop").main == "found"


def test_two_names_for_one_app_are_one_candidate(write):
    write({"shop": OURS.format("one = two")})
    assert find_app("shop").main == "found"


@pytest.mark.parametrize(
    ("location", "source", "message"),
    [
        ("shop", OURS.format("one") + CELERY.format("two"), "shop:one, shop:two"),
        ("shop", FLASK, "shop holds no"),
        ("shop:app", FLASK, "shop has no .* called 'app'"),
        ("shop.absent", "", "shop has no .* called 'absent'"),
        ("absent", "", "no module 'absent'"),
        (".shop", "", "no module"),
    ],
)
def test_errors_say_what_was_found(write, location, source, message):
    write({"shop": source})
    with pytest.raises(click.UsageError, match=message):
        find_app(location)


@pytest.mark.parametrize("missing", ["absent", "shop.absent"])
@pytest.mark.parametrize("location", ["shop", "shop.celery", "shop.celery:app"])
def test_an_import_error_keeps_its_traceback(write, location, missing):
    write({"shop/__init__": "", "shop/celery": f"import {missing}"})
    with pytest.raises(ModuleNotFoundError, match=missing) as caught:
        find_app(location)
    assert caught.traceback[-1].path.name == "celery.py"


def test_our_own_app_does_not_import_celery(write):
    write({"shop": OURS.format("app")})
    script = """
import sys
from celery_wire.cli.app_options import AppOptions
AppOptions("shop", None, None).load(needs_tasks=True)
print("celery" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
