"""Generates the shapes of workflows, and builds them with either library."""

TASKS = ("wrap", "immutable", "swap")


def shapes(draw_int, depth, tasks=TASKS):
    """A tree of ("chain" | "group", parts), ("chord", members, body) and (task, label)."""
    kind = ("task", "chain", "group", "chord")[draw_int(0, 3)] if depth else "task"
    if kind == "task":
        return tasks[max(draw_int(-3, 2), 0)], draw_int(0, 99)
    parts = [
        shapes(draw_int, depth - 1, tasks) for _ in range(draw_int(2 if kind == "chain" else 1, 3))
    ]
    return (kind, parts, shapes(draw_int, depth - 1, tasks)) if kind == "chord" else (kind, parts)


def is_task(shape):
    return isinstance(shape[1], int)


def celery_builds_rightly(shape):
    """Celery drops or reorders results of some other shapes, on its own workers too."""
    kind, parts, *body = shape
    if is_task(shape):
        return True
    kinds = [part[0] for part in parts]
    if kind == "chain":
        is_plain = "chain" not in kinds and not ("group" in kinds and "chord" in kinds)
    else:
        is_plain = len(parts) > 1 and "group" not in kinds and all(is_task(b) for b in body)
    return is_plain and all(map(celery_builds_rightly, parts))


def build(library, app, shape, queue_of=lambda label: None):
    """A task whose label has no queue follows the app's routes."""

    def parts(*shapes):
        return [build(library, app, each, queue_of) for each in shapes]

    match shape:
        case "chain", steps:
            return library.chain(parts(*steps), app=app)
        case "group", members:
            return library.group(parts(*members), app=app)
        case "chord", members, body:
            return library.chord(parts(*members), *parts(body), app=app)
        case "immutable", label:
            signature = app.tasks["wrap"].si(label)
        case task, label:
            signature = app.tasks[task].s(label)
    return signature.set(queue=queue) if (queue := queue_of(label)) else signature
