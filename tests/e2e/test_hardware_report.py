"""scripts/hardware-report on the simulated node, and the replay of its file on another."""

import errno
import json
import signal
import struct
import sys
import time
import uuid

import pytest

from tests.sim import CHECKOUT, HOSTNAME, ROOT, fuse, nvidia_machines, until
from tests.sim.nvidia import GPU_IS_LOST, HANG, VERSION_MISMATCH
from tests.sim.replay import replay

PYTHON = f"PYTHONPATH={CHECKOUT} exec {sys.executable}"
SCRIPT = f"{PYTHON} -m scripts.hardware_report -o $OUT/report.json"
READ_ONLY = "--only raw-answers --only probe-off"
FIXTURES = sorted((CHECKOUT / "tests/fixtures/hardware").glob("*.json"))


def written(step):
    return json.loads((step.out / "report.json").read_text())


def record(node, words=READ_ONLY, **how):
    step = node.login().step(f"{SCRIPT} {words}", **how)
    return step.out / "report.json", written(step)


def run_part(node, call, **how):
    """Runs one part with an argument that the command has no option for. Returns its outcome and the whole trial's."""
    code = f"""
import json, os, pathlib
from scripts.hardware_report import parts, trial
out = pathlib.Path(os.environ["OUT"])
os.mkdir(out / "scratch")
trial = trial.Trial(out / "scratch", 570, "")
parts.raw_answers(trial)
outcome, reason = parts.{call}
(out / "report.json").write_text(json.dumps(trial.scrubber.scrub(dict(trial.details, outcome=outcome, reason=reason))))
"""
    node.files.write("/sim/part.py", code)
    return written(node.login(ROOT).step(f"{PYTHON} /sim/part.py", **how))


def essence(report):
    """What a replay must give again. It has new stand-ins for UUIDs, and no process that holds a GPU."""
    gpus, verdict = report["raw"]["inventory"]["gpus"], report["parts"]["probe-off"]["report"]
    unused = [not gpu["driver_processes"] for gpu in gpus]
    return {
        "gpus": [{**gpu, "uuid": len(gpu["uuid"]), "parent_uuid": len(gpu["parent_uuid"])} for gpu in gpus],
        "verdicts": [
            (row["in_scope"], row["fit"], row["reason"]) for row, free in zip(verdict["gpus"], unused) if free
        ],
        "status": all(unused) and (verdict["status"], verdict["reason"]),
    }


def assert_replays(node, path):
    original = replay(node, path)
    again = record(node, env=original["masks"])[1]
    expected, found = essence(original), essence(again)
    for then, now in zip(expected["gpus"], found["gpus"]):
        # A later release may take readings of which the file knows nothing, and the log's clock has moved on.
        then["readings"] = {name: each for name, each in then["readings"].items() if name != "log-mark"}
        now["readings"] = {name: now["readings"].get(name) for name in then["readings"]}
    assert found == expected


def healthy(node):
    gpus = nvidia_machines.hgx_a100(node)
    node.service("nv-fabricmanager")
    return "clean", {"CUDA_VISIBLE_DEVICES": f"{gpus[2].uuid[:12]},{gpus[1].uuid}"}


def faulty(node):
    gpus = nvidia_machines.hgx_h100(node)
    gpus[0].answer("DeviceGetFieldValues.230", 1)
    gpus[1].fail(GPU_IS_LOST)
    gpus[2].leak(9_000, pid=4242)
    now = int(time.monotonic() * 1e6)
    node.files.write("/dev/kmsg", f"3,1,{now},-;NVRM: Xid (PCI:{gpus[3].address[:-2]}): 79, pid=1, name=x\n")
    return "failed", {}


def mismatched(node):
    node.nvidia(1)
    node.driver.fail(VERSION_MISMATCH)
    return "failed", {}


def mig(node):
    nvidia_machines.healthy(node, 2, "NVIDIA H100")[0].split(3)[1].leak(4_000)
    return "failed", {}


def amd(node):
    for gpu in node.amd(2, partitions=2)[::2]:
        gpu.be_healthy()
    return "clean", {"ROCR_VISIBLE_DEVICES": node.driver.gpus[2].uuid}


