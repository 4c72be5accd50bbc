"""Which GPUs are the job's, and the mask that --min-gpus exports."""

import pytest

from tests.e2e.checks import FOREVER, NO_WAIT, alerts, assert_ended, assert_fit, assert_unfit

CUDA, ROCR, HIP = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "ROCR", "HIP"))


def with_uuids(gpus, env):
    return {name: value.format(*(gpu.uuid for gpu in gpus)) for name, value in env.items()}


@pytest.mark.parametrize(
    ("vendor", "env", "expected"),
    [
        ("nvidia", {CUDA: "1,3"}, "1,3"),
        ("nvidia", {CUDA: "{2}"}, "2"),
        ("nvidia", {CUDA: "{1:.12}"}, "1"),
        ("nvidia", {CUDA: "0,2,-1,3"}, "0,2"),
        ("nvidia", {CUDA: "1,9,2"}, "1"),
        ("nvidia", {CUDA: "2-3"}, "2"),
        ("nvidia", {CUDA: "+1, 03gpu"}, "1,3"),
        ("nvidia", {CUDA: "1,nvidia2"}, "1"),
        ("nvidia", {CUDA: "1,{2}"}, "1"),
        ("amd", {ROCR: "1,1,2"}, "1"),
        ("amd", {HIP: "1,1,2"}, "1,2"),
        ("amd", {CUDA: "1,2-3"}, "1"),
        ("amd", {ROCR: "1,3"}, "1,3"),
        ("amd", {ROCR: "{2}"}, "2"),
        ("amd", {HIP: "2"}, "2"),
        ("amd", {CUDA: "2"}, "2"),
        ("amd", {ROCR: "2,3", HIP: "1"}, "3"),
        ("amd", {HIP: "1", CUDA: "2"}, "1"),
    ],
)
def test_masks_set_the_scope(node, runner, vendor, env, expected):
    step = runner.job().tool("run", env=with_uuids(getattr(node, vendor)(4), env))
    assert_fit(step, gpus=expected)
    assert next(iter(env)) in step.log
    assert step.exported == {}


@pytest.mark.parametrize("mask", ["", "-1", "all", "0,0", "{0},{0:.12}"])
def test_a_mask_that_shows_cuda_no_gpu_selects_none(gpu, runner, mask):
    left = runner.leftover(gpu)
    step = runner.job().tool("run", env=with_uuids([gpu], {CUDA: mask}))
    assert_unfit(step)
    assert CUDA in alerts(step)
    assert left.alive


def test_a_mask_keeps_us_off_a_neighbours_gpu(node, gpus, runner):
    node.runner("runner-b").job().start("python3 train.py").use(gpus[0])
    assert_fit(runner.job().tool("run", env={CUDA: "1"}), gpus="1")


def test_without_a_mask_the_remedy_for_a_neighbour_is_a_mask(node, gpus, runner):
    node.runner("runner-b").job().start("python3 train.py").use(gpus[0])
    step = runner.job().tool("run")
    assert "VISIBLE_DEVICES" in alerts(step)
    assert "min-gpus" not in alerts(step)


def test_a_container_has_the_gpus_whose_files_it_has(node, runner):
    gpus = node.amd(3)
    gpus[0].leak()
    assert_fit(runner.container_step(runner.job(), gpus=gpus[1:]).tool(f"run {NO_WAIT}"), gpus="1,2")


def test_a_privileged_container_keeps_to_the_gpus_that_it_was_given(node, runner):
    gpus = node.nvidia(3)
    gpus[0].leak()
    shell = runner.container_step(runner.job())
    assert_fit(shell.tool(f"run {NO_WAIT}", env={"NVIDIA_VISIBLE_DEVICES": gpus[2].uuid}), gpus="2")


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--devices 0,2", "0,2"), ("--devices {1}", "1"), ("--exclude 1", "0,2"), ("--devices 0,1 --exclude {0}", "1")],
)
@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_devices_and_exclude(node, runner, vendor, options, expected):
    uuids = [gpu.uuid for gpu in getattr(node, vendor)(3)]
    assert_fit(runner.job().tool(f"run {options.format(*uuids)}"), gpus=expected)


def test_a_render_name(node, runner):
    assert_fit(runner.job().tool(f"run --devices {node.amd(2)[1].render}"), gpus="1")


def test_an_index_means_the_same_under_any_mask(gpus, runner):
    left = runner.leftover(gpus[0])
    assert_ended(runner.job().tool("run --devices 0", env={CUDA: "1,0"}), left)


@pytest.mark.parametrize(
    ("vendor", "env", "exported"),
    [
        ("nvidia", {}, {CUDA: "{0},{2},{3}"}),
        ("nvidia", {CUDA: "3,1,0"}, {CUDA: "3,0"}),
        ("nvidia", {CUDA: "{1},{2},{3}"}, {CUDA: "{2},{3}"}),
        ("amd", {}, {ROCR: "0,2,3", HIP: "0,1,2"}),
        ("amd", {CUDA: "0,1,2"}, {CUDA: "0,2"}),
        ("amd", {ROCR: "0,1,2", CUDA: "0,1,2"}, {CUDA: "0,2", HIP: "0,2"}),
        ("amd", {HIP: "0,1,2", CUDA: "3"}, {CUDA: "0,2", HIP: "0,2"}),
        ("amd", {ROCR: "{1},{2},{3}"}, {ROCR: "{2},{3}", HIP: "0,1"}),
        ("amd", {HIP: "0,1,2"}, {HIP: "0,2"}),
        ("amd", {ROCR: "1,2,3", HIP: "0,1,2"}, {HIP: "1,2"}),
    ],
)
def test_min_gpus_exports_the_fit_ones_without_waiting(node, runner, vendor, env, exported):
    gpus = getattr(node, vendor)(4)
    gpus[1].leak()
    step = runner.job().tool(f"run --min-gpus 2 --release-timeout {FOREVER}", env=with_uuids(gpus, env))
    assert_fit(step, "degraded")
    assert step.exported == with_uuids(gpus, exported)
    assert "GPU 1" in alerts(step)


def test_min_gpus_exports_nothing_when_none_was_dropped(node, runner):
    gpus = node.nvidia(2)
    step = runner.job().tool("run --min-gpus 1")
    assert_fit(step, gpus="0,1")
    assert (step.exported, step.outputs["visible-devices"]) == ({}, f"{gpus[0].uuid},{gpus[1].uuid}")


@pytest.mark.parametrize("wanted", [2, 3])
def test_too_few_fit_gpus(gpus, runner, wanted):
    gpus[0].leak()
    step = runner.job().tool(f"run --min-gpus {wanted} {NO_WAIT}")
    assert_unfit(step)
    assert step.exported == {}


def test_the_remedy_offers_the_other_gpus(node, runner):
    node.nvidia(4)[2].leak()
    assert "min-gpus" in alerts(runner.job().tool(f"run {NO_WAIT}"))
