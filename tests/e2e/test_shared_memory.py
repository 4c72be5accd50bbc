import os
import time

import pytest

from tests.e2e.checks import alerts, assert_ended, assert_fit
from tests.sim import CI, ROOT

NAMES = ["nccl-aB3dE9", "torch_4242_1234567_0", "psm_0a1b2c3d", "cuda.shm.5dc.1f2e.1", "sem.loky-4242-ab_3cdef"]


@pytest.fixture
def make(node):
    def make(name):
        time.sleep(0.02)
        node.files.write(f"/dev/shm/{name}", bytes(4096), owner=CI)
        return f"/dev/shm/{name}"

    return make


def present(node):
    return set(os.listdir(node.files("/dev/shm")))


def test_only_a_leftovers_own_generated_segments_go_with_it(node, gpu, runner, make):
    older = make("nccl-Older1")
    time.sleep(0.03)
    leftover = runner.leftover(gpu)
    shared, held_open = make("nccl-Shared"), make("nccl-Opened")
    node.login(ROOT).map(shared).open(held_open)
    make("nccl-Unused")
    leftover.map(*map(make, NAMES), older, shared, held_open, make("torch_weights.pt"), make("nccl-notes.txt"))
    job = runner.job()
    job.tool("clean --dry-run --sweep-shm")
    assert present(node) > set(NAMES)
    step = job.tool("run")
    assert_ended(step, leftover)
    kept = {"nccl-Older1", "nccl-Shared", "nccl-Opened", "nccl-Unused", "torch_weights.pt", "nccl-notes.txt"}
    assert present(node) == kept
    assert "nccl-Unused" in step.log
    assert "nccl-Shared" not in step.log


def test_a_sweep_takes_unused_scratch_and_never_goes_through_a_link(node, gpu, runner, make):
    for name in NAMES:
        make(name)
    node.container().init.map(make("nccl-InUse1"))
    data = node.files(make("data"))
    node.files("/dev/shm/nccl-SymLnk").symlink_to("data")
    os.link(data, node.files("/dev/shm/nccl-HrdLnk"))
    os.mkfifo(node.files("/dev/shm/nccl-AFifo1"))
    node.files.write("/dev/shm/nccl-Folder/nccl-Inside", "x", owner=CI)
    job, before = runner.job(), present(node)
    for command in ("status", "preflight"):
        job.tool(f"{command} --sweep-shm")
    assert present(node) == before
    assert_fit(job.tool("run --sweep-shm"))
    assert present(node) == before - set(NAMES)


def test_a_sweep_leaves_what_a_running_neighbour_may_open_again(node, gpu, runner, make):
    make("psm_00000001")
    time.sleep(0.03)
    node.runner("runner-b").job()
    make("psm_00000002")
    assert_fit(runner.job().tool("run --sweep-shm"))
    assert present(node) == {"psm_00000002"}


def test_a_sweep_leaves_what_this_job_may_open_again_and_all_from_a_container(node, gpu, runner, make):
    job = runner.job()
    producer = job.start("python3 loader.py")
    make("psm_00000001")
    job.tool("run --sweep-shm")
    producer.exit()
    runner.container_step(job).tool("run --sweep-shm")
    assert present(node) == {"psm_00000001"}


def test_a_nearly_full_dev_shm_is_a_warning(node, gpu, runner):
    node.init.mount("shm", "/dev/shm", "tmpfs", options="size=1m")
    step = runner.job().step("head -c 1000000 /dev/zero >/dev/shm/data; exec gpu-hygiene run")
    assert_fit(step)
    assert "nearly full" in alerts(step)


def test_a_sweep_leaves_a_segment_whose_maker_lives(node, gpu, runner, make):
    maker = node.service("python3 loader.py")
    names = {f"torch_{maker.pid}_1_0", f"sem.loky-{maker.pid}-abc"}
    for name in (*names, "torch_4242_1_0"):
        make(name)
    time.sleep(0.03)
    job = runner.job()
    job.tool("run --sweep-shm")
    assert present(node) == names
    maker.exit()
    job.tool("run --sweep-shm")
    assert present(node) == set()


def test_the_segments_of_someones_work_outlive_scope_all(node, gpu, runner, make):
    persons = node.login(CI).start("python3 thesis.py").use(gpu)
    persons.map(make("psm_00000001"))
    assert_ended(runner.job().tool("run --scope all"), persons)
    assert present(node) == {"psm_00000001"}


def test_a_sweep_is_advised_only_where_it_would_delete_something(node, gpu, runner, make):
    node.init.mount("shm", "/dev/shm", "tmpfs", options="size=1m")
    neighbour, job = node.runner("runner-b").job(), runner.job()
    scratch = "head -c 1000000 /dev/zero >/dev/shm/psm_00000001"
    full = job.step(f"sleep 0.03; {scratch}; exec gpu-hygiene run")
    assert ("nearly full" in alerts(full), "psm_00000001" in full.log, "--sweep-shm" in full.log) == (True, True, False)
    neighbour.exit()
    job.exit()
    job = runner.job()
    assert "--sweep-shm" not in runner.container_step(job).tool("run").log
    assert "--sweep-shm` would delete 1 file" in alerts(job.tool("run"))
    assert alerts(job.tool("clean --sweep-shm")) == ""