def faulty_amd(node):
    if reason := fuse.why_no_fuse():
        pytest.skip(reason)
    sick, asleep = node.amd(2)
    sick.be_healthy()
    sick.set(**{"ras/umc_err_count": "ue: 2\nce: 0"})
    asleep.refuse_sensors(errno.EPERM, "suspended")
    node.files("/dev/kmsg").chmod(0o600)
    return "failed", {}


@pytest.mark.parametrize("machine", [healthy, faulty, mismatched, mig, amd, faulty_amd])
def test_a_replay_gives_the_same_gpus_readings_and_verdict(new_node, machine):
    status, masks = machine(node := new_node())
    path, report = record(node, env=masks)
    assert report["parts"]["probe-off"]["report"]["status"] == status
    assert report["raw"]["inventory"]["gpus"]
    assert_replays(new_node(), path)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_each_stored_report_replays(node, path):
    assert_replays(node, path)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"format_version": 1', '"format_version": 2', "format version 2"),
        ('"/proc/driver/nvidia/version"', '"/sys/../../escaped"', "no path of a driver"),
        ('"nvmlDeviceGetName"', '"nvmlX(){} int y"', "no function of NVML"),
    ],
)
def test_a_file_that_is_not_ours_is_refused(node, tmp_path, old, new, complaint):
    text = (CHECKOUT / "tests/fixtures/hardware/simulated-a100.json").read_text()
    (tmp_path / "file").write_text(text.replace(old, new))
    with pytest.raises(ValueError, match=complaint):
        replay(node, tmp_path / "file")


def assert_absent(text, secrets):
    for secret in secrets:
        assert secret.lower() not in text.lower()
        assert secret.encode().hex() not in text


def test_a_whole_run_ends_nothing_and_names_nobody(node, runner):
    busy, idle = nvidia_machines.healthy(node, 2, "NVIDIA H100")
    cluster = uuid.uuid4()
    idle.answer("DeviceGetGpuFabricInfo", struct.pack("16s8xB", cluster.bytes, 3))
    node.files.write("/proc/driver/nvidia/version", f"NVRM version: 575 Release Build (builder@{HOSTNAME})\n")
    node.files.write("/proc/driver/nvidia/params", f"Serial Number: 1654922017654\nPath: /home/alice/x {HOSTNAME}\n")
    node.files.write("/sim/no-torch", f'#!/bin/sh\nexec {sys.executable} -S "$@"\n', 0o755)
    leftover = runner.leftover(busy, command="python3 merger_plans.py --secret-flag")
    env = {"GPU_HYGIENE_SCOPE": "all", "GPU_HYGIENE_METRICS": "/tmp/metrics"}
    path, report = record(node, "--python /sim/no-torch", env=env)

    assert leftover.alive
    assert not node.files("/tmp/metrics").exists()
    parts = report["parts"]
    assert (parts.pop("raw-answers")["outcome"], parts.pop("probe-off")["outcome"]) == ("passed", "failed")
    assert {part["outcome"] for part in parts.values()} == {"not run"}
    assert parts["burn"]["reason"] == "PyTorch is not installed"
    assert all("libcuda.so.1" in parts[name]["reason"] for name in ("runtime", "probe-full", "gpu-tests"))
    assert parts["leak"]["gpus"] == parts["burn"]["gpus"] == parts["gpu-tests"]["gpus"] == ["1"]
    ids = [busy.uuid[4:12], idle.uuid[-12:], cluster.hex, "1654922017654"]
    assert_absent(path.read_text(), [*ids, HOSTNAME, "alice", "builder", "merger_plans", "secret-flag", "octo/trainer"])


def test_amds_ids_are_replaced(node):
    (gpu,) = node.amd(1)
    with node.files(f"{gpu.topology}/properties").open("a") as file:
        file.write("hive_id 8812345678901234567\n")
    path, _ = record(node)
    assert_absent(path.read_text(), [gpu.uuid[4:], str(int(gpu.uuid[4:], 16)), "8812345678901234567"])


