import json

import pytest

from tests.e2e.checks import NO_WAIT, REPORTS, alerts, assert_fit, assert_unfit
from tests.sim import ROOT
from tests.sim.nvidia import DRIVER_NOT_LOADED
from tests.sim.web import HOOK_PATH, SILENCE, TOKEN

RUN = f"run {NO_WAIT} {REPORTS} --quarantine-label gpu/h100"


@pytest.fixture
def env(web):
    return {"GITHUB_API_URL": f"{web.url}/api/v3/", "GPU_HYGIENE_GITHUB_TOKEN": f" {TOKEN}\r\n"}


def register(node, web, runner, path="octo", scope="orgs/octo"):
    facts = {"agentId": 42, "agentName": runner.name, "gitHubUrl": f"https://ghes.example/{path}"}
    node.files.write(f"{runner.folder}/.runner", json.dumps(facts).encode("utf-8-sig"))
    return web.register(scope, 42, runner.name, "gpu/h100")


@pytest.fixture
def labels(node, web, runner):
    return register(node, web, runner)


@pytest.mark.parametrize(
    ("path", "scope"), [("octo", "orgs/octo"), ("octo/x/", "repos/octo/x"), ("enterprises/e", "enterprises/e")]
)
def test_a_sick_runner_takes_itself_out_and_comes_back(node, web, env, gpu, runner, path, scope):
    labels, leak = register(node, web, runner, path, scope), gpu.leak()
    for _ in ("the first time", "with the label already off"):
        step = runner.job().tool(RUN, env=env)
        assert_unfit(step, "stranded")
        assert ("gpu/h100" in labels, "is in quarantine" in alerts(step), TOKEN in step.written) == (False, True, False)
    node.files.write("/root/token", f"\ufeff{TOKEN}\r\n")
    restore = f"restore --quarantine-label gpu/h100 --runner-dir {runner.folder} --token-file /root/token"
    timer, env = node.login(ROOT), {"GITHUB_API_URL": env["GITHUB_API_URL"]}
    assert (timer.tool(restore, env=env).code, "gpu/h100" in labels) == (1, False)
    node.memory.free(leak)
    for _ in ("the first time", "with the label already on"):
        assert (timer.tool(restore, env=env).code, "gpu/h100" in labels) == (0, True)
    assert [method for method, _ in web.requests if method != "GET"] == ["DELETE", "POST"]


def test_only_a_fault_that_fails_the_next_job_too_quarantines(node, web, env, runner, labels):
    gpus, job = node.nvidia(3), runner.job()
    node.login().start("python3 thesis.py").use(gpus[0])
    assert_unfit(job.tool(RUN, env=env), "busy")
    assert_unfit(job.tool(f"{RUN} --devices 1 --max-used-mib 0", env=env))
    gpus[1].leak()
    for more in ("--min-gpus 1", "--min-gpus 2", "--min-gpus 9", "--warn-only", "--dry-run"):
        job.tool(f"{RUN} {more}", env=env)
    for command in ("status", "preflight", "clean"):
        job.tool(RUN.replace("run", command, 1), env=env)
    assert web.requests == []


def test_a_container_job_finds_its_runner_on_any_page(node, web, env, gpu, runner):
    for number in range(1, 150):
        web.register("orgs/octo", number, f"other-{number}")
    labels = web.register("orgs/octo", 150, runner.name, "gpu/h100")
    shell = runner.container_step(runner.job())
    gpu.answer("DeviceGetFieldValues.230", 1)
    assert_unfit(shell.tool(RUN, env=env), "hardware")
    assert "gpu/h100" not in labels


def test_a_container_that_was_given_no_gpu_is_not_the_runners_fault(node, web, env, gpu, runner, labels):
    node.driver.fail(DRIVER_NOT_LOADED)
    assert_unfit(runner.container_step(runner.job(), gpus=[]).tool(RUN, env=env), "driver")
    assert web.requests == []


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ([(401, {}, {"message": TOKEN})], "401"),
        ([(403, {}, {})], "may not manage"),
        ([(403, {"x-ratelimit-remaining": 0}, {})], "rate-limited"),
        ([(404, {}, {})] * 2, "404"),
        ([(422, {}, {})], "read-only"),
        ([(429, {"retry-after": 3600}, {})], "rate-limited"),
        ([(502, {}, {})] * 9, "502"),
        ([(301, {"Location": "/elsewhere"}, {})], "301"),
        ([SILENCE], "no answer"),
    ],
)
def test_a_server_in_trouble_costs_a_warning(web, env, gpu, runner, labels, script, words):
    gpu.leak()
    web.script += script
    step = runner.job().tool(RUN, env=env)
    assert_unfit(step, "stranded")
    assert words in "".join(step.annotations("warning"))
    assert ("is in quarantine" in step.log, TOKEN in step.written) == (False, False)


def test_a_passing_hiccup_is_ridden_out(web, env, gpu, runner, labels):
    gpu.leak()
    web.script += [(503, {}, {}), (429, {"retry-after": 1}, {})]
    runner.job().tool(RUN, env=env)
    assert "gpu/h100" not in labels


