import fcntl
import os
import signal
import struct

import pytest

from tests.e2e.checks import NO_WAIT, assert_fit, assert_unfit
from tests.e2e.test_burn import WORKER
from tests.e2e.test_limits import USER, limited
from tests.sim import CI, ROOT, until
from tests.sim.web import HOOK_PATH


@pytest.fixture
def env(web):
    return {"GPU_HYGIENE_WEBHOOK_URL": web.url + HOOK_PATH}


def test_a_dropped_gpu_is_paged_once_even_from_two_runners_and_so_is_its_return(node, web, env):
    gpus, runners = node.nvidia(2), [node.runner(name) for name in "ab"]
    gpus[1].answer("DeviceGetRemappedRows", struct.pack("4I", 0, 1, 1, 0))
    for step in [runner.job().begin("gpu-hygiene run --min-gpus 1", env=env) for runner in runners]:
        assert_fit(step.wait(), "degraded")
    assert [("GPU 1" in each, "pending" in each) for each in web.messages] == [(True, True)]
    gpus[1].answer("DeviceGetRemappedRows", bytes(16))
    for runner in runners:
        assert_fit(runner.job().tool("run --min-gpus 1", env=env))
    assert ["fit again" in each for each in web.messages] == [False, True]


def test_three_jobs_in_a_row_page_and_no_more(node, web, env, gpu, runner):
    forgotten, counts = node.login(CI).start("python3 forgotten.py").use(gpu), []
    for _ in range(4):
        job = runner.job()
        for caller in (job, job, node.login(CI)):  # a hook, the action and a person
            assert caller.tool("run --on-fault 'touch /tmp/ran'", env=env).code == 1
        job.exit()
        counts.append(len(web.messages))
    assert (counts, "forgotten.py" in web.messages[0], node.files("/tmp/ran").exists()) == ([0, 0, 1, 1], True, False)
    forgotten.exit()
    assert_fit(runner.job().tool("run", env=env))
    assert "fit again" in web.messages[1]


def test_a_running_job_is_never_paged(node, web, env, gpu, runner):
    node.runner("other").job().start("python3 train.py").use(gpu)
    for _ in range(3):
        assert_unfit((job := runner.job()).tool("run", env=env), "busy")
        job.exit()
    assert web.messages == []


def test_stranded_memory_is_awaited_only_once(node, web, env):
    gpus, runner = node.nvidia(2), node.runner(uid=ROOT)
    gpus[0].leak()
    job = runner.job()
    assert_fit(job.tool(f"run --min-gpus 1 {NO_WAIT}", env=env), "degraded")
    assert len(web.messages) == 1
    step = job.begin("gpu-hygiene run --min-gpus 1", env=env)
    until(lambda: "memory on GPU 0" in step.log, "a wait that the shorter one did not replace")
    step.process.signal(signal.SIGKILL)
    (note,) = node.files("/").glob("*/**/gpu-hygiene/stranded-*.json")
    note.write_text(note.read_text().replace('"watched": 0.0', '"watched": 15.0'))
    assert_fit(job.tool("run --min-gpus 1 --release-timeout 1h", env=env), "degraded")
    assert job.tool("clean --after-job --release-timeout 1h").code == 0
    leak = gpus[1].leak()
    step = job.begin("gpu-hygiene clean --after-job --release-timeout 1h")
    until(lambda: "memory on GPU 1" in step.log, "the wait for what the job left")
    node.memory.free(leak)
    assert step.wait().code == 0


def test_a_job_that_passes_breaks_the_row_but_a_hook_that_passes_does_not(node, web, env, runner):
    node.login(CI).start("python3 forgotten.py").use(node.nvidia(2)[0])
    counts = []
    for needed in (2, 2, 1, 2, 2, 2):
        (job := runner.job()).tool("run --warn-only", env=env)
        assert job.tool(f"run --min-gpus {needed}", env=env).code == needed - 1
        job.exit()
        counts.append(len(web.messages))
    assert counts == [0, 0, 0, 0, 0, 1]


def test_the_process_limit_is_no_fault_to_page(web, env, gpu, node):
    step = limited(node.runner(uid=USER).job(env=env), "run", limit=1)
    assert (step.code, web.messages) == (1, [])


def test_only_a_burn_says_that_what_the_burn_found_is_over(node, web, env, gpu, runner):
    node.files.write("/sim/bin/worker", WORKER, 0o755)
    burn, job = "run --burn 1 --python /sim/bin/worker", runner.job()
    for _ in range(2):
        assert_fit(job.tool("run", env=env))
        assert job.tool(burn, env={**env, "SICK": gpu.uuid, "SICKNESS": "tell('wrong', message='bf16')"}).code == 1
    assert len(web.messages) == 1
    assert_fit(job.tool(burn, env=env))
    assert "fit again" in web.messages[1]


def test_a_home_that_turns_read_only_repeats_no_page(node, web, env, runner):
    gpus, job = node.nvidia(2), runner.job()
    node.files.folder("/tmp/cache", 0o777)
    for gpu in gpus:
        gpu.answer("DeviceGetRemappedRows", struct.pack("4I", 0, 1, 1, 0))
        for _ in range(2):
            job.tool("run", env={**env, "XDG_STATE_HOME": "/tmp/state", "RUNNER_TOOL_CACHE": "/tmp/cache"})
        node.files("/tmp/state/gpu-hygiene").chmod(0o500)
    assert len(web.messages) == 2


def test_a_run_that_is_stuck_with_the_lock_silences_no_page(node, web, env, gpu, runner):
    gpu.answer("DeviceGetRemappedRows", struct.pack("4I", 0, 1, 1, 0))
    lock = os.open(node.files.folder("/tmp/state/gpu-hygiene", 0o700, CI), os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    runner.job().tool("run", env={**env, "XDG_STATE_HOME": "/tmp/state"})
    os.close(lock)
    assert len(web.messages) == 1
