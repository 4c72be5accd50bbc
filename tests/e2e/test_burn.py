"""The burn's orchestration. A script stands in for the worker where a simulated GPU would have to compute."""

import json
import signal
import sys

import pytest

from tests.e2e.checks import REPORTS, alerts, assert_fit, assert_unfit, junit
from tests.sim import until

WORKER = f"""#!{sys.executable} -IS
import json, os, sys, time
mask = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ["ROCR_VISIBLE_DEVICES"]
def tell(event, **facts):
    print(json.dumps(dict(event=event, **facts)), flush=True)
if json.loads(sys.argv[3])["all_reduce"]:
    sys.exit(tell("done"))
tell("ready", memory=1 << 30, lacks=["fp4"])
with open(f"/tmp/{{mask}}", "w") as note:
    note.write(json.dumps(dict(json.loads(input()), pid=os.getpid())))
operations, products = 1e14, 9
if mask == os.environ.get("SICK"):
    exec(os.environ["SICKNESS"])
tell("phase", name="bf16", operations=operations, seconds=1, products=products)
tell("done")
"""
BURN = "burn --python /sim/bin/worker"


@pytest.fixture
def job(node, runner):
    node.files.write("/sim/bin/worker", WORKER, 0o755)
    return runner.job()


def burned(node):
    return {file.name: json.loads(file.read_text() or "{}") for file in node.files("/tmp").glob("GPU-*")}


def test_the_real_worker_passes_on_the_cpu(job):
    pytest.importorskip("torch")
    step = job.tool(f"burn --cpu -t 0.3 -m 8 --precision-plan 'FP32; mixed' --all-reduce {REPORTS}", limit=120)
    assert_fit(step)
    [burn] = json.loads((step.out / "report.json").read_text())["burns"]
    assert (list(burn["tflops"]), burn["memory_mib"]) == (["fp32", "mixed"], 8)
    assert "across 2 ranks was verified" in step.log


@pytest.mark.parametrize(("words", "cause"), [("--cpu --precision fp4", "fp4"), ("", "PyTorch")])
def test_the_real_worker_says_what_it_cannot_do(gpu, job, words, cause):
    pytest.importorskip("torch")
    step = job.tool(f"burn {words}", limit=120)
    assert_unfit(step)
    assert cause in alerts(step)


@pytest.mark.parametrize("python", ["/sim/bin/bare", "/nowhere"])
def test_without_pytorch_the_error_says_how_to_get_it(node, gpu, job, python):
    node.files.write("/sim/bin/bare", f'#!/bin/sh\nexec {sys.executable} -S "$@"\n', 0o755)
    step = job.tool(f"burn --python {python}")
    assert_unfit(step)
    assert "pip install torch" in alerts(step)


def test_one_worker_for_each_gpu_of_the_job_with_staggered_starts(node, gpus, job):
    step = job.tool(f"{BURN} --stagger-seconds 7 --exclude 9 --all-reduce {REPORTS}")
    assert_fit(step, gpus="0,1")
    first, second = (burned(node)[gpu.uuid] for gpu in gpus)
    assert first["together"] == second["together"] == second["start"] == pytest.approx(first["start"] + 7)
    assert [suite.get("name") for suite in junit(step)] == ["burn"]
    assert "| GPU 1 | 100.0 |" in step.summary


def test_the_mask_holds_even_against_devices(node, gpus, job):
    assert_fit(job.tool(f"{BURN} --devices 0,1", env={"CUDA_VISIBLE_DEVICES": "1"}), gpus="1")
    assert list(burned(node)) == [gpus[1].uuid]


def test_no_worker_starts_beside_someones_context(node, gpus, job):
    node.login().start("python3 small.py").use(gpus[0], 100)
    node.service("nvitop").watch(gpus[1])
    assert_unfit(job.tool(BURN), "busy")
    assert list(burned(node)) == [gpus[1].uuid]


def test_no_worker_starts_beside_a_neighbour_that_a_container_cannot_see(node, gpu, runner, job):
    node.service("python3 other_pod.py").use(gpu)
    assert_unfit(runner.container_step(job).tool(BURN), "busy")
    assert burned(node) == {}


