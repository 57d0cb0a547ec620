"""Replaces the valid examples with a new recording: `python -m schemas.record`."""

import json
from pathlib import Path

from celery_conform import servers

from . import record
from .examples import Example
from .reference import record_reference

EXAMPLES = Path(__file__).parents[1] / "v1" / "examples"


def main() -> None:
    examples: list[Example] = []
    for broker in ("redis", "rabbitmq"):
        with servers.start(broker, "local") as server, server.isolated() as url:
            examples += record(url)
        examples += record_reference(broker)

    # The old files go only now, so that a failed recording leaves them as they were.
    for old in EXAMPLES.glob("*/valid/*.json"):
        old.unlink()
    for example in examples:
        path = EXAMPLES / example.schema / "valid" / f"{example.name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(example.value, indent=2, allow_nan=False) + "\n")
    print(f"Recorded {len(examples)} examples in {EXAMPLES}")


if __name__ == "__main__":
    main()
