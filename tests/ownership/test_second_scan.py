"""A GitLab job is looked for twice. The node is made up, and so is the time."""

import time
from types import SimpleNamespace

import pytest

from ci_gpu.config.commands import RUN
from ci_gpu.config.settings import Settings
from ci_gpu.model.process import TICKS
from ci_gpu.pipeline.run_state import RunState
from ci_gpu.pipeline.session import Session


@pytest.fixture
def scan(host, monkeypatch):
    """Gives the PIDs of one scan's targets. It calls its argument while it waits for a second scan."""

    def observe(*_):
        found = host.assessment()
        return found.inventory, found.table

    session = Session(
        SimpleNamespace(is_real=False, observe=observe), Settings(), {}, lambda _: None, RunState(RUN, False, [])
    )

    def scan(meanwhile=lambda: None):
        monkeypatch.setattr(time, "sleep", lambda seconds: (host.tick(round(seconds * TICKS)), meanwhile()))
        return [holder.process.pid for holder in session.scan().targets]

    return scan


def test_a_job_that_is_missing_twice_has_ended(host, scan):
    left = host.gitlab().job(1).leave().use()
    assert scan() == [left.pid]


def test_a_job_that_comes_back_is_spared_in_every_gap_between_its_stages(host, scan):
    agent, stages = host.gitlab(), []
    agent.job(1).leave().use()
    for _ in range(2):
        assert scan(lambda: stages.append(agent.job(1).start("pytest"))) == []
        host.actors[:] = [each for each in host.actors if each.pid not in (stages[-1].pid, stages[-1].facts.ppid)]
        host.tick(60 * TICKS)
    assert len(stages) == 2
