"""A job-started hook with --min-gpus keeps to the mask that the job's workflow sets."""

import pytest

from tests.e2e.hooks import STARTED
from tests.sim.workflow import template

CUDA = "CUDA_VISIBLE_DEVICES"


@pytest.fixture
def gpus(node):
    """Four GPUs, of which the last is not fit."""
    gpus = node.nvidia(4)
    gpus[3].leak()
    return gpus


@pytest.fixture
def start(node, runner, hooks):
    node.runners_keep_logs = True

    def start(*blocks, options="--min-gpus 1", env=None):
        """Calls the hook for a job with these `env:` blocks."""
        assert hooks.tool(f"install --release-timeout 0 {options}").code == 0
        return hooks.call(runner.job(env=env, environmentVariables=[*map(template, blocks)]), STARTED)

    return start


def kept(step):
    return (step.code, step.exported, "exported no mask" in "".join(step.annotations("warning"))) == (0, {}, True)


def test_without_a_workflows_mask_the_hook_exports_every_fit_gpu(gpus, start):
    assert start({"OTHER": "${{ matrix.x }}"}).exported == {CUDA: ",".join(gpu.uuid for gpu in gpus[:3])}


def test_the_hook_exports_within_the_jobs_mask_which_overrides_the_workflows_and_the_runners(gpus, start):
    assert start({CUDA: "${{ vars.GPUS }}"}, {CUDA: "3,1"}, env={CUDA: "0,3"}).exported == {CUDA: "1"}


def test_a_mask_of_fewer_gpus_than_min_gpus_passes_if_all_are_fit(gpus, start):
    step = start({CUDA: "1"}, options="--min-gpus 3")
    assert (step.code, step.exported, step.annotations("warning")) == (0, {}, [])
    assert start({CUDA: "1,3"}, options="--min-gpus 3").code == 1


@pytest.mark.parametrize("block", [{CUDA: "${{ matrix.gpu }}"}, "${{ fromJSON(vars.ENV) }}", {CUDA: ""}])
def test_a_mask_that_is_an_expression_or_empty_is_kept(gpus, start, block):
    step = start(block)
    assert kept(step)
    assert "new mask" not in step.log


def test_an_expression_costs_no_warning_while_every_gpu_is_fit(gpu, start):
    assert start({CUDA: "${{ matrix.gpu }}"}).annotations("warning") == []


def test_an_amd_mask_is_narrowed_in_the_workflows_own_variable(node, start):
    node.amd(3)[2].leak()
    assert start({"HIP_VISIBLE_DEVICES": "2,1"}).exported == {"HIP_VISIBLE_DEVICES": "1"}


def test_devices_does_not_override_the_workflows_mask(gpus, start):
    assert kept(start({CUDA: "1"}, options="--min-gpus 1 --devices all"))


def test_a_workflow_cannot_aim_scope_all_at_another_gpu(node, gpus, start):
    person = node.login().start("python3 thesis.py").use(gpus[1])
    assert kept(start({CUDA: "1"}, options="--min-gpus 1 --scope all", env={CUDA: "0,3"}))
    assert person.alive


def test_the_hook_keeps_to_a_mask_that_an_earlier_hook_exported(node, gpus, hooks, start):
    node.files.write("/home/ci/site.sh", f'echo {CUDA}=2,3 >>"$GITHUB_ENV"')
    hooks.write(f"{STARTED}=/home/ci/site.sh\n")
    assert start({CUDA: "0,3"}).exported == {CUDA: "2"}
