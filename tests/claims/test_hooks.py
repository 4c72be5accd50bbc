"""`hook install --claim N`."""

import pytest

from tests.claims.support import CUDA, claim, files, shown
from tests.e2e.hooks import COMPLETED, STARTED, Hooks
from tests.sim import until
from tests.sim.workflow import template


@pytest.fixture
def hooks(node, gpus):
    node.runners_keep_logs = True
    return Hooks(node, node.runner())


def started(hooks, options, mask=None):
    assert hooks.tool(f"install {options}").code == 0
    job = hooks.runner.job(environmentVariables=[template({} if mask is None else {CUDA: mask})])
    return job, hooks.call(job, STARTED)


def test_a_hooks_claim_is_the_jobs_and_keeps_to_the_workflows_mask(node, gpus, hooks):
    job, step = started(hooks, "--claim 1", mask="1")
    assert (step.code, step.exported) == (0, {CUDA: "1"})
    assert claim(job, 1) == "1"
    assert (hooks.call(job, COMPLETED).code, shown(node)) == (0, ["1"])
    job.exit()
    assert shown(node) == []


def test_a_hook_waits_only_if_it_is_told_to(node, hooks, new_job):
    theirs = new_job()
    claim(theirs, 2)
    job, step = started(hooks, "--claim 1")
    assert (step.code, "has claimed it" in step.log) == (1, True)
    assert hooks.tool("install --claim 1 --wait-busy 1h").code == 0
    step = job.begin(f"exec bash -e {hooks.path(STARTED)}")
    until(lambda: len(files(node)) == 2, "a place in the queue")
    theirs.exit()
    assert (step.wait().code, list(step.exported)) == (0, [CUDA])


def test_a_hook_claims_nothing_for_a_job_that_hides_every_gpu(node, hooks):
    _, step = started(hooks, "--claim 1", mask="-1")
    assert (step.code, step.exported, files(node)) == (0, {}, [])


def test_a_hook_refuses_where_the_workflows_mask_is_an_expression(node, hooks):
    _, step = started(hooks, "--claim 1", mask="${{ matrix.gpus }}")
    assert (step.code, step.exported, files(node)) == (1, {}, [])
    assert "in a step of the job" in step.log


def test_claim_0_lets_a_job_start_on_a_full_host(hooks, new_job):
    claim(new_job(), 2)
    _, step = started(hooks, "--claim 0")
    assert (step.code, step.exported, step.annotations("warning")) == (0, {}, [])
