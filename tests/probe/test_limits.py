"""What the probe keeps to: whose GPUs it touches, what it loads, and what it leaves."""

import signal

import pytest

from tests.e2e.checks import assert_fit
from tests.probe.checks import DEEP, FULL, RUN, assert_not_probed, assert_quietly_fit
from tests.sim import ROOT, until
from tests.sim.cuda import HANG, Cuda

JOBS_LIBRARY = "/home/ci/lib/libcuda.so.1"


@pytest.mark.parametrize("command", [RUN, DEEP, f"{DEEP} --devices 0,1"])
def test_it_touches_no_gpu_outside_the_mask(cuda, job, command):
    assert_fit(job.tool(command, env={"CUDA_VISIBLE_DEVICES": "1"}))
    assert cuda.touched == {cuda.gpus[1]}


@pytest.mark.parametrize("variable", ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"])
def test_it_touches_no_amd_gpu_outside_the_mask(hip, job, variable):
    assert_fit(job.tool(DEEP, env={variable: "1"}))
    assert hip.touched == hip.contexts == {hip.gpus[1]}


def test_it_touches_no_gpu_that_a_privileged_container_was_not_given(cuda, job):
    assert_quietly_fit(job.tool(FULL, env={"NVIDIA_VISIBLE_DEVICES": "1"}))
    assert cuda.touched == {cuda.gpus[1]}


def test_a_mask_that_could_mean_any_gpu_is_left_to_cuda(cuda, job):
    cuda.gpus[0].answer("DeviceGetName", "Tesla T4")
    assert_fit(job.tool(FULL, env={"CUDA_VISIBLE_DEVICES": "1"}))
    assert cuda.touched == cuda.contexts == {cuda.gpus[1]}


def test_it_touches_no_gpu_that_is_left_out(cuda, job):
    assert_fit(job.tool(f"{FULL} --exclude 0"))
    assert cuda.touched == {cuda.gpus[1]}


def test_it_touches_nothing_under_an_empty_mask(cuda, job):
    job.tool(FULL, env={"CUDA_VISIBLE_DEVICES": ""})
    assert cuda.touched == set()


@pytest.mark.parametrize("user", ["this job", "somebody", "nobody"])
def test_it_makes_no_context_on_a_gpu_in_use(node, runtime, job, user):
    if user == "nobody":
        runtime.gpus[0].leak(400)
    else:
        (job if user == "this job" else node.login()).start("python3 serve.py").use(runtime.gpus[0], 10)
    assert_fit(step := job.tool(f"{DEEP} --max-used-mib 1000"))
    assert "not probed, since it is in use" in step.log
    assert runtime.contexts == {runtime.gpus[1]}


def test_it_makes_no_context_on_an_exclusive_gpu_that_an_mps_server_may_want(node, cuda, job):
    cuda.gpus[0].answer("DeviceGetComputeMode", 3)
    node.files.write("/tmp/nvidia-mps/control", "")
    assert_fit(step := job.tool(FULL))
    assert "an MPS server may have it" in step.log
    assert cuda.contexts == {cuda.gpus[1]}


def test_it_makes_no_context_on_a_gpu_that_was_taken_while_cuda_started(cuda, job):
    cuda.fail("cuInit", HANG)
    step = job.begin(f"exec gpu-hygiene {FULL} --devices 0,1")
    until(lambda: cuda.callers("cuInit"), "the start")
    job.start("python3 serve.py").use(cuda.gpus[0], 10)
    cuda.fail("cuInit", 0)
    assert_fit(step.wait())
    assert cuda.contexts == {cuda.gpus[1]}


@pytest.mark.parametrize("command", ["run", "preflight", "run --scope all"])
def test_a_neighbours_run_waits_for_our_probe(node, install, job, command):
    cuda = install(1)
    cuda.linger = 0.2
    cuda.fail("cuLaunchKernel", HANG)
    ours = job.begin(f"exec gpu-hygiene {FULL}")
    until(lambda: cuda.callers("cuLaunchKernel"), "our probe's context")
    theirs = node.runner("runner-b").job().begin(f"exec gpu-hygiene {command}")
    until(lambda: len(cuda.callers("cuInit")) > 2, "the neighbour's scan")
    assert not theirs.process.ends_within(0.5)
    cuda.fail("cuLaunchKernel", 0)
    assert_quietly_fit(theirs.wait())
    assert_quietly_fit(ours.wait())
    assert "found the error that was planted" in ours.log


def test_a_process_that_only_has_the_probes_name_is_not_waited_for_for_ever(node, cuda, job):
    node.login().start("hygiene-probe").use(cuda.gpus[0])
    assert job.tool(f"{RUN} --driver-timeout 2", limit=20).outputs["reason"] == "busy"


def test_it_gets_the_jobs_environment_less_a_few_variables(install, job):
    cuda = install(1)
    env = {"KEPT": "1", "CUDA_DISABLE_PTX_JIT": "1", "CUDA_INJECTION64_PATH": "/x.so", "CUDA_CACHE_DISABLE": "0"}
    assert "found the error that was planted" in job.tool(FULL, env=env).log
    names = [*env, "CUDA_MPS_PIPE_DIRECTORY"]
    assert [list(map(each.get, names)) for each in cuda.environments] == [
        ["1", None, None, "1", "/proc/self/no-mps"]
    ] * 2


def test_only_a_job_that_is_not_root_gets_its_own_libcuda(node, install, job):
    cuda, env = install(1, path=JOBS_LIBRARY), {"LD_LIBRARY_PATH": "/home/ci/lib"}
    assert_not_probed(node.runner("as-root", uid=ROOT).job().tool(FULL, env=env), "cannot be loaded")
    assert cuda.calls == []
    assert_quietly_fit(job.tool(FULL, env=env))
    assert cuda.contexts == set(cuda.gpus)


@pytest.mark.parametrize("env", [{"LD_LIBRARY_PATH": "/home/ci/lib"}, {"LD_PRELOAD": JOBS_LIBRARY}], ids=str)
def test_root_probes_with_the_systems_libcuda(node, install, env):
    install(1, path=JOBS_LIBRARY).forget("cuInit")
    cuda = Cuda(node)
    assert_quietly_fit(node.runner(uid=ROOT).job().tool(FULL, env=env))
    assert cuda.contexts == set(cuda.gpus)
    assert not [name for each in cuda.environments for name in each if name.startswith("LD_")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_ends_with_a_run_that_is_cancelled(cuda, job, number):
    cuda.fail("cuLaunchKernel", HANG)
    step = job.begin(f"exec gpu-hygiene {FULL} --driver-timeout 600")
    until(lambda: len(cuda.callers("cuLaunchKernel")) == 2, "both contexts")
    step.process.signal(number)
    assert step.wait(20).code != 0
    assert "Traceback" not in step.log
    until(lambda: not any(gpu.used for gpu in cuda.gpus), "the probe's memory")


def test_it_makes_no_context_beside_a_small_one_that_the_driver_does_not_list(node, cuda, job):
    node.service("inference", uid=job.uid).use(cuda.gpus[0], 10, ids=[])
    assert_fit(step := job.tool(FULL))
    assert "not probed, since it is in use" in step.log
