"""What is kept beside a message that could not be run."""

from msgspec import Struct


class Label(Struct, frozen=True):
    """Every field is text, so that both brokers store it as it is."""

    id: str
    reason: str
    time: str
    worker: str
    task_id: str = ""
    task: str = ""
