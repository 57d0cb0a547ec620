import threading
from contextlib import ExitStack

import pytest

from celery_wire import App
from celery_wire.dashboard.options import Options
from celery_wire.dashboard.server import Dashboard
from tests.support.dashboard import TOKEN, Client


@pytest.fixture
def serve():
    """Call it with a broker's URL to get a client that has signed in. Name it after the servers."""
    with ExitStack() as stack:

        def serve(url, read_only=False, timeout=0.1):
            app = stack.enter_context(App(broker=url))
            options = Options(TOKEN, "127.0.0.1", 0, (), read_only, 0.1, timeout)
            dashboard = Dashboard(app, None, options)
            thread = threading.Thread(target=dashboard.run, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(dashboard.stop)
            client = Client(dashboard.url)
            stack.enter_context(client.session)
            client.get("/", token=TOKEN)
            return client

        yield serve
