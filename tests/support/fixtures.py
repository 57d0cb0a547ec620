"""Fixtures for a folder's conftest.py to import."""

from contextlib import ExitStack, closing

import pytest

from celery_conform.proxy import Proxy
from tests.support.project import Project

__all__ = ["backend_url", "journal", "project", "proxy_to"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Name it after the fixtures of servers, so that its workers end before those do."""
    for variable in ("CELERY_BROKER_URL", "CELERY_RESULT_BACKEND"):
        monkeypatch.delenv(variable, raising=False)
    with closing(Project(tmp_path)) as project:
        yield project


@pytest.fixture
def journal(project):
    return project.journal


@pytest.fixture(params=["store", "rpc"])
def backend_url(request):
    return "rpc://" if request.param == "rpc" else request.getfixturevalue("redis_url")


@pytest.fixture
def proxy_to():
    """Call it with a URL to get a Proxy."""
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(closing(Proxy(url)))
