"""Which errors fail a GPU, and which prove nothing."""

import pytest

from tests.e2e.checks import alerts, assert_fit, assert_unfit
from tests.probe.checks import FULL, RUN, assert_not_probed, assert_quietly_fit, report, unfit
from tests.sim.build import CUDA_LIBRARY
from tests.sim.cuda import CRASH, HANG

CONTEXT = "cuDevicePrimaryCtxRetain"


@pytest.mark.parametrize(
    ("code", "words", "lasts"),
    [
        (999, "rmmod nvidia_uvm", True),
        (3, "uvm_disable_hmm=1", True),
        (802, "nvidia-fabricmanager", True),
        (803, f"{CUDA_LIBRARY} does not suit the kernel module", True),
        (804, f"{CUDA_LIBRARY} does not suit this card", True),
        (100, "CUDA_VISIBLE_DEVICES", False),
    ],
)
def test_a_listed_error_of_the_start_fails_after_one_more_try(cuda, job, code, words, lasts):
    cuda.fail("cuInit", code)
    assert_unfit(step := job.tool(RUN), "driver")
    assert f"cuInit gives error {code}" in alerts(step)
    assert words in alerts(step)
    assert (unfit(step), bool(report(step)["lasting_faults"]), len(cuda.callers("cuInit"))) == (["0", "1"], lasts, 2)


def test_a_missing_uvm_file_is_named(node, cuda, job):
    node.files("/dev/nvidia-uvm").unlink()
    assert_unfit(step := job.tool(f"{RUN} --skip-check uvm"), "driver")
    assert "error 999 (CUDA_ERROR_UNKNOWN): /dev/nvidia-uvm is missing" in alerts(step)
    assert "nvidia-modprobe -u -c 0" in alerts(step)


def test_a_wrong_library_of_the_jobs_own_is_no_lasting_fault(install, job):
    install(1, path="/home/ci/compat/libcuda.so.1").fail("cuInit", 803)
    assert_unfit(step := job.tool(RUN, env={"LD_LIBRARY_PATH": "/nowhere:/home/ci/compat/"}), "driver")
    assert "/home/ci/compat/libcuda.so.1 does not suit" in alerts(step)
    assert report(step)["lasting_faults"] == {}


@pytest.mark.parametrize(
    ("function", "code", "words"),
    [
        (CONTEXT, 46, "refuses a context"),
        ("cuCtxSynchronize", 214, "uncorrectable ECC"),
        ("cuMemcpyDtoH_v2", 220, "uncorrectable NVLink"),
        ("cuLaunchKernel", 226, "contained hardware fault"),
    ],
)
def test_a_listed_error_of_one_gpu_fails_it_after_one_more_try(cuda, job, function, code, words):
    cuda.fail(function, code, cuda.gpus[1])
    assert_unfit(step := job.tool(FULL), "hardware")
    assert words in alerts(step)
    assert "reset" in alerts(step).lower()
    assert (unfit(step), report(step)["lasting_faults"]) == (["1"], {"1": "hardware"})
    assert [len(cuda.callers(CONTEXT, gpu)) for gpu in cuda.gpus] == [1, 2]


def test_the_second_try_waits_for_the_first_ones_memory(cuda, job):
    cuda.linger = 0.3
    cuda.fail("cuCtxSynchronize", 214, cuda.gpus[1])
    assert_unfit(step := job.tool(FULL), "hardware")
    assert unfit(step) == ["1"]


def test_a_taken_gpu_is_busy_and_no_lasting_fault(cuda, job):
    cuda.plant("exclusive")
    cuda.fail(CONTEXT, 46, cuda.gpus[0])
    assert_unfit(step := job.tool(FULL), "busy")
    assert "End the process that has it" in alerts(step)
    assert report(step)["lasting_faults"] == {}


@pytest.mark.parametrize(("function", "code"), [("cuInit", 999), (CONTEXT, 46), ("cuCtxSynchronize", 214)])
def test_an_error_that_comes_once_is_forgiven(install, job, function, code):
    cuda = install(1)
    cuda.fail(function, code, once=True)
    assert_quietly_fit(step := job.tool(FULL))
    assert "found the error that was planted" in step.log


