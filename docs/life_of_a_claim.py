"""Write the diagram and the table of architecture.md from the worker's table of transitions."""

import re
from collections import defaultdict
from pathlib import Path

from celery_wire.worker.core.state import State
from celery_wire.worker.core.transitions import ROWS, TRANSITIONS

PAGE = Path(__file__).with_name("architecture.md")
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)


def diagram() -> str:
    events = defaultdict(list)
    for (state, event), transition in TRANSITIONS.items():
        events[state, transition.next].append(event.name.lower())
    arrows = [f"{before} --> {after}: {', '.join(e)}" for (before, after), e in events.items()]
    lines = [f"[*] --> {State.RECEIVED}", *arrows, f"{State.SETTLED} --> [*]"]
    return "```mermaid\nstateDiagram-v2\n" + "".join(f"    {line}\n" for line in lines) + "```\n"


def table() -> str:
    rows = [
        f"| {', '.join(states)} | `{event.name.lower()}`: {event} | {after} "
        f"| {'; '.join(map(str, actions))} | {requirement} |\n"
        for states, event, after, actions, requirement in ROWS
    ]
    heading = "| State | Event | Next state | Actions | Requirement |\n|---|---|---|---|---|\n"
    return heading + "".join(rows)


def current_page() -> str:
    return _GENERATED.sub(lambda _: f"\n{diagram()}\n{table()}\n", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current_page())