def test_the_tests_see_only_idle_gpus_within_the_mask_and_their_output_is_scrubbed(node):
    outside, busy, idle = node.nvidia(3)
    outside.answer("DeviceGetSerial", "1654922017654")
    node.login().start("python3 merger_plans.py --secret-flag").use(busy, 100)
    secrets = [outside.uuid, idle.uuid[4:].replace("-", ""), "1654922017654", HOSTNAME, "alice", "/home/bob"]
    secrets.append("python3 merger_plans.py --secret-flag")
    tests = f"""
import os, shutil, pytest
pytestmark = pytest.mark.gpu
def test_reach(): assert (os.environ["CUDA_VISIBLE_DEVICES"], shutil.which("docker")) == ("{idle.uuid}", None)
def test_talks(): pytest.fail("it saw {" and ".join(secrets)}")
def test_skips(): pytest.skip("no NVLink")
"""
    node.files.write("/sim/suite/test_it.py", tests)
    node.files.write("/sim/bin/docker", "#!/bin/sh\n", 0o755)
    part = run_part(node, "gpu_tests(trial, '/sim/suite')", env={"CUDA_VISIBLE_DEVICES": "1,2"})
    assert (part["outcome"], [test["outcome"] for test in part["tests"]]) == ("failed", ["passed", "failed", "not run"])
    assert "it saw" in part["tests"][1]["reason"]
    assert_absent(json.dumps(part), secrets)


def test_the_leak_ends_its_own_process_and_reaches_no_other(node, runner):
    busy, idle = node.nvidia(2)
    leftover = runner.leftover(busy)
    holder = f"""
import mmap, os, signal
held = [mmap.mmap(os.open(path, os.O_RDWR), 4096, mmap.MAP_PRIVATE) for path in {idle.device_files}]
print(pid) if (pid := os.fork()) else signal.pause()
"""
    node.files.write("/sim/holder.py", holder)
    node.files.write("/sim/bin/docker", "#!/bin/sh\ntouch /tmp/engine-was-asked\n", 0o755)
    node.files.write("/run/docker.sock", "")
    node.files.link("/var/run", "/run")
    part = run_part(node, "leaked_process(trial, '/sim/holder.py')")
    assert (part["outcome"], part["gpus"], part["report"]["killed"], leftover.alive) == ("passed", ["1"], 1, True)
    assert not node.files("/tmp/engine-was-asked").exists()


@pytest.mark.parametrize("words", ["leak $OUT 0 5 holder", "isolation $(readlink /proc/self/ns/mnt) true"])
def test_what_kills_or_mounts_refuses_to_run_in_the_hosts_namespaces(node, gpu, words):
    step = node.login(ROOT).step(f"{PYTHON} -m scripts.hardware_report.{words}")
    assert (step.code, "namespace of its own" in step.log) == (1, True)


def test_the_leak_is_not_run_without_cuda(node, gpu):
    part = run_part(node, "leaked_process(trial)")
    assert (part["outcome"], part["reason"]) == ("not run", "libcuda.so.1 cannot be loaded")


def test_a_hung_driver_still_gives_a_file_with_the_call_that_hung(node, gpu):
    gpu.fail(HANG, "DeviceGetName")
    _, report = record(node, "--only raw-answers --only burn --seconds 20")
    assert [report["parts"][name]["outcome"] for name in ("raw-answers", "burn")] == ["timed out", "not run"]
    last = report["raw"]["nvml"][-1]
    assert (last["function"], last["status"]) == ("nvmlDeviceGetName", None)


def test_a_stopped_run_leaves_a_file_and_no_process(node, gpu):
    gpu.fail(HANG, "DeviceGetName")
    step = node.login().begin(SCRIPT)

    def is_recording():
        return any("hardware_report.recorder" in line for line in node.command_lines())

    until(is_recording, "the recorder")
    step.process.signal(signal.SIGTERM)
    assert step.wait().code == 1
    assert {part["outcome"] for part in written(step)["parts"].values()} == {"not run"}
    until(lambda: not is_recording(), "the recorder's end")


def test_a_file_that_cannot_be_written_is_said_at_once(node):
    step = node.login().step(f"{SCRIPT} -o /nowhere/report.json")
    assert (step.code, step.log) == (1, "Error: cannot write /nowhere/report.json: No such file or directory\n")