def test_the_token_goes_nowhere_that_the_runners_file_alone_names(web, env, gpu, runner, labels):
    gpu.leak()
    assert "GITHUB_API_URL" in alerts(runner.job().tool(RUN, env={**env, "GITHUB_API_URL": None}))


def test_a_missing_token_is_heard_of_on_a_good_day(gpu, runner):
    job = runner.job()
    step = job.tool(RUN)
    assert_fit(step)
    assert "GPU_HYGIENE_GITHUB_TOKEN" in alerts(step)
    assert job.tool("restore --quarantine-label gpu").code == 2


def test_the_webhook_hears_once_of_each_fault(node, web, runner):
    gpus, env = node.nvidia(2), {"GPU_HYGIENE_WEBHOOK_URL": web.url + HOOK_PATH, "RUNNER_NAME": "<!channel>"}

    def messages():
        assert "s3cret" not in runner.job().tool(f"run {NO_WAIT} {REPORTS}", env=env).written
        return len(web.messages)

    assert messages() == 0
    leak = gpus[0].leak()
    web.script.append((404, {}, {}))
    assert (messages(), messages(), messages()) == (0, 1, 1)
    gpus[1].leak()
    assert (messages(), messages()) == (2, 2)
    node.memory.free(leak)
    assert (messages(), messages()) == (3, 3)
    gpus[0].leak()
    assert messages() == 4
    assert "&lt;!channel&gt;" in web.messages[0]
    assert "GPU 0 is fit again" in web.messages[2]
    assert all("/actions/runs/" in message for message in web.messages)


@pytest.mark.parametrize("url", ["http://127.0.0.1:1/s3cret", "s3cret", "http://[s3cret"])
def test_a_bad_webhook_stays_secret(gpu, runner, url):
    gpu.leak()
    step = runner.job().tool(f"run {NO_WAIT} {REPORTS}", env={"GPU_HYGIENE_WEBHOOK_URL": url})
    assert ("webhook" in alerts(step), "s3cret" in step.written) == (True, False)


def test_a_command_that_cures_the_fault_saves_the_job(node, web, env, runner, labels):
    gpus = node.nvidia(2)
    leak, told = gpus[1].leak(), node.files("/tmp/told")

    def reset():
        if told.exists() and gpus[1].used:
            node.memory.free(leak)
            node.files.write("/tmp/done", "")

    node.reflexes.append(reset)
    command = "env >/tmp/env; mv /tmp/env /tmp/told; until [ -e /tmp/done ]; do sleep 0.01; done"
    assert_fit(runner.job().tool(f"{RUN} --on-unhealthy '{command}'", env=env))
    assert {"GPU_HYGIENE_GPUS=1", f"GPU_HYGIENE_UUIDS={gpus[1].uuid}", "GPU_HYGIENE_REASON=stranded"} <= set(
        told.read_text().splitlines()
    )
    assert (TOKEN in told.read_text(), web.requests) == (False, [])


def test_a_command_that_hangs_is_ended(env, gpu, runner, labels):
    gpu.leak()
    assert_unfit(runner.job().tool(f"{RUN} --on-unhealthy 'sleep 3600' --on-unhealthy-timeout 0.2", env=env))
    assert "gpu/h100" not in labels


def test_metrics(node, runner):
    gpus = node.nvidia(2)
    gpus[1].leak(1000)
    step = runner.job().tool(f"run {NO_WAIT} --metrics $OUT/gpu.prom")
    lines = (step.out / "gpu.prom").read_text().splitlines()
    samples = {line.rpartition(" ")[0]: float(line.split()[-1]) for line in lines if not line.startswith("#")}
    assert (samples["gpu_hygiene_fit"], samples["gpu_hygiene_lasting_fault"]) == (0, 1)
    assert samples[f'gpu_hygiene_gpu_fit{{gpu="0",reason="",uuid="{gpus[0].uuid}"}}'] == 1
    assert samples[f'gpu_hygiene_gpu_memory_used_bytes{{gpu="1",uuid="{gpus[1].uuid}"}}'] == 1001 << 20
    assert [file.name for file in step.out.iterdir()] == ["gpu.prom"]


def test_a_worker_process_that_is_stuck_in_the_driver_keeps_no_secret_for_the_next_job(node, gpu, runner):
    node.driver.wedge("Init_v2", "InitWithFlags")
    job, names = runner.job(), ("GPU_HYGIENE_GITHUB_TOKEN", "GPU_HYGIENE_WEBHOOK_URL", "INPUT_GITHUB_TOKEN")
    assert_unfit(job.tool("preflight --driver-timeout 1", env=dict.fromkeys(names, TOKEN)), "driver")
    job.exit()
    seen = runner.job().step("cat /proc/[0-9]*/environ || :").log
    assert (all(f"{name}=" in seen for name in names), TOKEN in seen) == (True, False)
