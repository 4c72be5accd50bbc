"""What the kernel shows: /proc, cgroup paths, its log, and AMD's sysfs."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gpu.gate.health import examine
from ci_gpu.host import proc
from ci_gpu.model.process import Process
from ci_gpu.ownership.ci.slurm import Slurm
from ci_gpu.vendors import kernel_log
from ci_gpu.vendors.amd import inventory as amd
from tests.sim.amd import Amd
from tests.sim.files import Files
from tests.sim.memory import Memory
from tests.stress.inputs import made_of, seeded

ID, POD = "ab" * 32, "0f1e2d3c-0000-4000-8000-123456789abc"
cgroups = made_of(*"/:-_", ID, "docker-", ".scope", ".service", "kubepods", "pod", "slurm", "/uid_1/job_", "slurmstepd")
names = made_of(") ", " (", ")", " Z 1 ", "\nUid:\t7", "\nTgid:\t7", "\\", "训", most=5)


def as_the_kernel_keeps(text):
    return os.fsencode(text).replace(b"\0", b"")


@pytest.fixture(scope="module")
def namesake():
    """A child that renames itself."""
    script = "while name := input(): open('/proc/self/comm', 'wb', 0).write(bytes.fromhex(name)); print(flush=True)"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        yield child
        child.communicate(b"\n")


@seeded
@given(names.map(as_the_kernel_keeps).filter(bool))
def test_no_name_shifts_the_fields_after_it(namesake, name):
    os.write(namesake.stdin.fileno(), name[:15].hex().encode() + b"\n")
    namesake.stdout.readline()
    found = proc.with_origins(proc.basics(namesake.pid), bool)
    assert (os.fsencode(found.name), found.ppid, found.uid) == (name[:15], os.getpid(), os.getuid())
    assert proc.owner_of_thread(namesake.pid) == namesake.pid


@settings(seeded, max_examples=60)
@given(names.map(as_the_kernel_keeps), made_of("=", "JOB=", "\nJOB=7").map(as_the_kernel_keeps))
def test_arguments_and_variables_come_back_byte_for_byte(word, value):
    env = {b"JOB": value, b"OTHER": b"JOB=" + word}
    with subprocess.Popen(["/bin/sh", "-c", "echo; read _", word, "end"], env=env, stdin=-1, stdout=-1) as child:
        child.stdout.readline()
        found = proc.with_origins(proc.with_devices(proc.basics(child.pid)), "JOB".__eq__)
    assert (found.argv[3:], found.env, found.overwritten) == (
        (os.fsdecode(word), "end"),
        {"JOB": os.fsdecode(value)},
        False,
    )


@seeded
@given(cgroups)
def test_any_cgroup_gives_parts_of_itself_and_no_slurm_job_is_invented(cgroup):
    process = Process(2, 1, 1, "python3", cgroup=cgroup)
    assert process.container_id in cgroup
    assert process.service in cgroup
    assert process.pod in cgroup.replace("_", "-")
    job = Slurm().cgroup_job_id(process)
    assert not job or ("slurm" in cgroup and job in cgroup)


@pytest.mark.parametrize(
    ("path", "container", "pod"),
    [
        (f"/docker/{ID}", ID, ""),
        (f"/system.slice/docker-{'cd' * 32}.scope/docker/{ID}", ID, ""),
        (f"/machine.slice/libpod-{ID}.scope/container", ID, ""),
        (f"/machine.slice/libpod-conmon-{ID}.scope", "", ""),
        (f"/kubepods/burstable/pod{POD}/{ID}", ID, POD),
        (f"/system.slice/containerd.service/kubepods-pod{POD.replace('-', '_')}.slice:cri-containerd:{ID}", ID, POD),
    ],
)
def test_each_engines_cgroups(path, container, pod):
    process = Process(2, 1, 1, "python3", cgroup=path)
    assert (process.container_id, process.pod) == (container, pod)


@seeded
@given(made_of("NVRM: Xid (PCI:0000:", "61:00): ", "amdgpu 0000:61:00.0: ", "GPU reset(2) failed", ";", ",", "79"))
def test_no_line_of_the_kernel_log_hides_the_next(line):
    when = int(time.monotonic() * 1e6)
    records = f"4,1,{when},-;{line}\n SUBSYSTEM=pci\n4,2,{when},-;NVRM: Xid (PCI:0000:61:00): 48, name={line!a}\n"
    ours, theirs = os.pipe()
    os.write(theirs, os.fsencode(records)[-60_000:])
    os.close(theirs)
    with pytest.MonkeyPatch.context() as patch:
        with patch.context() as opening:
            opening.setattr(os, "open", lambda *_: ours)
            log = kernel_log._Log()
        patch.setattr(kernel_log, "_log", lambda: log)
        found = kernel_log.events("00000000:61:00.0")
    os.close(ours)
    assert found[-1] == "48"


@pytest.fixture(scope="module", params=[{}, {"partitions": 2}, {"apu": True}], ids=str)
def sysfs(request):
    files = Files()
    files.device = lambda path: files.write(path, "")  # needs no root
    driver = Amd(SimpleNamespace(files=files, memory=Memory()), 2, **request.param)
    for gpu in driver.gpus:
        gpu.be_healthy()
        gpu.leak(pid=4242)
    yield driver
    files.remove()


@settings(seeded, max_examples=300)
@given(st.data(), st.none() | made_of("simd_count 1\n", "location_id ", "unique_id ", "size_in_bytes ", "ue: ", "7"))
def test_a_damaged_file_in_amds_sysfs_gives_a_figure_or_a_fault(sysfs, data, content):
    root = sysfs.files.root
    walk = [os.path.join(folder, name) for folder, _, found in os.walk(root / "sys") for name in found]
    path = root / data.draw(st.sampled_from(sorted(os.path.relpath(each, root) for each in walk)))
    whole = path.read_bytes()
    path.unlink() if content is None else path.write_bytes(os.fsencode(content))
    try:
        inventory = amd.read(sorted({gpu.address for gpu in sysfs.gpus}), str(root), skip=["kernel-log"])
    finally:
        path.write_bytes(whole)
    assert len(inventory.gpus) >= len(sysfs.gpus) - 1
    for gpu in inventory.gpus:
        assert gpu.fault or (gpu.used is not None and examine(gpu, ["kernel-log"]))
