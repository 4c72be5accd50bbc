"""Which ranks a dump says differ."""

import pytest

from ci_gpu.dump import compare
from ci_gpu.dump.records import Frame, PythonThread, Rank, Record, Thread
from ci_gpu.model.process import Process


def record(pid, rank, *calls, world="a", state="S", **more):
    python = (PythonThread(pid, False, tuple(Frame(call, "t.py", 1) for call in calls)),) if calls else ()
    return Record(
        Process(pid, 1, pid, "python"),
        rank=None if rank is None else Rank(rank, (world,)),
        threads=(Thread(pid, "python", state, "futex"),),
        python=python,
        **more,
    )


def said(*records):
    return [compare.sentences(groups).replace(" (t.py:1)", "") for groups in compare.worlds(records)]


def test_ranks_in_one_collective_are_told_apart_by_its_caller():
    ranks = [record(10 + n, n, "all_reduce", "evaluate" if n == 2 else "train", "main") for n in range(5)]
    expected = "Rank 2 differs, and is in all_reduce, under evaluate. Ranks 0-1, 3-4 are in all_reduce, under train."
    assert said(*ranks) == [expected]


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([["a"], ["b"]], "Rank 0 is in a. Rank 1 is in b."),
        ([["a"], ["a"]], "Ranks 0-1 are in a."),
        ([["a"], ["a"], []], "Rank 2 is in state S, waiting in futex, with no Python stack. Ranks 0-1 are in a."),
        (["a", "b", "c", "d"], "Rank 0 is in a. Rank 1 is in b. Rank 3 is in d. The others are in 1 more place."),
    ],
)
def test_no_rank_is_blamed_without_a_majority_and_a_stack(ranks, expected):
    assert said(*(record(10 + n, n, *calls) for n, calls in enumerate(ranks))) == [expected]


def test_without_python_stacks_the_kernels_view_decides():
    [sentences] = said(record(10, 0), record(11, 1, state="D"), record(12, 2))
    assert sentences.startswith("Rank 1 differs, and is in state D")


def test_a_ranks_wrapper_and_loader_do_not_stand_for_it():
    assert said(record(10, 0), record(11, 0, "step"), record(12, 0, "load")) == ["Rank 0 is in step."]
    assert said(record(10, 0, "spawn"), record(11, 0, "step", memory={"0": 1})) == ["Rank 0 is in step."]


def test_programs_are_not_compared_with_each_other():
    records = record(9, 2, "b", world="b"), record(10, 0, "a"), record(11, 1, "a"), record(12, 3, "c", job="run 2")
    assert said(*records) == ["Ranks 0-1 are in a.", "Rank 2 is in b.", "Rank 3 is in c."]


def test_sibling_holders_without_ranks_go_by_pid():
    holders = [record(10 + n, None, call, memory={str(n): 1}) for n, call in enumerate("aab")]
    assert said(*holders, record(20, None, "c")) == ["Pid 12 differs, and is in b. Pids 10-11 are in a."]
