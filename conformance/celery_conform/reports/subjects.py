"""Names, in the spec's words, the thing that an expression in a case looks at."""

import ast

from celery_conform.reports.values import show

# By the name of a variable, an attribute or a function that the cases use.
NOUNS = {
    "answer_to": "the reply",
    "arguments": "the message's [args, kwargs]",
    "ask": "the adapter's answer",
    "at": "the task's start time",
    "beat": "the heartbeat",
    "bindings": "the exchange's bindings",
    "body": "the body",
    "callbacks": "the callbacks",
    "calls": "the task's runs",
    "command": "the reply",
    "commands": "the Redis commands",
    "content_encoding": "the content encoding",
    "content_type": "the content type",
    "embedded": "the embedded signatures",
    "entries": "the entries in the reply",
    "eta": "the ETA",
    "event": "the event",
    "exchange": "the exchange",
    "exit_status": "the exit status",
    "expires": "the expiry time",
    "final_state": "the stored state",
    "find": "the events that match",
    "finish": "the replies that the library returned",
    "headers": "the headers",
    "hellos": "the hello requests",
    "id": "the task id",
    "id_of": "the signature's id",
    "ids": "the task ids",
    "ids_in": "the ids of the embedded signatures",
    "info": "the delivery info",
    "key_types": "the keys in Redis",
    "keys": "the keys",
    "memory": "the bytes of memory in use",
    "names": "the names in the reply",
    "order": "the order in which the tasks ran",
    "outcome": "the result",
    "part": "the member's entry in the chord",
    "parts": "the chord's entries",
    "payload": "the body",
    "place_of": "the message's [group, group_index]",
    "properties": "the properties",
    "read": "the stored result",
    "read_group": "what the library returned",
    "read_stored": "what the library returned",
    "readings": "the clock readings",
    "received": "the task-received event",
    "record": "the result",
    "replies": "the replies",
    "replies_to": "the replies",
    "reply": "the answer",
    "reply_to": "the reply queue",
    "report": "the task's report",
    "reported": "what the library reported",
    "request": "the request",
    "result": "the result",
    "returned": "the ids of the tasks that are back in the queue",
    "revoked": "the revoked ids",
    "routing_key": "the routing key",
    "running": "the number of running tasks",
    "score": "the claim's score",
    "sent": "what was sent",
    "shown": "the reply",
    "smembers": "the set in Redis",
    "start": "the task's start time",
    "starts": "the tasks' start times",
    "states": "the tasks' states",
    "stored": "the stored value",
    "tags": "the delivery tags",
    "take_all": "the messages sent",
    "try_command": "the reply",
    "try_to_submit": "the adapter's answer",
    "ttl": "the key's TTL in seconds",
    "wait": "what the library returned",
    "waiting": "the number of messages in the queue",
    "writes": "the Redis commands",
    "wrong_key_types": "the keys of the wrong type",
}
# What is expected and what was seen: if the case wants a true value, and if it wants a false one.
CONDITIONS = {
    "calls": {
        True: ("the task to have run", "the task did not run"),
        False: ("the task not to have run", "the task ran"),
    },
    "claimed_at": {
        True: ("a claim in unacked_index", "there is none"),
        False: ("no claim in unacked_index", "there is one"),
    },
    "exists": {
        True: ("the queue or file to exist", "it does not exist"),
        False: ("the queue or file not to exist", "it exists"),
    },
    "has": {
        True: ("the message to be queued or claimed", "it is gone"),
        False: ("the message to be gone", "it is queued or claimed"),
    },
    "has_exchange": {
        True: ("the exchange to be declared", "it does not exist"),
        False: ("no such exchange", "it exists"),
    },
    "hung_up": {
        True: ("the task to be stopped", "the task went on"),
        False: ("the task to be left running", "the task was stopped"),
    },
    "is_alive": {
        True: ("a live worker", "the monitor counts it as dead"),
        False: ("a dead worker", "the monitor counts it as alive"),
    },
    "is_consumed": {
        True: ("the queue to have a consumer", "it has none"),
        False: ("the queue to have no consumer", "it has one"),
    },
    "is_error": {
        True: ("an error as the reply", "the reply is no error"),
        False: ("a reply that is no error", "the reply is an error"),
    },
    "isdecimal": {
        True: ("a string of digits", "another string"),
        False: ("not only digits", "only digits"),
    },
    "unacked": {
        True: ("a claim in unacked", "there is none"),
        False: ("no claim in unacked", "there is one"),
    },
}
# Functions that change only the form of their first argument.
CONVERSIONS = {"exactly", "list", "map", "read_time", "sorted", "str", "time_with_offset", "tuple"}
CONVERSIONS |= {"abs", "max", "min", "set"}


def name_of(node: ast.expr) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Call(func=function):
            return name_of(function)
    return ""


def subject(node: ast.expr) -> str | None:
    """None if there are no words for it."""
    match node:
        case ast.Subscript(value=owner, slice=ast.Constant(value=key)):
            return _field(owner, key)
        case ast.Call(func=ast.Attribute(owner, "get"), args=[ast.Constant(value=key), *_]):
            return _field(owner, key)
        case ast.Call(func=ast.Name("len"), args=[ast.Call(func=ast.Name("set")) | ast.SetComp()]):
            return "the number of different values"
        case ast.Call(func=ast.Name("len" | "sum"), args=[items]):
            inner = subject(items.elt if isinstance(items, ast.GeneratorExp) else items)
            counted = "the total of" if name_of(node) == "sum" else "the number of"
            return inner and f"{counted} {inner}"
        case ast.Call(func=ast.Name("type"), args=[value]):
            return f"the type of {subject(value) or 'the value'}"
        case ast.Call(func=ast.Attribute(ast.Name("monitor"), "task")):
            return "the task's [state, name] in the monitor"
        case ast.Call(func=ast.Attribute(owner, "total_seconds")):
            inner = subject(owner)
            return inner and f"{inner}, in seconds,"
        case ast.Call(func=ast.Attribute(owner, "items" | "keys"), args=[]):
            return subject(owner)
        case ast.Call(func=ast.Name(name), args=[*_, last]) if name in CONVERSIONS:
            return subject(last)
        case ast.BinOp(left=later, op=ast.Sub()):
            inner = subject(later)
            return inner and f"the difference in {inner}"
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            names = [subject(each) or "another value" for each in parts]
            return f"[{', '.join(names)}]" if any(map(subject, parts)) else None
        case ast.ListComp(generators=[ast.comprehension(iter=source, ifs=[_, *_])]):
            return f"the list of faulty ones among {subject(source) or 'them'}"
        case ast.ListComp(elt=each) | ast.SetComp(elt=each) | ast.GeneratorExp(elt=each):
            inner = subject(each)
            return inner and f"{inner} (of each)"
    return NOUNS.get(name_of(node))


def _field(owner: ast.expr, key: object) -> str | None:
    kind = name_of(owner)
    if kind == "arguments":
        return f"the message's {'kwargs' if key else 'args'}"
    if not isinstance(key, str):
        whole = subject(owner)
        return whole and f"an element of {whole}"
    if kind in ("headers", "properties"):
        return f"the {'header' if kind == 'headers' else 'property'} {show(key)}"
    whole = subject(owner)
    return f"{show(key)} in {whole}" if whole else f"the field {show(key)}"
