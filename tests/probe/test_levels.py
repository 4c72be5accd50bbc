"""What each level does, and what it finds."""

import pytest

from ci_gpu.vendors.nvidia.kernel import PTX
from tests.e2e.checks import alerts, assert_ended, assert_fit, assert_unfit
from tests.probe.checks import DEEP, FULL, RUN, assert_not_probed, assert_quietly_fit, report, unfit
from tests.sim import ROOT
from tests.sim.cuda import Cuda, Hip

MUTANTS = {
    "never stores": ("st.global.u32 [%address], %value;", ""),
    "never counts": ("@%differs red.global.add.u32 [%counter], 1;", ""),
    "counts the right words": ("setp.ne.u32 %differs", "setp.eq.u32 %differs"),
    "ignores the seed": ("0x9e3779b1, %seed", "0x9e3779b1, 0"),
    "has another pattern": ("0x9e3779b1", "0x9e3779b3"),
    "runs only its first block": ("%block, %ctaid.x", "%block, 0"),
}


def test_auto_starts_cuda_once_and_makes_no_context(cuda, job):
    assert_quietly_fit(step := job.tool(RUN))
    assert "probe: CUDA starts" in step.log
    assert (len(cuda.callers("cuInit")), cuda.contexts, cuda.survivors) == (1, set(), set())


def test_auto_warns_of_a_gpu_that_cuda_does_not_show(cuda, job):
    cuda.plant("hidden", cuda.gpus[1])
    assert_fit(step := job.tool(RUN))
    assert "GPU 1: the driver lists it, but the runtime does not show it" in alerts(step)


def test_auto_goes_on_to_full_where_a_job_ended_something(cuda, runner):
    left = runner.leftover(cuda.gpus[1])
    assert_ended(step := runner.job().tool("run"), left)
    assert cuda.contexts == {cuda.gpus[1]}
    assert "probe on GPU 1: CUDA wrote a pattern" in step.log


def test_a_gpu_is_probed_while_the_driver_still_lists_what_was_ended(cuda, runner, monkeypatch):
    left = runner.leftover(cuda.gpus[1])
    monkeypatch.setattr(cuda.gpus[1], "_list", lambda *_: None)
    assert_ended(runner.job().tool("run"), left)
    assert cuda.contexts == {cuda.gpus[1]}


def test_a_timer_makes_a_context_only_when_asked(node, cuda, runner):
    left, timer = runner.leftover(cuda.gpus[1]), node.service("timer", uid=ROOT)
    assert (timer.tool("run").code, left.alive, cuda.contexts) == (0, False, set())
    assert cuda.callers("cuInit")
    assert (timer.tool("run --probe full").code, cuda.contexts) == (0, set(cuda.gpus))


def test_only_the_commands_that_gate_probe(cuda, job):
    for command in ("status", "clean", "run --probe off", "run --dry-run --probe deep"):
        assert job.tool(command, env={"GPU_HYGIENE_PROBE": "full"}).code == 0
    assert cuda.calls == []
    assert_fit(job.tool("preflight", env={"GPU_HYGIENE_PROBE": "full"}))
    assert cuda.contexts == set(cuda.gpus)


def test_full_proves_each_gpu_in_a_process_of_its_own_and_leaves_nothing(runtime, job):
    runtime.linger = 0.3
    assert_quietly_fit(step := job.tool(FULL))
    assert [gpu.used for gpu in runtime.gpus] == [0, 0]
    assert (len(runtime.callers("context")), runtime.contexts, runtime.survivors) == (2, set(runtime.gpus), set())
    assert "found the error that was planted" in step.log
    assert report(step)["copies"] == []


def test_full_proves_each_mig_instance_and_deep_copies_none(node, kits, job):
    instances = node.nvidia(1)[0].split(2)
    cuda = Cuda(node)
    assert_quietly_fit(job.tool(RUN))
    assert_not_probed(job.tool(DEEP), "it is a MIG instance")
    assert cuda.contexts == set(instances)


@pytest.mark.parametrize("fault", ["idle-kernel", "corrupt-host"])
def test_full_fails_a_gpu_for_a_wrong_value_at_the_first_try(runtime, job, fault):
    runtime.plant(fault, runtime.gpus[1])
    assert_unfit(step := job.tool(FULL), "hardware")
    assert (unfit(step), report(step)["lasting_faults"]) == (["1"], {"1": "hardware"})
    assert "wrong words" in alerts(step)
    assert len(runtime.callers("context", runtime.gpus[1])) == 1