@pytest.mark.parametrize(
    ("sickness", "words", "reason"),
    [
        ("tell('wrong', message='bf16: 1 rows')", "wrong results", "hardware"),
        ("os.abort()", "crashed", ""),
        ("sys.exit(0)", "quit early", ""),
        ("time.sleep(3600)", "hung", "hardware"),
        ("products = 0", "no work", ""),
        ("operations *= 0.89", "slower than its peers", "hardware"),
    ],
)
def test_a_failure_drops_its_gpu_alone(node, job, sickness, words, reason):
    gpus = node.nvidia(3)
    env = {"SICK": gpus[1].uuid, "SICKNESS": sickness}
    step = job.tool(f"run --burn 1 --python /sim/bin/worker --driver-timeout 3 --min-gpus 2 {REPORTS}", env=env)
    assert_fit(step, "degraded", gpus="0,2")
    assert (words in alerts(step), step.outputs["reason"]) == (True, reason)
    assert step.exported == {"CUDA_VISIBLE_DEVICES": f"{gpus[0].uuid},{gpus[2].uuid}"}
    assert [suite.get("name") for suite in junit(step)][-2:] == ["preflight", "burn"]


def test_a_gpu_within_a_tenth_of_its_peers_passes_unless_a_floor_says_no(gpus, job):
    env = {"SICK": gpus[1].uuid, "SICKNESS": "operations *= 0.91"}
    assert_fit(job.tool(f"{BURN} --min-tflops 90", env=env))
    step = job.tool(f"{BURN} --min-tflops 'BF16 = 95'", env=env)
    assert_unfit(step)
    assert step.outputs["clean-gpus"] == "0"


def test_an_unfit_node_is_not_burned(node, gpus, job):
    gpus[0].leak()
    assert_unfit(job.tool("run --burn 1 --python /sim/bin/worker --release-timeout 0"))
    assert burned(node) == {}


@pytest.mark.parametrize(
    ("happen", "words"),
    [
        (lambda gpu: gpu.answer("DeviceGetTotalEccErrors.10", 3), "ECC errors under load: 2"),
        (lambda gpu: gpu.answer("DeviceGetCurrentClocksThrottleReasons", 0x40), "thermal slowdown"),
        (
            lambda gpu: gpu.files("/dev/kmsg").write_text(f"4,1,{10**15},-;NVRM: Xid (PCI:{gpu.address[:-2]}): 31\n"),
            "Xid",
        ),
        (lambda gpu: gpu.leak(200), "did not come back"),
    ],
)
def test_what_the_driver_sees_meanwhile_fails_it(node, gpu, job, happen, words):
    answers = {"FieldValues.230": 0, "TotalEccErrors.10": 1, "PowerUsage": 650_000}
    for call, value in {**answers, "Temperature.0": 71, "TemperatureThreshold.1": 89}.items():
        gpu.answer(f"DeviceGet{call}", value)
    env = {"SICK": gpu.uuid, "SICKNESS": "while not os.path.exists('/tmp/go'): time.sleep(0.01)"}
    step = job.begin(f"exec gpu-hygiene {BURN} --release-timeout 0.2", env=env)
    until(lambda: burned(node), "the worker")
    happen(gpu)
    node.files.write("/tmp/go", "")
    assert_unfit(step.wait())
    assert words in alerts(step)
    assert "Peak 71 C, 650 W" in alerts(step)


def test_cancelling_ends_even_a_stubborn_worker(node, gpu, job):
    env = {"SICK": gpu.uuid, "SICKNESS": "import signal; signal.signal(15, signal.SIG_IGN); time.sleep(3600)"}
    step = job.begin(f"exec gpu-hygiene {BURN} {REPORTS}", env=env)
    until(lambda: burned(node).get(gpu.uuid), "the worker")
    step.process.signal(signal.SIGINT)
    assert step.wait().code == 130
    assert job.step(f"test ! -e /proc/{burned(node)[gpu.uuid]['pid']}").code == 0
    assert junit(step) is not None


@pytest.mark.parametrize(
    "words", ["-t 0", "--precision fp3", "--precision-plan fp16,fp32 --precision-plan-seconds 1", "--devices 7"]
)
def test_wrong_usage(gpu, job, words):
    assert job.tool(f"{BURN} {words}").code == 2
