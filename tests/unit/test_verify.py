"""How long verify waits for memory that nobody owns. The node is made up, and so is the time."""

import time
from types import SimpleNamespace

import pytest

from ci_gpu.config.commands import RUN
from ci_gpu.config.settings import Settings
from ci_gpu.gate import lasting
from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import MIB, NVIDIA, DriverProcess, Gpu, Inventory
from ci_gpu.model.process import Process, Visibility
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.pipeline import stages


@pytest.fixture
def seconds_waited(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))

    def run(used_mib=lambda _: 30_000, others=lambda _: (), complete=True, beside=(), listed=(), **options):
        def sample(_):
            return Inventory(
                (Gpu(NVIDIA, 0, file="/dev/nvidia0", used=used_mib(now[0]) * MIB, driver_processes=listed), *beside)
            )

        def observe(*_):
            return sample(None), ProcessTable([Process(1, 0, 0, "init"), *others(now[0])], 1, 9, Visibility(complete))

        node = SimpleNamespace(is_real=False, problems=[], sample=sample, observe=observe)
        state = stages.run(RUN, Settings(probe="off", **options), {}, node, lambda _: None)
        assert state.finished
        run.lasting = lasting.by_gpu(state.last)
        return int(now[0])

    return run


def test_it_stops_once_nothing_has_come_back_for_15_seconds(seconds_waited):
    assert seconds_waited(lambda now: 30_000 - 100 * min(int(now), 10)) == 25


@pytest.mark.parametrize(("how", "seconds"), [({"release_timeout": 120}, 120), ({"complete": False}, 120), ({}, 15)])
def test_a_timeout_that_was_given_is_waited_out_as_is_a_pods_grace_period(seconds_waited, how, seconds):
    assert seconds_waited(**how) == seconds


def test_a_process_that_is_still_exiting_keeps_it_waiting(seconds_waited):
    def others(now):
        return [Process(2, 1, 1, "python3", "R", cpu=int(100 * min(now, 20)), dying=True)]

    assert seconds_waited(others=others) == 35


def test_processes_that_come_and_go_do_not(seconds_waited):
    assert (
        seconds_waited(others=lambda now: [Process(2, 1, int(1000 * now), "cc", "R", cpu=int(now), dying=True)]) == 15
    )


LOST, FIT = Gpu(NVIDIA, 1, fault=Fault("lost", "", Reason.HARDWARE)), Gpu(NVIDIA, 1, used=0)


@pytest.mark.parametrize(
    ("how", "seconds", "lasts"),
    [
        ({"beside": [LOST]}, 0, False),
        ({"beside": [LOST], "release_timeout": 120, "wait_busy": 60}, 0, False),
        ({"beside": [LOST], "min_gpus": 1}, 15, True),
        ({"beside": [LOST], "has_reaction": True}, 15, True),
        ({"beside": [FIT], "min_gpus": 1}, 0, False),
        ({"beside": [FIT], "min_gpus": 1, "has_reaction": True}, 15, True),
    ],
)
def test_it_waits_only_if_that_matters_and_only_then_is_the_fault_lasting(seconds_waited, how, seconds, lasts):
    assert (seconds_waited(**how), "0" in seconds_waited.lasting) == (seconds, lasts)


def test_a_holder_that_our_signal_left_stuck_is_not_exiting(seconds_waited):
    def others(now):
        return [Process(2, 1, 1, "python3", "D", dying=now > 0, devices=frozenset(["/dev/nvidia0"]))]

    assert seconds_waited(others=others, listed=[DriverProcess(2, 30_000 * MIB)], wait_busy=0.1) == 15
