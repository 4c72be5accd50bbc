"""The probe under the Python API, on a fleet's hosts, in `restore`, and beside --sudo."""

import json
import shlex
import sys

import pytest

from tests.e2e.checks import alerts, assert_unfit
from tests.probe.checks import report
from tests.sim import CHECKOUT, CI, ROOT, until
from tests.sim.cuda import HANG
from tests.sim.fleet import fleet, why_no_fleet
from tests.sim.sudo import set_sudoers, why_no_sudo
from tests.sim.web import TOKEN, Web


def test_the_api_probes_for_a_caller_that_has_started_cuda(cuda, job):
    cuda.plant("idle-kernel", cuda.gpus[1])
    program = """import ci_gpu, ctypes
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
print([gpu.fit for gpu in ci_gpu.preflight(probe="full").gpus])"""
    step = job.step(shlex.join([sys.executable, "-c", program]), env={"PYTHONPATH": CHECKOUT})
    assert (step.log, cuda.contexts) == ("[True, False]\n", set(cuda.gpus))


@pytest.mark.skipif(bool(why_no_fleet()), reason=str(why_no_fleet()))
def test_a_fleets_hosts_are_probed(node, cuda, job):
    addresses = fleet(node, {f"gpu{n}": f"SetEnv CUDA_VISIBLE_DEVICES={n}" for n in range(2)})
    # Each host's own GPU has the UUID that the stand-in CUDA knows, and no UUID is on both.
    for host, uuid in (("gpu0", "GPU-00000000"), ("gpu1", cuda.gpus[1].uuid)):
        cuda.gpus[1].answer(f"DeviceGetUUID@{addresses[host]}", uuid)
    cuda.plant("idle-kernel", cuda.gpus[1])
    assert_unfit(step := job.tool("preflight gpu0 gpu1 --probe deep --json $OUT/report.json"), "hardware")
    assert step.outputs["clean-hosts"] == "gpu0"
    assert "wrong words" in alerts(step)
    assert [len(host["copies"]) for host in report(step)["hosts"]] == [2, 0]
    assert "from GPU 0" in step.log


@pytest.mark.skipif(bool(why_no_fleet()), reason=str(why_no_fleet()))
def test_root_on_a_fleets_host_probes_with_a_loader_of_its_own(node, install):
    cuda = install(1)
    with node.files("/sim/passwd").open("a") as users:  # what an sshd of root's needs
        users.write("sshd:x:74:74::/:/bin/false\n")
    node.files.folder("/run/sshd")
    node.files.write("/sim/shadow", "root:*:::::::\n")
    node.init.bind("/sim/shadow", "/etc/shadow")  # where the machine's root may be locked
    fleet(node, {"gpu0": "SetEnv LD_LIBRARY_PATH=/home/ci/lib"}, uid=ROOT)
    node.files.link("/home/root", "/home/ci")
    assert node.login(ROOT).tool("preflight gpu0 --probe full").code == 0
    assert cuda.contexts == set(cuda.gpus)


def test_restore_gives_the_label_back_only_once_cuda_starts(node, cuda, runner, request):
    web = Web(node)
    request.addfinalizer(web.close)
    facts = {"agentId": 42, "agentName": runner.name, "gitHubUrl": "https://ghes.example/octo"}
    node.files.write(f"{runner.folder}/.runner", json.dumps(facts))
    labels = web.register("orgs/octo", 42, runner.name, "gpu")
    env = {"GITHUB_API_URL": f"{web.url}/api/v3/", "GPU_HYGIENE_GITHUB_TOKEN": TOKEN}
    cuda.fail("cuInit", 802)
    assert (runner.job().tool("run --quarantine-label gpu", env=env).code, "gpu" in labels) == (1, False)
    restore, timer = f"restore --quarantine-label gpu --runner-dir {runner.folder}", node.login(ROOT)
    assert (timer.tool(restore, env=env).code, "gpu" in labels) == (1, False)
    cuda.fail("cuInit", 0)
    assert (timer.tool(restore, env=env).code, "gpu" in labels, cuda.contexts) == (0, True, set())


@pytest.mark.skipif(bool(why_no_sudo()), reason=str(why_no_sudo()))
def test_it_never_runs_through_sudo(node, install, job):
    set_sudoers(node, "ci ALL=(ALL) NOPASSWD: ALL")
    cuda = install(1)
    cuda.fail("cuLaunchKernel", HANG)
    step = job.begin("exec gpu-hygiene run --sudo --probe full")
    until(lambda: cuda.callers("cuLaunchKernel"), "the context")
    folder = node.proc / str(cuda.callers("cuLaunchKernel")[0])
    assert (folder.stat().st_uid, (folder / "comm").read_text()) == (CI, "hygiene-probe\n")
    cuda.fail("cuLaunchKernel", 0)
    assert step.wait().code == 0
