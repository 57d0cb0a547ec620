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


def build(library, app, shape, **options):
    """Each task gets the `options`."""

    def parts(shapes):
        return [build(library, app, each, **options) for each in shapes]

    match shape:
        case "chain", steps:
            return library.chain(parts(steps), app=app)
        case "group", members:
            return library.group(parts(members), app=app)
        case "chord", members, body:
            return library.chord(parts(members), build(library, app, body, **options), app=app)
        case "immutable", label:
            return app.tasks["wrap"].si(label).set(**options)
        case task, label:
            return app.tasks[task].s(label).set(**options)
