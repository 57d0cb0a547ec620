"""`worker --http`: the probes and the metrics, served by the worker's own event loop."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from urllib.parse import urlsplit

import h11
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from celery_wire.errors import ConfigurationError

_TIMEOUT = 10
# Beyond this many the oldest connection is closed, so that idle ones cannot keep a probe out.
_MOST_CONNECTIONS = 64
_TEXT = "text/plain; charset=utf-8"


class HttpServer:
    """Each connection gets one answer. That `/live` is answered shows that the loop turns."""

    def __init__(self, metrics: Collector, why_not_ready: Callable[[], str | None]) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(metrics)
        ProcessCollector(registry=self._registry)
        self._why_not_ready = why_not_ready
        self._server: asyncio.Server | None = None
        self._clients: list[asyncio.StreamWriter] = []

    async def start(self, address: str) -> str:
        """Returns where it listens. With no host, that is every interface."""
        try:
            parts = urlsplit(f"//{address}")
            if parts.port is None or parts.path:
                raise ValueError("give it as HOST:PORT, such as 0.0.0.0:9808")
            self._server = await asyncio.start_server(self._serve, parts.hostname, parts.port)
        except (OSError, ValueError) as error:
            raise ConfigurationError(f"cannot serve HTTP at {address}: {error}") from None
        return f"{address.rpartition(':')[0]}:{self._server.sockets[0].getsockname()[1]}"

    def close(self) -> None:
        if self._server:
            self._server.close()
        for client in self._clients:
            client.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.append(writer)
        if len(self._clients) > _MOST_CONNECTIONS:
            self._clients[-1 - _MOST_CONNECTIONS].transport.abort()
        with closing(writer), suppress(OSError, h11.ProtocolError, asyncio.CancelledError):
            try:
                async with asyncio.timeout(_TIMEOUT):
                    await self._exchange(reader, writer)
            finally:
                self._clients.remove(writer)

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = h11.Connection(h11.SERVER)
        while (request := connection.next_event()) is h11.NEED_DATA:
            connection.receive_data(await reader.read(4096))
        if not isinstance(request, h11.Request):
            return
        status, content_type, body = self._answer(request.method, request.target.partition(b"?")[0])
        headers = {"Content-Type": content_type, "Content-Length": str(len(body))}
        response = h11.Response(
            status_code=status, headers=[*headers.items(), ("Connection", "close")]
        )
        writer.write(connection.send(response))
        if request.method != b"HEAD":
            writer.write(connection.send(h11.Data(body)))
        await writer.drain()

    def _answer(self, method: bytes, path: bytes) -> tuple[int, str, bytes]:
        if method not in (b"GET", b"HEAD"):
            return 405, _TEXT, b"use GET\n"
        if path == b"/live":
            return 200, _TEXT, b"live\n"
        if path == b"/ready":
            cause = self._why_not_ready()
            return 503 if cause else 200, _TEXT, f"{cause or 'ready'}\n".encode()
        if path == b"/metrics":
            return 200, "text/plain; version=0.0.4; charset=utf-8", generate_latest(self._registry)
        return 404, _TEXT, b"there are /live, /ready and /metrics\n"
