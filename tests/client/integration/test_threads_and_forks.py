"""One app, used from threads and on both sides of a fork."""

from tests.support.waiting import TIMEOUT

CALLER = """
import os, sys, threading
from concurrent.futures import ThreadPoolExecutor
from {module} import app

def call(caller):
    values = [[caller, number] for number in range(10)]
    results = [app.tasks["echo"].delay(value) for value in values]
    assert [result.get(timeout={timeout}) for result in results] == values

def call_from_threads():
    together = threading.Barrier(4)
    with ThreadPoolExecutor(4, initializer=together.wait) as pool:
        list(pool.map(call, [f"{{os.getpid()}}.{{number}}" for number in range(4)]))

call_from_threads()
unread = app.tasks["echo"].delay("before the fork")
child = os.fork()
call_from_threads()
if not child:
    app.close()
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
assert unread.get(timeout={timeout}) == "before the fork"
call("parent")
print("all answered")
"""


def test_each_caller_gets_its_own_results(broker_url, backend_url, project):
    app = project.app(broker_url, backend_url)
    project.worker(app)
    script = project.write("caller", CALLER.format(module=app.main, timeout=TIMEOUT))
    assert project.run("python", script) == (0, "all answered\n")


def test_a_task_can_send_tasks(broker_url, redis_url, project):
    source = """
        @app.task(name="parent")
        def parent():
            return app.send_task("child").id

        @app.task(name="child", bind=True)
        def child(self):
            return self.request.parent_id
    """
    app = project.app(broker_url, redis_url, source)
    project.worker(app, "-c", "2")
    for parent in [app.send_task("parent") for _ in range(6)]:
        assert app.AsyncResult(parent.get(timeout=TIMEOUT)).get(timeout=TIMEOUT) == parent.id
