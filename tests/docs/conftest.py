import pytest


@pytest.fixture
def reader(redis_url, project, monkeypatch):
    """An empty folder, in a shell that has the URLs that `celery-conform broker` prints."""
    monkeypatch.setenv("CELERY_BROKER_URL", redis_url)
    monkeypatch.setenv("CELERY_RESULT_BACKEND", redis_url)
    return project
