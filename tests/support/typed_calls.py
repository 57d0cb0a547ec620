"""A user's module, in which a type checker has to refuse the marked lines and no others."""

CALLS = """\
from celery_wire import App, Task, shared_task

app = App()

@app.task
def plain(x: int, y: int) -> int:
    return x + y

@app.task(name="named", max_retries=1)
def named(x: int) -> str:
    return str(x)

@app.task(bind=True)
def bound(self: Task[..., int], x: int, *, y: int = 0) -> int:
    raise self.retry(countdown=self.request.retries)

total: int = plain.delay(1, y=2).get() + bound.delay(1, y=2).get(timeout=1) + bound(1)
text: str = named.apply_async([1], countdown=1).get()
plain.delay(1, "2")  # wrong
plain.delay(1)  # wrong
named.delay(z=1)  # wrong
bound.delay("1")  # wrong
bound.delay(1, 2)  # wrong
bound.apply_async([1], count_down=1)  # wrong
total = named.delay(1).get()  # wrong

App("proj", task_time_limit=30, task_routes={"a.*": "a"}, include=["proj.tasks"])
App("proj", task_time_limit="30")  # wrong
App("proj", task_timelimit=30)  # wrong
plain.si(1, y=2) | plain.s(3)
plain.si(1, "2")  # wrong
total = plain.delay_many([(1, 2), (3, 4)])[0].get()
total = plain.delay_many((n, n) for n in range(3))[0].get()
plain.delay_many([(1, "2")])  # wrong
plain.delay_many([(1,)])  # wrong

@shared_task
def optional(x: int, y: int = 0) -> int:
    return x + y

total = optional.delay_many([(1,)])[0].get() + optional.delay_many([(1, 2)])[0].get()
total = optional.apply([1]).get()
optional.delay("1")  # wrong

@app.task
async def later(x: int) -> str:
    return str(x)

@app.task(bind=True)
async def bound_later(self: Task[..., int], x: int) -> int:
    return x

async def main() -> None:
    text: str = await (await later.adelay(1)).aget() + later.delay(1).get() + await later(1)
    total: int = await (await bound_later.aapply_async([1])).aget(timeout=1)
    total = await (await plain.adelay(1, 2)).aget()
    await later.adelay("1")  # wrong
    await bound_later.adelay()  # wrong
    total = await (await later.adelay(1)).aget()  # wrong
"""
WRONG = {n for n, line in enumerate(CALLS.splitlines(), 1) if line.endswith("# wrong")}
