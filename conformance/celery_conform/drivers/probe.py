"""The probe: an HTTP server that each running task reports to, and that tells it what to do."""

import contextlib
import json
import select
import threading
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from celery_conform.wire.messages import Fields, read_json

Answer = dict[str, Any]


def returns(value: Any) -> Answer:
    return {"do": "return", "value": value}


def raises(message: str) -> Answer:
    return {"do": "raise", "message": message}


def retries(countdown: float = 0) -> Answer:
    return {"do": "retry", "countdown": countdown}


def sends(signature: Any, *args: Any) -> Answer:
    return {"do": "send", "signature": signature, "args": args}


def replaces(signature: Any) -> Answer:
    return {"do": "replace", "signature": signature}


HOLD: Answer = {"do": "hold"}
"""Keeps the task running until `Call.answer`. The adapter never sees this one."""

DIE: Answer = {"do": "die"}


@dataclass
class Call:
    """One report from a running task."""

    report: Fields
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    hung_up_at: datetime | None = None
    reply: Answer = field(default_factory=lambda: HOLD)
    answered: threading.Event = field(default_factory=threading.Event, repr=False)

    @property
    def hung_up(self) -> bool:
        return self.hung_up_at is not None

    def answer(self, reply: Answer) -> None:
        self.reply = reply
        if reply is not HOLD:
            self.answered.set()


@dataclass
class Script:
    """The answers for the calls that carry one token, in order. The last answer repeats."""

    answers: tuple[Answer, ...]
    token: str = field(default_factory=lambda: f"token-{uuid.uuid4().hex}")
    calls: list[Call] = field(default_factory=list)


class Probe(ThreadingHTTPServer):
    """Records each report from a task, and answers it from the script for the task's token."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.seen: list[str] = []
        self._scripts: dict[str, Script] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def script(self, *answers: Answer) -> Script:
        script = Script(answers)
        self._scripts[script.token] = script
        return script

    def record(self, body: bytes) -> Call:
        self.seen.append(body.decode(errors="backslashreplace"))
        call = Call(read_json(body))
        script = self._scripts.get(str(call.report["token"]))
        if script is None:
            call.answer(raises("the suite sent no such token"))
            return call
        with self._lock:
            call.answer(script.answers[min(len(script.calls), len(script.answers) - 1)])
            script.calls.append(call)
        return call

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    """Handles one report, and keeps the request open until there is an answer."""

    server: Probe

    def do_POST(self) -> None:
        try:
            call = self.server.record(self.rfile.read(int(self.headers["Content-Length"])))
        except (AssertionError, TypeError, ValueError):
            self.send_error(400, "Post a JSON object that has a token, with a Content-Length")
            return
        while not call.answered.wait(0.02):
            # The request has been read in full, so a readable socket is a closed one.
            if select.select([self.connection], [], [], 0)[0]:
                call.hung_up_at = datetime.now(UTC)
                return
        body = json.dumps(call.reply).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Calls are shown with a failure, and not as they come."""
