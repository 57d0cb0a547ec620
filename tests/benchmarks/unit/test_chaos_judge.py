"""The chaos test's judge must miss no harm, and excuse only what a kill explains."""

import pytest

from benchmarks.chaos.journal import End, Errback, Reader, Run, Writer
from benchmarks.chaos.judge import Call, Evidence, Fault, Result, judge
from benchmarks.chaos.workload import Shape, draw_jobs

TASK, CHAIN = Call(("a",), value=1, sent=1), Call(("a", "b"), value=2, sent=1)
ONE, TWO, FAILURE = Result("SUCCESS", 1), Result("SUCCESS", 2), Result("FAILURE")
KILL, RESET = Fault("kill", 20, 20, killed=(7,)), Fault("reset", 20, 20)


def run(task="a", pid=7, time=10, retries=0, due=None, ended=11, is_last=True):
    return Run(pid, time, task, retries, due, ended, is_last and ended is not None)


def found(calls, runs=(), results=None, held=(), errbacks=(), faults=(KILL,), at_most_once=True):
    by_task = {each.task: [other for other in runs if other.task == each.task] for each in runs}
    evidence = Evidence(
        calls, by_task, set(errbacks), results or {}, set(held), list(faults), at_most_once
    )
    return {name: tasks for name, tasks in vars(judge(evidence)).items() if tasks}


@pytest.mark.parametrize(
    ("runs", "results", "held", "expected"),
    [
        ([run(), run("b")], {"a": ONE, "b": TWO}, [], {}),
        ([], {}, [], {"lost": ["b"]}),
        ([run()], {"a": ONE}, [], {"lost": ["b"]}),
        ([run(), run("b", ended=None)], {"a": ONE}, [], {"lost": ["b"]}),
        ([run(), run("b", is_last=False)], {"a": ONE, "b": Result("RETRY")}, [], {"lost": ["b"]}),
        ([run("b")], {"a": ONE, "b": TWO}, [], {"lost": ["b"]}),
        ([run(), run("b")], {"a": ONE, "b": ONE}, [], {"lost": ["b"]}),
        ([], {}, ["a"], {"never_ended": ["b"]}),
        ([run(), run("b")], {"a": ONE}, [], {"never_ended": ["b"]}),
        ([run(ended=None)], {"a": FAILURE}, ["a"], {"never_ended": ["b"]}),
        ([run(ended=None)], {"a": FAILURE, "b": FAILURE}, [], {"rightly_failed": ["b"]}),
    ],
)
def test_a_workflow_needs_every_run_and_the_right_result(runs, results, held, expected):
    assert found([CHAIN], runs, results, held) == expected


@pytest.mark.parametrize(
    ("runs", "fault", "at_most_once", "expected"),
    [
        ([run(ended=None)], KILL, True, "rightly_failed"),
        ([run(ended=19.9)], KILL, True, "rightly_failed"),
        ([], KILL, True, "rightly_failed"),
        ([run(pid=8, is_last=False)], KILL, True, "rightly_failed"),
        ([run(ended=None)], KILL, False, "wrongly_failed"),
        ([run(ended=None)], RESET, True, "wrongly_failed"),
        ([run(ended=None, pid=8)], KILL, True, "wrongly_failed"),
        ([run(ended=11)], KILL, True, "wrongly_failed"),
        ([], RESET, True, "wrongly_failed"),
        ([], Fault("kill", 0, 0, killed=(7,)), True, "wrongly_failed"),
    ],
)
def test_only_a_kill_excuses_a_failure(runs, fault, at_most_once, expected):
    verdict = found([TASK], runs, {"a": FAILURE}, faults=[fault], at_most_once=at_most_once)
    assert verdict == {expected: ["a"]}


def test_a_killed_process_excuses_one_task_that_never_started():
    verdict = found([TASK, Call(("b",), 1, 2)], results={"a": FAILURE, "b": FAILURE})
    assert verdict == {"rightly_failed": ["a"], "wrongly_failed": ["b"]}


def test_an_errback_shows_a_failure_that_success_has_replaced():
    assert found([TASK], [run()], {"a": ONE}, errbacks=["a"]) == {"wrongly_failed": ["a"]}


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (run(time=30, retries=1, due=29), {}),
        (run(time=30, retries=1, due=31), {"early": ["a"]}),
        (run(time=30), {"doubled": ["a"]}),
        (run(time=15), {"doubled": ["a"], "doubled_by_no_fault": ["a"]}),
    ],
)
def test_a_second_run(second, expected):
    assert found([TASK], [run(), second], {"a": ONE}) == expected


def test_a_task_whose_send_raised_need_not_run_but_can_be_doubled():
    assert found([], [run(ended=None), run(time=30, ended=None)]) == {"doubled": ["a"]}


def test_the_journal_pairs_each_end_with_its_start(tmp_path):
    reader = Reader(tmp_path / "journal")
    writer = Writer(reader.path)
    writer.write(Run, "a", 0)
    reader.catch_up()
    writer.write(End, True)
    writer.write(Run, "b", 0)
    writer.write(Errback, "b")
    reader.catch_up()
    reader.catch_up()
    assert [each.is_last for task in "ab" for each in reader.runs[task]] == [True, False]
    assert reader.errbacks == {"b"}


@pytest.mark.parametrize("tasks", [100, 1001, 20_000])
def test_a_seed_gives_one_workload_of_the_size_asked_for(tasks):
    jobs = draw_jobs(1, tasks)
    assert jobs == draw_jobs(1, tasks) != draw_jobs(2, tasks)
    assert sum(len(job.steps) for job in jobs) == tasks
    assert {job.shape for job in jobs} == set(Shape)