@pytest.mark.parametrize("mutant", MUTANTS)
def test_a_kernel_that_is_wrong_is_caught(install, job, mutant):
    assert MUTANTS[mutant][0] in PTX
    install(1, ptx=PTX.replace(*MUTANTS[mutant]))
    assert_unfit(step := job.tool(FULL), "hardware")
    assert "wrong words" in alerts(step)


def test_the_stand_in_catches_an_access_out_of_bounds(install, job):
    cuda = install(1, ptx=PTX.replace("%index, 4", "%index, 8"))
    assert_not_probed(job.tool(FULL), "crashed")
    with pytest.raises(AssertionError, match="out of bounds"):
        assert cuda.calls


def test_deep_finds_a_stuck_bit_that_full_does_not_reach(runtime, job):
    runtime.stick_bit(runtime.gpus[0], 13 << 20)
    assert_quietly_fit(job.tool(FULL))
    assert_unfit(step := job.tool(DEEP), "hardware")
    assert unfit(step) == ["0"]
    assert "(wrong words: 1)" in alerts(step)  # in the pattern or in its complement, whatever the seed


def test_deep_finds_two_addresses_of_one_cell(cuda, job):
    cuda.alias(cuda.gpus[1])
    assert_unfit(step := job.tool(DEEP), "hardware")
    assert unfit(step) == ["1"]


@pytest.mark.parametrize(("fault", "words"), [("corrupt-pinned", "to the host"), ("corrupt-peer", "IOMMU")])
def test_deep_fails_the_gpu_whose_copies_change_the_data(install, job, fault, words):
    cuda = install(3)
    cuda.plant(fault, cuda.gpus[1])
    assert_unfit(step := job.tool(DEEP), "hardware")
    assert unfit(step) == ["1"]
    assert words in alerts(step)
    assert "WRONG" in step.log


def test_deep_shows_the_rates_as_a_matrix(runtime, job):
    assert_fit(step := job.tool(DEEP))
    assert "14 MiB held a pattern and its complement" in step.log
    rates = {(copy["source"], copy["target"]): copy["gb_per_s"] for copy in report(step)["copies"]}
    ends = ("host", "0", "1")
    assert set(rates) == {(one, other) for one in ends for other in ends if one != other}
    row = ["from GPU 0", f"{rates['0', 'host']:g}", "-", f"{rates['0', '1']:g}"]
    assert " ".join(row) in " ".join(step.log.split())
    assert " | ".join(row) in step.summary
    assert runtime.survivors == set()


def test_deep_warns_of_a_slow_link(cuda, job):
    cuda.plant("copy-ms", cuda.gpus[1], 50)
    cuda.plant("island", cuda.gpus[1])
    assert_fit(step := job.tool(DEEP))
    (warning,) = step.annotations("warning")
    assert "GPU 1: it copies to the host at" in warning
    assert cuda.callers("cuMemcpyPeer") == []


def test_deep_leaves_out_a_peer_too_many(cuda, job):
    cuda.fail("cuCtxEnablePeerAccess", 711, cuda.gpus[0])
    assert_fit(step := job.tool(DEEP))
    assert [copy["source"] for copy in report(step)["copies"] if "host" not in (copy["source"], copy["target"])] == [
        "1"
    ]


def test_an_error_during_a_copy_fails_only_its_gpu(cuda, job):
    cuda.fail("cuMemAllocHost_v2", 214, cuda.gpus[1])
    assert_unfit(step := job.tool(DEEP), "hardware")
    assert (unfit(step), len(cuda.callers("cuMemAllocHost_v2"))) == (["1"], 2)


def test_amd_is_probed_only_when_asked(hip, runner):
    left = runner.leftover(hip.gpus[0])
    assert_ended(runner.job().tool("run"), left)
    assert hip.calls == []


def test_hip_is_found_in_rocms_folder(node, kits, job):
    gpus = node.amd(1)
    assert_not_probed(job.tool(FULL), "HIP's runtime is not installed")
    hip = Hip(node, path="/opt/rocm/lib/libamdhip64.so.6")
    assert_quietly_fit(job.tool(FULL))
    assert hip.contexts == set(gpus)


def test_a_process_that_only_has_the_gpus_open_does_not_cut_the_wait_for_the_probes_memory_short(cuda, job):
    cuda.linger = 0.3
    job.start("python3 conftest.py").open(*cuda.gpus[0].device_files)
    step = job.tool("preflight --probe full --devices 0")
    assert (step.code, cuda.contexts) == (0, {cuda.gpus[0]})