@pytest.mark.parametrize(
    ("function", "code", "why"),
    [
        ("cuInit", 34, "cuInit gives error 34"),
        ("cuInit", 12345, "error 12345"),
        ("cuInit", CRASH, "crashed while starting CUDA"),
        ("cuModuleLoadDataEx", 218, "error 218"),
        ("cuModuleLoadDataEx", 222, "error 222"),
        ("cuMemAlloc_v2", 2, "error 2"),
        ("cuMemAlloc_v2", 3, "error 3"),
        ("cuLaunchKernel", CRASH, "crashed while writing"),
    ],
)
def test_anything_else_is_not_probed(install, job, function, code, why):
    install(1).fail(function, code)
    assert_not_probed(job.tool(FULL), why)


def test_a_node_without_libcuda_is_not_probed(node, job):
    node.nvidia(1)
    assert_not_probed(job.tool(FULL), "libcuda.so.1 cannot be loaded")


def test_an_old_library_does_what_it_can(cuda, job):
    cuda.forget("cuModuleLoadDataEx")
    assert "probe: CUDA starts" in job.tool(RUN).log
    assert_not_probed(job.tool(FULL), "too old to have cuModuleLoadDataEx")


def test_a_listed_error_counts_in_a_library_that_cannot_name_it(cuda, job):
    cuda.forget("cuGetErrorName")
    cuda.fail("cuInit", 802)
    assert_unfit(job.tool(RUN), "driver")


def test_a_prohibited_gpu_is_not_taken_for_a_wedged_driver(cuda, job):
    cuda.plant("prohibited")
    assert_not_probed(job.tool(FULL), "prohibits a context")


def test_on_amd_only_an_ecc_error_counts(hip, job):
    hip.fail("hipDeviceSynchronize", 999, hip.gpus[0])
    hip.fail("hipDeviceSynchronize", 214, hip.gpus[1])
    assert_unfit(step := job.tool(FULL), "hardware")
    assert unfit(step) == ["1"]
    assert "hipErrorECCNotCorrectable" in alerts(step)


@pytest.mark.parametrize(
    ("function", "doing", "failed"), [("cuInit", "starting CUDA", ["0", "1"]), ("cuLaunchKernel", "writing", ["0"])]
)
def test_a_hang_is_abandoned_with_nothing_left(cuda, job, function, doing, failed):
    cuda.fail(function, HANG, cuda.gpus[0])
    assert_unfit(step := job.tool(f"{FULL} --driver-timeout 2", limit=20), "driver")
    assert f"s while {doing}" in alerts(step)
    assert (unfit(step), cuda.survivors) == (failed, set())
    assert len(cuda.callers(function)) == (1 if function == "cuInit" else 2)  # a hang gets no second try


def test_min_gpus_goes_on_without_the_gpu_that_breaks_the_start(install, job):
    cuda = install(3)
    cuda.fail("cuInit", 999, cuda.gpus[1])
    assert_fit(step := job.tool(f"{FULL} --min-gpus 2"), "degraded", gpus="0,2")
    assert step.exported["CUDA_VISIBLE_DEVICES"] == f"{cuda.gpus[0].uuid},{cuda.gpus[2].uuid}"
    assert cuda.contexts == {cuda.gpus[0], cuda.gpus[2]}


def test_a_gpu_that_is_known_to_be_sick_does_not_fail_the_others(cuda, job):
    cuda.gpus[0].answer("DeviceGetFieldValues.230", 1)
    cuda.fail("cuInit", 999, cuda.gpus[0])
    assert_fit(job.tool(f"{FULL} --min-gpus 1"), "degraded", gpus="1")
    assert cuda.contexts == {cuda.gpus[1]}


def test_a_gpu_that_failed_a_context_gets_another_until_it_passes(node, cuda, job):
    sick = node.driver.gpus[1]
    cuda.fail("cuDevicePrimaryCtxRetain", 46, sick)
    assert job.tool("run --probe full").outputs["clean-gpus"] == "0"
    timer = node.service("systemd-run")
    assert (job.tool("run").code, timer.tool("preflight").code) == (1, 1)
    cuda.fail("cuDevicePrimaryCtxRetain", 0, sick)
    assert "probe on GPU 1: CUDA wrote a pattern" in timer.tool("run").log
    assert "wrote a pattern" not in job.tool("run").log
