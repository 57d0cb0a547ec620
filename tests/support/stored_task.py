"""One task message as version 1 stores it, written out by hand."""

import json

BODY = b'[["old"], {}, {}]'
HEADERS = {"task": "record", "id": "old", "eta": "2020-01-01T00:00:00+00:00", "celery-wire-seen": 0}
ENVELOPE = json.dumps(
    {
        "body": "W1sib2xkIl0sIHt9LCB7fV0=",
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": HEADERS,
        "properties": {
            "body_encoding": "base64",
            "delivery_tag": "tag",
            "delivery_info": {"exchange": "", "routing_key": "celery"},
        },
    }
)
