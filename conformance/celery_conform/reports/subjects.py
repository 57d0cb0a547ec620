"""Names, in the spec's words, the thing that an expression in a case looks at."""

import ast

from celery_conform.reports.values import show

# By the name of a variable, an attribute or a function that the cases use.
NOUNS = {
    "arguments": "the message's [args, kwargs]",
    "at": "the time at which the task started",
    "bindings": "the exchange's bindings",
    "body": "the body",
    "answer_to": "the reply",
    "ask": "the adapter's answer",
    "calls": "the task's runs",
    "command": "the reply",
    "content_encoding": "the content encoding",
    "content_type": "the content type",
    "embedded": "the embedded signatures",
    "event": "the event",
    "exchange": "the exchange",
    "exit_status": "the exit status",
    "find": "the events that match",
    "finish": "the replies that the library returned",
    "headers": "the headers",
    "ids": "the task ids",
    "ids_in": "the ids of the embedded signatures",
    "key_types": "the keys in Redis",
    "memory": "the memory in use, in bytes",
    "order": "the order in which the tasks ran",
    "outcome": "the result",
    "part": "the member's entry in the chord",
    "payload": "the body",
    "place_of": "the message's [group, group_index]",
    "properties": "the properties",
    "read": "the stored result",
    "read_group": "what the library returned",
    "read_stored": "what the library returned",
    "record": "the result",
    "replies_to": "the replies",
    "reply": "the answer",
    "report": "the task's report",
    "request": "the request",
    "result": "the result",
    "returned": "the ids of the tasks that are back in the queue",
    "routing_key": "the routing key",
    "running": "the number of running tasks",
    "sent": "the messages sent",
    "tags": "the delivery tags",
    "take_all": "the messages sent",
    "try_command": "the reply",
    "try_to_submit": "the adapter's answer",
    "ttl": "the key's time to live, in seconds",
    "wait": "what the library returned",
    "waiting": "the number of messages in the queue",
}
# What is expected if the case wants the value to be true, and what if it wants it to be false.
CONDITIONS = {
    "calls": ("the task to have run", "the task not to have run"),
    "exists": ("it to exist", "it not to exist"),
    "has": ("the message to be queued or claimed", "the message to be neither queued nor claimed"),
    "has_exchange": ("the exchange to be declared", "the exchange not to be declared"),
    "hung_up": ("the task to have been stopped", "the task to be left running"),
    "is_alive": ("the worker to count as alive", "the worker not to count as alive"),
    "is_consumed": ("the queue to have a consumer", "the queue to have no consumer"),
    "is_error": ("a reply that is an error", "a reply that is not an error"),
    "isdecimal": ("a string of digits", "a string that is not only digits"),
    "unacked": ("a claim in unacked", "no claim in unacked"),
    "claimed_at": ("a claim in unacked_index", "no claim in unacked_index"),
}
# Functions that change only the form of their first argument.
CONVERSIONS = {"exactly", "list", "map", "read_time", "sorted", "str", "time_with_offset", "tuple"}
CONVERSIONS |= {"max", "min", "set"}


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
        case ast.Call(func=ast.Name("len"), args=[ast.Call(func=ast.Name("set")) as distinct]):
            return f"the number of different values among {subject(distinct) or 'them'}"
        case ast.Call(func=ast.Name("len"), args=[items]):
            inner = subject(items)
            return inner and f"the number of {inner}"
        case ast.Call(func=ast.Name(name), args=[*_, last]) if name in CONVERSIONS:
            return subject(last)
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            names = list(filter(None, map(subject, parts)))
            return f"[{', '.join(names)}]" if parts and len(names) == len(parts) else None
        case ast.ListComp(elt=each) | ast.SetComp(elt=each) | ast.GeneratorExp(elt=each):
            inner = subject(each)
            return inner and f"{inner}, for each in turn,"
    return NOUNS.get(name_of(node))


def _field(owner: ast.expr, key: object) -> str | None:
    kind = name_of(owner)
    if kind == "arguments":
        return f"the message's {'kwargs' if key else 'args'}"
    if not isinstance(key, str):
        return None
    if kind in ("headers", "properties"):
        return f"the {'header' if kind == 'headers' else 'property'} {show(key)}"
    whole = subject(owner)
    return f"{show(key)} in {whole}" if whole else f"the field {show(key)}"
