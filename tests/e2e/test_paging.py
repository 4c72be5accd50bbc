import struct

import pytest

from tests.e2e.checks import NO_WAIT, assert_fit, assert_unfit
from tests.sim import CI, ROOT, until
from tests.sim.web import HOOK_PATH, Web


@pytest.fixture
def web(node):
    web = Web(node)
    yield web
    web.close()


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
    assert_fit(job.tool("run --min-gpus 1 --release-timeout 1h", env=env), "degraded")
    assert job.tool("clean --after-job --release-timeout 1h").code == 0
    leak = gpus[1].leak()
    step = job.begin("gpu-hygiene clean --after-job --release-timeout 1h")
    until(lambda: "memory on GPU 1" in step.log, "the wait for what the job left")
    node.memory.free(leak)
    assert step.wait().code == 0
