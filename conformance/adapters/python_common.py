"""The part of a Python adapter that does not depend on the library: JSON lines and the probe."""

import http.client
import json
import math
import sys
from contextlib import closing
from datetime import date, datetime, time
from decimal import Decimal
from urllib.parse import urlsplit
from uuid import UUID

# The contract's notation for values that JSON lacks. A datetime is also a date, so it comes first.
NOTATION = {
    "$datetime": (datetime, datetime.fromisoformat, datetime.isoformat),
    "$date": (date, date.fromisoformat, date.isoformat),
    "$time": (time, time.fromisoformat, time.isoformat),
    "$decimal": (Decimal, Decimal, str),
    "$uuid": (UUID, UUID, str),
    "$bytes": (bytes, bytes.fromhex, bytes.hex),
    "$float": (float, float, json.dumps),
}


def native(value):
    if isinstance(value, list):
        return [native(item) for item in value]
    if isinstance(value, dict):
        if len(value) == 1 and (tag := next(iter(value))) in NOTATION:
            return NOTATION[tag][1](value[tag])
        return {name: native(item) for name, item in value.items()}
    return value


def describe(value):
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {name: describe(item) for name, item in value.items()}
    if isinstance(value, float) and math.isfinite(value):
        return value
    for tag, (kind, _, write) in NOTATION.items():
        if isinstance(value, kind):
            return {tag: write(value)}
    return value


def send_options(options):
    times = [name for name in ("eta", "expires") if isinstance(options.get(name), str)]
    return options | {name: datetime.fromisoformat(options[name]) for name in times}


def build(app, forms, workflow):
    """The contract's description of a workflow as a signature. `forms` has chain, group, chord."""

    def each(key):
        return [build(app, forms, part) for part in workflow.get(key, ())]

    if "chain" in workflow:
        signature = forms.chain(*each("chain"))
    elif "group" in workflow:
        signature = forms.group(each("group"), app=app)
    elif "chord" in workflow:
        signature = forms.chord(each("chord"), build(app, forms, workflow["body"]), app=app)
    else:
        immutable = workflow.get("immutable", False)
        signature = app.signature(workflow["task"], workflow["args"], immutable=immutable)
    if "options" in workflow:  # Only for Celery as the peer in `--against`.
        signature.set(**workflow["options"])
    for callback in each("link"):
        signature.link(callback)
    for errback in each("link_error"):
        signature.link_error(errback)
    if "stamps" in workflow:
        signature.stamp(**workflow["stamps"])
    return signature


def send_workflow(app, forms, workflow, args=(), save=False):
    result = build(app, forms, workflow).delay(*args)
    if save:
        result.save()
    return {"id": result.id}


def ask_probe(url, report):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("POST", "/", json.dumps(describe(report)))
        return json.load(connection.getresponse())


def drain(items):
    """Empties a list to which another thread may be adding."""
    return [items.pop(0) for _ in range(len(items))]


def reply(**fields):
    print("@conform", json.dumps(fields), flush=True)


def serve(**operations):
    reply(ready=True)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply(**operations[request.pop("op")](**request))
        except Exception as error:
            reply(error=repr(error))
