"""The dashboard's socket, threads and routes."""

import socket
from contextlib import closing

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from celery_wire.beat.base import Beat
from celery_wire.client.app import App
from celery_wire.dashboard.access import Access
from celery_wire.dashboard.actions import Actions
from celery_wire.dashboard.changes import Changes
from celery_wire.dashboard.listing import Listing
from celery_wire.dashboard.monitor import Monitor
from celery_wire.dashboard.options import Options
from celery_wire.dashboard.pages import Pages
from celery_wire.dashboard.schedule import Schedule
from celery_wire.dashboard.sources import Sources
from celery_wire.errors import CeleryWireError, ConfigurationError


class Dashboard:
    """It listens from its creation, and answers while `run` runs. `beat` is None with no app."""

    def __init__(self, app: App, beat: Beat | None, options: Options) -> None:
        self._monitor = Monitor(app, options)
        sources = Sources(app, self._monitor, options.timeout)
        self._changes = Changes(Actions(app, self._monitor, sources))
        schedule = Schedule(beat) if beat else None
        pages = Pages(app, options, self._monitor, Listing(app, sources), self._changes, schedule)
        self._socket = _listen(options.host, options.port)
        self.url = _url(self._socket)
        # An access log would have the token of each link that is opened.
        config = uvicorn.Config(
            _web_app(pages, options),
            access_log=False,
            log_config=None,
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Until `stop`, or in the main thread until a signal."""
        with self._socket, self._monitor, closing(self._changes):
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _web_app(pages: Pages, options: Options) -> Starlette:
    # Pages are not compressed, since their size would then tell of the secrets in them.
    compressed = [Middleware(GZipMiddleware, compresslevel=5)]
    chart_js = StaticFiles(packages=[("chartkick", "django/static/chartkick")])
    own_files = StaticFiles(packages=[("celery_wire.dashboard", "static")])
    return Starlette(
        routes=[
            Route("/", pages.overview),
            Route("/tasks/{state}", pages.tasks),
            Route("/task", pages.task),
            Route("/beat", pages.beat),
            Route("/changes", pages.propose, methods=["POST"]),
            Route("/changes/{id}", pages.change),
            Route("/changes/{id}/confirm", pages.confirm, methods=["POST"]),
            Route("/changes/{id}/stop", pages.stop, methods=["POST"]),
            Route("/metrics", pages.metrics),
            Mount("/static/chart", chart_js, middleware=compressed),
            Mount("/static", own_files, middleware=compressed),
        ],
        middleware=[Middleware(Access, options)],
        exception_handlers={HTTPException: pages.error, CeleryWireError: pages.error},
    )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise ConfigurationError(f"cannot listen on port {port} of {host}: {error}") from None
    # Connections inherit it. Without it, a body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
