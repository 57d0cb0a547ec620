"""Prints each captured message's verdict, and the totals at the end."""

import json
from collections import Counter
from collections.abc import Callable

import click

from celery_conform.capture.checker import Checker
from celery_conform.capture.model import UNREAD, Capture, CaptureError, Finding, as_object
from celery_conform.capture.tasks import task_fields
from celery_conform.printable import hide_secrets
from celery_conform.spec.checklist import without_links
from celery_conform.spec.requirements import load_spec

_COLOURS = {"ok": "green", "warning": "yellow", "FAIL": "red", "ERROR": "red"}


def as_text(text: str) -> str:
    """Escapes control characters, so that a message cannot control the terminal or fake a line."""
    text = hide_secrets(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class Printer:
    """Checks and prints messages one at a time, and counts their verdicts."""

    def __init__(self, body_width: int | None) -> None:
        """A width of 0 prints no bodies, and None prints them whole."""
        self._width = body_width
        self._requirements = load_spec().requirements
        self._checker = Checker()
        self._totals: Counter[str] = Counter()

    def message(self, place: str, open: Callable[[], Capture]) -> None:
        try:
            capture = open()
            findings = self._checker.check(capture, place)
            body = self._body(capture)
        except CaptureError as error:
            return self.error(place, str(error))
        except RecursionError:
            return self.error(place, "the message is nested too deeply")
        levels = [self._level(finding) for finding in findings]
        verdict = next((level for level in ("FAIL", "warning") if level in levels), "ok")
        if verdict == "ok" and (capture.kind == "other" or capture.body is UNREAD):
            verdict = "skipped"
        self._headline(verdict, f"{place}: {_title(capture)[:200]}")
        lines = [body] if body else []
        for level, finding in zip(levels, findings, strict=True):
            lines.append(f"{level}: {finding.field} {finding.problem}")
            if id := finding.requirement:
                lines.append(f"  {id}: {without_links(self._requirements[id].sentence)}")
        for line in lines:
            click.echo(f"    {as_text(line)}")

    def error(self, place: str, problem: str) -> None:
        self._headline("ERROR", f"{place}: {problem}")

    def finish(self) -> int:
        """Print the totals, and return the exit status."""
        totals = self._totals
        counts = {
            "ok": totals["ok"],
            "with warnings": totals["warning"],
            "failed": totals["FAIL"],
            "skipped": totals["skipped"],
            "unreadable": totals["ERROR"],
        }
        summary = ", ".join(f"{count} {label}" for label, count in counts.items() if count)
        click.echo(summary or "No messages")
        return 2 if totals["ERROR"] else 1 if totals["FAIL"] else 0

    def _headline(self, verdict: str, text: str) -> None:
        self._totals[verdict] += 1
        click.echo(f"{click.style(verdict, fg=_COLOURS.get(verdict))} {as_text(text)}")

    def _level(self, finding: Finding) -> str:
        if finding.requirement is None:
            return "note"
        return "FAIL" if self._requirements[finding.requirement].is_must else "warning"

    def _body(self, capture: Capture) -> str:
        if self._width == 0 or capture.body is UNREAD or capture.kind == "other":
            return ""
        text = json.dumps(capture.body, ensure_ascii=False, default=repr, skipkeys=True)
        return (
            text if self._width is None or len(text) <= self._width else text[: self._width] + "..."
        )


def _title(capture: Capture) -> str:
    body = as_object(capture.body)
    match capture.kind:
        case "task":
            names = [task_fields(capture).get(name) for name in ("task", "id")]
        case "result" | "rpc result":
            names = [body.get("status"), body.get("task_id")]
        case "event":
            events = capture.body if isinstance(capture.body, list) else [body]
            names = [as_object(event).get("type") for event in events]
        case "control request":
            names = [body.get("method")]
        case "control reply":
            names = list(body)
        case "other":
            return "not one of Celery's messages"
    return " ".join([capture.kind, *(name for name in names if isinstance(name, str))])
