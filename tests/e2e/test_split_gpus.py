"""MIG instances and AMD partitions are each a GPU of their own."""

import pytest

from tests.e2e.checks import assert_ended, assert_fit, assert_unfit

MASK = "CUDA_VISIBLE_DEVICES"


@pytest.fixture
def instances(gpu):
    return gpu.split(3)


@pytest.fixture
def partitions(node):
    return node.amd(2, partitions=2)


def test_mig_instances_are_listed_beside_whole_gpus(node, runner):
    node.nvidia(2)[0].split(2)
    assert_fit(runner.job().tool("run"), gpus="0:0,0:1,1")


def test_a_mig_mask_cleans_only_its_instance(instances, runner):
    ours, other = runner.leftover(instances[1], 5_000), runner.leftover(instances[2], 5_000)
    step = runner.job().tool("run", env={MASK: instances[1].uuid})
    assert_ended(step, ours)
    assert (other.alive, step.outputs["clean-gpus"]) == (True, "0:1")


def test_a_mig_mask_may_give_the_ids_of_an_instance(gpu, instances, runner):
    name = "MIG-{}/{}/{}".format(gpu.uuid, *instances[1].instance_ids)
    assert_fit(runner.job().tool("run", env={MASK: name}), gpus="0:1")
    assert_unfit(runner.job().tool("run", env={MASK: f"MIG-{gpu.uuid}/99/0"}))


def test_a_busy_instance_is_dropped_alone(node, instances, runner):
    node.login().start("python3 notebook.py").use(instances[0], 5_000)
    step = runner.job().tool("run --min-gpus 1")
    assert_fit(step, "degraded", gpus="0:1,0:2")
    assert step.exported == {MASK: f"{instances[1].uuid},{instances[2].uuid}"}


def test_mig_without_instances_is_unfit(gpu, runner):
    gpu.split(0)
    assert_unfit(runner.job().tool("run"))


def test_a_partition_is_cleaned_alone(partitions, runner):
    ours, sibling = runner.leftover(partitions[1]), runner.leftover(partitions[0])
    assert_ended(runner.job().tool("run --devices 1"), ours)
    assert sibling.alive


@pytest.mark.parametrize(("busy", "fit"), [(0, "1,2,3"), (3, "0,1,2")])
def test_a_busy_partition_does_not_count_against_its_siblings(node, partitions, runner, busy, fit):
    node.login().start("python3 notebook.py").use(partitions[busy])
    step = runner.job().tool("run")
    assert_unfit(step, "busy")
    assert step.outputs["clean-gpus"] == fit
